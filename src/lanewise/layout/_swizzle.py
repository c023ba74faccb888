"""Permutations of offsets that XOR some bits into others, and layouts that pass through one."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import overload

import numpy as np
from numpy.typing import NDArray

from lanewise._core.errors import LayoutError
from lanewise.layout import _tuples
from lanewise.layout._layout import Layout, leaves
from lanewise.layout._tuples import Coordinate, IntegerLike, IntegerT, IntTuple, shifted


@dataclass(frozen=True, init=False, repr=False, eq=False)
class XorMap:
    """An invertible map of offsets that is linear over XOR: `f(a ^ b) == f(a) ^ f(b)`.

    `columns[i]` is the image of `1 << i`. Bits above the last column pass through.

        >>> gray = XorMap([0b001, 0b011, 0b110])
        >>> [gray(offset) for offset in range(8)], gray.terms
        ([0, 1, 3, 2, 6, 7, 5, 4], ((1, 3),))
    """

    __module__ = "lanewise.layout"

    columns: tuple[int, ...]

    def __init__(self, columns: Iterable[int]) -> None:
        if not isinstance(columns, Iterable):
            raise LayoutError(f"an XorMap takes a list of columns, not {reprlib.repr(columns)}")
        listed = islice(columns, _tuples.MAX_BITS + 1)
        images = tuple(_tuples.integer(column, "a column") for column in listed)
        _check_width(len(images))
        for bit, image in enumerate(images):
            if not 0 <= image < 1 << len(images):
                raise LayoutError(f"column {bit} is {image}, outside a map of {len(images)} bits")
        _inverted(images)
        object.__setattr__(self, "columns", images)

    @cached_property
    def terms(self) -> tuple[tuple[int, int], ...]:
        """The `(shift, mask)` pairs for which the map is `x ^ ((x >> shift) & mask) ^ ...`.

        A negative shift is to the left. Each pair costs a GPU about two instructions.
        """
        masks: dict[int, int] = {}
        for source, image in enumerate(self.columns):
            changed = image ^ (1 << source)
            for bit in range(changed.bit_length()):
                if changed >> bit & 1:
                    masks[source - bit] = masks.get(source - bit, 0) | 1 << bit
        return tuple(sorted(masks.items()))

    @overload
    def __call__(self, offset: int) -> int: ...
    @overload
    def __call__(self, offset: IntegerT) -> IntegerT: ...
    def __call__(self, offset: IntegerLike) -> IntegerLike:
        """The image of an integer, a NumPy array or a kernel's run-time value."""
        result = offset = _tuples.index(offset)
        for shift, mask in self.terms:
            result = result ^ (shifted(offset, shift) & mask)
        return result

    def size(self) -> int:
        """The period: every aligned block of this many offsets is permuted alike."""
        return 1 << len(self.columns)

    def inverse(self) -> XorMap:
        """The map that undoes this one."""
        return XorMap(_inverted(self.columns))

    def __eq__(self, other: object) -> bool:
        return self.columns == other.columns if isinstance(other, XorMap) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.columns)

    def __str__(self) -> str:
        return f"Xor<{','.join(map(str, self.columns))}>"

    def __repr__(self) -> str:
        return f"XorMap({list(self.columns)})"


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Swizzle(XorMap):
    """CuTe's swizzle: XOR one field of `bits` bits into another, `shift` places to its right.

    The lower field starts at bit `base`, so aligned runs of `1 << base` elements stay whole.

        Swizzle(2, 3, 3):   YY.ZZ...   becomes   YY.WW...   with WW = ZZ ^ YY
    """

    __module__ = "lanewise.layout"

    bits: int
    base: int
    shift: int

    def __init__(self, bits: int, base: int, shift: int) -> None:
        for name, value in (("bits", bits), ("base", base), ("shift", shift)):
            object.__setattr__(self, name, _tuples.integer(value, f"a swizzle's {name}"))
        if self.bits < 0 or self.base < 0:
            raise LayoutError(f"{self!r}: bits and base cannot be negative")
        if abs(self.shift) < self.bits:
            raise LayoutError(f"{self!r}: the two fields overlap; abs(shift) must be at least bits")
        width = self.bits + self.base + abs(self.shift)
        _check_width(width)
        columns = [1 << bit for bit in range(width)]
        source = self.base + max(self.shift, 0)
        for bit in range(source, source + self.bits):
            columns[bit] |= 1 << (bit - self.shift)
        object.__setattr__(self, "columns", tuple(columns))

    def inverse(self) -> Swizzle:
        """A swizzle undoes itself."""
        return self

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"

    def __repr__(self) -> str:
        return f"Swizzle({self.bits}, {self.base}, {self.shift})"


