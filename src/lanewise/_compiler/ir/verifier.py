"""Checks the rules stated in `nodes`, so that a compiler bug is an error and not an LLVM abort."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir import ops
from lanewise._compiler.ir.nodes import Array, Const, Function, Op, Region, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType


def verify(function: Function) -> None:
    _verify_region(function.body, set(function.params), None)


def _types(values: Iterable[Value]) -> list[DType]:
    return [value.dtype for value in values]


def _require(holds: bool, problem: str, op: Op | None) -> None:
    if not holds:
        raise CompileError(
            f"internal error: invalid IR at `{op.kind.name if op else 'kernel'}`: {problem}",
            "this is a bug in Lanewise; please report it with the kernel",
            op.span if op else None,
        )


def _in_scope(values: Iterable[Value], visible: set[Value]) -> bool:
    return visible.issuperset([value for value in values if not isinstance(value, Const)])


def _verify_region(region: Region, visible: set[Value], owner: Op | None) -> None:
    defined = list(region.params)
    visible.update(defined)
    for op in region.ops:
        _require(_in_scope(op.operands, visible), "an operand is not in scope", op)
        for nested in op.regions:
            _verify_region(nested, visible, op)
        _require(_types(op.results) == _result_types(op), "wrong result types", op)
        _require(visible.isdisjoint(op.results), "a value is defined twice", op)
        visible.update(op.results)
        defined += op.results
    _require(_in_scope(region.yields, visible), "a yielded value is not in scope", owner)
    visible.difference_update(defined)


def _result_types(op: Op) -> list[DType]:
    """Check an operation against its record, and return the types that its results must have."""
    if op.kind is ops.IF:
        then, otherwise = op.regions
        _require(_types(op.operands) == [dtypes.bool], "the condition is not a bool", op)
        _require(_types(then.yields) == _types(otherwise.yields), "the arms disagree", op)
        return _types(then.yields)
    if op.kind is ops.LOOP:
        (body,), carried, bounds = op.regions, _types(op.initial), _types(op.bounds)
        _require(all(b is bounds[0] and b.is_integer for b in bounds), "bad bounds", op)
        _require(_types(body.params) == bounds[:1] + carried, "wrong parameter types", op)
        _require(_types(body.yields) == [dtypes.bool, *carried], "wrong yield types", op)
        return carried
    for name, attribute in op.attrs.items():
        if type(attribute) is Array and name not in op.kind.arrays:
            _require(False, "its record does not say what it does to an array", op)
    try:
        return list(op.kind.infer(_types(op.operands), op.attrs))
    except TypeError as error:
        _require(False, str(error), op)
        raise
