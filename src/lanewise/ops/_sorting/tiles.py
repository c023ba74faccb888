"""Sorting rows that fit in a block, or each such tile of longer rows.

A team of threads sorts a row. Each member sorts a few dozen entries in its registers, and then the
team merges those runs in pairs, bitonically. With 32 members of 32 entries, 40 of the 55 stages
stay inside a thread and cost one instruction an entry. The rest take a shuffle.

Any member may start with any entry, but each ends with consecutive ones, and memory wants those in
consecutive lanes. So rows leave through shared memory, which the compiler swizzles for both.
"""

from __future__ import annotations

import math
from typing import Any

import lanewise as lw
from lanewise import block, subgroup
from lanewise.ops import _teams as teams
from lanewise.ops._host import Scalar, ceil_div, next_power_of_two
from lanewise.ops._sorting import networks
from lanewise.ops._sorting.matrices import Source, Target, write
from lanewise.ops._sorting.order import Order, element, entry, padding, position, rank
from lanewise.ops._teams import Team, vector_width


@lw.func
def _publish(team: Team, tiles: Any, entries: Scalar) -> None:
    """Lay the team's entries out in order. There is a tile for each word of an entry."""
    row, member = divmod(block.thread_id(), team.size)
    for word, tile in enumerate(tiles):
        lw.store(tile, (row, member * len(entries)), tuple(x[word] for x in entries))
    teams.sync(team)


@lw.func
def _read(team: Team, tiles: Any, column: Scalar, count: int) -> Scalar:
    index = block.thread_id() // team.size, column
    return tuple(zip(*(lw.load(tile, index, count) for tile in tiles), strict=True))


@lw.func
def _partners(team: Team, tiles: Any, entries: Scalar, mask: Scalar) -> Scalar:
    """The entries of the member whose number differs from this one's by `mask`."""
    # One `return`: with two, each trip of the caller's loop would zero a set of registers.
    if team.size <= subgroup.group_size() or mask < subgroup.group_size():
        theirs = subgroup.shuffle_xor(entries, mask)
    else:
        _publish(team, tiles, entries)
        theirs = _read(team, tiles, (teams.member(team) ^ mask) * len(entries), len(entries))
        block.sync()
    return theirs


@lw.func
def _sort_in_team(team: Team, tiles: Any, entries: Scalar) -> Scalar:
    entries = networks.sort(entries)
    run = 1  # members whose entries are in order together
    while run < team.size:
        # One run, and then the next one backwards, rise and fall.
        theirs = _partners(team, tiles, entries, 2 * run - 1)
        entries = networks.keep(entries, theirs[::-1], block.thread_id() & run == 0)
        gap = run // 2
        while gap:
            theirs = _partners(team, tiles, entries, gap)
            entries = networks.keep(entries, theirs, block.thread_id() & gap == 0)
            gap //= 2
        entries = networks.sort_bitonic(entries)
        run *= 2
    return entries


@lw.kernel
def _sort_tiles(
    a: lw.Array,
    origins: Any,
    values: Any,
    indices: Any,
    parts: Any,  # tiles in a row, or None for one
    order: lw.Const[Order],
    team: lw.Const[Team],
    writers: lw.Const[Team],  # the same threads, with the width of the results' vectors
) -> None:
    row, part = (teams.number(team), 0) if parts is None else divmod(teams.number(team), parts)
    start = part * team.reach()
    entries = tuple(
        entry(order, rank(order, x), teams.column(team, vector) + i)
        for vector, loaded in enumerate(teams.load(team, a, row, start, padding(order)))
        for i, x in enumerate(loaded)
    )
    tiles = tuple(lw.shared((block.size() // team.size, team.reach()), x) for x in order.words)
    _publish(team, tiles, _sort_in_team(team, tiles, entries))

    for vector in range(writers.vectors):
        column = teams.column(writers, vector)
        found, to = _read(team, tiles, column, writers.width), (row, start + column)
        if order.stable:
            write((a, origins), (values, indices), to, tuple(start + position(x) for x in found))
        else:
            lw.store(values, to, tuple(element(order, x) for (x,) in found))


# Tuning

_LARGEST_TEAM = 256
_COALESCED_TEAM = 8  # fewer members would scatter each access over too many rows
_FEWEST_HELD = 4
_HELD_BYTES = 128


def held_entries(order: Order, device: lw.Device) -> int:
    """A power of two. On the CPU an entry is a whole vector, and long networks compile slowly."""
    if device.name == "cpu":
        return _FEWEST_HELD
    return _HELD_BYTES // next_power_of_two(order.entry_bytes)


def tile_length(order: Order, device: lw.Device) -> int:
    """The longest row that one block sorts."""
    return _LARGEST_TEAM * held_entries(order, device)


def _shape(length: int, usual: int) -> tuple[int, int]:
    """Members, and entries in each. A row is padded by a third at most, and few lengths compile."""
    enough, most = (next_power_of_two(ceil_div(length, x * 5 // 4)) for x in (usual, _FEWEST_HELD))
    members = max(enough, min(most, _COALESCED_TEAM))
    needed = max(ceil_div(length, members), _FEWEST_HELD)
    whole = next_power_of_two(needed)
    sixteenths = (10, 12, 16) if whole < 64 else (9, 10, 12, 16)  # 18 entries would split vectors
    steps = (whole * x // 16 for x in sixteenths)
    return members, next(held for held in steps if held >= needed)


def sort_tiles(order: Order, source: Source, target: Target) -> None:
    """Sort each `tile_length` of each row into `target`, as far as that has room."""
    a = source[0]
    rows, length = a.shape
    reach = min(length, tile_length(order, a.device))
    parts = ceil_div(length, reach)
    members, held = _shape(reach, held_entries(order, a.device))
    widths = (math.gcd(vector_width(*filter(None, x)), held) for x in ((a,), target))
    team, writers = (Team(members, held // width, width) for width in widths)
    launch = _sort_tiles[team.launch(rows * parts, a.device)]
    launch(*source, *target, parts if parts > 1 else None, order, team, writers)
