"""The threads that run together, and how they are numbered.

Every table in the checker broadcasts to (block, subgroup, lane).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from lanewise._compiler.ir import Function, Level, Table
from lanewise._core.targets import Dim3

Ints = NDArray[np.int64]

# These two masks are recognised by identity, which spares most steps from looking at a table.
NOBODY, EVERYBODY = cast(Table, np.False_), cast(Table, np.True_)


_Numbers = TypeVar("_Numbers", int, Ints)


def coordinates(index: _Numbers, sizes: Dim3) -> tuple[_Numbers, _Numbers, _Numbers]:
    """Turn the number of a thread or a block into its three ids. Axis 0 counts fastest."""
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


def _place(index: int, sizes: Dim3) -> str:
    axes = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
    return str(index if axes == 1 else coordinates(index, sizes)[:axes])


class Batch:
    """Consecutive blocks of a launch.

    Threads are numbered through the whole launch, with each block padded to whole subgroups. So
    `thread // lanes` names a subgroup and `thread // block_size` a block.
    """

    def __init__(self, function: Function, grid: Dim3, first_block: int, blocks: int) -> None:
        self.block, self.grid = function.block, grid
        self.lanes = function.target.subgroup_size
        self.shape = blocks, function.subgroups, self.lanes
        self.block_size = function.subgroups * self.lanes
        self.size = blocks * self.block_size
        self.first_thread = first_block * self.block_size
        self.blocks = np.arange(first_block, first_block + blocks).reshape(-1, 1, 1)
        self.threads = np.arange(self.size).reshape(self.shape) + self.first_thread
        self.everyone = EVERYBODY
        if function.threads < self.block_size:
            self.everyone = self.threads[:1] - self.first_thread < function.threads

    def spread(self, table: Table) -> Table:
        """Broadcast a table, so that it has an entry for every thread."""
        return np.broadcast_to(table, self.shape)

    def any_in_group(self, mask: Table, level: Level) -> Table:
        """For each block, or each subgroup, whether `mask` holds on any of its threads."""
        axes = (1, 2) if level is Level.BLOCK else 2
        return np.asarray(self.spread(mask).any(axis=axes, keepdims=True))

    def name(self, thread: int) -> str:
        """A thread as findings name it, such as "thread (3, 1) of block 7"."""
        block, within = divmod(int(thread), self.block_size)
        return f"thread {_place(within, self.block)} of block {_place(block, self.grid)}"


class Selection:
    """The elements that one operation touches, as flat arrays.

    A vector operation has a leading axis for its `count` elements.
    """

    def __init__(self, batch: Batch, mask: Table, count: int = 1) -> None:
        self.batch = batch
        self.shape = (count, *batch.shape)
        self.mask = None if mask.all() else np.broadcast_to(mask, self.shape)

    def of(self, table: Table) -> NDArray[Any]:
        """What a table holds for each of the selected elements."""
        whole = np.empty(self.shape, table.dtype)
        whole[...] = table
        return whole.reshape(-1) if self.mask is None else whole[self.mask]

    @cached_property
    def threads(self) -> Ints:
        if self.mask is None and self.shape[0] == 1:
            return self.batch.threads.reshape(-1)
        return self.of(self.batch.threads)

    def at(self, position: int, tables: Sequence[Table | int]) -> list[int]:
        """What each table of integers holds for one of the selected elements."""
        if self.mask is not None:
            position = int(np.flatnonzero(self.mask)[position])
        return [np.broadcast_to(table, self.shape).flat[position].item() for table in tables]

    def scatter(self, values: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `of`, with zero where nothing is selected."""
        if self.mask is None:
            return values.reshape(self.shape)
        whole = np.zeros(self.shape, values.dtype)
        whole[self.mask] = values
        return whole


def run_edges(*keys: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which entries begin, and which end, a run in which all the keys stay the same."""
    edges = np.zeros(len(keys[0]) + 1, bool)
    edges[0] = edges[-1] = True
    for key in keys:
        edges[1:-1] |= key[1:] != key[:-1]
    return edges[:-1], edges[1:]
