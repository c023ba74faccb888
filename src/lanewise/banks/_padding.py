"""Layouts for tiles whose size is no power of two, where XOR alone may have no cure."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise._core.bank_models import WORD_BYTES
from lanewise.banks import _xor
from lanewise.banks._access import Traffic
from lanewise.banks._search import TOLERANCE
from lanewise.layout import Layout, SwizzledLayout

_EFFORT_SHARE = 0.25  # of the effort, for each of the several searches that run
_MAX_REGROUPINGS = 6  # all that a tile of four axes has


class _PricedLayout(NamedTuple):
    cost: float
    size: int
    terms: int  # shifts in its swizzle
    layout: Layout | SwizzledLayout


def best_layout(
    traffic: Traffic, vector: int, max_size: int, effort: float
) -> Layout | SwizzledLayout:
    """The cheapest layout found in at most `max_size` elements; among equals, the smallest."""
    return _PaddingChooser(traffic, vector, max_size, effort * _EFFORT_SHARE).choose()


class _PaddingChooser:
    """One search among padded and swizzled layouts. `best` is the cheapest so far."""

    def __init__(self, traffic: Traffic, vector: int, max_size: int, effort: float) -> None:
        self.traffic = traffic
        self.vector = vector
        self.max_size = max_size
        self.effort = effort
        self.plain = Layout.row_major(traffic.shape)
        self.prices: dict[Layout | SwizzledLayout, _PricedLayout] = {}
        self.swizzled = {self.plain}
        self.best = self._priced(self.plain)
        self.floor = traffic.floor(vector)
        banks = max(group.banks for group in traffic.phases)
        self.bank_row = banks * WORD_BYTES // traffic.itemsize  # elements that cover each bank once

    def choose(self) -> Layout | SwizzledLayout:
        size = self.plain.size()
        # Inside blocks that divide the tile, a swizzle needs no more storage.
        power_of_two_factor = size & -size
        block = min(power_of_two_factor, self.bank_row)
        self._swizzle(self.plain, block)
        if block < self.bank_row and not self._unbeatable(size):
            self._swizzle(self.plain, self.bank_row)
        outer_axes = tuple(reversed(range(len(self.traffic.shape) - 1)))
        self._lengthen(outer_axes)
        # Lengthening every stride may take too much room where lengthening some would do. A
        # 6×10×10 tile is then treated as 60×10 or as 6×100, so its spelling costs it nothing.
        for axes in itertools.islice(self._regroupings(outer_axes), _MAX_REGROUPINGS):
            if self._unbeatable(self.best.size):
                break
            self._lengthen(axes)
        return self.best.layout

    def _regroupings(self, axes: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """The ways to pick some of `axes` but not all; the fewest and the innermost first."""
        stepped = [axis for axis in axes if self.traffic.shape[axis] > 1]
        for count in range(1, len(axes)):
            yield from itertools.combinations(stepped, count)

    def _lengthen(self, axes: tuple[int, ...]) -> None:
        """Try longer strides for `axes`: with padding alone, then rounded up and swizzled."""
        if not self._unbeatable(self.plain.size()):
            self._pad(axes)
        rounded = self._rounded(axes)
        if rounded is None or rounded in self.swizzled or self._unbeatable(rounded.cosize()):
            return
        self.swizzled.add(rounded)
        self._swizzle(rounded, self.bank_row)

    def _unbeatable(self, size: int) -> bool:
        """Whether no layout of `size` elements or more can be better than the best."""
        done = self.best.cost <= self.floor * (1 + TOLERANCE) and self.best.size <= size
        return done or size > self.max_size

    def _swizzle(self, layout: Layout, block: int) -> None:
        """Try the best swizzle of `layout` that keeps elements in their aligned `block`."""
        if block > max(self.vector, WORD_BYTES // self.traffic.itemsize):
            offsets = layout.offsets().ravel()
            swizzle = _xor.best_map(self.traffic, offsets, self.vector, self.effort, block).swizzle
            self._offer(layout if swizzle is None else SwizzledLayout(swizzle, layout))

    def _pad(self, axes: tuple[int, ...]) -> None:
        """Lengthen the stride of each of `axes` in turn, by less than a row of banks."""
        shape = self.traffic.shape
        padding = [0] * len(shape)
        leader = self._priced(self.plain)
        for axis in axes:
            for extra in range(self.vector, self.bank_row if shape[axis] > 1 else 0, self.vector):
                trial = [*padding[:axis], extra, *padding[axis + 1 :]]
                layout = _padded(shape, trial)
                if self._unbeatable(layout.cosize()):
                    break
                if _better(candidate := self._offer(layout), leader):
                    leader, padding = candidate, trial

    def _rounded(self, axes: tuple[int, ...]) -> Layout | None:
        """The layout with the strides of `axes` rounded up to powers of two, if vectors allow it.

        An 18×18 tile gets rows 32 apart. The row then has bits of its own, which a swizzle can use.
        """
        shape = self.traffic.shape
        strides = [1]
        for axis in reversed(range(len(shape) - 1)):
            compact = strides[0] * shape[axis + 1]
            strides.insert(0, 1 << (compact - 1).bit_length() if axis in axes else compact)
        moves = [stride - math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides)]
        return None if any(move % self.vector for move in moves) else Layout(shape, strides)

    def _offer(self, layout: Layout | SwizzledLayout) -> _PricedLayout:
        candidate = self._priced(layout)
        if candidate.size <= self.max_size and _better(candidate, self.best):
            self.best = candidate
        return candidate

    def _priced(self, layout: Layout | SwizzledLayout) -> _PricedLayout:
        if layout not in self.prices:
            offsets = layout.offsets().ravel()
            cost = float(self.traffic.weights @ self.traffic.costs(offsets))
            terms = len(layout.swizzle.terms) if isinstance(layout, SwizzledLayout) else 0
            self.prices[layout] = _PricedLayout(cost, int(offsets.max()) + 1, terms, layout)
        return self.prices[layout]


def _padded(shape: tuple[int, ...], padding: list[int]) -> Layout:
    strides = [1]
    for axis in reversed(range(len(shape) - 1)):
        strides.insert(0, strides[0] * shape[axis + 1] + padding[axis])
    return Layout(shape, strides)


def _better(a: _PricedLayout, b: _PricedLayout) -> bool:
    if math.isclose(a.cost, b.cost, rel_tol=TOLERANCE):
        return (a.size, a.terms) < (b.size, b.terms)
    return a.cost < b.cost
