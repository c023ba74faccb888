"""The accesses in one mode that each cell has had since it was last overwritten.

Any number of threads may read a cell, and a later write must be ordered after all of them. Most
reads are never asked about, because a barrier comes first, so adding one only appends to a list.
The first question sorts that list into runs, which merge as in a log-structured tree.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lanewise._checker.batch import Ints, run_edges
from lanewise._checker.ordering import Ordering

_TIME_BITS = 32
_MAX_UNSORTED = 1 << 21
_THINNED_FROM = 1 << 16  # a shorter run keeps every access, so that each line is reported


class _Run(NamedTuple):
    """Some accesses, sorted so that those to one cell can be found by bisection."""

    keys: Ints  # the cell and then the time, rising
    threads: Ints

    @property
    def cells(self) -> Ints:
        return self.keys >> _TIME_BITS

    @property
    def times(self) -> NDArray[np.int32]:
        return self.keys.astype(np.int32)

    def only(self, chosen: NDArray[np.bool_] | Ints) -> _Run:
        return _Run(self.keys[chosen], self.threads[chosen])


def _sorted(runs: list[_Run]) -> _Run:
    joined = _Run(*map(np.concatenate, zip(*runs, strict=True)))
    return joined.only(np.argsort(joined.keys, kind="stable"))


_Element = TypeVar("_Element", bound=np.generic)


def grown(array: NDArray[_Element], size: int) -> NDArray[_Element]:
    """Copy an array into one of `size` elements, with zeros after it."""
    larger = np.zeros(size, array.dtype)
    larger[: len(array)] = array
    return larger


class History:
    """For each cell, the threads that have accessed it in one mode, and when."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._oldest = np.zeros(0, np.int32)  # each cell's first time that still counts, or 0
        self._runs: list[_Run] = []
        self._recent: list[tuple[Ints, Ints, int]] = []
        self._recent_size = 0

    def reserve(self, cells: int) -> None:
        self._oldest = grown(self._oldest, cells)

    def add(self, cells: Ints, threads: Ints) -> None:
        self._recent.append((cells, threads, self._ordering.now))
        self._recent_size += len(cells)
        if self._recent_size > _MAX_UNSORTED:
            self._settle()

    def clear(self) -> None:
        for run in self._runs:
            self._oldest[run.cells] = 0
        self._runs, self._recent, self._recent_size = [], [], 0

    def forget(self, cells: Ints) -> None:
        self._settle()
        self._oldest[cells] = 0

    def touched(self, cells: Ints) -> Ints:
        """The positions of the cells that have any history."""
        self._settle()
        return np.flatnonzero(self._oldest[cells] if self._runs else ())

    def accesses(self, cells: Ints) -> Iterator[tuple[Ints, Ints, NDArray[np.int32]]]:
        """Yield the accesses to cells that are `touched`, a run at a time.

        Each access comes as a position in `cells`, a thread and a time.
        """
        low = (cells << _TIME_BITS) | self._oldest[cells]
        high = (cells + 1) << _TIME_BITS
        for run in self._runs:
            starts = np.searchsorted(run.keys, low)
            counts = np.searchsorted(run.keys, high) - starts
            if counts.any():
                asker = np.repeat(np.arange(len(cells)), counts)
                skipped = starts - (np.cumsum(counts) - counts)
                found = run.only(np.arange(len(asker)) + skipped[asker])
                yield asker, found.threads, found.times

    def _settle(self) -> None:
        """Sort the recent accesses into a run, and merge it with those of about its length."""
        if not self._recent:
            return
        run = _sorted([_Run(cells << _TIME_BITS | time, who) for cells, who, time in self._recent])
        self._recent, self._recent_size = [], 0
        cells = run.cells
        first = run_edges(cells)[0] & (self._oldest[cells] == 0)
        self._oldest[cells[first]] = run.times[first]
        run = self._thinned(run)
        while self._runs and len(self._runs[-1].keys) <= 2 * len(run.keys):
            older = self._runs.pop()
            oldest = self._oldest[older.cells]
            run = self._thinned(_sorted([older.only((oldest > 0) & (older.times >= oldest)), run]))
        self._runs.append(run)

    def _thinned(self, run: _Run) -> _Run:
        """Drop accesses that can only race with what one of the rest also races with."""
        if len(run.keys) < _THINNED_FROM:
            return run
        cells, threads = run.cells, run.threads
        first, kept = run_edges(cells)
        if kept.all():
            return run
        if self._ordering.uses_clocks:  # any one thread may be left out, so keep the last of each
            order = np.lexsort((threads, cells))
            return run.only(np.sort(order[run_edges(cells[order], threads[order])[1]]))
        # Under barriers alone it is enough to keep a cell's last access, and the last by another
        # thread, and by another group of each size that has barriers.
        last = threads[kept][np.cumsum(first) - 1]
        for size in (1, *self._ordering.group_sizes):
            others = np.flatnonzero(threads // size != last // size)
            kept[others[run_edges(cells[others])[1]]] = True
        return run.only(kept)
