"""`solve`: check the problem, choose a layout or take the given one, and price it."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import numpy as np

from lanewise import _dtypes
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise.banks import _count, _models, _modes, _padding, _xor
from lanewise.banks._access import Access, Traffic
from lanewise.banks._models import Ints
from lanewise.banks._search import TOLERANCE
from lanewise.banks._solution import Cost, Solution
from lanewise.layout import Layout, SwizzledLayout, XorMap

MAX_RANK = 8
MAX_ELEMENTS = 1 << 20
MAX_ACCESSES = 4096
MAX_EFFORT = 1000


def solve(
    shape: Sequence[int] | int,
    dtype: object,
    accesses: Iterable[Access],
    target: str | None = "sm_90",
    *,
    used_by: str | Collection[str] = (),
    vector: int = 1,
    layout: str | XorMap | Layout | SwizzledLayout | None = None,
    max_bytes: int | None = None,
    effort: float = 1,
) -> Solution:
    """The layout of a tile under which `accesses` take the fewest weighted wavefronts.

    The answer is the same on every run. Without `used_by` it is never worse than row-major, and
    among equals it has the least storage, then no swizzle, then one CuTe swizzle, then the fewest
    shifts found.

    Args:
        target: one of `TARGETS`, or None for a machine without banks, where nothing costs anything.
        used_by: any of "tma", "wgmma" and "wgmma.trans". The layout is then the best of the modes
            that those can follow. `wgmma` takes the last axis for K, and transposed the one before.
        vector: keep aligned runs of this many elements whole, even if no listed access needs it.
        layout: price this layout and do not search: "row_major", a swizzle of row-major offsets,
            or a (swizzled) `Layout`. A vector that it breaks up counts as narrower accesses.
            It may be the name of a mode, such as "64B". With `used_by`, it must equal some mode.
        max_bytes: the most storage that padding may grow the tile to; by default, twice its size.
            A tile whose size is a power of two is never padded.
        effort: scales the work after which the search settles for the best that it has found.
    """
    extents = _checked_shape(shape)
    element = _dtypes.require(dtype, LayoutError)
    listed = _checked_accesses(accesses)
    _check_options(vector, max_bytes, effort)
    if target is not None:
        _models.find(target)
    engines = _modes.checked_engines(used_by, target)
    if not engines and isinstance(layout, str) and layout in _modes.NAMES:
        engines = frozenset({"wgmma" if layout == "interleaved" else "tma"})
    modes = _modes.usable_modes(extents, element.itemsize, engines) if engines else []

    traffic = Traffic(extents, element.itemsize, listed, target)
    before = traffic.costs()
    whole = max(traffic.vector, min(int(vector), VECTOR_BYTES // element.itemsize))
    floor = traffic.floor(whole) * (1 + TOLERANCE)
    proved, mode = False, None
    is_given = layout is not None and not (isinstance(layout, str) and layout == "auto")

    def weighted(counts: Ints) -> float:
        return sum(a.weight * count for a, count in zip(listed, counts.tolist(), strict=True))

    totals = {x.name: weighted(traffic.costs(x.layout.offsets().ravel())) for x in modes}
    if modes:
        best = min(modes, key=lambda x: totals[x.name])
        mode = _given_mode(layout, extents, modes) if is_given else best
        chosen, proved = mode.layout, totals[mode.name] == totals[best.name]
    elif is_given:
        chosen = _given(layout, extents)
    elif traffic.weights @ before <= floor:
        chosen = Layout.row_major(extents)
    else:
        chosen, proved = _search(traffic, whole, max_bytes, effort)

    offsets = chosen.offsets().ravel()
    longest = _longest_vector(offsets, extents[-1], VECTOR_BYTES // element.itemsize)
    if longest < traffic.vector:
        traffic = Traffic(extents, element.itemsize, listed, target, longest)
    after, ideals = traffic.costs(offsets), traffic.ideals()
    return Solution(
        shape=extents,
        dtype=element,
        target=target,
        layout=chosen,
        size=int(offsets.max()) + 1,
        vector=longest,
        wavefronts=weighted(after),
        ideal=weighted(ideals),
        row_major=weighted(before),
        costs=tuple(map(Cost, after.tolist(), ideals.tolist(), before.tolist())),
        optimal=proved or weighted(after) <= floor,
        estimated=traffic.estimated,
        mode=mode,
        mode_costs=tuple(totals.items()),
    )


def _search(
    traffic: Traffic, vector: int, max_bytes: int | None, effort: float
) -> tuple[Layout | SwizzledLayout, bool]:
    """The best layout found, and whether it is proved that no XOR map is better."""
    size = math.prod(traffic.shape)
    if size & (size - 1):
        limit = 2 * size if max_bytes is None else max(size, max_bytes // traffic.itemsize)
        return _padding.best_layout(traffic, vector, limit, effort), False
    choice = _xor.best_map(traffic, np.arange(size), vector, effort)
    plain = Layout.row_major(traffic.shape)
    layout = plain if choice.swizzle is None else SwizzledLayout(choice.swizzle, plain)
    return layout, choice.proved


def _given_mode(layout: object, shape: tuple[int, ...], modes: list[_modes.Mode]) -> _modes.Mode:
    if isinstance(layout, str) and layout in _modes.NAMES:
        equal = [mode for mode in modes if mode.name == layout]
    else:
        offsets = _given(layout, shape).offsets()
        equal = [mode for mode in modes if np.array_equal(mode.layout.offsets(), offsets)]
    if not equal:
        names = ", ".join(mode.name for mode in modes)
        raise LayoutError(f"the hardware cannot follow {layout} on this tile; use one of {names}")
    return equal[0]


def _given(layout: object, shape: tuple[int, ...]) -> Layout | SwizzledLayout:
    """The caller's layout, once it is known to give each element of the tile its own offset."""
    if isinstance(layout, str) and layout == "row_major":
        return Layout.row_major(shape)
    if isinstance(layout, XorMap):
        return SwizzledLayout(layout, Layout.row_major(shape))
    if not isinstance(layout, Layout | SwizzledLayout):
        raise LayoutError(
            'a layout is "auto", "row_major", a Swizzle, an XorMap or a (swizzled) Layout, '
            f"not {reprlib.repr(layout)}"
        )
    plain = layout if isinstance(layout, Layout) else layout.layout
    extents = (plain.size(),) if len(shape) == 1 else tuple(mode.size() for mode in plain)
    if extents != shape:
        raise LayoutError(f"layout {layout} has shape {extents}, but the tile has shape {shape}")
    if plain.rank() != len(shape):
        plain = Layout((plain.shape,), (plain.stride,))
        layout = plain if isinstance(layout, Layout) else SwizzledLayout(layout.swizzle, plain)
    offsets = np.sort(layout.offsets(), axis=None)
    if offsets[0] < 0:
        raise LayoutError(f"layout {layout} has negative offsets, down to {offsets[0]}")
    if len(repeated := offsets[1:][offsets[1:] == offsets[:-1]]):
        raise LayoutError(
            f"layout {layout} is not one-to-one: two elements share offset {repeated[0]}"
        )
    if offsets[-1] >= _count.MAX_ADDRESS:
        raise LayoutError(f"layout {layout} reaches offset {offsets[-1]}, past any shared memory")
    return layout


