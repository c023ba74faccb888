"""Views of an array in another shape or order, and copies with its elements rearranged."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise._compiler.frontend import (
    current,
    elements,
    elementwise,
    indexing,
    intrinsic,
    python_integers,
    static,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.captures import failure
from lanewise._compiler.frontend.cells import Cell, List
from lanewise._compiler.frontend.elementwise import as_shaped, is_array, read
from lanewise._compiler.frontend.flattening import leaves
from lanewise._compiler.frontend.known import describe, static_int, static_value, to_python
from lanewise._compiler.frontend.shaped import Shaped, require_few
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import Complex, KernelValue, Values
from lanewise._language.toolkit import require
from lanewise._numpy.arguments import Functions, axes_from, axis_from, dtype_from, named, shape_from

_WHOLE = slice(None)


def _listed(given: Values) -> Values:
    """The arguments of a method that takes either `(2, 3)` or `2, 3`."""
    return given[0] if len(given) == 1 and isinstance(given[0], tuple) else given


@intrinsic
def reshape(a: KernelValue, *shape: KernelValue) -> Shaped:
    sizes = [rules.require_integer(size, "an extent") for size in _listed(shape)]
    known = map(to_python, sizes)
    return as_shaped(a).reshaped([*map(rules.require_number, known)])


@intrinsic
def ravel(a: KernelValue) -> Shaped:
    return as_shaped(a).raveled()


@intrinsic
def flatten(a: KernelValue) -> Shaped:
    return read(a).copy().reshaped([-1])


@intrinsic
def copy(a: KernelValue) -> KernelValue:
    return a if elementwise.is_scalar(a) else read(a).copy()


@intrinsic
def _copy_in_its_order(a: KernelValue) -> Small:
    source = read(a)
    return source.in_cell(Cell(source.is_row_major()))


@intrinsic
def transpose(a: KernelValue, *axes: KernelValue) -> Shaped:
    array = as_shaped(a)
    rank = len(array.shape)
    order = axes_from(_listed(axes), rank) if axes and axes != (None,) else range(rank)[::-1]
    require(len(order) == rank, f"{describe(array)} has {rank} axes", "name each of them once")
    return array.transposed(order)


@intrinsic
def swapaxes(a: KernelValue, axis1: KernelValue, axis2: KernelValue) -> Shaped:
    array = as_shaped(a)
    order = [*range(len(array.shape))]
    first, second = (axis_from(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return array.transposed(order)


@intrinsic
def flip(m: KernelValue, axis: KernelValue = None) -> KernelValue:
    array = as_shaped(m)
    flipped = axes_from(axis, rank := len(array.shape))
    return array.load(tuple(slice(None, None, -1) if k in flipped else _WHOLE for k in range(rank)))


@intrinsic
def expand_dims(a: KernelValue, axis: KernelValue) -> KernelValue:
    array = as_shaped(a)
    return array.load((*[_WHOLE] * axis_from(axis, len(array.shape) + 1), None))


@intrinsic
def squeeze(a: KernelValue, axis: KernelValue = None) -> KernelValue:
    array = as_shaped(a)
    named_axes = axes_from(axis, rank := len(array.shape))
    dropped = [k for k in named_axes if array.static_extent(k) == 1]
    require(axis is None or dropped == named_axes, "this axis is not of size 1", "index it")
    return array.load((*(0 if k in dropped else _WHOLE for k in range(rank)), ...))


@intrinsic
def view(a: KernelValue, dtype: KernelValue = None) -> KernelValue:
    array = as_shaped(a)
    retyped = array if dtype is None else array.retyped(dtype_from(dtype))
    return retyped if is_array(a) else retyped.load(())


@intrinsic
def real(val: KernelValue) -> KernelValue:
    if elementwise.is_scalar(val):
        return val.real if isinstance(val, Complex) else val
    array = as_shaped(val)
    return array.component(imaginary=False) if array.dtype._is_complex else array


@intrinsic
def imag(val: KernelValue) -> KernelValue:
    if isinstance(val, Complex):
        return val.imag
    if is_array(val) and (array := as_shaped(val)).dtype._is_complex:
        return array.component(imaginary=True)

    def of_number(x: KernelValue) -> KernelValue:
        if isinstance(x, Complex):
            return x.imag
        dtype = elements.fixed_type(x)
        return rules.cast(0, dtype) if dtype else 0.0 if rules.is_float(x) else 0

    return elementwise.apply(of_number, val)


@intrinsic
def conjugate(a: KernelValue) -> KernelValue:
    """The method, unlike the function, gives a real array back as it is."""
    if is_array(a) and not as_shaped(a).dtype._is_complex:
        return a
    return current().frame.call(np.conjugate, a)


@intrinsic
def fill(a: KernelValue, value: KernelValue) -> None:
    indexing.store(a, ..., value)


@intrinsic
def item(a: KernelValue) -> KernelValue:
    values = read(a).values
    require(len(values) == 1, f"{describe(a)} has not exactly one element", "index it")
    is_plain = isinstance(values[0], Complex) or rules.is_bool(values[0])
    if is_plain:
        return values[0]
    number = python.of(rules.require_number(values[0]))
    return python_integers.as_integer(number) if number.type.is_i64 else number


@intrinsic
def tolist(a: KernelValue) -> KernelValue:
    array = read(a)
    return List.of(map(tolist, array.items())) if array.shape else item(array)


def _in_registers(a: KernelValue, name: str) -> Small:
    """The operand of a function that gives a view in NumPy, which a kernel has not for memory."""
    array = as_shaped(a)
    require(
        isinstance(array, Small),
        f"`np.{name}` cannot make a view of {describe(array)}, which is in memory",
        "pass a `.copy()` of it",
    )
    return read(array)


@intrinsic
def broadcast_to(array: KernelValue, shape: KernelValue) -> Small:
    source = _in_registers(array, "broadcast_to")
    try:
        return source.at(np.broadcast_to(source.positions(), shape_from(shape)))
    except ValueError as error:
        raise failure(error) from None


@intrinsic
def diag(v: KernelValue, k: KernelValue = 0) -> Small:
    offset, rank = static_int(k, "`k`"), len(as_shaped(v).shape)
    require(rank in (1, 2), f"`np.diag` takes one or two axes, not {rank}", "index the others")
    if rank == 2:
        matrix = _in_registers(v, "diag")
        return matrix.at(np.diag(matrix.positions(), offset))
    vector = read(v)
    require_few([len(vector.values) + abs(offset)] * 2)
    zero = vector.stored(0, vector.values[0]) if vector.values else rules.cast(0, vector.dtype)
    values, placed = (zero, *vector.values), np.diag(vector.positions() + 1, offset)
    return Small(placed.shape, [values[k] for k in placed.flat], vector.loose)


def _rearranging(name: str, several: bool = False) -> Callable[..., object]:
    """A function that only moves elements. NumPy's own does so, on their positions."""

    def rearrange(given: KernelValue, *args: KernelValue, **kwargs: KernelValue) -> Small:
        arrays = [*map(read, static.unroll(given) if several else [given])]
        starts = np.cumsum([0, *(len(x.values) for x in arrays)])
        positions = [x.positions() + start for x, start in zip(arrays, starts, strict=False)]
        what = f"an argument of `np.{name}`"
        known = [static_value(x, what) for x in args]
        keywords = {key: static_value(x, what) for key, x in kwargs.items()}
        require(not {"dtype", "out"} & keywords.keys(), f"{what} is not supported", "use `astype`")
        if name in ("repeat", "tile"):
            counts = [x for x in leaves((*known, *keywords.values())) if isinstance(x, int)]
            require_few(counts if name == "tile" else [max(counts, default=0)])
        try:
            placed = getattr(np, name)(positions if several else positions[0], *known, **keywords)
        except (IndexError, TypeError, ValueError) as error:
            raise failure(error) from None
        require_few(placed.shape)
        values = elements.alike([value for x in arrays for value in x.values])
        cell = Cell(
            placed.ndim <= 1
            or (placed.flags.c_contiguous and all(x.is_row_major() for x in arrays))
        )
        return Small(
            placed.shape, [values[k] for k in placed.flat], cell=cell, empty=arrays[0].dtype
        )

    return named(name, rearrange)


FUNCTIONS: Functions = {
    **{f.__name__: f for f in (reshape, ravel, transpose, swapaxes, flip, expand_dims, squeeze)},
    **{f.__name__: f for f in (broadcast_to, diag)},
    "real": real,
    "imag": imag,
    "copy": _copy_in_its_order,
    **{name: _rearranging(name) for name in ("repeat", "roll", "tile")},
    **{name: _rearranging(name, True) for name in ("concatenate", "hstack", "stack", "vstack")},
}
METHODS: Functions = {f.__name__: f for f in (copy, fill, flatten, item, tolist, view)}
METHODS |= dict.fromkeys(("conj", "conjugate"), conjugate)
