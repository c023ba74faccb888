"""`Layout`: a shape and a stride that send coordinates to offsets."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from lanewise._core.errors import LayoutError
from lanewise.layout import _tuples
from lanewise.layout._tuples import Coordinate, IntegerLike, IntegerT, IntTuple

# The most offsets that are ever listed one by one.
MAX_TABLE = 1 << 22

IntTupleLike: TypeAlias = "int | Sequence[IntTupleLike]"


class Leaf(NamedTuple):
    """One mode that does not nest: `extent` offsets, `stride` apart."""

    extent: int
    stride: int


@dataclass(frozen=True, init=False, repr=False)
class Layout:
    """A function from coordinates to offsets: the sum of each coordinate times its stride.

    `shape` and `stride` are integers or tuples that nest alike. An integer given for a nested
    mode is split over it, leftmost fastest. Without `stride` the layout is compact, in that order.

        >>> tile = Layout((4, (2, 3)), (2, (1, 8)))
        >>> tile(1, (1, 2)), tile(1, 5), tile(21)
        (19, 19, 19)
    """

    __module__ = "lanewise.layout"

    shape: IntTuple
    stride: IntTuple

    def __init__(self, shape: IntTupleLike, stride: IntTupleLike | None = None) -> None:
        extents = _tuples.nested(shape, "shape")
        if min(_tuples.leaves(extents)) < 1:
            raise LayoutError(f"shape {_tuples.notation(extents)} has an extent below 1")
        if stride is None:
            steps = _tuples.refill(extents, iter(running_products(_tuples.leaves(extents))))
        else:
            steps = _tuples.nested(stride, "stride")
        if not _tuples.congruent(extents, steps):
            raise LayoutError(
                f"shape {_tuples.notation(extents)} and stride {_tuples.notation(steps)} "
                "do not nest alike"
            )
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "stride", steps)
        if max(self.size(), self.cosize()).bit_length() > _tuples.MAX_BITS:
            raise LayoutError(f"a layout's size and offsets must fit in {_tuples.MAX_BITS} bits")

    @staticmethod
    def row_major(shape: IntTupleLike) -> Layout:
        """The compact layout whose rightmost coordinate is fastest, as in C and NumPy."""
        extents = Layout(shape).shape
        strides = running_products(_tuples.leaves(extents)[::-1])
        return Layout(extents, _tuples.refill(extents, reversed(strides)))

    @overload
    def __call__(self, *coord: Coordinate[int]) -> int: ...
    @overload
    def __call__(self, *coord: Coordinate[IntegerT]) -> IntegerT: ...
    def __call__(self, *coord: Coordinate[IntegerLike]) -> IntegerLike:
        """The offset of one index, or of one coordinate per mode.

        Integers, NumPy arrays and a kernel's run-time values all work. As in CuTe, an index past
        the end carries on along the last mode.
        """
        return _offset(coord[0] if len(coord) == 1 else coord, self.shape, self.stride)

    def size(self) -> int:
        """The number of coordinates."""
        return _tuples.product(self.shape)

    def cosize(self) -> int:
        """The length of the range from the lowest offset to the highest."""
        return 1 + sum((extent - 1) * abs(stride) for extent, stride in leaves(self))

    def rank(self) -> int:
        """The number of top-level modes."""
        return 1 if isinstance(self.shape, int) else len(self.shape)

    def offsets(self) -> NDArray[np.int64]:
        """Every offset, in an array with one axis per top-level mode."""
        if self.size() > MAX_TABLE:
            raise LayoutError(f"{self} has over {MAX_TABLE:,} offsets: too many to list")
        table = np.zeros(1, np.int64)
        for extent, stride in leaves(self):
            table = (np.arange(extent)[:, None] * stride + table).ravel()
        return table.reshape([mode.size() for mode in self], order="F")

    def __iter__(self) -> Iterator[Layout]:
        if isinstance(self.shape, int) or isinstance(self.stride, int):
            return iter([self])
        return map(Layout, self.shape, self.stride)

    def __getitem__(self, mode: int) -> Layout:
        if not -self.rank() <= _tuples.integer(mode, "a mode's number") < self.rank():
            raise LayoutError(f"{self} has no mode {mode}")
        return list(self)[mode]

    def __str__(self) -> str:
        return f"{_tuples.notation(self.shape)}:{_tuples.notation(self.stride)}"

    def __repr__(self) -> str:
        return f"Layout({self.shape}, {self.stride})"


def _offset(coord: Coordinate[IntegerLike], shape: IntTuple, stride: IntTuple) -> IntegerLike:
    if isinstance(coord, tuple | list):
        shapes = shape if isinstance(shape, tuple) else (shape,)
        strides = stride if isinstance(stride, tuple) else (stride,)
        if len(coord) != len(shapes):
            raise LayoutError(
                f"shape {_tuples.notation(shape)} takes one index or {len(shapes)} coordinates, "
                f"not {len(coord)}"
            )
        return _total(map(_offset, coord, shapes, strides))

    # This becomes a kernel's address code, so it spends no operation that it can avoid.
    rest = _tuples.index(coord)
    *inner, last = merged(map(Leaf, _tuples.leaves(shape), _tuples.leaves(stride)))
    parts = []
    for extent, step in inner:
        if extent & (extent - 1):
            parts.append(_scaled(rest % extent, step))
            rest = rest // extent
        else:
            parts.append(_scaled(rest & (extent - 1), step))
            rest = rest >> (extent.bit_length() - 1)
    return _total([*parts, _scaled(rest, last.stride)])


def _scaled(value: IntegerLike, factor: int) -> IntegerLike:
    return value if factor == 1 else value * factor


def _total(parts: Iterable[IntegerLike]) -> IntegerLike:
    """The sum of `parts`, with no addition spent on a literal zero."""
    needed = [part for part in parts if not (isinstance(part, int) and part == 0)]
    return reduce(operator.add, needed) if needed else 0


def running_products(extents: Sequence[int]) -> list[int]:
    """The compact strides of `extents`, leftmost fastest."""
    return list(itertools.accumulate(extents[:-1], operator.mul, initial=1))


def leaves(layout: Layout) -> list[Leaf]:
    return list(map(Leaf, _tuples.leaves(layout.shape), _tuples.leaves(layout.stride)))


def merged(modes: Iterable[Leaf]) -> list[Leaf]:
    """The fewest leaves that give the same offsets: `4:1` followed by `3:4` becomes `12:1`.

    An index past the end carries on along the last leaf, so that one stays even if its extent is 1.
    """
    result: list[Leaf] = []
    for leaf in modes:
        if result and result[-1].extent == 1:
            result.pop()
        if result and result[-1].extent * result[-1].stride == leaf.stride:
            result[-1] = Leaf(result[-1].extent * leaf.extent, result[-1].stride)
        else:
            result.append(leaf)
    return result


def from_leaves(modes: Iterable[Leaf]) -> Layout:
    """The simplest flat layout with the offsets of `modes`."""
    kept = merged(leaf for leaf in modes if leaf.extent > 1) or [Leaf(1, 0)]
    return Layout(*kept[0]) if len(kept) == 1 else Layout(*zip(*kept, strict=True))


def from_modes(modes: Iterable[Layout]) -> Layout:
    """The layout whose top-level modes are `modes`."""
    return Layout(*zip(*((mode.shape, mode.stride) for mode in modes), strict=True))
