"""Carrying out accesses to arrays, and passing each to the checks and the cost model.

An access that is out of bounds is skipped; a load then gives zero, as does one of unset memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise._checker import atomics
from lanewise._checker.batch import EVERYBODY, Batch, Ints, Selection
from lanewise._checker.costs import Costs
from lanewise._checker.faults import Faults
from lanewise._checker.listing import Listing
from lanewise._checker.ordering import Ordering
from lanewise._checker.races import AccessMode, Races
from lanewise._checker.storage import Journal, allocate, array_modes, bind_arguments
from lanewise._compiler.ir import Array, ArrayAccess, Level, Table
from lanewise._core.targets import VECTOR_BYTES
from lanewise._runtime.views import View


class _Location(NamedTuple):
    """Where the elements of an access lie. With a `count` above 1, tables gain a leading axis."""

    indices: Sequence[Table]
    offsets: Table  # into the storage's `data`; 0 where out of bounds
    inside: Table | None  # which are within bounds; None if all are
    touched: Selection  # those within bounds, on the threads that run


class WatchedMemory:
    """All the arrays of a launch, with every access to them checked and priced.

    With a `journal` the run is a rehearsal: accesses are only priced, and writes can be undone.
    """

    def __init__(
        self,
        listing: Listing,
        views: Mapping[Array, View],
        costs: Costs | None,
        journal: Journal | None = None,
    ) -> None:
        self.costs, self.journal = costs, journal
        self.is_rehearsal = journal is not None
        self.faults = Faults()
        self.ordering = Ordering(() if journal else listing.ops)
        self.changes = 0  # operations so far that have changed any memory
        modes = array_modes(listing.ops)
        self._modes = {array: set[AccessMode]() for array in modes} if journal else modes
        self._storage = bind_arguments(views, self._modes, self.ordering)

    def begin(self, batch: Batch) -> None:
        """Start a batch, with fresh shared and local arrays."""
        self.batch = batch
        self.ordering.begin(batch)
        for array, modes in self._modes.items():
            if array.space != "global":
                self._storage[array] = allocate(array, modes, batch, self.ordering)

    def declare(self, array: Array, mask: Table) -> None:
        is_set = self._storage[array].is_set
        if array.space == "local" and is_set is not None:
            is_set.reshape(*self.batch.shape, -1)[self.batch.spread(mask)] = False

    def misalignment(self, array: Array, indices: Sequence[Table]) -> Table:
        storage = self._storage[array]
        distance: Table = -storage.address(storage.offsets(indices)) % VECTOR_BYTES
        return (distance // array.dtype.itemsize).astype(np.int32)

    def block_barrier(self, mask: Table, private: bool) -> None:
        """Pass a barrier. A `private` one orders only the library's own arrays."""
        blocks = self.batch.any_in_group(mask, Level.BLOCK).ravel()
        self.ordering.private_barrier(blocks)
        if not private:
            self.ordering.barrier(self.batch.block_size, blocks)
        if blocks.all():
            for array, storage in self._storage.items():
                is_ordered = array.space == "shared" and (array.is_librarys or not private)
                if is_ordered and storage.shadow is not None:
                    storage.shadow.clear()

    def subgroup_barrier(self, mask: Table, width: int) -> None:
        groups = self.batch.spread(mask).reshape(-1, width)
        self.ordering.barrier(width, np.asarray(groups.any(axis=1)))

    # Accesses

    def read_elements(
        self, access: ArrayAccess, operands: Sequence[Table], mask: Table
    ) -> Sequence[Table]:
        """Check and make a plain read. An element out of bounds is the fill operand, or zero."""
        storage = self._storage[access.array]
        indices, offsets, inside, touched = self._locate(access, operands, mask)
        is_watched = storage.shadow is not None or storage.is_set is not None
        if is_watched and len(places := touched.of(offsets)):
            self._note(access, touched, indices, places)
            if storage.shadow is not None:
                self._watch(access, AccessMode.READ, touched, indices, storage.cells(places), None)
        loaded = storage.data[offsets]
        if inside is not None:
            fills = operands[access.data_operands]
            loaded = np.where(inside, loaded, fills[0] if fills else np.zeros((), loaded.dtype))
        return list(loaded) if access.count > 1 else [loaded]

    def write_elements(
        self, access: ArrayAccess, operands: Sequence[Table], mask: Table, data: Sequence[Table]
    ) -> None:
        """Check and make a plain write of `data`, which has a table for each element."""
        storage = self._storage[access.array]
        indices, offsets, _, touched = self._locate(access, operands, mask)
        places = touched.of(offsets)
        if not len(places):
            return
        self._note(access, touched, indices, places)
        before = storage.data[places].tobytes()
        values = np.stack([*map(self.batch.spread, data)]) if len(data) > 1 else data[0]
        storage.data[places] = touched.of(values)
        self.changes += before != storage.data[places].tobytes()
        if storage.shadow is not None:
            self._watch(access, AccessMode.WRITE, touched, indices, storage.cells(places), None)

    def access_atomically(
        self, access: ArrayAccess, operands: Sequence[Table], mask: Table
    ) -> Sequence[Table]:
        """Check and make an atomic access, and return its operation's results."""
        indices, offsets, _, touched = self._locate(access, operands, mask)
        places, results = touched.of(offsets), access.op.results
        if not len(places):
            return [np.zeros((), result.dtype.numpy) for result in results]
        self._note(access, touched, indices, places)
        data = [*map(touched.of, operands[access.data_operands])]
        old = self._atomic(access, touched, indices, places, data)
        return [touched.scatter(old)[0] for _ in results]

    def _locate(self, access: ArrayAccess, operands: Sequence[Table], mask: Table) -> _Location:
        """Find the elements of an access, report any that stray, and add up its cost."""
        storage, count = self._storage[access.array], access.count
        indices = [np.asarray(index, np.int64) for index in operands[access.index_operands]]
        if count > 1:
            indices[-1] = indices[-1] + np.arange(count).reshape(-1, 1, 1, 1)
        offsets, active = storage.offsets(indices), mask
        allowed = np.asarray(operands[-1]) if access.op.guard else EVERYBODY
        vouched = access.op.attrs.get("vouched", ())
        # Even an index that is vouched for may stray, on an idle thread or in a rehearsal.
        inside = allowed & (offsets.view(np.uint64) < storage.span) if vouched else allowed
        for axis, (index, size) in enumerate(zip(indices, storage.shape, strict=True)):
            if axis not in vouched:
                inside = inside & (index.view(np.uint64) < size)
        if len(vouched) == len(indices) > 1:
            indices = storage.unravelled(indices)
        if clipped := not inside.all():
            offsets, active = np.where(inside, offsets, 0), mask & inside
            if access.rule.out_of_bounds == "fault" and (outside := mask & allowed & ~inside).any():
                strays = Selection(self.batch, outside, count)
                self.faults.out_of_bounds(access, strays, indices, storage.shape)
        if self.costs is not None:
            self.costs.add(access, self.batch, storage, offsets, active)
        if access.array.space != "global":
            offsets = offsets + storage.copy_start
        touched = Selection(self.batch, active, count)
        return _Location(indices, offsets, inside if clipped else None, touched)

    def _note(
        self, access: ArrayAccess, touched: Selection, indices: Sequence[Table], places: Ints
    ) -> None:
        """Give an access its time, keep what it overwrites, and track which elements are set."""
        storage, rule = self._storage[access.array], access.rule
        self.ordering.tick(access)
        if self.journal and rule.writes and access.array.space == "global":
            self.journal.note(access.array, storage.data, places)
        if storage.is_set is not None:
            if rule.reads and not (is_set := storage.is_set[places]).all():
                self.faults.uninitialized(access, touched, indices, np.flatnonzero(~is_set))
            if rule.writes:
                storage.is_set[places] = True

    def _atomic(
        self,
        access: ArrayAccess,
        touched: Selection,
        indices: Sequence[Table],
        places: Ints,
        data: Sequence[Table],
    ) -> Table:
        storage = self._storage[access.array]
        old, wrote = atomics.apply(access, storage.data, places, data)
        self.changes += old.tobytes() != storage.data[places].tobytes()
        if storage.shadow is None:
            return old
        cells = storage.cells(places)
        if self.ordering.uses_clocks:
            first_cells = cells[:: storage.cells_per_element]
            storage.shadow.synchronise(access, first_cells, touched.threads, wrote)
        for mode, chosen in ((AccessMode.ATOMIC_WRITE, wrote), (AccessMode.ATOMIC_READ, ~wrote)):
            if chosen.any():
                self._watch(access, mode, touched, indices, cells, None if chosen.all() else chosen)
        return old

    def _watch(
        self,
        access: ArrayAccess,
        mode: AccessMode,
        touched: Selection,
        indices: Sequence[Table],
        cells: Ints,
        chosen: NDArray[np.bool_] | None,
    ) -> None:
        """Look for races on the elements touched, or on the `chosen` ones among them."""
        storage, threads = self._storage[access.array], touched.threads
        assert storage.shadow is not None
        parts, elements = storage.cells_per_element, None
        if parts > 1 or chosen is not None:
            elements = np.arange(len(cells)) // parts
            if chosen is not None:
                cells, elements = cells[chosen[elements]], elements[chosen[elements]]
            threads = threads[elements]

        def report(races: Races) -> None:
            if elements is not None:
                races = races._replace(positions=elements[races.positions])
            for earlier, same in self.ordering.by_access(races.times):
                some = Races(races.positions[same], races.threads[same], races.times[same])
                self.faults.race(earlier, access, touched, indices, some, self.ordering.now)

        storage.shadow.access(mode, cells, threads, report)
