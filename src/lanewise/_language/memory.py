"""Allocating shared and local arrays, and moving several elements at once."""

from __future__ import annotations

import math
from typing import Any, Literal, cast

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    arrays,
    current,
    intrinsic,
    intrinsic_giving,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import (
    describe,
    static_int,
)
from lanewise._compiler.frontend.static import is_layout
from lanewise._compiler.frontend.values import (
    KernelValue,
    Loaded,
    PythonNumber,
    Values,
)
from lanewise._compiler.ir import TRUE, Array, Attributes, Const, ops
from lanewise._compiler.ir.nodes import GivenLayout
from lanewise._core.errors import CompileError
from lanewise._core.targets import MAX_LOCAL_BYTES
from lanewise._dtypes import i64, u64
from lanewise._language.hints import (
    Index,
)
from lanewise._language.toolkit import (
    is_native,
    require,
)

MAX_VECTOR = 256
MAX_SHARED_RANK = 4


def _declare(
    space: Literal["shared", "local"], shape: KernelValue, dtype: object, layout: GivenLayout
) -> Array:
    context = current()
    dtype = dtypes.require(dtype, CompileError)
    given = shape if isinstance(shape, tuple) else (shape,)
    sizes = [static_int(size, f"the size of a {space} array") for size in given]
    require(
        bool(sizes) and min(sizes) > 0,
        f"a {space} array cannot have shape {tuple(sizes)}",
        "give it at least one axis, and a positive size on each",
    )
    needed = math.prod(sizes) * dtype.itemsize
    limit = context.target.max_shared_bytes if space == "shared" else MAX_LOCAL_BYTES
    require(
        needed <= limit,
        f"this {space} array needs {needed} bytes, and {context.target.name} allows {limit}",
        "use a smaller shape or a narrower dtype",
    )
    extents = tuple(Const(i64, size) for size in sizes)
    array = Array("", dtype, space, extents, context.builder.span, layout)
    context.builder.effect(ops.DECLARE, array=array)
    return array


@intrinsic
def shared(shape: int | tuple[int, ...], dtype: object, layout: object = "auto") -> Any:
    """An array that the block's threads share. It starts unset.

    With `layout="auto"` the compiler reads every access and picks the layout with the fewest bank
    conflicts. `layout` may also be `"row_major"`, a `Swizzle` over row-major, or a `Layout`.
    """
    require(
        is_layout(layout) or (isinstance(layout, str) and layout in ("auto", "row_major")),
        f"{describe(layout)} is not a layout",
        'use "auto", "row_major", a `Swizzle` or a `Layout`',
    )
    require(
        not isinstance(shape, tuple) or len(shape) <= MAX_SHARED_RANK,
        f"a shared array has at most {MAX_SHARED_RANK} axes",
        "merge two of them",
    )
    return _declare("shared", shape, dtype, cast(GivenLayout, layout))


@intrinsic
def local(shape: int | tuple[int, ...], dtype: object) -> Any:
    """An array private to each thread. It starts unset.

    It stays in registers as long as every index is known at compile time.
    """
    return _declare("local", shape, dtype, "row_major")


def _vector_array(a: object) -> Array:
    array = arrays.require_array(a)
    require(
        array.space != "local" and array.ndim > 0,
        f"{describe(array)} is not a global or shared array with at least one axis",
        "index it element by element",
    )
    return array


def _checked_count(count: int) -> int:
    require(
        1 <= count <= MAX_VECTOR,
        f"a vector has 1 to {MAX_VECTOR} elements, not {count}",
        "split the access",
    )
    return count


@intrinsic
def load(a: object, index: Index, count: int = 1, fill: float = 0) -> tuple[Any, ...]:
    """`count` consecutive elements along the last axis, with the widest loads that are aligned.

    Elements that are out of range, on any axis, read as `fill`.
    """
    array = _vector_array(a)
    operands = [*arrays.indices(array, index, allow_negative=True), rules.assign(fill, array.dtype)]
    attrs: Attributes = {"array": array, "count": _checked_count(static_int(count, "`count`"))}
    return Loaded(current().builder.emit(ops.LOAD_VECTOR, operands, attrs))


@intrinsic
def store(a: object, index: Index, values: object) -> None:
    """Write a tuple or a local array along the last axis, with the widest stores that are aligned.

    Elements that are out of range, on any axis, are skipped.
    """
    array, elements = _vector_array(a), _elements(values)
    operands = arrays.indices(array, index, allow_negative=True)
    operands += [rules.assign(element, array.dtype) for element in elements]
    count = _checked_count(len(elements))
    current().builder.effect(ops.STORE_VECTOR, *operands, array=array, count=count)


def _elements(values: object) -> Values:
    """What `lw.store` is to write."""
    if isinstance(values, Array) and values.space == "local" and values.ndim == 1:
        return tuple(arrays.load(values, i) for i in range(_checked_count(*values.static_shape)))
    if not isinstance(values, tuple):
        raise CompileError(
            f"`lw.store` takes a tuple or a local array of rank 1, not {describe(values)}",
            "write one value as `(value,)`",
        )
    return values


@intrinsic_giving(int)
def misalignment(a: object, index: Index) -> PythonNumber:
    """How many elements lie between `a[index]` and the next 16-byte boundary."""
    array = _vector_array(a)
    indices = arrays.indices(array, index, allow_negative=True)
    return python.bounded(current().builder.value(ops.MISALIGNMENT, *indices, array=array), 0, 15)


@intrinsic
def prefetch(a: object, index: Index) -> None:
    """Start bringing the memory at `a[index]` into the device's cache, for any thread to read.

    It is a hint, which changes no result. An index out of range is ignored. It reaches the L2 cache
    on CUDA, and does nothing elsewhere.
    """
    array, builder = arrays.require_array(a), current().builder
    if array.address is None:
        raise CompileError(f"{describe(array)} is not a global array", "prefetch an argument")
    indices = [*map(builder.term, arrays.indices(array, index, allow_negative=True))]
    if not is_native("prefetch"):
        return
    inside, offset = builder.term(TRUE), builder.term(Const(i64, 0))
    for position, size, stride in zip(indices, array.shape, array.strides, strict=True):
        inside &= (position >= 0) & (position < size)
        offset += position * stride
    address = (offset * array.dtype.itemsize).cast(u64) + array.address
    builder.effect(ops.PREFETCH, inside.value, address.value)
