"""The few layouts that NVIDIA's TMA and `wgmma` can follow, and how their descriptors spell them.

A mode cuts the last two axes into panels, which lie one after another. A swizzled panel has rows of
32, 64 or 128 bytes, and XORs bits 7 and up of an offset in bytes into the number of its 16-byte
chunk. These are the offsets, in chunks, for the first rows of a tile of 8 rows by 128 bytes:

    128B                       64B                        interleaved
     0  1  2  3  4  5  6  7     0  1  2  3 32 33 34 35    0  8 16 24 32 40 48 56
     9  8 11 10 13 12 15 14     4  5  6  7 36 37 38 39    1  9 17 25 33 41 49 57
    18 19 16 17 22 23 20 21     9  8 11 10 41 40 43 42    2 10 18 26 34 42 50 58
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise._core.tensor_maps import MAX_BOX
from lanewise.layout import Layout, Swizzle, SwizzledLayout

ENGINES = ("tma", "wgmma", "wgmma.trans")
NAMES = ("128B", "64B", "32B", "interleaved", "unswizzled")
_PATTERN_ROWS = 8  # after which a swizzle repeats; `wgmma` also takes rows in eights
_BOX_ALIGNMENT = 128  # in bytes of shared memory
_STEP_BYTES = 32  # along K, in one `wgmma`
_WGMMA_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


class MatrixDescriptor(NamedTuple):
    """How `wgmma` is told of a tile. The offsets are in bytes."""

    transposed: bool
    mode: int
    leading_offset: int
    stride_offset: int

    @property
    def bits(self) -> int:
        """The 64-bit descriptor, less the start address, which goes in its lowest 14 bits."""
        return self.mode << 62 | self.stride_offset >> 4 << 32 | self.leading_offset >> 4 << 16


@dataclass(frozen=True)
class Mode:
    """One of the hardware's layouts of a tile, with what TMA and `wgmma` must be told of it."""

    __module__ = "lanewise.banks"

    name: str
    """One of "128B", "64B" and "32B"; or "interleaved" for `wgmma`, or else "unswizzled"."""
    layout: Layout | SwizzledLayout
    swizzle_bytes: int
    """The width of a swizzled panel's rows, or 0."""
    box: tuple[int, int]
    """The rows and columns that one TMA copy moves. The columns are those of a panel."""
    copies: int
    """How many boxes fill the tile."""
    descriptors: tuple[MatrixDescriptor, ...]
    """One for each way in which `wgmma` reads the tile."""

    @property
    def alignment(self) -> int:
        """The bytes to which the tile's address must be aligned."""
        return _PATTERN_ROWS * self.swizzle_bytes or _BOX_ALIGNMENT

    @property
    def tensor_map_swizzle(self) -> str:
        """Its name as a `CUtensorMapSwizzle`."""
        return f"CU_TENSOR_MAP_SWIZZLE_{self.name if self.swizzle_bytes else 'NONE'}"

    def cute(self, transposed: bool = False) -> str:
        """The layout from CuTe's atoms, for elements of type `T`, as its TMA and `wgmma` need it.

        Its axes are the row and the column, or if `transposed` the column and the row, and then
        the tile's other axes from the last.
        """
        if self.name == "unswizzled":
            raise LayoutError("CuTe has no atom for an unswizzled tile; use `Solution.cute()`")
        plain = self.layout if isinstance(self.layout, Layout) else self.layout.layout
        *leading, rows, columns = (axis.size() for axis in plain)
        sizes = [*((columns, rows) if transposed else (rows, columns)), *leading[::-1]]
        swizzle = f"SW{self.swizzle_bytes}" if self.swizzle_bytes else "INTER"
        arguments = [
            f"GMMA::Layout_{'MN' if transposed else 'K'}_{swizzle}_Atom<T>{{}}",
            f"Shape<{', '.join(f'Int<{size}>' for size in sizes)}>{{}}",
        ]
        if transposed:  # atoms are to go down a panel first
            order = [2, 1, *range(3, len(sizes) + 1)]
            arguments.append(f"Step<{', '.join(f'_{step}' for step in order)}>{{}}")
        return f"tile_to_shape({', '.join(arguments)})"


def checked_engines(used_by: object, target: str | None) -> frozenset[str]:
    listed = [*used_by] if isinstance(used_by, list | tuple | set | frozenset) else [used_by]
    for engine in listed:
        if not isinstance(engine, str) or engine not in ENGINES:
            raise LayoutError(f"used_by takes {', '.join(ENGINES)}, not {reprlib.repr(engine)}")
        capability = int(target[3:]) if target and target.startswith("sm_") else 0
        if target and not (capability >= 90 if engine == "tma" else capability == 90):
            raise LayoutError(f"{target} has no {engine}; use the target sm_90")
    return frozenset(map(str, listed))


