"""What each operation does under the checker, other than control flow.

An operation that has a NumPy evaluation needs nothing here. Any other has a method `run_<name>`. It
takes a table for each operand and the mask of the threads that run, and gives one for each result.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import numpy as np

from lanewise._checker import collectives, matrices
from lanewise._checker.batch import Batch, Selection, coordinates
from lanewise._checker.memory import WatchedMemory
from lanewise._compiler.analysis.lanes import thread_table
from lanewise._compiler.ir import Function, Op, Table, ops

Tables = Sequence[Table]


class Operations:
    """Runs operations on all the threads of one batch."""

    def __init__(self, function: Function, batch: Batch, memory: WatchedMemory) -> None:
        self.function, self.batch, self.memory = function, batch, memory

    def run(self, op: Op, operands: Tables, mask: Table) -> Tables:
        if op.kind.evaluate is not None:
            return (ops.evaluate(op.kind, operands, op.attrs),)
        row: Callable[..., Tables | None] = getattr(self, f"run_{op.kind.name}")
        return row(op, operands, mask) or ()

    # Ids

    def run_thread_id(self, op: Op, operands: Tables, mask: Table) -> Tables:
        table = thread_table(self.function, op)
        assert table is not None
        return (table[None],)

    run_lane_id = run_subgroup_id = run_thread_id

    def run_block_id(self, op: Op, operands: Tables, mask: Table) -> Tables:
        ids = coordinates(self.batch.blocks, self.batch.grid)
        return (ids[op.attrs["axis"]].astype(np.int32),)

    def run_grid_size(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return (np.array(self.batch.grid[op.attrs["axis"]], np.int32)[()],)

    # Memory

    def run_declare(self, op: Op, operands: Tables, mask: Table) -> None:
        self.memory.declare(op.attrs["array"], mask)

    def run_misalignment(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return (self.memory.misalignment(op.attrs["array"], operands),)

    def run_load(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return self.memory.read_elements(op.access, operands, mask)

    def run_store(self, op: Op, operands: Tables, mask: Table) -> None:
        self.memory.write_elements(op.access, operands, mask, operands[op.access.data_operands])

    run_load_vector = run_load_slice = run_load
    run_store_vector = run_store_slice = run_store

    def run_atomic(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return self.memory.access_atomically(op.access, operands, mask)

    run_compare_exchange = run_atomic_load = run_atomic_store = run_atomic

    # Barriers and fences

    def run_block_sync(self, op: Op, operands: Tables, mask: Table) -> None:
        self.memory.block_barrier(mask, op.attrs.get("private", False))

    def run_subgroup_sync(self, op: Op, operands: Tables, mask: Table) -> None:
        self.memory.subgroup_barrier(mask, op.attrs.get("width", self.batch.lanes))

    def run_fence(self, op: Op, operands: Tables, mask: Table) -> None:
        self.memory.ordering.fence(op, mask)

    run_subgroup_fence = run_fence

    # Collectives

    def run_shuffle(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return (collectives.evaluate(op, operands, self.batch.lanes),)

    run_shuffle_xor = run_shuffle_up = run_shuffle_down = run_broadcast = run_shuffle
    run_ballot = run_vote_all = run_vote_any = run_match = run_reduce = run_shuffle

    def run_load_matrices(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return matrices.load_matrices(op, self.batch, self.run_load(op, operands, mask))

    def run_mma(self, op: Op, operands: Tables, mask: Table) -> Tables:
        unit = self.function.target.matrix_unit
        assert unit is not None
        return matrices.multiply(op, self.batch, unit, operands)

    # The rest

    def run_assume_uniform(self, op: Op, operands: Tables, mask: Table) -> Tables:
        return operands

    run_take = run_assume_uniform

    def run_assert(self, op: Op, operands: Tables, mask: Table) -> None:
        """Do nothing. `Contracts` tests assertions."""

    run_prefetch = run_together = run_choice = run_assert

    def run_check_index(self, op: Op, operands: Tables, mask: Table) -> Tables:
        index, size = operands
        inside = (index >= 0) & (index <= size - op.attrs.get("count", 1))
        if (outside := mask & ~inside).any():
            self.memory.faults.outside_view(op, Selection(self.batch, outside), index, size)
        return (inside,)

    def run_print(self, op: Op, operands: Tables, mask: Table) -> None:
        if self.memory.is_rehearsal:
            return
        printing = Selection(self.batch, mask)
        columns = [
            column.astype(np.float32) if value.dtype._is_narrow_float else column
            for value, column in zip(op.operands, map(printing.of, operands), strict=True)
        ]
        first, *pieces = op.attrs["pieces"]
        for row in range(len(printing.threads)):
            texts = (
                f"{column[row]!s}{piece}" for column, piece in zip(columns, pieces, strict=True)
            )
            sys.stdout.write(first + "".join(texts))
