"""Sorting rows that fit in a block, or each such tile of longer rows.

A team of threads sorts a row. Any member may start with any entry, but each ends with consecutive
ones, and memory wants those in consecutive lanes. So rows leave through shared memory, which the
compiler swizzles for both.
"""

from __future__ import annotations

import math
from typing import Any

import lanewise as lw
from lanewise import block
from lanewise.ops import _teams as teams
from lanewise.ops._host import ceil_div, next_power_of_two
from lanewise.ops._sorting import buckets, networks, strips
from lanewise.ops._sorting.buckets import Tables
from lanewise.ops._sorting.matrices import Source, Target, write
from lanewise.ops._sorting.order import Order, element, entry, padding, position, rank
from lanewise.ops._teams import Team, vector_width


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
    shuffled: lw.Const[int],
    tables: lw.Const[Tables | None],  # None for merges alone
) -> None:
    row, part = (teams.number(team), 0) if parts is None else divmod(teams.number(team), parts)
    start = part * team.reach()
    vectors = teams.load(team, a, row, start, padding(order) if tables is None else a[row, start])
    tiles = tuple(lw.shared((block.size() // team.size, team.reach()), x) for x in order.words)
    if tables is not None:
        # A multiprocessor has few such blocks, so none may be there to fill a wait for memory.
        teams.read_ahead(a, team.reach(), 1 if parts is None else parts, order.word)
        ranks = tuple(rank(order, x) for loaded in vectors for x in loaded)
        length = lw.i32(min(a.shape[1] - start, team.reach()))
        buckets.spread(order, team, tables, tiles[0], ranks, length)
        buckets.settle(team, tiles, shuffled)
    else:
        entries = tuple(
            entry(order, rank(order, x), teams.column(team, vector) + i)
            for vector, loaded in enumerate(vectors)
            for i, x in enumerate(loaded)
        )
        strips.merge_into(team, tiles, networks.sort(entries), shuffled)

    for vector in range(writers.vectors):
        column = teams.column(writers, vector)
        found, to = strips.get(team, tiles, column, writers.width), (row, start + column)
        if order.stable:
            write((a, origins), (values, indices), to, tuple(start + position(x) for x in found))
        else:
            lw.store(values, to, tuple(element(order, x) for (x,) in found))


# Tuning

_COALESCED_TEAM = 8  # fewer members would scatter each access over too many rows
_FEWEST_HELD = 4
_HELD_BYTES = 128
_SMALLEST_COUNTING_TEAM = 128
_MOST_BINS = 2048
_COLLECTIVES_BYTES = 2048  # at most, in the shared memory of a block that counts


def held_entries(order: Order, device: lw.Device) -> int:
    """A power of two. On the CPU an entry is a whole vector, and long networks compile slowly."""
    if device.name == "cpu":
        return _FEWEST_HELD
    return _HELD_BYTES // next_power_of_two(order.entry_bytes)


def _most_held(usual: int) -> int:
    """For large teams. Strips of nine vectors need no swizzle, and threes sort cheaply."""
    return usual * 9 // 8 if usual >= 16 else usual


def _team_step(device: lw.Device) -> int:
    """A team is a power of two up to this size, or else a multiple of it."""
    return max(device.subgroup_size, 32)


def _round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


def tile_length(order: Order, device: lw.Device, length: int) -> int:
    """How much of a row one block sorts: all, or an even share that leaves the fewest merges."""
    held = _most_held(held_entries(order, device))
    with_room = device.max_shared_bytes // ((held + 1) * order.entry_bytes)
    members = min(with_room, 256 if device.name == "cpu" else 1024)
    step = 2 * _team_step(device) * held  # so that no piece of a merge straddles two pairs of runs
    parts = next_power_of_two(ceil_div(length, max(members * held // step, 1) * step))
    return length if parts == 1 else _round_up(ceil_div(length, parts), step)


def _shape(length: int, usual: int, step: int) -> tuple[int, int]:
    """Members, and entries in each. A row is padded by a third at most, and few lengths compile."""
    enough, most = (next_power_of_two(ceil_div(length, x * 5 // 4)) for x in (usual, _FEWEST_HELD))
    members = max(enough, min(most, _COALESCED_TEAM))
    if members > step:
        members = _round_up(ceil_div(length, _most_held(usual)), step)
    needed = max(ceil_div(length, members), _FEWEST_HELD)
    whole = next_power_of_two(needed)
    choices = (*(whole * x // 8 for x in (5, 6, 8)), _most_held(usual))
    return members, min(held for held in choices if held >= needed)


def _shuffled(members: int, device: lw.Device) -> int:
    """The longest run that is made by shuffles. On the CPU they are far cheaper than gathers."""
    wanted = members if device.name == "cpu" or members <= _COALESCED_TEAM else 4
    return min(wanted, device.subgroup_size)


def _tables(order: Order, team: Team, device: lw.Device) -> Tables | None:
    """For a team that should count. Stable sorts do not: it would shuffle their ties."""
    long = team.size >= _SMALLEST_COUNTING_TEAM and device.name != "cpu"
    if not long or order.stable or order.word is not lw.u32:
        return None
    tables = Tables.of(team, min(next_power_of_two(3 * team.size), _MOST_BINS))
    words = team.reach() + team.size * (1 + tables.bin_share + tables.bucket_share)
    return tables if 4 * words + _COLLECTIVES_BYTES <= device.max_shared_bytes else None


def sort_tiles(order: Order, source: Source, target: Target, tile: int) -> None:
    """Sort each `tile_length` of each row into `target`, as far as that has room."""
    a = source[0]
    (rows, length), device = a.shape, a.device
    parts = ceil_div(length, tile)
    members, held = _shape(tile, held_entries(order, device), _team_step(device))
    widths = (math.gcd(vector_width(*filter(None, x)), held) for x in ((a,), target))
    team, writers = (Team(members, held // width, width) for width in widths)
    plan = order, team, writers, _shuffled(members, device), _tables(order, team, device)
    _sort_tiles[team.launch(rows * parts, device)](
        *source, *target, parts if parts > 1 else None, *plan
    )
