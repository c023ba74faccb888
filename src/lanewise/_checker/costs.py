"""Pricing a launch: wavefronts of shared memory, sectors of global memory, and f64 arithmetic."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lanewise import banks
from lanewise._checker.batch import Batch, Ints
from lanewise._checker.faults import array_name, span_of
from lanewise._checker.kernel import PreparedKernel
from lanewise._checker.report import Direction, F64Arithmetic, GlobalAccess, SharedAccess, fold
from lanewise._checker.storage import Storage
from lanewise._compiler.ir import Array, ArrayAccess, Op, Table
from lanewise._core.bank_models import WORD_BYTES
from lanewise.banks._count import INACTIVE, lanes_for, passes, rules
from lanewise.banks._models import ROWS_PER_MATRIX, phase_lanes

_SECTOR_BYTES = 32
_MAX_QUEUED_LANES = 1 << 14


@dataclass
class _Tally:
    """What one access has cost so far, in wavefronts or in sectors."""

    requests: int = 0
    cost: int = 0
    ideal: int = 0
    worst_excess: int = -1
    worst: banks.Explanation | None = None


def _distinct(rows: Ints) -> Ints:
    """The number of different entries, other than `INACTIVE`, in each sorted row."""
    return np.asarray((rows[:, 1:] != rows[:, :-1]).sum(axis=1) + (rows[:, 0] != INACTIVE))


class Costs:
    """Adds up what each access costs over a launch."""

    def __init__(self, kernel: PreparedKernel) -> None:
        self.kernel, self.target = kernel, kernel.function.target
        self._priced = {"shared": self.target.banks, "global": self.target.is_gpu}
        self._tallies: dict[ArrayAccess, _Tally] = {}
        self._placements: dict[Array, Ints] = {}
        # Small requests are priced in bulk: a row of addresses each, by width and repeats.
        self._queued: dict[tuple[ArrayAccess, int, int], list[Ints]] = {}
        self._queued_lanes = 0
        self.f64_counts = Counter[Op]()

    def add(
        self, access: ArrayAccess, batch: Batch, storage: Storage, offsets: Table, active: Table
    ) -> None:
        """Count one run of an access by the `active` threads.

        `offsets` are within one block's copy of the array, with a leading axis for a vector.
        """
        if not self._priced.get(access.array.space):
            return
        count = access.count
        if count > 1:
            offsets = offsets[0]
            if active.ndim == 4:  # a vector is priced only where all of it is within bounds
                active = np.asarray(active.all(axis=0))
        addresses = np.where(active, self._addresses(access.array, storage, offsets), INACTIVE)
        blocks = len(addresses) if addresses.ndim else 1  # what all blocks do alike is priced once
        rows = np.empty((blocks, *batch.shape[1:]), np.int64)
        rows[...] = addresses
        key = access, count * storage.data.itemsize, batch.shape[0] // blocks
        self._queued.setdefault(key, []).append(rows.reshape(-1, batch.lanes))
        self._queued_lanes += rows.size
        if self._queued_lanes > _MAX_QUEUED_LANES:
            self._price_queued()

    def _price_queued(self) -> None:
        for (access, width, repeats), rows in self._queued.items():
            tally = self._tallies.setdefault(access, _Tally())
            price = self._wavefronts if access.array.space == "shared" else self._sectors
            for cost, ideal in price(access, tally, np.concatenate(rows), width):
                tally.requests += repeats * int(np.count_nonzero(cost))
                tally.cost += repeats * int(cost.sum())
                tally.ideal += repeats * int(ideal.sum())
        self._queued, self._queued_lanes = {}, 0

    def _addresses(self, array: Array, storage: Storage, offsets: Table) -> Table:
        layout = self.kernel.layouts.get(array)  # the compiler drops an array that has no effect
        if layout is None:
            return storage.address(offsets)
        if array not in self._placements:
            placed = layout.offset(tuple(np.indices(storage.shape)))
            self._placements[array] = np.broadcast_to(placed, storage.shape).ravel()
        return self._placements[array][offsets] * array.dtype.itemsize

    def _wavefronts(
        self, access: ArrayAccess, tally: _Tally, rows: Ints, width: int
    ) -> Iterator[tuple[Ints, Ints]]:
        direction = access.bank_op
        if matrices := access.op.attrs.get("matrices"):
            rows[(rows == INACTIVE).any(axis=1)] = INACTIVE  # that is a fault, and has no price
            rows[:, matrices * ROWS_PER_MATRIX :] = INACTIVE
        spare = lanes_for(rows.shape[1], direction, self.target.name) - rows.shape[1]
        rows = np.pad(rows, ((0, 0), (0, spare)), constant_values=INACTIVE)  # a narrow subgroup
        for rule, chosen in rules(rows, direction, width, self.target.name):
            phases = rows[chosen][:, phase_lanes(rule.span, rows.shape[1])]
            by_phase = passes(phases // WORD_BYTES, rule.banks)
            cost, ideal = by_phase.sum(axis=1), np.count_nonzero(by_phase, axis=1)
            excess = np.where(cost > 0, cost - ideal, -1)
            if excess.max() > tally.worst_excess:
                lanes = [
                    None if x == INACTIVE else x for x in rows[chosen[excess.argmax()]].tolist()
                ]
                tally.worst_excess = excess.max()
                tally.worst = banks.explain(lanes, width, direction, self.target.name)
            yield cost, ideal

    def _sectors(
        self, access: ArrayAccess, tally: _Tally, rows: Ints, width: int
    ) -> Iterator[tuple[Ints, Ints]]:
        rows.sort(axis=1)
        yield _distinct(rows // _SECTOR_BYTES), -(-_distinct(rows) * width // _SECTOR_BYTES)

    def accesses(self) -> tuple[list[SharedAccess], list[GlobalAccess]]:
        """Total the costs of accesses by source line, in program order."""
        self._price_queued()
        in_shared, in_global = [], []
        for access in self.kernel.priced.function.body.accesses():
            tally = self._tallies.get(access)
            if tally is None or not tally.requests:
                continue
            frame = span_of(access.op).user_frame()
            direction: Direction = "atomic" if access.rule.atomic else access.direction
            place = array_name(access.array), frame.file, frame.line, direction
            totals = tally.requests, tally.cost, tally.ideal
            if tally.worst is None:
                in_global.append(GlobalAccess(*place, *totals))
            else:
                in_shared.append(SharedAccess(*place, *totals, tally.worst))
        return fold(in_shared), fold(in_global)

    def f64_arithmetic(self) -> list[F64Arithmetic]:
        """Total the f64 operations by source line, in the order in which they first ran."""
        frames = ((span_of(op).user_frame(), count) for op, count in self.f64_counts.items())
        return fold(F64Arithmetic(frame.file, frame.line, count) for frame, count in frames)
