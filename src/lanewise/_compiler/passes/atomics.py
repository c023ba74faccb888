"""Making wide atomic additions of floats, where the target has them.

Relaxed additions to neighbouring global elements, whose results nothing uses, become one:

    before                            after
    atomic %i, %x @a op=add           if %aligned
    %0: i64 = add %i, 1                 atomic %i, %x, %y @a op=add count=2
    atomic %0, %y @a op=add           else
                                        ...

GPUs add 16-bit floats natively only in pairs. So one that is alone takes its neighbour along, if
that is in the array, and adds -0.0 to it, which changes no number.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import and_

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.analysis.liveness import count_uses
from lanewise._compiler.ir import (
    TRUE,
    ArrayAccess,
    Const,
    Effect,
    Function,
    Op,
    Region,
    Term,
    Value,
    ops,
)
from lanewise._compiler.ir.footprint import unchanging_arrays
from lanewise._compiler.ir.nodes import is_long
from lanewise._compiler.passes.flatten import element_strides
from lanewise._compiler.passes.peephole import split_index
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._compiler.passes.vectors import pieces, proved_alignment
from lanewise._dtypes import i64

_LEAST_TESTED_F32 = 4  # fewer would not repay a test of their alignment


def widen_atomics(function: Function) -> Function:
    if function.target.atomic_adds and any(
        _widest(function, op) > 1 for op in function.body.walk()
    ):
        return _Widener(function).run()
    return function


def _widest(function: Function, op: Op) -> int:
    """The most elements that an addition like `op` could take at once."""
    if op.kind is not ops.ATOMIC or op.attrs["op"] != "add":
        return 1
    array = op.access.array
    if array.space != "global" or not array.ndim or element_strides(array)[-1] != Const(i64, 1):
        return 1
    counts = (count for name, count in function.target.atomic_adds if name == array.dtype.name)
    return max(counts, default=1)


def _split(access: ArrayAccess) -> tuple[Value | None, int]:
    """The last index, as a variable plus a constant. On a long axis the sum must be in 64 bits."""
    index = access.indices[-1]
    is_widened = is_long(access.array.shape[-1]) and index.made_by(ops.CAST)
    return (index, 0) if is_widened else split_index(index)


class _Widener(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.lanes, self.uses = Lanes(function), count_uses(function)
        self.unchanging = unchanging_arrays(function)
        regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
        self.runs = {op: run for region in regions for run in self.runs_in(region) for op in run}
        self.seen: set[Op] = set()

    def groups(self, region: Region) -> Iterator[dict[int, Op]]:
        """Additions that differ by a constant in the last index, with no other effect between."""
        group: dict[int, Op] = {}
        key = None
        for op in region.ops:
            is_relaxed = op.attrs.get("order") == "relaxed"
            if _widest(self.function, op) > 1 and is_relaxed and not self.uses[op.results[0]]:
                variable, constant = _split(op.access)
                own_key = op.access.array, *op.access.indices[:-1], variable
                if own_key != key or constant in group:
                    yield group
                    group, key = {}, own_key
                group[constant] = op
            elif group and not self.may_pass(op):
                yield group
                group = {}
        yield group

    def may_pass(self, op: Op) -> bool:
        """Whether an addition may be put off until after `op`."""
        if op.kind is ops.LOAD:
            return op.access.array.space != "global" or op.access.array in self.unchanging
        return op.kind is ops.CHECK_INDEX or (op.kind.effect is Effect.NONE and not op.regions)

    def runs_in(self, region: Region) -> Iterator[list[Op]]:
        """The additions to merge, each run from its lowest element."""
        for group in self.groups(region):
            for start in sorted(constant for constant in group if constant - 1 not in group):
                length = next(k for k in range(len(group) + 1) if start + k not in group)
                for position, width in pieces(length, _widest(self.function, group[start])):
                    run = [group[start + position + k] for k in range(width)]
                    is_narrow = run[0].access.array.dtype.bits == 16
                    if width > 1 and (is_narrow or width >= _LEAST_TESTED_F32 or self.fits(run)):
                        yield run

    def fits(self, run: Sequence[Op]) -> bool:
        """Whether a run is known to be aligned."""
        first = run[0].access
        return proved_alignment(first.array, first.indices, self.lanes) >= len(run)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if (run := self.runs.get(op)) is None:
            is_wide = _widest(self.function, op) > 1
            return self.alone(op) if is_wide else super().rewrite(op, operands)
        self.seen.add(op)
        if self.seen.issuperset(run):
            first = run[0].access
            indices = self.new(first.indices)
            data = self.new(member.access.data[0] for member in run)

            def together() -> Sequence[Value]:
                self.add(run, indices, data)
                return ()

            def apart() -> Sequence[Value]:
                for member in run:
                    self.alone(member)
                return ()

            excess = self.misalignment(run[0]) & (len(run) - 1)
            self.branch(TRUE if self.fits(run) else excess.equals(0).value, together, apart)
        return [Const(op.results[0].dtype, 0)]  # nothing uses it

    def misalignment(self, op: Op) -> Term:
        indices, array = self.new(op.access.indices), op.access.array
        return self.builder.term(self.builder.value(ops.MISALIGNMENT, *indices, array=array))

    def add(
        self, run: Sequence[Op], indices: Sequence[Value], data: Sequence[Value]
    ) -> Sequence[Value]:
        """One addition for a whole run. It is left out if any of theirs would be, by a guard."""
        guarded = [op for op in run if len(op.operands) > op.access.data_operands.stop]
        guards = [*map(self.builder.term, self.new(op.operands[-1] for op in guarded))]
        operands = [*indices, *data, *([reduce(and_, guards).value] if guards else [])]
        attrs = (guarded or run)[0].attrs
        return self.builder.emit(ops.ATOMIC, operands, {**attrs, "count": len(data)})

    def alone(self, op: Op) -> Sequence[Value]:
        builder, array = self.builder, op.access.array
        plain = partial(builder.emit, op.kind, self.new(op.operands), op.attrs)
        if array.dtype.bits != 16:
            return plain()
        *leading, last = self.new(op.access.indices)
        is_high = (self.misalignment(op) & 1).differs(0)
        start = builder.term(last).cast(i64) - is_high.cast(i64)
        x, nothing = (
            builder.term(x) for x in (*self.new(op.access.data), Const(array.dtype, -0.0))
        )

        def paired() -> Sequence[Value]:
            data = is_high.select(nothing, x).value, is_high.select(x, nothing).value
            low, high = self.add([op], [*leading, start.value], data)
            return [builder.value(ops.SELECT, is_high.value, high, low)]

        inside = (start >= 0) & (start + 1 < array.shape[-1])
        return self.branch(inside.value, paired, plain)
