"""Picking the first few entries of each row, with no sort of the rest.

Cut a row into groups of neighbours, and let each group's first-ranking element lead it. The first k
elements all lie in the k groups with the first leaders: any other group has k leaders ahead of all
that it holds. So most elements cost one `min`. Only the leaders, and then the members of k groups,
go through a network. No step depends on the data, so there is no slow input.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise.ops._host import VECTOR_BYTES, Operand, Scalar, ceil_div, next_power_of_two
from lanewise.ops._sorting import networks
from lanewise.ops._sorting.matrices import Source, Target, scratch, write
from lanewise.ops._sorting.order import Order, entry, padding, position, rank
from lanewise.ops._teams import vector_width


class _Plan(NamedTuple):
    members: int  # of the team that has a row
    held: int  # entries that each keeps; a power of two
    group: int  # elements; a multiple of `members`
    width: int  # of a load

    def step(self) -> int:
        """The elements that a team takes at a time."""
        return self.members * self.held * self.group


@lw.func
def _earlier_half(a: Scalar, b: Scalar) -> Scalar:
    """Of two sorted runs, in order."""
    return networks.sort_bitonic(networks.keep(a, b[::-1], True))


@lw.func
def _first_in_team(order: Order, plan: _Plan, read: Any, where: Scalar, steps: Scalar) -> Scalar:
    """The first entries among all that `read` gives the members, over `steps` calls."""
    best = (tuple(word(0) for word in order.words),) * plan.held
    for step in range(steps):
        found = networks.sort(read(order, plan, *where, step))
        best = _earlier_half(best, found) if step else found
    for stage in range(plan.members.bit_length() - 1):
        best = _earlier_half(best, subgroup.shuffle_xor(best, 1 << stage))
    return best


@lw.func
def _leaders(order: Order, plan: _Plan, a: Any, row: Scalar, start: Scalar, step: Scalar) -> Scalar:
    """The leaders of this member's next groups. Each has the position at which its group starts."""
    member = block.thread_id() % plan.members
    places = tuple(
        ((step * plan.held + i) * plan.members + member) * plan.group for i in range(plan.held)
    )
    ranks = (order.word(order.highest),) * plan.held
    for offset in range(0, plan.group, plan.width):
        columns = tuple(start + place + offset for place in places)
        vectors = tuple(lw.load(a, (row, x), plan.width, padding(order)) for x in columns)
        ranks = tuple(
            min(least, *(rank(order, x) for x in vector))
            for least, vector in zip(ranks, vectors, strict=True)
        )
    return tuple(entry(order, x, place) for x, place in zip(ranks, places, strict=True))


@lw.func
def _followers(
    order: Order, plan: _Plan, a: Any, row: Scalar, start: Scalar, leaders: Scalar, step: Scalar
) -> Scalar:
    """One element from the group of each leader."""
    offset = step * plan.members + block.thread_id() % plan.members
    places = tuple(position(leader) + offset for leader in leaders)
    loaded = tuple(lw.load(a, (row, start + place), 1, padding(order))[0] for place in places)
    return tuple(
        entry(order, rank(order, x), place) for x, place in zip(loaded, places, strict=True)
    )


@lw.kernel
def _select(
    a: lw.Array,
    origins: Any,
    values: lw.Array,
    indices: lw.Array,
    parts: Any,
    span: lw.i32,  # of a part
    kept: lw.i32,
    order: lw.Const[Order],
    plan: lw.Const[_Plan],
) -> None:
    team, member = divmod(grid.thread_id(), plan.members)
    row, part = (team, 0) if parts is None else divmod(team, parts)
    start, steps = part * span, span // plan.step()
    leaders = _first_in_team(order, plan, _leaders, (a, row, start), steps)
    each = plan.group // plan.members
    best = _first_in_team(order, plan, _followers, (a, row, start, leaders), each)

    for first in lw.static(range(0, plan.held, plan.members)):
        mine = position(best[first])
        for other in lw.static(range(1, plan.members)):
            mine = position(best[first + other]) if member == other else mine
        if first + member < kept:
            to = row, part * kept + first + member
            write((a, origins), (values, indices), to, (start + mine,))


# Tuning

_THREADS = 128
_MEMBERS = 4
_LONGEST_FOR_A_PAIR = 128  # fewer members compare notes less, but their loads are more scattered
_MOST_HELD = 16
_MOST_HELD_ON_CPU = 8  # where long networks compile slowly
_SHORTEST_ROW = 3  # times the entries held
_LONGEST_PART = 2048


def _held(k: int) -> int:
    return max(next_power_of_two(k), _MEMBERS)


def suits(a: Operand, k: int) -> bool:
    """Whether to use `select_few`. It has a cost per row, which the shortest do not repay."""
    most = _MOST_HELD_ON_CPU if a.device.name == "cpu" else _MOST_HELD
    return k <= most and a.shape[1] > _SHORTEST_ROW * _held(k)


def select_few(order: Order, source: Source, target: Target, k: int) -> None:
    """Write the first `k` entries of each row.

    A long row is cut into parts, and the first `k` of each go on to another round. Equal elements
    stay in the order of their indices there, so every round breaks ties rightly.
    """
    a = source[0]
    rows, length = a.shape
    group = max(VECTOR_BYTES // order.bits.itemsize, _MEMBERS)
    members = _MEMBERS if length > _LONGEST_FOR_A_PAIR else 2
    plan = _Plan(members, _held(k), group, vector_width(a))
    span = ceil_div(length, ceil_div(length, _LONGEST_PART) * plan.step()) * plan.step()
    parts = ceil_div(length, span)
    launch = _select[ceil_div(rows * parts * plan.members, _THREADS), _THREADS]
    if parts == 1:
        launch(*source, *target, None, span, k, order, plan)
        return
    whole, rest = divmod(length, span)
    survivors = scratch(order, a, whole * k + min(rest, k))
    launch(*source, *survivors, parts, span, k, order, plan)
    select_few(order, survivors, target, k)
