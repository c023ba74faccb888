"""Sharing out the rows of a matrix among threads.

A team is the threads that work on one row: a few lanes of a subgroup, a subgroup, or a whole block.
Its members take vectors in turn, so that together they touch consecutive addresses:

    element   0  1  2  3   4  5  6  7   8  9 10 11  12 13 14 15
    member    0  0  0  0   1  1  1  1   0  0  0  0   1  1  1  1      size 2, width 4
    vector    0  0  0  0   0  0  0  0   1  1  1  1   1  1  1  1
"""

from __future__ import annotations

from typing import Any, NamedTuple

import lanewise as lw
from lanewise import block, subgroup
from lanewise.ops._host import VECTOR_BYTES, Operand, Scalar, ceil_div, next_power_of_two

_BLOCK_OF_TEAMS = 128
_AHEAD_BYTES = 2 << 20  # much further, and the cache drops them before they are read
_LINE_BYTES = 128


class Team(NamedTuple):
    """A kernel's `lw.Const` argument. A kernel can read the fields."""

    size: int  # threads; a power of two, or whole subgroups
    vectors: int  # that each thread holds
    width: int  # elements in a vector

    @classmethod
    def holding(cls, length: int, width: int, per_thread: int, largest: int) -> Team:
        """A team for `length` elements, at about `per_thread` each, of at most `largest` threads.

        Sizes come in steps of a half (2, 3, 4, 6, 8 vectors), so that few lengths compile anew.
        """
        needed = max(ceil_div(length, width), 1)
        size = min(next_power_of_two(ceil_div(needed, max(per_thread // width, 1))), largest)
        vectors = ceil_div(needed, size)
        whole = next_power_of_two(vectors)
        return cls(size, whole * 3 // 4 if vectors <= whole * 3 // 4 else whole, width)

    def reach(self) -> int:
        return self.size * self.vectors * self.width

    def launch(self, rows: int, device: lw.Device) -> tuple[int, int]:
        """The grid and the block that give each of `rows` a team."""
        threads = self.size if self.size > device.subgroup_size else _BLOCK_OF_TEAMS
        return ceil_div(rows, threads // self.size), threads


def vector_width(*matrices: Operand) -> int:
    """Elements per access: as many as fit in a vector if every row is aligned for it, else one."""
    if all(matrix.is_aligned(ragged=True) for matrix in matrices):
        return VECTOR_BYTES // max(matrix.dtype.itemsize for matrix in matrices)
    return 1


@lw.func
def number(team: Team) -> Scalar:
    """Which team of the grid this thread is in."""
    return block.id() * (block.size() // team.size) + block.thread_id() // team.size


@lw.func
def member(team: Team) -> Scalar:
    return block.thread_id() % team.size


@lw.func
def column(team: Team, vector: int) -> Scalar:
    """Where one of this thread's vectors starts."""
    return (vector * team.size + member(team)) * team.width


@lw.func
def load(team: Team, matrix: Any, row: Scalar, start: Scalar, fill: Scalar) -> Scalar:
    """This thread's vectors from column `start` on. What lies outside the matrix reads `fill`."""
    return tuple(
        lw.load(matrix, (row, start + column(team, vector)), team.width, fill)
        for vector in range(team.vectors)
    )


@lw.func
def read_ahead(matrix: Any, span: int, tiles: Scalar, held: lw.DType) -> None:
    """Start a later block's tile on its way to the cache.

    Blocks take tiles of `span` elements in turn, `tiles` to a row, and hold them as `held`.
    """
    row, tile = divmod(block.id() + _AHEAD_BYTES // (span * held.itemsize), tiles)
    line = _LINE_BYTES // matrix.dtype.itemsize
    for offset in range(block.thread_id() * line, span, block.size() * line):
        lw.prefetch(matrix, (row, tile * span + offset))


@lw.func
def store(team: Team, matrix: Any, row: Scalar, start: Scalar, vectors: Scalar) -> None:
    for vector, values in enumerate(vectors):
        lw.store(matrix, (row, start + column(team, vector)), values)


@lw.func
def sync(team: Team) -> None:
    if team.size > subgroup.group_size():
        block.sync()
    else:
        subgroup.sync()


@lw.func
def running_totals(own: Scalar, dtype: lw.DType) -> Scalar:
    """Of one thread's values."""
    totals: Scalar = (dtype(own[0]),)
    for x in own[1:]:
        totals += (totals[-1] + dtype(x),)
    return totals


@lw.func
def reduce(team: Team, x: Scalar, op: Any = "add") -> Scalar:
    """Combine `x` over the team. Every member gets the result."""
    if team.size > subgroup.group_size():
        return block.reduce(x, op)
    return subgroup.reduce(x, op, team.size)
