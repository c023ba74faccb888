"""Reducing each row of a matrix.

A team folds its share of a row into registers, and then its members combine what they hold. A row
that is long beside the number of rows is dealt out to several teams, and a second launch reduces
their results. No step depends on timing or on addresses, so the same values give the same bits.

A running total of floats rounds at every step, so its error grows with their number. Where a thread
takes more than a few, it carries what each one lost into the next, by Kahan's method.
"""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise import block, grid
from lanewise.ops import _teams as teams
from lanewise.ops._host import VECTOR_BYTES, Operand, Scalar, ceil_div
from lanewise.ops._teams import Team

_THREADS = 512
_VECTORS = 4  # in flight for each thread
_BLOCKS_PER_MULTIPROCESSOR = 32
_MOST_PLAIN_STEPS = 16  # the length of NumPy's running totals


@lw.func
def add(a: Scalar, b: Scalar) -> Scalar:
    return a + b


@lw.func
def larger(a: Scalar, b: Scalar) -> Scalar:
    return a if (a > b) | (a != a) else b


@lw.func
def smaller(a: Scalar, b: Scalar) -> Scalar:
    return a if (a < b) | (a != a) else b


@lw.func
def _first_largest(a: Scalar, b: Scalar) -> Scalar:
    """Of two (value, index) pairs. NaN is the largest."""
    (x, i), (y, j) = a, b
    wins = (x > y) | ((x == y) & (i < j)) | ((x != x) & ((y == y) | (i < j)))
    return a if wins else b


@lw.func
def _tree(op: Any, values: Scalar) -> Scalar:
    """Pairwise, which rounds less than a running total and has shorter dependencies."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return op(_tree(op, values[:half]), _tree(op, values[half:]))


@lw.func
def _share(team: Team, length: Scalar) -> Scalar:
    """The columns at which this team's pieces start. Axis 1 of the grid counts a row's teams."""
    reach = team.size * team.vectors * team.width
    span = (length + grid.size(1) * reach - 1) // (grid.size(1) * reach) * reach
    start = min(block.id(1) * span, length)
    return start, min(start + span, length), reach


@lw.func
def _compensated_add(total: Scalar, lost: Scalar, x: Scalar) -> Scalar:
    """The sum of all three, and the part of it that rounding has lost."""
    addend = x + lost
    rounded = total + addend
    lost = addend - (rounded - total)
    return rounded, lost if lw.math.isfinite(lost) else 0  # an infinity must not become NaN


@lw.kernel
def _reduce(
    matrix: Any, out: Any, team: lw.Const, op: lw.Const, neutral: lw.Const, compensated: lw.Const
) -> None:
    row, total, lost = teams.number(team), neutral, neutral
    for start in range(*_share(team, matrix.shape[1])):
        vectors = teams.load(team, matrix, row, start, matrix.dtype(neutral))
        piece = _tree(op, tuple(neutral.dtype(x) for v in vectors for x in v))
        if compensated:
            total, lost = _compensated_add(total, lost, piece)
        else:
            total = op(total, piece)
    total = teams.reduce(team, total, op)
    if teams.member(team) == 0:
        lw.store(out, (row, block.id(1)), (total,))


@lw.kernel
def _argmax(matrix: Any, out: Any, team: lw.Const, lowest: lw.Const) -> None:
    row, value, index = teams.number(team), lowest, lw.i64(0)
    for start in range(*_share(team, matrix.shape[1])):
        vectors = teams.load(team, matrix, row, start, matrix.dtype(lowest))
        for number, vector in enumerate(vectors):
            for k, x in enumerate(vector):
                if (not x <= value) & (value == value):  # a thread meets its columns in order
                    value, index = lowest.dtype(x), start + teams.column(team, number) + k
    _, index = teams.reduce(team, (value, index), _first_largest)
    if teams.member(team) == 0:
        lw.store(out, (row, block.id(1)), (index,))


@lw.kernel
def _pick(matrix: Any, candidates: Any, out: Any) -> None:
    """The best of the columns that `_argmax` found in each row."""
    row, index = block.id(), candidates[block.id(), 0]
    best = matrix[row, index], index
    for part in range(block.thread_id(), candidates.shape[1], block.size()):
        index = candidates[row, part]
        best = _first_largest(best, (matrix[row, index], index))
    _, index = block.reduce(best, _first_largest)
    if block.thread_id() == 0:
        out[row, 0] = index


def _plan(matrix: Operand, may_split: bool = True) -> tuple[Team, tuple[int, int], int]:
    """The team, the grid and the block."""
    (rows, length), device = matrix.shape, matrix.device
    width, most = VECTOR_BYTES // matrix.dtype.itemsize, _THREADS
    if device.name == "cpu":  # a subgroup is itself a vector, and reads best from end to end
        width, most = 1, device.subgroup_size
    team = Team.holding(min(length, most * _VECTORS * width), width, _VECTORS * width, most)
    blocks, threads = team.launch(rows, device)
    room = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // max(blocks, 1)
    parts = min(length // (2 * team.reach()), room) if may_split else 1
    return team, (blocks, max(parts, 1)), threads


def reduce_rows(
    matrix: Operand, out: Operand, op: Any, dtype: lw.DType, neutral: float, may_split: bool = True
) -> None:
    team, blocks, threads = _plan(matrix, may_split)
    (rows, length), parts = matrix.shape, blocks[1]
    steps = ceil_div(length, parts * team.reach())
    compensated = op is add and dtype.is_float and steps > _MOST_PLAIN_STEPS
    partials = matrix.empty((rows, parts), dtype) if parts > 1 else out
    _reduce[blocks, threads](matrix, partials, team, op, dtype(neutral), compensated)
    if partials is not out:
        reduce_rows(partials, out, op, dtype, neutral, may_split=False)


def argmax_rows(matrix: Operand, out: Operand, lowest: Any) -> None:
    team, blocks, threads = _plan(matrix)
    rows = matrix.shape[0]
    candidates = matrix.empty((rows, blocks[1]), lw.i64) if blocks[1] > 1 else out
    _argmax[blocks, threads](matrix, candidates, team, lowest)
    if candidates is not out:
        _pick[rows, _THREADS](matrix, candidates, out)
