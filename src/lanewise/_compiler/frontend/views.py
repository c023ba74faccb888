"""Views of global, shared and local arrays.

A view is a root array and a map from its own indices to the root's. It is never a second array,
so layouts, bounds checks and the checker see only plain accesses:

    a[i, j:j + 8]          starts (i, j); one axis, of 8 elements, along axis 1
    a[i, j:j + 8][k]       load i, j + k @a       if j + 8 <= a.shape[1] and k < 8

An index into a whole axis of the root is checked when an element is touched, just as by plain
indexing. The view checks all others itself, against its own extents.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from lanewise._compiler.frontend import accesses, arrays, elements, extents, reshaping, subscripts
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.accesses import Axis, Origin
from lanewise._compiler.frontend.flattening import same
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.shaped import Shaped, require_few
from lanewise._compiler.frontend.small import retyped_shape, spread
from lanewise._compiler.frontend.values import Composite, KernelValue, Number, Values
from lanewise._compiler.ir import FALSE, Array, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, c64, c128, f32


@dataclass(eq=False)
class View(Shaped):
    """Some of the elements of an array in memory."""

    dtype: DType = field()
    origin: Origin
    axes: tuple[Axis, ...]
    # Which of `numbers` are its parts. The others are of its form, so loops leave them known.
    varying: tuple[bool, ...] = ()
    holds_indices = True

    def __post_init__(self) -> None:
        if not self.varying:
            hoist = extents.hoisted
            self.axes = tuple(x._replace(size=hoist(x.size), step=hoist(x.step)) for x in self.axes)
            self.varying = tuple(not extents.is_everywhere(x) for x in self.numbers())

    @classmethod
    def of(cls, array: Array) -> Self:
        """The view of all of an array."""
        axes = (Axis(python.size(size), k, 1, True) for k, size in enumerate(array.shape))
        return cls(array.dtype, Origin(array, (0,) * array.ndim, array.dtype.itemsize), (*axes,))

    @property
    def shape(self) -> tuple[Number, ...]:
        return tuple(axis.size for axis in self.axes)

    # As a composite

    def numbers(self) -> tuple[Number, ...]:
        steps = (axis.step for axis in self.axes)
        return (*self.origin.starts, *self.shape, *steps, self.origin.inside)

    def parts(self) -> Values:
        return tuple(x for x, varies in zip(self.numbers(), self.varying, strict=True) if varies)

    def rebuilt(self, parts: Values) -> Self:
        given, pairs = iter(parts), zip(self.numbers(), self.varying, strict=True)
        numbers = iter([next(given) if varies else x for x, varies in pairs])
        starts = tuple(next(numbers) for _ in self.origin.starts)
        sizes, steps = ([next(numbers) for _ in self.axes] for _ in range(2))
        axes = (x._replace(size=n, step=s) for x, n, s in zip(self.axes, sizes, steps, strict=True))  # type: ignore[arg-type]
        origin = replace(self.origin, starts=starts, inside=next(numbers))  # type: ignore[arg-type]
        return replace(self, origin=origin, axes=(*axes,))

    def _pattern(self) -> tuple[object, ...]:
        origin, directions = self.origin, [axis.along for axis in self.axes]
        return origin.root, self.dtype, origin.unit, origin.overruns, directions

    def matches(self, other: Self) -> bool:
        return self.covering(other) is self and other.covering(self) is other

    def covering(self, other: Self) -> Self | None:
        """This view, in a form that `other` can have too. None if only a `Choice` can be both."""
        if self._pattern() != other._pattern():
            return None
        sizes = [*map(extents.agreed, self.shape, other.shape)]
        if any(size is not None for size in sizes):
            first, second = (view._with_sizes(sizes) for view in (self, other))
            return first.covering(second)
        numbers = zip(self.varying, other.varying, self.numbers(), other.numbers(), strict=True)
        varying = tuple(mine or theirs or not same(a, b) for mine, theirs, a, b in numbers)
        wholes = [a.whole and b.whole for a, b in zip(self.axes, other.axes, strict=True)]
        vouched = self.origin.vouched & other.origin.vouched
        own = self.varying, [axis.whole for axis in self.axes], self.origin.vouched
        if (varying, wholes, vouched) == own:
            return self
        axes = (axis._replace(whole=whole) for axis, whole in zip(self.axes, wholes, strict=True))
        return type(self)(self.dtype, replace(self.origin, vouched=vouched), (*axes,), varying)

    def _with_sizes(self, sizes: Sequence[int | None]) -> Self:
        pairs = zip(self.axes, sizes, strict=True)
        axes = tuple(
            x if size is None or same(x.size, size) else x._replace(size=size) for x, size in pairs
        )
        return self if all(map(operator.is_, axes, self.axes)) else replace(self, axes=axes)

    def describe(self) -> str:
        root = self.origin.root
        if self.dtype is root.dtype and [x.along for x in self.axes if x.whole] == [
            *range(root.ndim)
        ] == [x.along for x in self.axes]:
            return describe(root)
        return f"a view of `{root.name}`" if root.name else f"a view of a {root.space} array"

    # Subscripts

    def select(self, index: KernelValue) -> View:
        """`self[index, ...]`, which is a view even if it has no axes."""
        origin, axes, old = self.origin, [], iter(enumerate(self.axes))
        root = origin.root
        for entry in subscripts.expanded(index, self, len(self.axes)):
            if entry is None:
                axes.append(Axis(1))
                continue
            number, axis = next(old)
            if axis.whole and axis.along is not None:
                name, number = root.name, axis.along
            else:
                name = subscripts.subject(f"{root.name}[...]")
            if not isinstance(entry, slice):
                position = subscripts.position(self.exact(entry, axis), axis.size)
                if not axis.whole:
                    origin = origin.where(extents.checked(position, axis.size, name, number))
                origin = origin.moved(axis, position)
            elif entry.start is None and entry.stop is None and entry.step is None:
                axes.append(axis)
            else:
                bounds = self.exact(entry.start, axis), self.exact(entry.stop, axis)
                taken = subscripts.taken(slice(*bounds, entry.step), axis.size, name, number)
                origin = reshaping.taking_over(origin, [axis]).where(taken.inside)
                origin = origin.moved(axis, taken.start)
                axes.append(Axis(taken.length, axis.along, extents.times(axis.step, taken.step)))
        return View(self.dtype, origin, tuple(axes))

    def exact(self, index: KernelValue, axis: Axis) -> KernelValue:
        """An index of a fixed type as a Python integer, so that the view's own sums cannot wrap."""
        if not isinstance(index, Value) or axis.along is None:
            return index
        value = rules.integer(index, "an index")
        return python.of(arrays.reaching(value, self.origin.root.shape[axis.along]))

    def load(self, index: KernelValue) -> KernelValue:
        view = self.select(index)
        return view.elements()[0] if subscripts.names_element(index, len(self.axes)) else view

    def _whole(self) -> tuple[Origin, Sequence[Axis], Sequence[int], DType]:
        """What `accesses` needs to touch every element. Known extents need no check."""
        shape = self.static_shape()
        require_few(shape)
        return reshaping.taking_over(self.origin, self.axes), self.axes, shape, self.dtype

    def elements(self) -> Values:
        return accesses.read(*self._whole())

    def store(self, index: KernelValue, value: KernelValue) -> None:
        view = self.select(index)
        place = view._whole()
        values = spread(value, view.static_shape())
        accesses.write(*place, tuple(elements.assign(x, self.dtype) for x in values))

    # Other views

    def transposed(self, axes: Sequence[int]) -> View:
        return View(self.dtype, self.origin, tuple(self.axes[k] for k in axes))

    def reshaped(self, shape: Sequence[Number]) -> View:
        return View(self.dtype, *reshaping.reshaped(self.origin, self.axes, shape, self))

    def raveled(self) -> View:
        flat = self.reshaped([-1])
        is_dense = extents.holds(operator.eq, flat.strides()[0], self.dtype.itemsize)
        is_short = extents.holds(operator.le, flat.shape[0], 1)
        # A known gap is refused now, and not by the first launch with two elements.
        is_doomed = is_dense == FALSE and not isinstance(flat.shape[0], int)
        extents.require(
            FALSE if is_doomed else extents.either(is_dense, is_short),
            f"{describe(self)} is not contiguous, so `ravel` would copy it",
            "write `.reshape(-1)` for a view, or `.flatten()` for a copy",
        )
        return flat

    def retyped(self, dtype: DType) -> View:
        if dtype is self.dtype:
            return self
        shape = retyped_shape(self, dtype)
        if dtype.itemsize == self.dtype.itemsize:
            return View(dtype, self.origin, self.axes)
        root, last = self.origin.root, self.axes[-1]
        if not self.is_dense(last):
            raise CompileError(
                f"the last axis of {describe(self)} is not contiguous, so it cannot be viewed as "
                f"{dtype}",
                "pass a contiguous array, or view a `.copy()`",
            )
        origin, axes = self.in_units(min(self.origin.unit, dtype.itemsize))
        origin = reshaping.taking_over(origin, [last])
        width = dtype.itemsize // origin.unit
        return View(dtype, origin, (*axes[:-1], Axis(shape[-1], root.ndim - 1, width)))

    def is_dense(self, axis: Axis) -> bool:
        """Whether the elements along this axis are known to lie side by side."""
        root, width = self.origin.root, self.dtype.itemsize // self.origin.unit
        is_last = axis.along == root.ndim - 1 and same(accesses.element_strides(root)[-1], 1)
        return is_last and same(axis.step, width)

    def in_units(self, unit: int) -> tuple[Origin, Sequence[Axis]]:
        """The same map, with the root's last axis counted in units of so many bytes."""
        origin, last = self.origin, self.origin.root.ndim - 1
        if (scale := origin.unit // unit) == 1:
            return origin, self.axes
        starts = (*origin.starts[:-1], extents.times(origin.starts[-1], scale))
        scaled = (x._replace(step=extents.times(x.step, scale)) for x in self.axes)
        axes = [
            new if old.along == last else old for old, new in zip(self.axes, scaled, strict=True)
        ]
        return replace(origin, starts=starts, unit=unit), axes

    def component(self, imaginary: bool) -> View:
        part = self.dtype._part
        origin, axes = self.in_units(min(self.origin.unit, part.itemsize))
        across = Axis(2, origin.root.ndim - 1, part.itemsize // origin.unit)
        return View(part, origin.moved(across, int(imaginary)), tuple(axes))

    def strides(self) -> tuple[Number, ...]:
        return tuple(reshaping.stride(self.origin, axis) for axis in self.axes)


@dataclass(frozen=True, eq=False)
class ComplexArgument(Composite):
    """An argument's floats, until the kernel has begun and can view them as complex numbers."""

    floats: Array
    in_rows: bool  # each two neighbours in a row are a number; otherwise the last axis has two

    def parts(self) -> Values:
        return ()

    def rebuilt(self, parts: Values) -> Self:
        return self

    def matches(self, other: Self) -> bool:
        return self is other

    def describe(self) -> str:
        return describe(self.floats)

    def view(self) -> View:
        whole, dtype = View.of(self.floats), c64 if self.floats.dtype is f32 else c128
        *axes, last = whole.axes
        if self.in_rows:
            axes.append(Axis(extents.quotient(last.size, 2), last.along, 2))
        return View(dtype, reshaping.taking_over(whole.origin, [last]), tuple(axes))
