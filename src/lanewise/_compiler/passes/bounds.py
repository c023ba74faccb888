"""Checking every index, on targets where a stray access would corrupt the host process."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.ir import ArrayAccess, Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def check_bounds(function: Function) -> Function:
    return _Checker(function).run() if "check_index" in function.target.operations else function


class _Checker(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        for access in op.accesses:
            if access.rule.out_of_bounds == "fault":
                self.check(access, operands[access.index_operands])
        return super().rewrite(op, operands)

    def check(self, access: ArrayAccess, indices: Sequence[Value]) -> None:
        array = access.array
        tests = list(enumerate(indices))
        if access.count > 1:
            last = self.builder.term(indices[-1]) + (access.count - 1)
            tests.append((array.ndim - 1, last.value))
        for axis, index in tests:
            size = array.shape[axis]
            self.builder.effect(ops.CHECK_INDEX, index, size, name=array.name, axis=axis)
