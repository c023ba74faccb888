"""Turning collectives over groups of lanes into those over the subgroup.

    before                                after
    %0: u64 = ballot %p width=8           %0: u64 = ballot %p
                                          %1: i32 = and %lane, -8
                                          %2: u64 = shr %0, %1
                                          %3: u64 = and %2, 255
    %1: f32 = shuffle %x, 3 width=8       %4: i32 = or %1, 3
                                          %5: f32 = shuffle %x, %4

Where other groups may have gone another way, most machines just run the instruction on the lanes
that are there. CUDA must be told which lanes to wait for, so there the operation gets `members`.
Its shuffles also keep their `width`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Attributes, Function, Kind, Level, Op, Term, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import u32, u64


def lower_groups(function: Function) -> Function:
    needed = any("width" in op.attrs for op in function.body.walk())
    return _GroupLowering(function).run() if needed else function


class _GroupLowering(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.target = function.target
        self.enclosing: list[Op] = []

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.function)

    def may_be_apart(self) -> bool:
        """Whether some of the subgroup's groups may be elsewhere."""
        return any(self.lanes.branch_level(op) > Level.SUBGROUP for op in self.enclosing)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if "width" not in op.attrs:
            self.enclosing.append(op)
            results = super().rewrite(op, operands)
            self.enclosing.pop()
            return results
        builder, width = self.builder, op.attrs["width"]
        attrs: Attributes = {}
        if self.target.has_lane_groups and self.may_be_apart():
            attrs["members"] = width
        if op.kind in ops.SHUFFLES:
            x, operand = map(builder.term, operands)
            return [(x if width == 1 else self.shuffle(op.kind, x, operand, width, attrs)).value]
        return [self.own_bits(x, width) for x in builder.emit(op.kind, operands, attrs)]

    def lane(self) -> Term:
        return self.builder.term(self.builder.value(ops.LANE_ID))

    def own_bits(self, bits: Value, width: int) -> Value:
        """Of one bit for each lane, those of this lane's group."""
        word = self.builder.term(bits).cast(u32 if self.target.subgroup_size <= 32 else u64)
        return ((word >> (self.lane() & -width)) & ((1 << width) - 1)).cast(u64).value

    def shuffle(self, kind: Kind, x: Term, operand: Term, width: int, attrs: Attributes) -> Term:
        def move(kind: Kind, operand: Term) -> Term:
            return self.builder.term(self.builder.emit(kind, [x.value, operand.value], attrs)[0])

        if kind is ops.SHUFFLE_XOR:
            return move(kind, operand & (width - 1))
        if self.target.has_lane_groups:
            attrs["width"] = width
            return move(kind, operand)
        lane = self.lane()
        if kind in (ops.SHUFFLE, ops.BROADCAST):
            return move(ops.SHUFFLE, (lane & -width) | (operand & (width - 1)))
        step = -operand if kind is ops.SHUFFLE_UP else operand
        is_inside = ((lane & (width - 1)) + step).cast(u32) < width
        if kind.name in self.target.operations:
            return is_inside.select(move(kind, operand), x)
        return move(ops.SHUFFLE, is_inside.select(lane + step, lane))
