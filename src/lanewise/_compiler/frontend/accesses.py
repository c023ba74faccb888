"""Reading and writing the elements of a view, as accesses to its root array.

Elements that lie side by side in a global array move together, and the pass `vectors` finds the
widest instructions for them. Those of a shared or local array move one by one, exactly as they
would by plain indexing: `neighbours` merges them where that costs no bank conflict.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Unpack

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import bits, extents
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import leaves
from lanewise._compiler.frontend.values import KernelValue, Number, Values
from lanewise._compiler.ir import TRUE, Array, Attributes, Const, Kind, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, i64

MAX_VECTOR = 256  # elements in one operation of the IR


class Axis(NamedTuple):
    """One axis of a view."""

    size: Number
    along: int | None = None  # the root's axis that it moves along; None for one of one element
    step: Number = 0
    whole: bool = False  # it is all of that axis, so the root's own check of an index serves


@dataclass(frozen=True)
class Origin:
    """Where a view's first element lies in its root array."""

    root: Array
    # An index for each of the root's axes. Along the last one, these and all steps count `unit`s.
    starts: tuple[Number, ...]
    unit: int  # in bytes; it is less than an element only after `.view` to a narrower dtype
    inside: Value = TRUE  # false once a check has failed, and then nothing is touched
    vouched: frozenset[int] = frozenset()  # the axes for which `inside` is check enough
    overruns: bool = False  # an index may run on into the following rows, after `.reshape`

    @property
    def split(self) -> int:
        """How many units each of the root's elements has."""
        return self.root.dtype.itemsize // self.unit

    def moved(self, axis: Axis, distance: Number) -> Origin:
        """The origin that lies so many elements on, along one of the view's axes."""
        if axis.along is None:
            return self
        starts = [*self.starts]
        starts[axis.along] = extents.plus(starts[axis.along], extents.times(distance, axis.step))
        return replace(self, starts=tuple(starts))

    def where(self, condition: Value) -> Origin:
        return replace(self, inside=extents.both(self.inside, condition))

    def indices(self) -> list[Value]:
        """The root's element that holds this unit."""
        starts = [*self.starts]
        if self.split > 1:
            starts[-1] = extents.compute(operator.rshift, starts[-1], self.split.bit_length() - 1)
        if self.overruns and self.root.space != "global":  # a layout needs each index in range
            strides = element_strides(self.root)
            flat = extents.total(map(extents.times, starts, strides))
            starts = [extents.quotient(flat, stride) for stride in strides]
            pairs = zip(starts[1:], self.root.static_shape[1:], strict=True)
            starts[1:] = [extents.compute(operator.mod, *pair) for pair in pairs]
        return [rules.cast(start, i64) for start in starts]

    def emit(
        self, kind: Kind, indices: Sequence[Value], *data: Value, **attrs: Unpack[Attributes]
    ) -> Sequence[Value]:
        """Make an access to the root, under the view's checks."""
        operands, attrs = [*indices, *data], {"array": self.root, **attrs}
        if self.inside != TRUE:
            operands.append(self.inside)
            attrs["guarded"] = True
        if self.vouched:
            attrs["vouched"] = tuple(sorted(self.vouched))
        return current().builder.emit(kind, operands, attrs)


def element_strides(root: Array) -> Sequence[Number]:
    """The strides of an array, in elements. NumPy would make a shared or local one row-major."""
    if root.space != "global":
        return [math.prod(root.static_shape[axis + 1 :]) for axis in range(root.ndim)]
    return [x.number if isinstance(x, Const) else python.of(x) for x in root.strides]


class _Run(NamedTuple):
    """Elements of a view that lie side by side."""

    origin: Origin
    numbers: list[int]  # where each comes in the view's row-major order


def _runs(origin: Origin, axes: Sequence[Axis], shape: Sequence[int], width: int) -> Iterator[_Run]:
    """All the elements of a view, each `width` units wide, in the longest runs."""
    last = origin.root.ndim - 1
    # The rest are the axes that move by a known step along the root's last.
    outer = [k for k, x in enumerate(axes) if x.along != last or not isinstance(x.step, int)]
    steps = [0 if k in outer or not isinstance(x.step, int) else x.step for k, x in enumerate(axes)]
    rows: dict[tuple[int, ...], dict[int, int]] = {}
    for number, position in enumerate(itertools.product(*map(range, shape))):
        row = rows.setdefault(tuple(position[k] for k in outer), {})
        row[sum(map(operator.mul, position, steps))] = number
    for place, row in rows.items():
        start = origin
        for k, distance in zip(outer, place, strict=True):
            start = start.moved(axes[k], distance)
        ranked = enumerate(sorted(row))
        for _, group in itertools.groupby(ranked, lambda pair: pair[1] - pair[0] * width):
            offsets = [offset for _, offset in group]
            first = start.moved(Axis(1, last, 1), offsets[0]) if offsets[0] else start
            yield _Run(first, [row[offset] for offset in offsets])


