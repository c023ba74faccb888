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
from lanewise.ops import _networks as networks
from lanewise.ops._host import VECTOR_BYTES, Scalar, ceil_div, next_power_of_two
from lanewise.ops._order import Order, Source, Target, entry, padding, position, rank, write
from lanewise.ops._teams import vector_width


class _Plan(NamedTuple):
    members: int  # of the team that has a row
    held: int  # entries that each keeps; a power of two
    group: int  # elements; a multiple of `members`
    width: int  # of a load


@lw.func
def _earlier_half(a: Scalar, b: Scalar) -> Scalar:
    """Of two sorted runs, in order."""
    return networks.sort_bitonic(networks.keep(a, b[::-1], True))


@lw.func
def _first_in_team(plan: _Plan, read: Any, arguments: Scalar, steps: Scalar) -> Scalar:
    """The first entries among all that `read` gives the members, over `steps` calls."""
    best = networks.sort(read(*arguments, 0))
    for step in range(1, steps):
        best = _earlier_half(best, networks.sort(read(*arguments, step)))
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
    groups = tuple(
        tuple(
            x
            for offset in range(0, plan.group, plan.width)
            for x in lw.load(a, (row, start + place + offset), plan.width, padding(order))
        )
        for place in places
    )
    return tuple(
        entry(order, min(rank(order, x) for x in group), place)
        for group, place in zip(groups, places, strict=True)
    )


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
    steps: lw.i32,
    kept: lw.i32,
    order: lw.Const[Order],
    plan: lw.Const[_Plan],
) -> None:
    team, member = divmod(grid.thread_id(), plan.members)
    row, part = (team, 0) if parts is None else divmod(team, parts)
    start = part * steps * plan.members * plan.held * plan.group
    context = order, plan, a, row, start
    leaders = _first_in_team(plan, _leaders, context, steps)
    best = _first_in_team(plan, _followers, (*context, leaders), plan.group // plan.members)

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
_FEWEST_HELD = 4
MOST_SELECTED = 16
_LONGEST_PART = 2048


def _plan(order: Order, k: int) -> _Plan:
    group = max(VECTOR_BYTES // order.dtype.itemsize, _MEMBERS)
    return _Plan(_MEMBERS, max(next_power_of_two(k), _FEWEST_HELD), group, group)


def part_length(order: Order, k: int, length: int) -> int:
    """How much of a row one team takes."""
    plan = _plan(order, k)
    step = plan.members * plan.held * plan.group
    return ceil_div(length, ceil_div(length, _LONGEST_PART) * step) * step


def select(order: Order, source: Source, target: Target, k: int) -> None:
    """Set the first `k` entries of each part of a row side by side in `target`."""
    a = source[0]
    rows, length = a.shape
    plan, part = _plan(order, k)._replace(width=vector_width(a)), part_length(order, k, length)
    parts, steps = ceil_div(length, part), part // (plan.members * plan.held * plan.group)
    blocks = ceil_div(rows * parts * plan.members, _THREADS)
    _select[blocks, _THREADS](*source, *target, parts if parts > 1 else None, steps, k, order, plan)