@dataclass(frozen=True, repr=False)
class SwizzledLayout:
    """A layout whose offsets then pass through a swizzle: what `compose(swizzle, layout)` gives."""

    __module__ = "lanewise.layout"

    swizzle: XorMap
    layout: Layout

    def __post_init__(self) -> None:
        if not (isinstance(self.swizzle, XorMap) and isinstance(self.layout, Layout)):
            raise LayoutError("a SwizzledLayout takes a Swizzle or an XorMap, then a Layout")
        if any(extent > 1 and stride < 0 for extent, stride in leaves(self.layout)):
            raise LayoutError(f"{self.layout} has negative offsets, which cannot be swizzled")

    @property
    def shape(self) -> IntTuple:
        """The plain layout's shape."""
        return self.layout.shape

    @overload
    def __call__(self, *coord: Coordinate[int]) -> int: ...
    @overload
    def __call__(self, *coord: Coordinate[IntegerT]) -> IntegerT: ...
    def __call__(self, *coord: Coordinate[IntegerLike]) -> IntegerLike:
        return self.swizzle(self.layout(*coord))

    def size(self) -> int:
        """The number of coordinates."""
        return self.layout.size()

    def cosize(self) -> int:
        """The highest offset plus one. A swizzle can move offsets past the plain layout's end."""
        if self.layout.cosize() % self.swizzle.size() == 0 and _is_compact(self.layout):
            return self.layout.cosize()
        return int(self.offsets().max()) + 1

    def rank(self) -> int:
        """The number of top-level modes."""
        return self.layout.rank()

    def offsets(self) -> NDArray[np.int64]:
        """Every offset, in an array with one axis per top-level mode."""
        return np.asarray(self.swizzle(self.layout.offsets()))

    def __str__(self) -> str:
        return f"{self.swizzle} o {self.layout}"

    def __repr__(self) -> str:
        return f"SwizzledLayout({self.swizzle!r}, {self.layout!r})"


def _is_compact(layout: Layout) -> bool:
    reached = 1
    for extent, stride in sorted(leaves(layout), key=lambda leaf: leaf.stride):
        if extent > 1 and stride != reached:
            return False
        reached *= extent
    return True


def _check_width(bits: int) -> None:
    if bits > _tuples.MAX_BITS:
        raise LayoutError(f"a swizzle may span at most {_tuples.MAX_BITS} bits")


def _inverted(columns: tuple[int, ...]) -> list[int]:
    """Gauss-Jordan elimination on (image, preimage) pairs, until the images are single bits."""
    pairs = [(image, 1 << bit) for bit, image in enumerate(columns)]
    for bit in range(len(pairs)):
        pivot = next((row for row in range(bit, len(pairs)) if pairs[row][0] >> bit & 1), None)
        if pivot is None:
            raise LayoutError(
                f"the columns {list(columns)} are not independent, so two offsets would coincide"
            )
        pairs[bit], pairs[pivot] = pairs[pivot], pairs[bit]
        image, source = pairs[bit]
        for row, (other_image, other_source) in enumerate(pairs):
            if row != bit and other_image >> bit & 1:
                pairs[row] = (other_image ^ image, other_source ^ source)
    return [source for _, source in pairs]
