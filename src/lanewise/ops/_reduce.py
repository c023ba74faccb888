"""`sum`, `max`, `min` and `argmax`: their axes and types. `_reduce_rows` has the kernels."""

from __future__ import annotations

import math
from functools import cache

import lanewise as lw
from lanewise.ops._host import (
    WORKING_DTYPE,
    ForeignArray,
    Operand,
    Result,
    read_numbers,
    ready,
    rows_along,
    sum_dtypes,
)
from lanewise.ops._reduce_rows import Reduction, add, argmax_rows, larger, reduce_rows, smaller


@cache
def _summing(dtype: lw.DType) -> Reduction:
    accumulator, _ = sum_dtypes(dtype)
    return Reduction(add, accumulator, accumulator(0))


@cache
def _keeping_largest(dtype: lw.DType) -> Reduction:
    held = _register_dtype(dtype)
    return Reduction(larger, held, held(-math.inf if dtype.is_float else dtype.min))


@cache
def _keeping_smallest(dtype: lw.DType) -> Reduction:
    held = _register_dtype(dtype)
    return Reduction(smaller, held, held(math.inf if dtype.is_float else dtype.max))


def _register_dtype(dtype: lw.DType) -> lw.DType:
    """A type of at least 32 bits that holds each value exactly."""
    if dtype.is_float:
        return WORKING_DTYPE[dtype]
    return dtype if dtype.itemsize >= 4 else lw.i32


def _prepare(
    function: str, a: Operand, axis: int | None, dtype: lw.DType, out: ForeignArray
) -> tuple[Operand, Operand, Result]:
    """The rows to reduce, the column that takes their results, and the result."""
    matrix = rows_along(a, axis, function)
    if function != "sum" and not matrix.shape[1]:
        raise lw.LaunchError(f"`{function}` of no elements has no value; the shape is {a.shape}")
    result = Result(function, () if axis is None else a.shape[:-1], dtype, out, a)
    return matrix, result.target.strided((matrix.shape[0], 1), (1, 1)), result


@ready
def sum(a: ForeignArray, axis: int | None = None, *, out: ForeignArray = None) -> ForeignArray:
    """The sum of all elements, or with `axis=-1` of each row. It repeats bit for bit on a device.

    Integers and bools give 64-bit integers, as in NumPy. Half types accumulate in f32.
    """
    source = read_numbers(a, "sum")
    _, dtype = sum_dtypes(source.dtype)
    matrix, column, result = _prepare("sum", source, axis, dtype, out)
    reduce_rows(matrix, column, _summing(source.dtype))
    return result.finish()


@ready
def max(a: ForeignArray, axis: int | None = None, *, out: ForeignArray = None) -> ForeignArray:
    """The largest element, or with `axis=-1` that of each row. It is NaN if any element is."""
    source = read_numbers(a, "max")
    matrix, column, result = _prepare("max", source, axis, source.dtype, out)
    reduce_rows(matrix, column, _keeping_largest(source.dtype))
    return result.finish()


@ready
def min(a: ForeignArray, axis: int | None = None, *, out: ForeignArray = None) -> ForeignArray:
    """The smallest element, or with `axis=-1` that of each row. It is NaN if any element is."""
    source = read_numbers(a, "min")
    matrix, column, result = _prepare("min", source, axis, source.dtype, out)
    reduce_rows(matrix, column, _keeping_smallest(source.dtype))
    return result.finish()


@ready
def argmax(a: ForeignArray, axis: int | None = None, *, out: ForeignArray = None) -> ForeignArray:
    """The i64 position of the first largest element, or of the first NaN.

    It counts through the flattened array, or with `axis=-1` along each row.
    """
    source = read_numbers(a, "argmax")
    matrix, column, result = _prepare("argmax", source, axis, lw.i64, out)
    argmax_rows(matrix, column, _keeping_largest(source.dtype).neutral)
    return result.finish()
