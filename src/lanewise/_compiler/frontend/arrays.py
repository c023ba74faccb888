"""Indexing arrays, and their attributes."""

from __future__ import annotations

from functools import reduce

from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import subscripts
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.values import KernelValue, Values
from lanewise._compiler.ir import Array, Const, Value, ops
from lanewise._compiler.ir.nodes import is_long
from lanewise._core.errors import CompileError
from lanewise._dtypes import i64, u64

ATTRIBUTES = ("dtype", "ndim", "shape", "size")
_WIDENED = (ops.ADD, ops.SUB, ops.MUL, ops.NEG)
_MOST_WIDENED = 12  # operations deep; `check_long_indices` refuses what may wrap beyond


def require_array(x: object) -> Array:
    """`x`, which must be an array."""
    if not isinstance(x, Array):
        raise CompileError(
            f"expected an array, not {describe(x)}",
            "pass a kernel argument, or the result of `lw.shared` or `lw.local`",
        )
    return x


def _widened(index: Value, depth: int = _MOST_WIDENED) -> Value:
    """`index`, with the sums and products that make it done again in 64 bits."""
    op, builder = index.op, current().builder
    if op is None or not depth or index.dtype is u64:
        return builder.cast(index, i64)
    if op.kind in _WIDENED or (op.kind is ops.SHL and isinstance(op.operands[1], Const)):
        if index.dtype.bits < 64:
            current().widened.append(op)
        return builder.value(op.kind, *(_widened(x, depth - 1) for x in op.operands))
    source = op.operands[0].dtype if op.kind is ops.CAST else index.dtype
    if source.is_integer and source.bits < index.dtype.bits:
        return _widened(op.operands[0], depth - 1)
    return builder.cast(index, i64)


def reaching(index: Value, size: Value) -> Value:
    """An index into an axis of this size, with no 32-bit wrap on its way if the axis is long."""
    return _widened(index) if is_long(size) else index


def require_one_per_axis(array: KernelValue, rank: int, index: Values) -> None:
    if len(index) != rank:
        raise subscripts.wrong_count(array, rank, len(index))


def indices(array: Array, index: KernelValue) -> list[Value]:
    """The subscript `index` as one i64 for each axis of `array`."""
    parts = index if isinstance(index, tuple) else (index,)
    require_one_per_axis(array, array.ndim, parts)
    given = zip((rules.integer(part, "an index") for part in parts), array.shape, strict=True)
    values = [rules.cast(reaching(x, size), i64) for x, size in given]
    for value in values:
        if isinstance(value, Const):
            subscripts.require_not_negative(value.number)
    return values


def load(array: Array, index: KernelValue) -> Value:
    return current().builder.value(ops.LOAD, *indices(array, index), array=array, count=1)


def store(array: Array, index: KernelValue, x: KernelValue) -> None:
    value = rules.assign(x, array.dtype)
    current().builder.effect(ops.STORE, *indices(array, index), value, array=array, count=1)


def attribute(array: Array, name: str) -> KernelValue:
    """One of the `ATTRIBUTES`, which need no view."""
    if name == "dtype":
        return array.dtype
    if name == "ndim":
        return array.ndim
    if name == "shape":
        return tuple(map(python.size, array.shape))
    builder = current().builder
    one: Value = Const(i64, 1)
    return python.size(reduce(lambda a, b: builder.value(ops.MUL, a, b), array.shape, one))
