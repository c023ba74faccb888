"""Refusing an index into an axis longer than 2^31, if 32-bit arithmetic in it may wrap.

The front end has already widened plain sums and products. What is left went through a branch, a
loop or some other operation.
"""

from __future__ import annotations

from lanewise._compiler.analysis.liveness import backward_slice, operands_of_effects, sources
from lanewise._compiler.analysis.ranges import Ranges
from lanewise._compiler.ir import Function, Op, Value, ops
from lanewise._compiler.ir.nodes import is_long
from lanewise._core.errors import CompileError

_MAY_WRAP = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.SHL)


def check_widened(function: Function) -> None:
    """Refuse a value that would be exact as an index, and wrapped in the test that guards it."""
    if not function.widened:
        return
    live, _ = backward_slice(function.body, operands_of_effects)
    ranges = Ranges(function)
    for op in function.widened:
        if op in live and ranges.may_wrap(op):
            raise CompileError(
                f"this {op.results[0].dtype} arithmetic may wrap. It makes an index into an axis "
                "longer than 2^31, and has other uses too",
                "put an operand in `int(...)`",
                op.span,
            )


def check_long_indices(function: Function) -> None:
    """Follow each index into a long axis back to its sources, and refuse any that may wrap."""
    if not any(map(is_long, function.params)):
        return
    ranges, seen = Ranges(function), set[Value]()
    for access in function.body.accesses():
        pending = [
            x for x, size in zip(access.indices, access.array.shape, strict=True) if is_long(size)
        ]
        while pending:
            value = pending.pop()
            op = value.op
            if value in seen or op is None or not value.dtype.is_integer or _ends_search(op):
                continue
            seen.add(value)
            if op.kind in _MAY_WRAP and value.dtype.bits < 64 and ranges.may_wrap(op):
                raise CompileError(
                    f"`{access.array.name}` has an axis longer than 2^31, and its index comes from "
                    f"{value.dtype} arithmetic that may wrap",
                    f"put an operand in `int(...)`; or the result in `lw.{value.dtype}(...)`, if "
                    "the wrap is meant",
                    op.span,
                    [("It is used as an index here:", access.op.span)] if access.op.span else [],
                )
            pending += sources(value)


def _ends_search(op: Op) -> bool:
    """An element owes nothing to its own index, and a cast that does not widen accepts a wrap."""
    if op.kind is ops.CAST:
        return op.results[0].dtype.bits <= op.operands[0].dtype.bits and "implicit" not in op.attrs
    return bool(op.accesses) or op.kind is ops.BITCAST
