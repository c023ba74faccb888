"""Checking every index, on targets where a stray access would corrupt the host process."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.ir import Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def check_bounds(function: Function) -> Function:
    return _Checker(function).run() if "check_index" in function.target.operations else function


class _Checker(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind in (ops.LOAD, ops.STORE, *ops.ATOMICS):
            for axis, size in enumerate(op.array.shape):
                self.builder.effect(
                    ops.CHECK_INDEX, operands[axis], size, name=op.array.name, axis=axis
                )
        return super().rewrite(op, operands)