def _longest_vector(offsets: Ints, row: int, limit: int) -> int:
    """The most elements for which every aligned run inside a row stays contiguous and aligned."""
    count = 2
    while count <= limit:
        runs = offsets[: len(offsets) // count * count].reshape(-1, count)
        if row % count:
            runs = runs[np.arange(len(runs)) * count % row + count <= row]
        aligned_starts = runs[:, :1] & -count
        if (runs != aligned_starts + np.arange(count)).any():
            break
        count *= 2
    return count // 2


def _checked_shape(shape: object) -> tuple[int, ...]:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(_count.is_integer(extent) and extent > 0 for extent in extents):
        raise LayoutError(f"a tile's shape is made of positive integers: {reprlib.repr(shape)}")
    if not 1 <= len(extents) <= MAX_RANK:
        raise LayoutError(f"a tile has 1 to {MAX_RANK} axes, not {len(extents)}")
    if math.prod(map(int, extents)) > MAX_ELEMENTS:
        raise LayoutError(
            f"a tile has at most {MAX_ELEMENTS:,} elements; shape {reprlib.repr(shape)} has more"
        )
    return tuple(map(int, extents))


def _checked_accesses(accesses: object) -> list[Access]:
    if not isinstance(accesses, Iterable):
        raise LayoutError(f"accesses must be a list of Access, not {reprlib.repr(accesses)}")
    listed = list(islice(accesses, MAX_ACCESSES + 1))
    if len(listed) > MAX_ACCESSES:
        raise LayoutError(
            f"at most {MAX_ACCESSES} accesses; merge equal ones and add their weights"
        )
    for number, access in enumerate(listed):
        if not isinstance(access, Access):
            raise LayoutError(f"access {number} must be an Access, not {reprlib.repr(access)}")
    return listed


def _check_options(vector: int, max_bytes: int | None, effort: float) -> None:
    if not _count.is_integer(vector) or vector < 1 or vector & (vector - 1):
        raise LayoutError(f"vector must be a power of two, not {reprlib.repr(vector)}")
    if max_bytes is not None and not (_count.is_integer(max_bytes) and max_bytes >= 0):
        raise LayoutError(f"max_bytes must be a count of bytes, not {reprlib.repr(max_bytes)}")
    if not (isinstance(effort, numbers.Real) and 0 < effort <= MAX_EFFORT):
        raise LayoutError(
            f"effort must be above 0 and at most {MAX_EFFORT}, not {reprlib.repr(effort)}"
        )