def _pieces(origin: Origin, count: int) -> Iterator[tuple[list[Value], slice]]:
    """The accesses for `count` of the root's elements: the indices of each, and which it takes."""
    root, builder = origin.root, current().builder
    if count > 1 and origin.overruns and root.space != "global":
        in_one_row = root.static_shape[-1] % count == 0
        if not (in_one_row and extents.is_multiple(origin.starts[-1], count * origin.split)):
            along = Axis(count, root.ndim - 1, origin.split)
            yield from ((origin.moved(along, k).indices(), slice(k, k + 1)) for k in range(count))
            return
    indices = origin.indices()
    size = MAX_VECTOR if root.strides[-1:] == (Const(i64, 1),) else 1
    for k in range(0, count, size):
        last = [builder.value(ops.ADD, indices[-1], Const(i64, k))] if k else indices[-1:]
        yield [*indices[:-1], *last], slice(k, min(k + size, count))


def _read_root(origin: Origin, count: int) -> list[Value]:
    loaded: list[Value] = []
    for indices, taken in _pieces(origin, count):
        size = taken.stop - taken.start
        loaded += origin.emit(ops.LOAD_SLICE if size > 1 else ops.LOAD, indices, count=size)
    return loaded


def _read_units(origin: Origin, count: int) -> Sequence[Value]:
    split, last = origin.split, origin.root.ndim - 1
    if split == 1:
        return _read_root(origin, count)
    unit, builder = dtypes.unsigned(8 * origin.unit), current().builder
    skipped = extents.remainder(origin.starts[-1], split)
    if skipped is not None:
        words = _read_root(origin, -(-(skipped + count) // split))
        return bits.as_words(words, unit)[skipped : skipped + count]
    units = []
    for k in range(count):
        own = origin.moved(Axis(count, last, 1), k)
        (word,) = bits.as_words(_read_root(own, 1), dtypes.unsigned(origin.root.dtype.bits))
        place = builder.term(rules.cast(own.starts[-1], dtypes.i32)) & split - 1
        units.append((builder.term(word) >> (place * unit.bits).value).cast(unit).value)
    return units


def read(origin: Origin, axes: Sequence[Axis], shape: Sequence[int], dtype: DType) -> Values:
    """The elements of a view, in row-major order."""
    width, found = dtype.itemsize // origin.unit, dict[int, KernelValue]()
    for start, numbers in _runs(origin, axes, shape, width):
        current().growth.count_statement()
        units = _read_units(start, len(numbers) * width)
        found.update(zip(numbers, bits.reinterpreted(units, dtype), strict=True))
    return tuple(found[number] for number in range(len(found)))


def write(
    origin: Origin, axes: Sequence[Axis], shape: Sequence[int], dtype: DType, values: Values
) -> None:
    """Store a value of type `dtype` in each element of a view."""
    root, width, split = origin.root, dtype.itemsize // origin.unit, origin.split
    for start, numbers in _runs(origin, axes, shape, width):
        current().growth.count_statement()
        if split > 1 and (
            len(numbers) * width % split or extents.remainder(start.starts[-1], split) != 0
        ):
            raise CompileError(
                f"this would write only part of an element of `{root.name}`, which holds "
                f"{root.dtype}, through a view as {dtype}",
                f"write whole elements, from an index that is plainly a multiple of {split}; or "
                "give the array the narrower dtype, and view it as the wider",
            )
        given = [rules.concrete(leaf) for number in numbers for leaf in leaves(values[number])]
        words = bits.as_words(given, root.dtype)
        for indices, taken in _pieces(start, len(words)):
            size = taken.stop - taken.start
            start.emit(
                ops.STORE_SLICE if size > 1 else ops.STORE, indices, *words[taken], count=size
            )