def usable_modes(shape: tuple[int, ...], itemsize: int, engines: Collection[str]) -> list[Mode]:
    """The modes that all these engines can follow. Those that take fewer copies come first."""
    rows, columns = (1, *shape)[-2:]
    _check_tile(rows, columns * itemsize, itemsize, engines)
    divides = rows % _PATTERN_ROWS == 0
    widths = [x for x in (128, 64, 32) if divides and columns * itemsize % x == 0]
    found = [_mode(f"{x}B", shape, itemsize, x // itemsize, engines) for x in widths]
    chunk = VECTOR_BYTES // itemsize
    if set(engines) != {"tma"}:
        found.append(_mode("interleaved", shape, itemsize, chunk, engines))
    else:
        panels = (x for x in range(MAX_BOX, 0, -chunk) if columns % x == 0)
        unswizzled = (_mode("unswizzled", shape, itemsize, x, engines) for x in panels)
        found.insert(0, next(filter(None, unswizzled), None))
    if not any(found):
        raise LayoutError(
            f"a tile of shape {shape} takes several TMA copies, and they cannot all start at "
            f"multiples of {_BOX_ALIGNMENT} bytes; make each row a multiple of that"
        )
    return [*filter(None, found)]


def _check_tile(rows: int, row_bytes: int, itemsize: int, engines: Collection[str]) -> None:
    def require(number: int, multiple: int, engine: str, what: str) -> None:
        if engine in engines and number % multiple:
            raise LayoutError(
                f"{engine} needs a multiple of {multiple} {what}, and the tile has {number}; "
                f"{number + -number % multiple} would do"
            )

    if "wgmma" in engines and itemsize > 4:
        raise LayoutError(f"wgmma takes elements of 1, 2 or 4 bytes, not {itemsize}")
    if "wgmma.trans" in engines and itemsize != 2:
        raise LayoutError(f"wgmma transposes only elements of 2 bytes, not {itemsize}")
    if itemsize > 8:
        raise LayoutError(f"tma takes elements of at most 8 bytes, not {itemsize}")
    require(rows, _STEP_BYTES // 2, "wgmma.trans", "rows")
    require(rows, _PATTERN_ROWS, "wgmma", "rows")
    require(row_bytes, _STEP_BYTES, "wgmma", "bytes in a row")
    for engine in ("tma", "wgmma.trans"):
        require(row_bytes, VECTOR_BYTES, engine, "bytes in a row")


def _mode(
    name: str, shape: tuple[int, ...], itemsize: int, panel: int, engines: Collection[str]
) -> Mode | None:
    """The mode with panels of so many columns, or None if boxes cannot fill those."""
    rows, width = (1, *shape)[-2], panel * itemsize
    swizzle_bytes = width if name.endswith("B") else 0
    alignment = _PATTERN_ROWS * swizzle_bytes or _BOX_ALIGNMENT
    for height in range(min(rows, MAX_BOX), 0, -1):
        copies = math.prod(shape) // (height * panel)
        if rows % height == 0 and (copies == 1 or height * width % alignment == 0):
            break
    else:
        return None
    ways = [way for way in (False, True) if "wgmma" + ".trans" * way in engines]
    descriptors = tuple(_descriptor(swizzle_bytes, rows, width, way) for way in ways)
    layout = panelled(shape, itemsize, panel, is_swizzled=bool(swizzle_bytes))
    return Mode(name, layout, swizzle_bytes, (height, panel), copies, descriptors)


def panelled(
    shape: tuple[int, ...], itemsize: int, panel: int, is_swizzled: bool = True
) -> Layout | SwizzledLayout:
    """The layout whose panels have so many columns."""
    layout = Layout.row_major(shape)
    if len(shape) > 1 and panel < shape[-1]:
        *leading, rows, columns = shape
        slabs = [math.prod(shape[axis + 1 :]) for axis in range(len(leading))]
        cut = (panel, columns // panel), (1, rows * panel)
        layout = Layout((*leading, rows, cut[0]), (*slabs, panel, cut[1]))
    if not is_swizzled:
        return layout
    chunk = VECTOR_BYTES // itemsize
    bits, base = ((x.bit_length() - 1) for x in (panel // chunk, chunk))
    return SwizzledLayout(Swizzle(bits, base, 3), layout)


def _descriptor(swizzle_bytes: int, rows: int, width: int, transposed: bool) -> MatrixDescriptor:
    """The two offsets, as the PTX manual's canonical layouts define them."""
    next_panel, next_rows = rows * width, _PATTERN_ROWS * width
    if swizzle_bytes and not transposed:  # a step along K stays in its panel, so one is unused
        offsets = VECTOR_BYTES, next_rows
    elif transposed and not swizzle_bytes:
        offsets = next_rows, next_panel
    else:
        offsets = next_panel, next_rows
    if max(offsets) >> 18:
        raise LayoutError(f"a tile of {rows} rows is too tall for a descriptor of wgmma")
    return MatrixDescriptor(transposed, _WGMMA_MODES[swizzle_bytes], *offsets)
