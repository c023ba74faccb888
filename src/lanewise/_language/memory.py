"""Allocating shared and local arrays, and moving several elements at once."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal, cast

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    arrays,
    current,
    elements,
    extents,
    func,
    intrinsic,
    intrinsic_giving,
    iteration,
    reshaping,
    static,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.accesses import MAX_VECTOR, Origin
from lanewise._compiler.frontend.elementwise import as_shaped, is_array
from lanewise._compiler.frontend.known import (
    describe,
    static_int,
)
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.static import is_layout
from lanewise._compiler.frontend.values import (
    KernelValue,
    Number,
    PythonNumber,
)
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import TRUE, Array, Const, ops
from lanewise._compiler.ir.nodes import GivenLayout, next_serial
from lanewise._core.errors import CompileError
from lanewise._core.targets import MAX_LOCAL_BYTES
from lanewise._dtypes import i64, u64
from lanewise._language.hints import (
    Elements,
    Index,
    Scalar,
    Scalars,
)
from lanewise._language.places import in_memory
from lanewise._language.toolkit import (
    is_native,
    require,
)

MAX_SHARED_RANK = 4


def _declare(
    space: Literal["shared", "local"], shape: KernelValue, dtype: object, layout: GivenLayout
) -> Array | View:
    context = current()
    dtype = dtypes.require(dtype, CompileError)
    given = shape if isinstance(shape, tuple) else (shape,)
    sizes = [static_int(_specialised(size), f"the size of a {space} array") for size in given]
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
    sizes[-1] *= dtype.itemsize // dtype._part.itemsize  # a complex number is two floats
    array = Array(
        "", dtype._part, space, (*(Const(i64, x) for x in sizes),), context.builder.span, layout
    )
    context.builder.effect(ops.DECLARE, array=array)
    context.declared[array] = next_serial()
    return View.of(array).retyped(dtype) if dtype._is_complex else array


def _specialised(size: KernelValue) -> KernelValue:
    """A size, as a literal if it follows from the length of a short axis."""
    known = (
        extents.known(size) if isinstance(size, PythonNumber) and not rules.is_float(size) else None
    )
    return size if known is None else known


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


@intrinsic
def empty(shape: int | tuple[int, ...], dtype: object = dtypes.f32) -> Any:
    """What `lw.empty` means in a kernel."""
    return local(shape, dtype)


@intrinsic
def zeros(shape: int | tuple[int, ...], dtype: object = dtypes.f32) -> Any:
    """What `lw.zeros` means in a kernel."""
    array = local(shape, dtype)
    current().frame.call(_clear, as_shaped(array).reshaped([-1]))
    return array


@func
def _clear(flat: Elements) -> None:
    if len(flat) <= MAX_VECTOR:
        flat[:] = 0
    else:
        for k in range(len(flat)):
            flat[k] = 0


def _position(view: View, index: KernelValue) -> tuple[list[Number], Origin]:
    """An index for each axis of a view, and where that is in its root. Neither is checked."""
    root = view.origin.root
    require(
        root.space != "local" and bool(view.axes),
        f"{describe(view)} is not a global or shared array with at least one axis",
        "index it element by element",
    )
    given = index if isinstance(index, tuple) else (index,)
    arrays.require_one_per_axis(view, len(view.axes), given)
    position = [
        rules.require_integer(view.exact(*pair), "an index")
        for pair in zip(given, view.axes, strict=True)
    ]
    origin = view.origin
    for axis, distance in zip(view.axes, position, strict=True):
        origin = origin.moved(axis, distance)
    return position, origin


def _has_roots_edges(view: View) -> bool:
    """Whether a view ends just where its root does, as `a[i]` does, so that the root can skip."""
    root = view.origin.root
    is_along_rows = view.axes[-1].along == root.ndim - 1 and view.dtype is root.dtype
    if not (is_along_rows and all(axis.whole for axis in view.axes) and not view.origin.vouched):
        return False
    reshaping.fully_checked(view.origin, view.axes)  # the `i` of `a[i]` is a fault if it strays
    return view.origin.inside == TRUE


def _checked_count(count: int) -> int:
    require(
        1 <= count <= MAX_VECTOR,
        f"a vector has 1 to {MAX_VECTOR} elements, not {count}",
        "split the access",
    )
    return count


@intrinsic
def load(a: object, index: Index, count: int = 1, fill: float = 0) -> Any:
    """A small array of `count` consecutive elements along the last axis, by the widest loads.

    Elements that are out of range, on any axis, read as `fill`.
    """
    size = _checked_count(static_int(count, "`count`"))

    def from_view(view: View) -> KernelValue:
        (position, origin), filler = _position(view, index), elements.assign(fill, view.dtype)
        if not _has_roots_edges(view):
            return current().frame.call(_load_within, view, tuple(position), size, filler)
        data = rules.concrete(filler)
        return tuple(origin.emit(ops.LOAD_VECTOR, origin.indices(), data, count=size))

    return Small((size,), static.unroll(in_memory(cast(KernelValue, a), from_view)))


@intrinsic
def store(a: object, index: Index, values: object) -> None:
    """Write a tuple or an array of one axis along the last axis, with the widest stores.

    Elements that are out of range, on any axis, are skipped.
    """
    given = cast(KernelValue, values)
    if not (isinstance(given, tuple) or (is_array(given) and len(as_shaped(given).shape) == 1)):
        raise CompileError(
            f"`lw.store` takes a tuple or an array of rank 1, not {describe(values)}",
            "write one value as `(value,)`",
        )
    _checked_count(iteration.static_length(given))
    items = static.unroll(given)

    def into_view(view: View) -> None:
        position, origin = _position(view, index)
        data = tuple(elements.assign(x, view.dtype) for x in items)
        if _has_roots_edges(view):
            origin.emit(
                ops.STORE_VECTOR, origin.indices(), *map(rules.concrete, data), count=len(data)
            )
        else:
            current().frame.call(_store_within, view, tuple(position), data)

    in_memory(cast(KernelValue, a), into_view)


@func
def _within(view: Elements, position: tuple[int, ...], offset: int, count: int) -> bool:
    """Whether `count` elements, from `offset` places past a position, lie within a view."""
    *leading, start = position
    inside: bool = (start + offset >= 0) & (start + offset <= view.shape[-1] - count)
    for k, size in zip(leading, view.shape, strict=False):
        inside = inside and (k >= 0) & (k < size)
    return inside


@func
def _load_within(view: Elements, position: tuple[int, ...], count: int, fill: Scalar) -> Scalars:
    *leading, start = position
    if _within(view, position, 0, count):
        return tuple(view[*leading, start : start + count])
    return tuple(
        view[*leading, start + k] if _within(view, position, k, 1) else fill for k in range(count)
    )


@func
def _store_within(view: Elements, position: tuple[int, ...], values: Scalars) -> None:
    *leading, start = position
    if _within(view, position, 0, len(values)):
        view[*leading, start : start + len(values)] = values
    else:
        for k, value in enumerate(values):
            if _within(view, position, k, 1):
                view[*leading, start + k] = value


@intrinsic_giving(int)
def misalignment(a: object, index: Index) -> KernelValue:
    """How many elements lie between `a[index]` and the next 16-byte boundary."""

    def of_view(view: View) -> PythonNumber:
        origin = _position(view, index)[1]
        require(
            view.dtype.itemsize == origin.root.dtype.itemsize,
            f"{describe(view)} has elements of another size than the array's own",
            "ask about the array itself",
        )
        distance = current().builder.value(ops.MISALIGNMENT, *origin.indices(), array=origin.root)
        return python.bounded(distance, 0, 15)

    return in_memory(cast(KernelValue, a), of_view)


@intrinsic
def prefetch(a: object, index: Index) -> None:
    """Start bringing the memory at `a[index]` into the device's cache, for any thread to read.

    It is a hint, which changes no result. An index out of range is ignored. It reaches the L2 cache
    on CUDA, and does nothing elsewhere.
    """

    def of_view(view: View) -> None:
        array, builder = view.origin.root, current().builder
        if array.address is None:
            raise CompileError(f"{describe(array)} is not a global array", "prefetch an argument")
        position, origin = _position(view, index)
        if not is_native("prefetch"):
            return
        inside, offset = builder.term(origin.inside), builder.term(Const(i64, 0))
        for k, (at, size) in enumerate(
            zip(map(builder.term, origin.indices()), array.shape, strict=True)
        ):
            offset += at * array.strides[k]
            if k not in origin.vouched:
                inside &= (at >= 0) & (at < size)
        for distance, axis in zip(position, view.axes, strict=True):
            if not axis.whole:
                inside &= extents.holds(operator.ge, distance, 0)
                inside &= extents.holds(operator.lt, distance, axis.size)
        address = (offset * array.dtype.itemsize).cast(u64) + array.address
        builder.effect(ops.PREFETCH, inside.value, address.value)

    in_memory(cast(KernelValue, a), of_view)
