"""Replacing with constants what the analyses can prove.

The simplifier sees only an operation's own operands. This pass knows each value's range and lanes,
so a library's general code costs nothing where a case cannot arise. In a block of 64:

    before                                     after
    %0: i32 = thread_id axis=0                 %0: i32 = thread_id axis=0
    %1: bool = lt %0, 64                       store %0, %x @tile
    if %1
      store %0, %x @tile
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import TRUE, Const, Effect, Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import i32


def fold_known(function: Function) -> Function:
    return _Folder(function).run()


class _Folder(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.lanes = Lanes(function)
        self.ranges = self.lanes.ranges

    def is_in_bounds(self, check: Op) -> bool:
        """Unlike a proof, this knows an index's value on each thread, however it is computed."""
        index, size = check.operands
        form = self.lanes[index]
        low, high = (form.offsets.min(), form.offsets.max()) if form.exact else self.ranges[index]
        return bool(low >= 0 and int(high) + check.attrs.get("count", 1) <= self.ranges[size].low)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind is ops.STAGES:
            return (Const(i32, op.attrs["array"].static_shape[0]),)
        if op.kind is ops.TAKE:
            return operands
        if op.kind is ops.ASSERT and operands[0] == TRUE:
            return ()
        if op.kind is ops.CHECK_INDEX and self.is_in_bounds(op):
            return (TRUE,)
        if op.kind.effect is Effect.NONE and not op.regions and not op.results[0].dtype.is_float:
            (result,) = op.results
            low, high = self.ranges[result]
            number = low if low == high else self.lanes[result].constant
            if number is not None:
                return (Const(result.dtype, number),)
        return super().rewrite(op, operands)
