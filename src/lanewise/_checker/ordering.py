"""Happens-before: which earlier accesses a thread is ordered after.

Every memory operation that the interpreter runs gets the next time, so an access is a thread and a
time. Barriers then need no vector clocks: a thread is ordered after what its subgroup did before
the subgroup's last barrier, and after what its block did before the block's. The same holds
for each narrower group of lanes that has barriers.

Releases and acquires follow C++. A release publishes those times and the thread's own, with
all that the thread has acquired. Only kernels that use them pay for clocks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from lanewise._checker.batch import Batch, Ints
from lanewise._checker.clocks import EMPTY, Clock, Keys, join
from lanewise._compiler.ir import ArrayAccess, Op, Table, ops

_ACQUIRING = ("acquire", "acq_rel", "seq_cst")
_RELEASING = ("release", "acq_rel", "seq_cst")
_DEVICE, _SUBGROUP = range(2)  # the scopes of `atomic.fence` and `subgroup.mem_fence`


def acquires(op: Op) -> bool:
    """Whether `op` is a fence, or an atomic that reads, with an order that acquires."""
    can_acquire = not op.accesses or any(access.rule.reads for access in op.accesses)
    return can_acquire and _order(op) in _ACQUIRING


def releases(op: Op) -> bool:
    """Whether `op` is a fence, or an atomic that writes, with an order that releases."""
    can_release = not op.accesses or any(access.rule.writes for access in op.accesses)
    return can_release and _order(op) in _RELEASING


def _order(op: Op) -> str | None:
    return "acq_rel" if op.kind is ops.SUBGROUP_FENCE else op.attrs.get("order")


def uses_clocks(all_ops: Sequence[Op]) -> bool:
    """Whether one thread of a kernel can acquire what another has released."""
    has_atomics = any(access.rule.atomic for op in all_ops for access in op.accesses)
    return has_atomics and any(map(acquires, all_ops)) and any(map(releases, all_ops))


@dataclass
class Released:
    """What the release sequence on one element carries: to everyone, and within each subgroup."""

    everywhere: Clock = EMPTY
    nearby: dict[int, Clock] = field(default_factory=dict)


class Ordering:
    """Keeps the time, and what barriers, fences and atomics have ordered so far."""

    def __init__(self, all_ops: Sequence[Op]) -> None:
        self.uses_clocks = uses_clocks(all_ops)
        self._has_fences = any(op.kind in (ops.FENCE, ops.SUBGROUP_FENCE) for op in all_ops)
        self._has_subgroup_fences = any(op.kind is ops.SUBGROUP_FENCE for op in all_ops)
        barriers = (op for op in all_ops if op.kind is ops.SUBGROUP_SYNC)
        self._widths = {op.attrs["width"] for op in barriers if "width" in op.attrs}
        self._timeline: list[ArrayAccess] = []

    @property
    def now(self) -> int:
        """The time of the latest access. The first is at 1."""
        return len(self._timeline)

    def tick(self, access: ArrayAccess) -> None:
        self._timeline.append(access)

    def by_access(
        self, times: NDArray[np.int32]
    ) -> Iterator[tuple[ArrayAccess, NDArray[np.bool_]]]:
        """Each access that ran at any of these times, and at which."""
        grouped: dict[ArrayAccess, list[int]] = {}
        for time in np.unique(times).tolist():
            grouped.setdefault(self._timeline[time - 1], []).append(time)
        return ((access, np.isin(times, own)) for access, own in grouped.items())

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self.group_sizes = sorted({batch.block_size, batch.lanes, *self._widths}, reverse=True)
        # For each size of group, the time of each group's last barrier.
        self._synced = {size: np.zeros(batch.size // size, np.int64) for size in self.group_sizes}
        # The same for the library's arrays, which have more barriers of the whole block.
        self._synced_privately = self._synced | {
            batch.block_size: np.zeros(batch.shape[0], np.int64)
        }
        if not self.uses_clocks:
            return
        keys_per_thread = len(self.group_sizes) + 1
        self._keys = Keys(keys_per_thread * math.prod(batch.grid) * batch.block_size)
        # Threads hold clocks by number, so that NumPy can group those that hold the same.
        self._clocks: list[Clock] = [EMPTY]
        self._numbers = {id(EMPTY): 0}
        self._acquired = np.zeros(batch.size, np.int64)
        # By scope: what a fence would acquire, and the `_state` at the last release fence.
        self._observed = np.zeros((2, batch.size), np.int64)
        self._fenced = np.zeros((2, batch.size, 1 + keys_per_thread), np.int64)

    # Queries

    def unordered(
        self, earlier: Ints, times: NDArray[np.int32], threads: Ints, private: bool = False
    ) -> Ints:
        """Find where nothing orders an access by `earlier` at `times` before one by `threads`."""
        batch = self.batch
        found = np.flatnonzero((earlier != threads) & (times > 0))
        for size, synced in (self._synced_privately if private else self._synced).items():
            if not len(found):
                return found
            group = threads[found] // size
            apart = earlier[found] // size != group
            found = found[apart | (times[found] > synced[group - batch.first_thread // size])]
        if self.uses_clocks and len(found):
            found = found[times[found] > self._known_until(earlier[found], threads[found])]
        return found

    def knowledge(self, threads: Ints) -> Ints:
        """Numbers that are equal for threads that have acquired the same."""
        if not self.uses_clocks:
            return np.zeros_like(threads)
        return self._acquired[threads - self.batch.first_thread]

    def _known_until(self, earlier: Ints, threads: Ints) -> Ints:
        """The time up to which each thread has acquired what the `earlier` one did."""
        numbers, count = self.knowledge(threads), len(self._clocks)
        informed = np.flatnonzero(numbers)
        pairs, inverse = np.unique((earlier * count + numbers)[informed], return_inverse=True)
        latest = [
            max(self._keys.time(self._clocks[number], key) for key in self._keys_of(thread))
            for thread, number in (divmod(pair, count) for pair in pairs.tolist())
        ]
        until = np.zeros_like(threads)
        until[informed] = np.array(latest, np.int64)[inverse]
        return until

    def _keys_of(self, thread: int) -> list[int]:
        """The keys under which a clock may cover this thread: each of its groups', and its own."""
        sizes = *self.group_sizes, 1
        return [len(sizes) * (thread - thread % size) + k for k, size in enumerate(sizes)]

    # Barriers and fences

    def barrier(self, size: int, groups: NDArray[np.bool_]) -> None:
        """Note that these of the groups of `size` threads have passed a barrier."""
        self._synced[size][groups] = self._synced_privately[size][groups] = self.now
        self._pool(groups)

    def private_barrier(self, blocks: NDArray[np.bool_]) -> None:
        """Note that these blocks have passed a barrier that orders the library's arrays."""
        self._synced_privately[self.batch.block_size][blocks] = self.now

    def _pool(self, groups: NDArray[np.bool_]) -> None:
        """Give every thread of these groups what any of them has acquired."""
        if self.uses_clocks:
            rows = self._acquired.reshape(len(groups), -1)
            for group in np.flatnonzero(groups & (rows != rows[:, :1]).any(axis=1)):
                held = (self._clocks[number] for number in np.unique(rows[group])[::-1])
                rows[group] = self._number(reduce(join, held))

    def fence(self, op: Op, mask: Table) -> None:
        if not self.uses_clocks:
            return
        slots = np.flatnonzero(self.batch.spread(mask))
        scope = _SUBGROUP if op.kind is ops.SUBGROUP_FENCE else _DEVICE
        if acquires(op):
            count = len(self._clocks)
            both = self._acquired[slots] * count + self._observed[scope, slots]
            pairs, inverse = np.unique(both, return_inverse=True)
            joined = [self._with(pair // count, self._clocks[pair % count]) for pair in pairs]
            self._acquired[slots] = np.array(joined, np.int64)[inverse]
        if releases(op):
            self._fenced[scope:, slots] = self._state(slots)

    # Atomics

    def publishes(self, op: Op, threads: Ints) -> NDArray[np.bool_]:
        """Whether each thread's write would release anything."""
        fenced = self._fenced[_SUBGROUP, threads - self.batch.first_thread].any(axis=1)
        return np.asarray(fenced | releases(op))

    def atomics(
        self,
        access: ArrayAccess,
        released: dict[int, Released],
        cells: Ints,
        threads: Ints,
        wrote: NDArray[np.bool_],
    ) -> None:
        """Pass clocks through the elements, one thread after another."""
        acquiring, releasing = acquires(access.op), releases(access.op)
        slots = threads - self.batch.first_thread
        states = self._state(slots).tolist()
        for cell, slot, writes, state in zip(
            cells.tolist(), slots.tolist(), wrote.tolist(), states, strict=True
        ):
            # A write that reads nothing starts a new release sequence.
            if not access.rule.reads or cell not in released:
                released[cell] = Released()
            carried, thread = released[cell], slot + self.batch.first_thread
            subgroup = thread // self.batch.lanes
            nearby = carried.nearby.get(subgroup, EMPTY)
            seen = join(carried.everywhere, nearby)
            if acquiring:
                state[0] = self._acquired[slot] = self._with(state[0], seen)
            if self._has_fences:
                for scope, clock in enumerate((seen, nearby)):
                    self._observed[scope, slot] = self._with(self._observed[scope, slot], clock)
            if not writes:
                continue
            far, near = (state, state) if releasing else self._fenced[:, slot].tolist()
            carried.everywhere = join(carried.everywhere, self._published(thread, far))
            if self._has_subgroup_fences:
                carried.nearby[subgroup] = join(nearby, self._published(thread, near))

    def _state(self, slots: Ints) -> Ints:
        """For each thread: its clock's number, and the times that its keys have reached."""
        synced = (times[slots // size] for size, times in self._synced.items())
        return np.stack([self._acquired[slots], *synced, np.full_like(slots, self.now)], 1)

    def _published(self, thread: int, state: Sequence[int]) -> Clock:
        """The clock that a thread releases, given its `_state` at that time."""
        own = reduce(join, map(self._keys.only, self._keys_of(thread), state[1:]))
        return join(self._clocks[state[0]], own)

    def _with(self, number: int, clock: Clock) -> int:
        """The number of the clock that joins the one with this `number` and `clock`."""
        return self._number(join(self._clocks[number], clock))

    def _number(self, clock: Clock) -> int:
        number = self._numbers.setdefault(id(clock), len(self._clocks))
        if number == len(self._clocks):
            self._clocks.append(clock)
        return number
