"""The answer that `solve` gives: a layout, with its costs and its code."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, overload

import numpy as np

from lanewise._core.errors import LayoutError
from lanewise._core.lazy import lazy
from lanewise._dtypes import DType
from lanewise.banks import _code
from lanewise.banks._modes import Mode
from lanewise.layout import Layout, SwizzledLayout, XorMap
from lanewise.layout._tuples import IntegerLike, IntegerT


class Cost(NamedTuple):
    """The wavefronts of one access, run once."""

    wavefronts: int
    ideal: int
    row_major: int


@dataclass(frozen=True)
class Solution:
    """A tile's layout, and what its accesses cost under it."""

    __module__ = "lanewise.banks"

    shape: tuple[int, ...]
    dtype: DType
    target: str | None
    layout: Layout | SwizzledLayout
    size: int
    """Elements of storage, padding included."""
    vector: int
    """Runs of this many elements that are aligned in row-major order stay whole and aligned."""
    wavefronts: float
    """The weighted total under `layout`. An int if all weights are."""
    ideal: float
    """The weighted total if nothing conflicted, which no layout may be able to reach."""
    row_major: float
    """The weighted total under the row-major layout."""
    optimal: bool
    """Whether it is proved that no XOR map which keeps the vectors whole does better.

    If the layout must be one of the hardware's modes, it is compared only with the others.
    """
    costs: tuple[Cost, ...] = field(default=(), repr=False)
    """The unweighted counts of each access, in the order given."""
    estimated: bool = False
    """Whether some count rests on a rule of the target that is assumed, not measured."""
    unknown: int = 0
    """Accesses that depend on data, and so are not in the counts."""
    mode: Mode | None = field(default=None, repr=False)
    """With `used_by`, the hardware's mode that `layout` is."""
    mode_costs: tuple[tuple[str, float], ...] = field(default=(), repr=False)
    """The name and the weighted total of each mode that the tile could have."""

    @property
    def swizzle(self) -> XorMap | None:
        """The map of offsets: None, a `Swizzle` or a general `XorMap`."""
        return self.layout.swizzle if isinstance(self.layout, SwizzledLayout) else None

    @property
    def bytes(self) -> int:
        """Bytes of storage, padding included."""
        return self.size * self.dtype.itemsize

    @property
    def padding_bytes(self) -> int:
        """Bytes of storage that hold no element."""
        return self.bytes - math.prod(self.shape) * self.dtype.itemsize

    @overload
    def offset(self, coord: Sequence[int] | int) -> int: ...
    @overload
    def offset(self, coord: Sequence[IntegerT | int] | IntegerT) -> IntegerT: ...
    def offset(self, coord: Sequence[IntegerLike] | IntegerLike) -> IntegerLike:
        """The offset in elements of a coordinate inside the tile.

        Its parts are integers, NumPy arrays or a kernel's run-time values.
        """
        parts = tuple(coord) if isinstance(coord, Sequence) else (coord,)
        if len(parts) != len(self.shape):
            raise LayoutError(
                f"a tile of shape {self.shape} has {len(self.shape)} axes, not {len(parts)}"
            )
        known = tuple(int(part) for part in parts if isinstance(part, int | np.integer))
        if len(known) < len(parts):
            return _code.offset(self.layout, parts)
        if known not in self._offsets:
            if not all(0 <= part < extent for part, extent in zip(known, self.shape, strict=True)):
                raise LayoutError(f"{known} is outside a tile of shape {self.shape}")
            self._offsets[known] = self.layout(known)
        return self._offsets[known]

    @lazy
    def _offsets(self) -> dict[tuple[int, ...], int]:
        """The offsets found so far. The compiler asks for the same few at every access."""
        return {}

    def c_expression(self, *names: str) -> str:
        """`offset` in C. The coordinates are `names`, or else `i`; `row, col`; or `i0, i1, ...`."""
        return _code.c_expression(self.layout, names or _code.default_names(len(self.shape)))

    def c_function(self, name: str = "tile_offset") -> str:
        """`c_expression` as a function for CUDA or HIP."""
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise LayoutError(f"{name!r} is not a name for a C function")
        alignment = self.mode.alignment if self.mode else self.vector * self.dtype.itemsize
        parameters = ", ".join(f"int {axis}" for axis in _code.default_names(len(self.shape)))
        return (
            f"// For an array of {self.size} elements, aligned to {alignment} bytes.\n"
            f"__host__ __device__ inline int {name}({parameters}) {{\n"
            f"    return {self.c_expression()};\n"
            "}"
        )

    def cute(self) -> str:
        """A C++ expression, in namespace `cute`, for a layout with the same offsets."""
        return _code.cute(self.layout)

    def __str__(self) -> str:
        tile = f"{'×'.join(map(str, self.shape))} {self.dtype}"
        is_plain = self.layout == Layout.row_major(self.shape)
        parts = [f"{tile}: {'row-major' if is_plain else self.layout}, {self.bytes} bytes"]
        if self.padding_bytes:
            parts.append(f" ({self.padding_bytes} of padding)")
        if self.target is not None:
            parts.append(
                f"; {'an estimated ' * self.estimated}{self.wavefronts:.10g} wavefronts on "
                f"{self.target} (row-major {self.row_major:.10g}, ideal {self.ideal:.10g}), "
                f"{'optimal' if self.optimal else 'not proved optimal'}"
            )
        if self.unknown:
            parts.append(f"; data-dependent accesses not counted: {self.unknown}")
        return "".join(parts)
