"""Small arrays: NumPy's arrays, with each element a number of the kernel's own.

    v = x[i] * 2       Small((3,), (%0, %1, %2))       at offsets 0, 1, 2 of a new cell
    w = v[::-1]        Small((3,), (%2, %1, %0))       at offsets 2, 1, 0 of the same cell

NumPy itself works out where the elements of a view lie, on an array of their positions.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    bits,
    cells,
    elements,
    extents,
    literals,
    picking,
    subscripts,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import Cell, Contents, Doubt, Mutable
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import leaves
from lanewise._compiler.frontend.known import describe, is_static, known_number, to_python
from lanewise._compiler.frontend.shaped import Shaped, require_few, shape_text
from lanewise._compiler.frontend.values import Complex, KernelValue, Number, Values
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType

Positions = NDArray[np.intp]  # into the elements of a small array

_RESHAPED = Doubt(
    "may share its elements with an array that has since been changed in place: whether NumPy's "
    "`reshape` or `ravel` copies depends on an order in memory that is not known here",
    "reshape a `.copy()`, which is row-major, and change and read that; or use `.flatten()`",
)
_IN_PIECES = Doubt(
    "shares its bytes with an array that has since been changed in place, and a change to a small "
    "array does not show through `.real`, `.imag` or `.view`",
    "assign whole elements, as in `z[:] = z.real` or `a[:] = bits.view(a.dtype)`, where `bits` is "
    "a `.copy()` of the view",
)
_PICKED = Doubt(
    "may share its elements with an array that has since been changed in place, since a run-time "
    "index took one from the other",
    "change it with one subscript, as in `m[i, j] = x`, or take `m[i].copy()`",
)


class Small(Mutable, Shaped):
    """An array whose elements are values. If it is `loose`, it has no dtype: see `stored`."""

    shape: tuple[int, ...]

    def __init__(
        self,
        shape: Sequence[int],
        values: Iterable[KernelValue],
        loose: bool | None = None,
        cell: Cell | None = None,
        offsets: Sequence[int] | None = None,
        empty: DType = dtypes.f64,
    ) -> None:
        self.shape, self.values = tuple(shape), tuple(values)
        if not {Value, Const}.issuperset(map(type, self.values)):
            self.values = tuple(rules.truth(x) if rules.is_bool(x) else x for x in self.values)
        if loose is None:
            types = set(map(elements.fixed_type, self.values))
            loose = None in types or len(types) > 1
        self.loose = loose
        self.cell = cell or Cell()
        self.offsets = range(len(self.values)) if offsets is None else offsets
        self._empty = empty  # its dtype if it has no elements

    def _with(self, **changes: Any) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    # As a composite

    def parts(self) -> Values:
        return self.values

    def rebuilt(self, parts: Values) -> Self:
        return self._with(values=parts)

    def matches(self, other: Self) -> bool:
        return self.shape == other.shape

    def describe(self) -> str:
        return f"an array of shape {shape_text(self.shape)}"

    def is_sequence(self) -> bool:
        return len(self.shape) == 1

    # As a part of a cell

    def in_cell(self, cell: Cell) -> Self:
        return self._with(cell=cell, offsets=range(len(self.values)))

    def moved_to(self, cell: Cell) -> Self:
        return self if cell is self.cell else self._with(cell=cell)

    def placed_like(self, other: Self) -> Self:
        return other.rebuilt(self.values)

    def is_placed_like(self, other: Self) -> bool:
        return self.offsets == other.offsets or [*self.offsets] == [*other.offsets]

    def covering(self, other: Self) -> Self:
        return self._with(loose=True) if other.loose and not self.loose else self

    def contents(self) -> Contents:
        return dict(zip(self.offsets, self.values, strict=True))

    def changed(self, contents: Contents) -> Self:
        assert isinstance(contents, Mapping)
        if contents.keys().isdisjoint(self.offsets):
            return self
        values = tuple(map(contents.get, self.offsets, self.values))
        return self if all(map(operator.is_, values, self.values)) else self._with(values=values)

    # As an array

    @property
    def dtype(self) -> DType:
        if not self.values:
            return self._empty
        if not self.loose:
            return elements.dtype_of(self.values[0])
        fixed = [x for x in self.values if elements.fixed_type(x)]
        return max(map(elements.dtype_of, fixed or self.values), key=lambda dtype: dtype.bits)

    def elements(self) -> Values:
        return self.values

    def positions(self) -> Positions:
        return np.arange(len(self.values)).reshape(self.shape)

    def at(self, positions: Positions) -> Small:
        """The view whose elements are those at these positions."""
        flat = positions.ravel().tolist()
        values, offsets = (tuple([whole[k] for k in flat]) for whole in (self.values, self.offsets))
        empty = self._empty if values else self.dtype
        return self._with(shape=positions.shape, values=values, offsets=offsets, _empty=empty)

    def copy(self) -> Small:
        return self.in_cell(Cell())

    def is_row_major(self) -> bool:
        """Whether NumPy is known to have its elements in order in memory."""
        is_ordered = all(a < b for a, b in itertools.pairwise(self.offsets))
        return sum(size > 1 for size in self.shape) <= 1 or (is_ordered and self.cell.row_major)

    def transposed(self, axes: Sequence[int]) -> Small:
        return self.at(self.positions().transpose(axes))

    def reshaped(self, shape: Sequence[Number]) -> Small:
        wanted = [static_extent(size) for size in shape]
        try:
            if min(wanted, default=0) < -1:
                raise ValueError
            view = self.at(self.positions().reshape(wanted))
        except ValueError:
            raise CompileError(
                f"{describe(self)} cannot take the shape {shape_text(wanted)}",
                "keep the number of elements",
            ) from None
        is_even = len({b - a for a, b in itertools.pairwise(self.offsets)}) <= 1
        if sum(size > 1 for size in self.shape) <= 1 or (is_even and self.cell.row_major):
            return view
        return view.in_cell(cells.perhaps(self.cell, _RESHAPED))

    def raveled(self) -> Small:
        flat = self.reshaped([-1])
        is_dense = all(b == a + 1 for a, b in itertools.pairwise(self.offsets))
        if is_dense and self.cell.row_major:
            return flat
        return flat.in_cell(cells.perhaps(self.cell, _RESHAPED))

    def retyped(self, dtype: DType) -> Small:
        if self.loose:
            raise CompileError(
                "an array of Python numbers has no bytes to view", "give it a dtype, with `.astype`"
            )
        if dtype is self.dtype:
            return self
        shape = [*map(static_extent, retyped_shape(self, dtype))]
        words = bits.reinterpreted([*map(rules.concrete, leaves(self))], dtype)
        return Small(shape, words, False, cells.perhaps(self.cell, _IN_PIECES), empty=dtype)

    def component(self, imaginary: bool) -> Small:
        halves = (elements.as_complex(x).parts()[imaginary] for x in self.values)
        return Small(self.shape, halves, self.loose, cells.perhaps(self.cell, _IN_PIECES))

    def strides(self) -> Values:
        raise CompileError(
            f"{describe(self)} is in registers, and so has no strides", "use its `.shape`"
        )

    def _choices(self, index: KernelValue) -> tuple[list[Positions], Number]:
        """The positions that a subscript may name, and which of those it does name."""
        axes = iter(enumerate(self.shape))
        candidates: list[Sequence[Any]] = []
        which: Number = 0
        for entry in subscripts.expanded(index, self, len(self.shape)):
            options, chosen = ([None], 0) if entry is None else _options(entry, *next(axes))
            candidates.append(options)
            which = extents.plus(extents.times(which, len(options)), chosen)
        positions = self.positions()
        return [positions[*entries, ...] for entries in itertools.product(*candidates)], which

    def load(self, index: KernelValue) -> KernelValue:
        if len(self.shape) == 1 and type(index) is int and 0 <= index < len(self.values):
            return self.values[index]
        choices, which = self._choices(index)
        is_element = subscripts.names_element(index, len(self.shape))
        if len(choices) == 1:
            return self.values[int(choices[0])] if is_element else self.at(choices[0])
        require_few(choices[0].shape)
        columns = np.stack([choice.ravel() for choice in choices], axis=1).tolist()
        picked = [picking.pick([self.values[k] for k in column], which) for column in columns]
        if is_element:
            return picked[0]
        return Small(choices[0].shape, picked, self.loose, cells.perhaps(self.cell, _PICKED))

    def store(self, index: KernelValue, value: KernelValue) -> None:
        if any(cells.may_alias(self.cell, table) for table in current().constant_cells):
            raise CompileError(
                "a global array is a constant in a kernel, and cannot be changed",
                "pass it as an argument, or change a `.copy()`",
            )
        choices, which = self._choices(index)
        new: dict[int, KernelValue] = {}
        for number, choice in enumerate(choices):
            is_named = extents.holds(operator.eq, which, number)
            for k, x in zip(choice.ravel().tolist(), spread(value, choice.shape), strict=True):
                old = new.get(self.offsets[k], self.values[k])
                new[self.offsets[k]] = picking.either(is_named, self.stored(x, old), old)
        current().frame.change(self.cell, new)

    def stored(self, x: KernelValue, old: KernelValue) -> KernelValue:
        """`x` as it is kept in place of the element `old`.

        An array with no dtype stands for NumPy's f64 or i64. It keeps integers as Python's, and
        floats as they come, except that those of under 32 bits become f32.
        """
        x = literals.settled(x)
        if not self.loose or rules.is_bool(old):
            return elements.assign(x, elements.dtype_of(old))
        if isinstance(old, Complex):
            return elements.as_complex(x)
        if isinstance(x, Complex) or (rules.is_float(x) and not rules.is_float(old)):
            kind = "complex numbers" if isinstance(x, Complex) else "floats"
            held = "floats" if rules.is_float(old) else "integers"
            raise CompileError(
                f"{describe(x)} does not convert by itself, for an array of {held}",
                f"make it an array of {kind}, or cast the value",
            )
        number = rules.require_number(x)
        return elements.as_float(number) if rules.is_float(old) else elements.as_integer(number)


def spread(x: KernelValue, shape: tuple[int, ...]) -> Values:
    """A number, or the elements of a small array, broadcast to a shape."""
    if not isinstance(x, Small):
        return (x,) * math.prod(shape)
    if shape == x.shape:
        return x.values
    extra = max(len(x.shape) - len(shape), 0)  # an assignment drops leading axes of one element
    try:
        positions = np.broadcast_to(x.positions().reshape(x.shape[extra:]), shape)
    except ValueError:
        raise CompileError(
            f"{describe(x)} does not broadcast to the shape {shape_text(shape)}",
            "give the two the same extent on each axis, counted from the last, or an extent of 1",
        ) from None
    return tuple([x.values[k] for k in positions.ravel().tolist()])


def static_extent(size: KernelValue) -> int:
    """An extent that a kernel has given for a small array."""
    known = extents.known(rules.require_integer(size, "an extent"))
    if known is None:
        raise CompileError(
            f"the shape of a small array must be known at compile time, but has {describe(size)}",
            "use a literal or a `lw.Const`; the length of an argument's axis will do if it is at "
            f"most {extents.MAX_SHORT_AXIS}",
        )
    return known


def retyped_shape(array: Shaped, dtype: DType) -> tuple[Number, ...]:
    """The shape of `array.view(dtype)`."""
    old, new = array.dtype.itemsize, dtype.itemsize
    if dtypes.bool in (dtype, array.dtype):
        raise CompileError("a bool has no bit pattern", "convert with `.astype`")
    if old == new:
        return array.shape
    array.length()
    *leading, last = array.shape
    if old > new:
        return (*leading, extents.times(last, old // new))
    is_whole = extents.is_multiple(last, new // old)
    extents.require(
        extents.equal(0 if is_whole else extents.compute(operator.mod, last, new // old), 0),
        f"the last axis of {describe(array)} does not hold a whole number of {dtype}",
        f"view a multiple of {new // old} elements",
    )
    return (*leading, extents.compute(operator.floordiv, last, new // old))


def _options(entry: KernelValue, axis: int, size: int) -> tuple[Sequence[int | slice], Number]:
    """What one entry of a subscript may come to, as NumPy takes it, and which of those it does."""
    if not isinstance(entry, slice):
        index = rules.require_integer(entry, "an index")
        known = known_number(index)
        if known is None and size:
            extents.checked(index, size, subscripts.subject("array"), axis)
            return range(size), index
        if known is None or not -size <= known < size:
            raise CompileError(
                f"{describe(to_python(index))} is no index into axis {axis}, whose size is {size}",
                "correct the index",
            )
        return [int(known)], 0
    if is_static((entry.start, entry.stop, entry.step)):
        for bound in (entry.start, entry.stop, entry.step):
            rules.require_integer(0 if bound is None else bound, "a slice's bound")
        if entry.step == 0:
            raise CompileError("the step of a slice cannot be zero", "change the step")
        return [entry], 0
    start, step, length, _ = subscripts.taken(entry, size, subscripts.subject("array"), axis)
    if not (isinstance(length, int) and step == 1 and length <= size):
        raise CompileError(
            "a slice of a small array needs a length that is known at compile time, and that fits",
            "write it as `j:j + 2`, with no step",
        )
    return [slice(k, k + length) for k in range(size - length + 1)], start
