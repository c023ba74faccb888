"""The threads that run together, and how they are numbered."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise._compiler.ir import Function
from lanewise._core.targets import Dim3

# A value on every thread: a NumPy scalar, or an array that broadcasts to (block, subgroup, lane).
Table: TypeAlias = Any
Ints = NDArray[np.int64]

NOBODY = np.False_


def coordinates(index: Any, sizes: Dim3) -> tuple[Any, Any, Any]:
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


def _place(index: int, sizes: Dim3) -> str:
    rank = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
    return str(index if rank == 1 else coordinates(index, sizes)[:rank])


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
        self.everyone: Table = np.True_
        if function.threads < self.block_size:
            self.everyone = self.threads[:1] - self.first_thread < function.threads

    def spread(self, table: Table) -> NDArray[Any]:
        return np.broadcast_to(table, self.shape)

    def name(self, thread: int) -> str:
        block, rank = divmod(int(thread), self.block_size)
        return f"thread {_place(rank, self.block)} of block {_place(block, self.grid)}"


class Selection:
    """The elements that one operation touches, as flat arrays.

    A vector operation has a leading axis for its `count` elements.
    """

    def __init__(self, batch: Batch, mask: Table, count: int = 1) -> None:
        self.batch = batch
        self.shape = (count, *batch.shape)
        self.mask = None if mask.all() else np.broadcast_to(mask, self.shape)

    def of(self, table: Table) -> NDArray[Any]:
        whole = np.empty(self.shape, table.dtype)
        whole[...] = table
        return whole.reshape(-1) if self.mask is None else whole[self.mask]

    @cached_property
    def threads(self) -> Ints:
        if self.mask is None and self.shape[0] == 1:
            return self.batch.threads.reshape(-1)
        return self.of(self.batch.threads)

    def at(self, position: int, tables: Sequence[Table]) -> list[Any]:
        """What each table holds for one of the selected elements."""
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
