"""Replacing with constants what the analyses can prove, and dropping what only the checker runs.

The simplifier sees only an operation's own operands. This pass knows each value's range and lanes,
so a library's general code costs nothing where a case cannot arise. In a block of 64:

    before                                     after
    %0: i32 = thread_id axis=0                 %0: i32 = thread_id axis=0
    %1: bool = lt %0, 64                       store %0, %x @tile
    if %1
      check_index %0, 64 name='tile' axis=0
      store %0, %x @tile
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Const, Effect, Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def fold_known(function: Function) -> Function:
    return _Folder(function).run()


class _Folder(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.lanes = Lanes(function)
        self.ranges = self.lanes.ranges

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind is ops.ASSERT:
            return ()
        if op.kind is ops.CHECK_INDEX:
            index, size = (self.ranges[operand] for operand in op.operands)
            if index.low >= 0 and index.high < size.low:
                return ()
        if op.kind.effect is Effect.NONE and not op.regions and not op.results[0].dtype.is_float:
            (result,) = op.results
            low, high = self.ranges[result]
            number = low if low == high else self.lanes[result].constant
            if number is not None:
                return (Const(result.dtype, number),)
        return super().rewrite(op, operands)
