"""The two steps of `select.py` as kernels of their own, for a `k` that registers cannot hold."""

from __future__ import annotations

import lanewise as lw
from lanewise import grid
from lanewise.ops import _teams as teams
from lanewise.ops._host import Operand, ceil_div
from lanewise.ops._sorting.matrices import Source, scratch
from lanewise.ops._sorting.order import Order, element, padding, rank
from lanewise.ops._teams import Team, vector_width

_PER_THREAD = 8
_THREADS = 256


@lw.kernel
def _find_leaders(a: lw.Array, out: lw.Array, order: lw.Const[Order], team: lw.Const[Team]) -> None:
    row, group = divmod(teams.number(team), out.shape[1])
    vectors = teams.load(team, a, row, group * team.reach(), padding(order))
    first = teams.reduce(team, min(rank(order, x) for vector in vectors for x in vector), "min")
    if teams.member(team) == 0 and row < out.shape[0]:
        out[row, group] = element(order, first)


@lw.kernel
def _copy_members(
    a: lw.Array,
    groups: lw.Array,
    values: lw.Array,
    indices: lw.Array,
    order: lw.Const[Order],
    size: lw.Const[int],
) -> None:
    row, place = divmod(grid.thread_id(), values.shape[1])
    if row < values.shape[0]:
        column = groups[row, place // size] * size + place % size
        values[row, place] = lw.load(a, (row, column), 1, padding(order))[0]
        indices[row, place] = column


def leaders(order: Order, a: Operand, size: int) -> Operand:
    """The first-ranking element of each `size` neighbours in a row."""
    out = a.empty((a.shape[0], ceil_div(a.shape[1], size)), a.dtype)
    team = Team.holding(size, min(vector_width(a), size), _PER_THREAD, a.device.subgroup_size)
    _find_leaders[team.launch(out.size, a.device)](a, out, order, team)
    return out


def members(order: Order, a: Operand, groups: Operand, size: int) -> Source:
    """The elements of some groups of each row, and their indices."""
    found = scratch(order, a, groups.shape[1] * size)
    _copy_members[ceil_div(found[0].size, _THREADS), _THREADS](a, groups, *found, order, size)
    return found
