"""`sum`, `max`, `min` and `argmax`: their axes and types. `_reduce_rows` has the kernels."""

from __future__ import annotations

import math
from typing import Any

import lanewise as lw
from lanewise.ops._host import Operand, Result, ready, sum_dtypes
from lanewise.ops._reduce_rows import add, argmax_rows, larger, reduce_rows, smaller


def _prepare(
    function: str, a: Operand, axis: Any, dtype: lw.DType, out: Any
) -> tuple[Operand, Operand, Result]:
    """The rows to reduce, the column that takes their results, and the result."""
    matrix = a.along(axis, function)
    if function != "sum" and not matrix.shape[1]:
        raise lw.LaunchError(f"`{function}` of no elements has no value; the shape is {a.shape}")
    result = Result(function, () if axis is None else a.shape[:-1], dtype, out, a)
    return matrix, result.target.strided((matrix.shape[0], 1), (1, 1)), result


def _limits(dtype: lw.DType) -> tuple[float, float]:
    return (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)


def _register_dtype(dtype: lw.DType) -> lw.DType:
    """A type of at least 32 bits that holds each value exactly."""
    return dtype if dtype.itemsize >= 4 else lw.f32 if dtype.is_float else lw.i32


@ready
def sum(a: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """The sum of all elements, or with `axis=-1` of each row. It repeats bit for bit on a device.

    Integers and bools give 64-bit integers, as in NumPy. Half types accumulate in f32.
    """
    source = Operand.of(a, "sum")
    accumulator, dtype = sum_dtypes(source.dtype)
    matrix, column, result = _prepare("sum", source, axis, dtype, out)
    reduce_rows(matrix, column, add, accumulator, 0)
    return result.finish()


def _extreme(function: str, op: Any, a: Any, axis: Any, out: Any) -> Any:
    source = Operand.of(a, function)
    matrix, column, result = _prepare(function, source, axis, source.dtype, out)
    neutral = _limits(source.dtype)[op is smaller]
    reduce_rows(matrix, column, op, _register_dtype(source.dtype), neutral)
    return result.finish()


@ready
def max(a: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """The largest element, or with `axis=-1` that of each row. It is NaN if any element is."""
    return _extreme("max", larger, a, axis, out)


@ready
def min(a: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """The smallest element, or with `axis=-1` that of each row. It is NaN if any element is."""
    return _extreme("min", smaller, a, axis, out)


@ready
def argmax(a: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """The i64 position of the first largest element, or of the first NaN.

    It counts through the flattened array, or with `axis=-1` along each row.
    """
    source = Operand.of(a, "argmax")
    matrix, column, result = _prepare("argmax", source, axis, lw.i64, out)
    argmax_rows(matrix, column, _register_dtype(source.dtype)(_limits(source.dtype)[0]))
    return result.finish()
