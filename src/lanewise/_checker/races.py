"""Finding pairs of accesses that conflict and that nothing orders.

A cell remembers its last plain write, and every read and atomic since. That is enough to find a
race on each cell that has one: an older access is either ordered before that write, or has been
reported with it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise._checker.batch import Ints, run_edges
from lanewise._checker.history import History, grown
from lanewise._checker.ordering import Ordering, Released
from lanewise._compiler.ir import ArrayAccess

_PAGE_BITS = 10


class AccessMode(enum.Enum):
    """What an access did to one element, as far as races are concerned."""

    READ = enum.auto()
    WRITE = enum.auto()
    ATOMIC_READ = enum.auto()
    ATOMIC_WRITE = enum.auto()


_CONFLICTS = {
    AccessMode.READ: (AccessMode.WRITE, AccessMode.ATOMIC_WRITE),
    AccessMode.WRITE: tuple(AccessMode),
    AccessMode.ATOMIC_READ: (AccessMode.WRITE,),
    AccessMode.ATOMIC_WRITE: (AccessMode.WRITE, AccessMode.READ),
}


def modes_of(access: ArrayAccess) -> tuple[AccessMode, ...]:
    """The ways in which an access may be recorded in a cell's history."""
    rule = access.rule
    if not rule.atomic:
        return (AccessMode.READ,) * rule.reads + (AccessMode.WRITE,) * rule.writes
    if rule.conditional:
        return AccessMode.ATOMIC_WRITE, AccessMode.ATOMIC_READ  # as it succeeds or fails
    return (AccessMode.ATOMIC_WRITE if rule.writes else AccessMode.ATOMIC_READ,)


class Races(NamedTuple):
    """Elements of the current access, each with an earlier access that it races with."""

    positions: Ints
    threads: Ints
    times: NDArray[np.int32]


class Shadow:
    """The record of accesses to one piece of memory, which the kernel accesses in these `modes`."""

    def __init__(
        self, cells: int, modes: Collection[AccessMode], ordering: Ordering, private: bool = False
    ) -> None:
        """The library's own barriers order the accesses to `private` memory, and to no other."""
        self._ordering = ordering
        self._unordered = partial(ordering.unordered, private=private)
        # Pages get their room when first touched, so that a vast array costs only what is used.
        self._pages = np.full((cells >> _PAGE_BITS) + 1, -1)
        self._pages_used = 0
        self._writers = np.zeros(0, np.int64)
        self._write_times = np.zeros(0, np.int32)
        self._has_writes = AccessMode.WRITE in modes
        self._histories = {
            mode: History(ordering)
            for mode in AccessMode
            if mode in modes
            and mode is not AccessMode.WRITE
            and any(x in modes for x in _CONFLICTS[mode])
        }
        self._released: dict[int, Released] = {}
        self._carries = np.zeros(0, bool)  # whether `_released` holds for the cell

    def locate(self, offsets: Ints) -> Ints:
        """Find the cells that record these offsets, and make room for any that are new."""
        pages = offsets >> _PAGE_BITS
        places: Ints = self._pages[pages]
        if places.min() < 0:
            missing = pages[places < 0]
            fresh = np.unique(missing[run_edges(missing)[0]])
            self._pages[fresh] = np.arange(len(fresh)) + self._pages_used
            self._pages_used += len(fresh)
            self._reserve()
            places = self._pages[pages]
        within_page = offsets & ((1 << _PAGE_BITS) - 1)
        return (places << _PAGE_BITS) | within_page

    def _reserve(self) -> None:
        if self._pages_used << _PAGE_BITS > len(self._writers):
            size = min(2 * self._pages_used, len(self._pages)) << _PAGE_BITS
            self._writers = grown(self._writers, size)
            self._write_times = grown(self._write_times, size)
            self._carries = grown(self._carries, size)
            for history in self._histories.values():
                history.reserve(size)

    def clear(self) -> None:
        """Drop the histories, once a barrier has ordered them before everything to come."""
        for history in self._histories.values():
            history.clear()

    def synchronise(
        self, access: ArrayAccess, cells: Ints, threads: Ints, wrote: NDArray[np.bool_]
    ) -> None:
        """Apply the acquires and releases of an atomic operation."""
        carried = self._carries[cells]
        publishing = cells[wrote & self._ordering.publishes(access.op, threads)]
        for cell in publishing[~self._carries[publishing]].tolist():
            self._released.pop(cell, None)
        self._carries[publishing] = True
        involved = np.flatnonzero(carried | self._carries[cells])
        if len(involved):
            parts = cells[involved], threads[involved], wrote[involved]
            self._ordering.atomics(access, self._released, *parts)

    def access(
        self, mode: AccessMode, cells: Ints, threads: Ints, report: Callable[[Races], None]
    ) -> None:
        """Report the races of an access with earlier ones and with itself, and then record it."""
        ordering = self._ordering
        if self._has_writes:
            writers, times = self._writers[cells], self._write_times[cells]
            if len(found := self._unordered(writers, times, threads)):
                report(Races(found, writers[found], times[found]))
        for other, history in self._histories.items():
            if other in _CONFLICTS[mode]:
                self._compare(history, cells, threads, mode is AccessMode.WRITE, report)
        if mode in self._histories:
            self._histories[mode].add(cells, threads)
        if mode is AccessMode.WRITE:
            self._writers[cells], self._write_times[cells] = threads, ordering.now
            if self._released:
                self._carries[cells] = False  # a plain write ends a release sequence
            winners = self._writers[cells]
            if len(lost := np.flatnonzero(winners != threads)):
                report(Races(lost, winners[lost], self._write_times[cells[lost]]))

    def _compare(
        self,
        history: History,
        cells: Ints,
        threads: Ints,
        overwrites: bool,
        report: Callable[[Races], None],
    ) -> None:
        """Report the races with one history. A cell forgets what is reported or overwritten."""
        asking = history.touched(cells)
        if not len(asking):
            return
        asking = asking[self._extremes(cells[asking], threads[asking])]
        settled = [asking] if overwrites else []
        for asker, earlier, times in history.accesses(cells[asking]):
            positions = asking[asker]
            if len(found := self._unordered(earlier, times, threads[positions])):
                report(Races(positions[found], earlier[found], times[found]))
                settled.append(positions[found])
        for positions in settled:
            history.forget(cells[positions])

    def _extremes(self, cells: Ints, threads: Ints) -> Ints | slice:
        """Pick the lowest and the highest of the threads on a cell that have acquired the same.

        Whatever is ordered before those two is ordered before the ones between.
        """
        if (cells[1:] > cells[:-1]).all():
            return slice(None)
        knowledge = self._ordering.knowledge(threads)
        order = np.lexsort((threads, knowledge, cells))
        first, last = run_edges(cells[order], knowledge[order])
        return order[first | last]
