"""Simplifying, completing, inverting, dividing and repeating layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from lanewise._core.errors import LayoutError
from lanewise.layout import _tuples
from lanewise.layout._compose import Tiler, by_mode, compose, require_plain
from lanewise.layout._layout import (
    IntTupleLike,
    Layout,
    Leaf,
    from_leaves,
    from_modes,
    leaves,
    merged,
    running_products,
)
from lanewise.layout._swizzle import SwizzledLayout, XorMap


@overload
def coalesce(layout: Layout, profile: IntTupleLike = 1) -> Layout: ...
@overload
def coalesce(layout: SwizzledLayout, profile: IntTupleLike = 1) -> SwizzledLayout: ...
def coalesce(layout: Layout | SwizzledLayout, profile: IntTupleLike = 1) -> Layout | SwizzledLayout:
    """The flat layout with the fewest modes that gives the same offset at every index.

    A tuple as `profile` keeps modes apart: `(1, 1)` coalesces each of two modes by itself.
    """
    if isinstance(layout, SwizzledLayout):
        return SwizzledLayout(layout.swizzle, coalesce(layout.layout, profile))
    return by_mode(
        lambda mode, _: from_leaves(leaves(mode)), require_plain(layout, "coalesce"), profile
    )


def complement(layout: Layout, cotarget: int | None = None) -> Layout:
    """The increasing offsets at which copies of `layout` interleave without overlap.

    Together the copies reach `cotarget`, by default `layout.cosize()`. They leave no gap if, in
    order of stride, each mode's stride is a multiple of the span of the one before.
    """
    require_plain(layout, "complement")
    reach = layout.cosize() if cotarget is None else _tuples.integer(cotarget, "cotarget")
    if reach < 1:
        raise LayoutError(f"cotarget must be at least 1, not {reach}")
    gaps, period = _gaps(layout)
    result = from_leaves([*gaps, Leaf(-(-reach // period), period)])
    if layout.cosize() + result.cosize() - 1 < reach:
        raise LayoutError(
            f"copies of {layout} leave gaps and stop short of {reach}: "
            "its strides do not divide one another"
        )
    return result


@overload
def right_inverse(layout: Layout) -> Layout: ...
@overload
def right_inverse(layout: XorMap) -> XorMap: ...
def right_inverse(layout: Layout | XorMap) -> Layout | XorMap:
    """A layout `inverse` with `layout(inverse(i)) == i`, over the offsets 0, 1, ... in a row."""
    if isinstance(layout, XorMap):
        return layout.inverse()
    # Chains of leaves that count 0, 1, ... up to each length. Equal strides give a choice.
    chains: dict[int, list[Leaf]] = {1: []}
    for (extent, stride), position in _by_stride(leaves(require_plain(layout, "right_inverse"))):
        if stride in chains:
            chains.setdefault(extent * stride, [*chains[stride], Leaf(extent, position)])
    return from_leaves(chains[max(chains)])


@overload
def left_inverse(layout: Layout) -> Layout: ...
@overload
def left_inverse(layout: XorMap) -> XorMap: ...
def left_inverse(layout: Layout | XorMap) -> Layout | XorMap:
    """A layout `inverse` with `inverse(layout(i)) == i` for every index `i`."""
    if isinstance(layout, XorMap):
        return layout.inverse()
    problem = f"cannot invert {require_plain(layout, 'left_inverse')}"
    # Cut an offset into digits at each stride; every digit is then one leaf's coordinate.
    modes: list[Leaf] = []
    reached, last = 1, Leaf(1, 0)
    for (extent, stride), position in _by_stride(merged(leaves(layout))):
        if stride <= 0:
            raise LayoutError(f"{problem}: it {'has negative' if stride else 'repeats'} offsets")
        modes.append(Leaf(stride // reached, last.stride))
        reached *= stride // reached
        last = Leaf(extent, position)
    top_digits = max(last.extent, -(-layout.cosize() // reached))
    inverse = from_leaves([*modes, Leaf(top_digits, last.stride)])
    try:
        if coalesce(compose(inverse, layout)) == coalesce(Layout(layout.size())):
            return inverse
    except LayoutError:
        pass
    raise LayoutError(f"{problem}: its modes overlap or interleave")


@overload
def logical_divide(layout: Layout, tiler: Tiler) -> Layout: ...
@overload
def logical_divide(layout: SwizzledLayout, tiler: Tiler) -> SwizzledLayout: ...
def logical_divide(layout: Layout | SwizzledLayout, tiler: Tiler) -> Layout | SwizzledLayout:
    """`layout` as two modes: the place within a tile, and which tile.

    A tuple of tilers divides mode by mode. If the tile does not divide the size, the last tile
    runs past the end, as in CuTe.
    """
    if isinstance(layout, SwizzledLayout):
        return SwizzledLayout(layout.swizzle, logical_divide(layout.layout, tiler))
    return by_mode(_divide, require_plain(layout, "logical_divide"), tiler)


@overload
def zipped_divide(layout: Layout, tiler: Tiler) -> Layout: ...
@overload
def zipped_divide(layout: SwizzledLayout, tiler: Tiler) -> SwizzledLayout: ...
def zipped_divide(layout: Layout | SwizzledLayout, tiler: Tiler) -> Layout | SwizzledLayout:
    """`logical_divide` with the modes regrouped as `((tile, ...), (rest, ...))`."""
    if isinstance(layout, SwizzledLayout):
        return SwizzledLayout(layout.swizzle, zipped_divide(layout.layout, tiler))
    return from_modes(_unzip(logical_divide(layout, tiler), tiler))


def logical_product(layout: Layout, tiler: Tiler) -> Layout:
    """Two modes: `layout` itself, and copies of it that are arranged as `tiler` says."""
    return by_mode(_repeat, require_plain(layout, "logical_product"), tiler)


def _by_stride(modes: list[Leaf]) -> list[tuple[Leaf, int]]:
    """The leaves that vary, by rising stride, each with the step it takes in the index."""
    positions = running_products([leaf.extent for leaf in modes])
    varying = [pair for pair in zip(modes, positions, strict=True) if pair[0].extent > 1]
    return sorted(varying, key=lambda pair: pair[0].stride)


def _gaps(layout: Layout) -> tuple[list[Leaf], int]:
    """The modes that fit below each of `layout`'s strides, and the period of the two together.

    `4:2` has the offsets 0, 2, 4 and 6. The mode `2:1` fills its gaps, and the period is 8.
    """
    gaps, period = [], 1
    for (extent, stride), _ in _by_stride(merged(leaves(layout))):
        if stride == 0:
            continue
        if stride < period:
            cause = "it has negative offsets" if stride < 0 else "its modes overlap or interleave"
            raise LayoutError(f"{layout} has no complement: {cause}")
        gaps.append(Leaf(stride // period, period))
        period = extent * stride
    return gaps, period


def _divide(layout: Layout, tile: Layout) -> Layout:
    gaps, period = _gaps(tile)
    tiles = from_modes([tile, from_leaves([*gaps, Leaf(-(-layout.size() // period), period)])])
    if (covered := right_inverse(tiles).size()) < layout.size():
        raise LayoutError(f"cannot divide {layout} by {tile}: no tile would hold index {covered}")
    return compose(layout, tiles)


def _repeat(layout: Layout, pattern: Layout) -> Layout:
    gaps, period = _gaps(layout)
    places = from_leaves([*gaps, Leaf(pattern.cosize(), period)])
    return from_modes([layout, compose(places, pattern)])


def _unzip(divided: Layout, tiler: Tiler | None) -> tuple[Layout, Layout]:
    """The modes of a divided layout that lie within a tile, and those that count tiles."""
    if tiler is None:
        return Layout(1, 0), divided
    if not isinstance(tiler, Sequence):
        return divided[0], divided[1]
    modes = list(divided)
    tiles, rests = zip(*map(_unzip, modes, tiler), strict=False)
    return from_modes(tiles), from_modes([*rests, *modes[len(tiler) :]])
