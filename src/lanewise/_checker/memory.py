"""Running memory operations, and passing each to the checks and the cost model.

An access that is out of bounds is skipped; a load then gives zero, as does one of unset memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from lanewise._checker import atomics
from lanewise._checker.batch import Batch, Ints, Selection, Table
from lanewise._checker.costs import Costs
from lanewise._checker.faults import Faults
from lanewise._checker.ordering import Ordering
from lanewise._checker.program import Code
from lanewise._checker.races import Races, Use, uses_of
from lanewise._checker.storage import Journal, allocate, array_uses, bind_arguments
from lanewise._compiler.ir import Array, Op, ops
from lanewise._core.targets import VECTOR_BYTES
from lanewise._runtime.views import View

_VECTORS = (ops.LOAD_VECTOR, ops.STORE_VECTOR)


class Memory:
    """With a `journal` this is a rehearsal, for the costs alone, and watches no access."""

    def __init__(
        self,
        code: Code,
        views: Mapping[Array, View],
        costs: Costs | None,
        journal: Journal | None = None,
    ) -> None:
        self.costs, self.journal = costs, journal
        self.faults = Faults()
        self.ordering = Ordering(() if journal else code.ops)
        self.changes = 0  # operations so far that have changed any memory
        self._uses = {a: set() if journal else uses for a, uses in array_uses(code.ops).items()}
        self._storage = bind_arguments(views, self._uses, self.ordering)

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self.ordering.begin(batch)
        for array, uses in self._uses.items():
            if array.space != "global":
                self._storage[array] = allocate(array, uses, batch, self.ordering)

    def declare(self, array: Array, mask: Table) -> None:
        is_set = self._storage[array].is_set
        if array.space == "local" and is_set is not None:
            is_set.reshape(*self.batch.shape, -1)[self.batch.spread(mask)] = False

    def misalignment(self, array: Array, indices: Sequence[Table]) -> Table:
        storage = self._storage[array]
        distance = -storage.address(storage.offsets(indices)) % VECTOR_BYTES
        return (distance // array.dtype.itemsize).astype(np.int32)

    def block_barrier(self, mask: Table) -> None:
        blocks = np.ravel(self.batch.spread(mask).any(axis=(1, 2)))
        self.ordering.block_barrier(blocks)
        if blocks.all():
            for array, storage in self._storage.items():
                if array.space == "shared" and storage.shadow is not None:
                    storage.shadow.clear()

    def subgroup_barrier(self, mask: Table) -> None:
        self.ordering.subgroup_barrier(self.batch.spread(mask).any(axis=2).ravel())

    def access(self, op: Op, operands: Sequence[Table], mask: Table) -> Sequence[Table]:
        storage, count = self._storage[op.array], op.attrs.get("count", 1)
        indices = [np.asarray(index, np.int64) for index in operands[: op.array.ndim]]
        data = operands[op.array.ndim :]
        if count > 1:
            indices[-1] = indices[-1] + np.arange(count).reshape(-1, 1, 1, 1)
        offsets, active = storage.offsets(indices), mask
        inside: Table = np.True_
        for index, size in zip(indices, storage.shape, strict=True):
            inside = inside & (index.view(np.uint64) < size)
        if clipped := not inside.all():
            offsets, active = np.where(inside, offsets, 0), mask & inside
            if op.kind not in _VECTORS and (outside := mask & ~inside).any():
                strays = Selection(self.batch, outside, count)
                self.faults.out_of_bounds(op, strays, indices, storage.shape)
        if self.costs is not None:
            self.costs.add(op, self.batch, storage, offsets, active)
        if op.array.space != "global":
            offsets = offsets + storage.copy_start
        results = self._transfer(op, Selection(self.batch, active, count), indices, offsets, data)
        if op.kind not in (ops.LOAD, ops.LOAD_VECTOR):
            return results
        loaded = storage.data[offsets]
        if clipped:
            loaded = np.where(inside, loaded, data[0] if data else np.zeros((), loaded.dtype))
        return list(loaded) if count > 1 else [loaded]

    def _transfer(
        self,
        op: Op,
        touched: Selection,
        indices: Sequence[Table],
        offsets: Table,
        data: Sequence[Table],
    ) -> Sequence[Table]:
        """Check an access and, unless it is a plain load, carry it out."""
        storage, use = self._storage[op.array], uses_of(op)[0]
        if use is Use.READ and storage.shadow is None and storage.is_set is None:
            return ()
        places = touched.of(offsets)
        if not len(places):
            return [np.zeros((), result.dtype.numpy) for result in op.results]
        self.ordering.tick(op)
        if self.journal and op.kind in ops.WRITES and op.array.space == "global":
            self.journal.note(op.array, storage.data, places)
        if storage.is_set is not None:
            if op.results and not (is_set := storage.is_set[places]).all():
                self.faults.uninitialized(op, touched, indices, np.flatnonzero(~is_set))
            if op.kind in ops.WRITES:
                storage.is_set[places] = True
        if op.kind in ops.ATOMICS:
            old = self._atomic(op, touched, indices, places, [*map(touched.of, data)])
            return [touched.scatter(old)[0] for _ in op.results]
        if use is Use.WRITE:
            before = storage.data[places].tobytes()
            values = np.stack([*map(self.batch.spread, data)]) if len(data) > 1 else data[0]
            storage.data[places] = touched.of(values)
            self.changes += before != storage.data[places].tobytes()
        if storage.shadow is not None:
            self._watch(op, use, touched, indices, storage.cells(places), None)
        return ()

    def _atomic(
        self,
        op: Op,
        touched: Selection,
        indices: Sequence[Table],
        places: Ints,
        data: Sequence[Table],
    ) -> Table:
        storage = self._storage[op.array]
        old, wrote = atomics.apply(op, storage.data, places, data)
        self.changes += old.tobytes() != storage.data[places].tobytes()
        if storage.shadow is None:
            return old
        cells = storage.cells(places)
        if self.ordering.uses_clocks:
            first_cells = cells[:: storage.cells_per_element]
            storage.shadow.synchronise(op, first_cells, touched.threads, wrote)
        for use, chosen in ((Use.ATOMIC_WRITE, wrote), (Use.ATOMIC_READ, ~wrote)):
            if chosen.any():
                self._watch(op, use, touched, indices, cells, None if chosen.all() else chosen)
        return old

    def _watch(
        self,
        op: Op,
        use: Use,
        touched: Selection,
        indices: Sequence[Table],
        cells: Ints,
        chosen: NDArray[np.bool_] | None,
    ) -> None:
        """Look for races on the elements touched, or on the `chosen` ones among them."""
        storage, threads = self._storage[op.array], touched.threads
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
            for earlier, same in self.ordering.by_op(races.times):
                some = Races(races.positions[same], races.threads[same], races.times[same])
                self.faults.race(earlier, op, touched, indices, some, self.ordering.now)

        storage.shadow.access(use, cells, threads, report)
