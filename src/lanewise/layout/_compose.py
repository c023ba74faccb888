"""Composing layouts. The rest of the algebra is built on this.

A layout splits its index into digits, one per leaf, and sums each digit times a stride. So
`outer(a + b) == outer(a) + outer(b)` whenever adding `a` and `b` carries from no digit into the
next. If no sum of `inner`'s steps carries, the composition has `inner`'s extents and the strides
`outer(step)`. That proof costs nothing at any size. Where it fails, carries may still cancel, so
the offsets are listed and a layout is fitted to them; if none fits, there is none.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from typing import TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from lanewise._core.errors import LayoutError
from lanewise.layout import _tuples
from lanewise.layout._layout import (
    MAX_TABLE,
    Layout,
    Leaf,
    from_leaves,
    from_modes,
    leaves,
    merged,
)
from lanewise.layout._swizzle import SwizzledLayout, XorMap

# A layout, `n` for `n:1`, or one tiler per mode, where None leaves a mode as it is.
Tiler: TypeAlias = "Layout | int | Sequence[Tiler | None]"


@overload
def compose(outer: Layout, inner: Tiler) -> Layout: ...
@overload
def compose(outer: SwizzledLayout, inner: Tiler) -> SwizzledLayout: ...
@overload
def compose(outer: XorMap, inner: XorMap) -> XorMap: ...
@overload
def compose(outer: XorMap, inner: Layout | SwizzledLayout) -> SwizzledLayout: ...
def compose(
    outer: Layout | SwizzledLayout | XorMap, inner: Tiler | SwizzledLayout | XorMap
) -> Layout | SwizzledLayout | XorMap:
    """`outer` after `inner`: the result has `inner`'s coordinates and gives `outer(inner(c))`."""
    if isinstance(outer, XorMap):
        return _swizzle_after(outer, inner)
    if isinstance(inner, XorMap | SwizzledLayout):
        raise LayoutError(f"a swizzle comes last: {outer} cannot be composed after {inner}")
    if isinstance(outer, SwizzledLayout):
        return SwizzledLayout(outer.swizzle, compose(outer.layout, inner))
    return by_mode(_layout_after, require_plain(outer, "compose"), inner)


def require_plain(layout: object, operation: str) -> Layout:
    """`layout` itself, if it is a `Layout` with no swizzle. The error names `operation`."""
    if not isinstance(layout, Layout):
        raise LayoutError(f"{operation} takes a Layout, not {reprlib.repr(layout)}")
    return layout


def by_mode(
    operation: Callable[[Layout, Layout], Layout], layout: Layout, tiler: Tiler | None
) -> Layout:
    """Apply `operation` to each mode of `layout` that `tiler` names."""
    if tiler is None:
        return layout
    if isinstance(tiler, Layout):
        return operation(layout, tiler)
    if not isinstance(tiler, tuple | list):
        return operation(layout, Layout(_tuples.integer(tiler, "a tiler that is not a Layout")))
    if not 0 < len(tiler) <= layout.rank():
        raise LayoutError(
            f"{len(tiler)} tilers were given for the {layout.rank()} modes of {layout}"
        )
    tilers = [*tiler, *[None] * (layout.rank() - len(tiler))]
    return from_modes(by_mode(operation, *pair) for pair in zip(layout, tilers, strict=True))


def _swizzle_after(outer: XorMap, inner: object) -> XorMap | SwizzledLayout:
    if isinstance(inner, XorMap):
        bits = max(len(outer.columns), len(inner.columns))
        return XorMap(outer(inner(1 << bit)) for bit in range(bits))
    if isinstance(inner, SwizzledLayout):
        return SwizzledLayout(compose(outer, inner.swizzle), inner.layout)
    return SwizzledLayout(outer, require_plain(inner, "composing a swizzle"))


def _layout_after(outer: Layout, inner: Layout) -> Layout:
    *digits, last = merged(leaves(outer))
    if not digits:
        parts = [from_leaves([Leaf(extent, step * last.stride)]) for extent, step in leaves(inner)]
    elif any(extent > 1 and step < 0 for extent, step in leaves(inner)):
        raise LayoutError(f"{inner} has negative offsets, at which {outer} has no value")
    elif (runs := _runs_without_carry([digit.extent for digit in digits], inner)) is not None:
        parts = [from_leaves(Leaf(count, outer(step)) for count, step in run) for run in runs]
    else:
        return _fitted(outer, inner)
    return _with_leaves(inner, parts)


def _with_leaves(layout: Layout, parts: list[Layout]) -> Layout:
    """`layout` with each of its leaves replaced by the next of `parts`."""
    return Layout(
        _tuples.refill(layout.shape, (part.shape for part in parts)),
        _tuples.refill(layout.shape, (part.stride for part in parts)),
    )


def _runs_without_carry(radices: list[int], inner: Layout) -> list[list[Leaf]] | None:
    """Each leaf of `inner` cut into runs such that no sum of them carries, if that can be done.

    With a lowest digit of radix 4, the leaf `8:1` carries at its fifth step. Its runs are `4:1`,
    which fills that digit, and `2:4`, which leaves it alone.
    """
    room = [radix - 1 for radix in radices]  # how much more each digit can take
    result = []
    for extent, step in leaves(inner):
        runs = []
        while extent > 1:
            digits = _digits(step, radices)
            limits = [-(-radix // d) for radix, d in zip(radices, digits, strict=True) if d]
            count = min([extent, *limits])
            room = [left - (count - 1) * d for left, d in zip(room, digits, strict=True)]
            if extent % count or min(room) < 0:
                return None
            runs.append(Leaf(count, step))
            extent, step = extent // count, step * count
        result.append(runs)
    return result


def _digits(value: int, radices: list[int]) -> list[int]:
    digits = []
    for radix in radices:
        value, digit = divmod(value, radix)
        digits.append(digit)
    return digits


def _fitted(outer: Layout, inner: Layout) -> Layout:
    problem = f"cannot compose {outer} after {inner}: the strides carry between modes"
    if inner.size() > MAX_TABLE:
        raise LayoutError(f"{problem}, and over {MAX_TABLE:,} offsets are too many to check")
    if (outer.cosize() + inner.cosize() * abs(leaves(outer)[-1].stride)) >> _tuples.MAX_BITS:
        raise LayoutError(f"{problem}, and the offsets are too large to check")
    parts = [_fit(outer(np.arange(extent) * step)) for extent, step in leaves(inner)]
    wanted = outer(inner.offsets()).ravel(order="F")
    result = _with_leaves(inner, parts)
    if result.size() != inner.size() or (result.offsets().ravel(order="F") != wanted).any():
        shown = ", ".join(map(str, wanted[:12])) + ", ..." * (len(wanted) > 12)
        raise LayoutError(f"{problem}, and no layout of that shape has the offsets {shown}")
    return result


def _fit(offsets: NDArray[np.int64]) -> Layout:
    """The only coalesced layout that could give `offsets`: each leaf is the longest even run."""
    modes = []
    while len(offsets) > 1:
        uneven = np.flatnonzero(np.diff(offsets) != offsets[1])
        extent = int(uneven[0]) + 1 if len(uneven) else len(offsets)
        modes.append(Leaf(extent, int(offsets[1])))
        offsets = offsets[::extent]
    return from_leaves(modes)
