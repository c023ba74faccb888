"""Comparing a matrix's rows or columns with a limit, without a register for each of them.

LLVM would compute every `%first + constant` before the loop. The registers are the accumulators'.

    before                       after
    %0: i32 = add %first, 8      %0: i32 = sub %limit, %first
    %1: bool = lt %0, %limit     %1: bool = lt 8, %0
    %2: i32 = add %first, 16     %2: bool = lt 16, %0
    %3: bool = lt %2, %limit
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import Const, Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import i32, i64

_FEWEST = 8  # comparisons of the same two values
_FARTHEST = 1 << 16  # of their constants
_PRODUCTS = ops.COLLECTIVE_INSTRUCTION, ops.MMA


def share_masks(function: Function) -> Function:
    if not any(op.kind in _PRODUCTS for op in function.body.walk()):
        return function
    sharer = _Sharer(function)
    return sharer.run() if sharer.shared else function


class _Sharer(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.ranges = Ranges(function)
        families = defaultdict(list)
        for op in function.body.walk():
            if op.kind in (ops.LT, ops.LE) and op.operands[0].dtype in (i32, i64):
                (a, left), (b, right) = map(self.split, op.operands)
                if not any(isinstance(x, Const) for x in (a, b)) and abs(left - right) < _FARTHEST:
                    families[a, b].append((op, left - right))
        self.shared = {
            op: (*pair, constant)
            for pair, members in families.items()
            if len(members) >= _FEWEST and all(map(self.is_moderate, pair))
            for op, constant in members
        }

    def split(self, value: Value) -> tuple[Value, int]:
        """A value as another plus a constant, exactly."""
        op = value.made_by(ops.ADD, ops.CAST)
        if op and op.operands[0].dtype.is_integer and not self.ranges.may_wrap(op):
            last = op.operands[-1]
            if op.kind is ops.CAST or isinstance(last, Const):
                inner, constant = self.split(op.operands[0])
                return inner, constant + (last.number if isinstance(last, Const) else 0)
        return value, 0

    def is_moderate(self, value: Value) -> bool:
        return max(map(abs, self.ranges[value])) < 1 << 62

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.shared:
            return super().rewrite(op, operands)
        *pair, constant = self.shared[op]
        builder = self.builder
        a, b = (builder.cast(x, i64) for x in self.new(pair))
        gap = builder.value(ops.MAX, builder.value(ops.SUB, b, a), Const(i64, -_FARTHEST))
        gap = builder.cast(builder.value(ops.MIN, gap, Const(i64, _FARTHEST)), i32)
        return builder.emit(op.kind, [Const(i32, constant), gap], {})
