"""A short cut for long rows: putting each rank within a few places of its own, by counting.

Merges cost more for each element the longer a row is, and counting does not. The span of the ranks
is cut into *bins* of equal width. Each is cut again, into a *bucket* for every four ranks in it:

    ranks in the bin    3   9           0   14
    its buckets         0 | 1   2   3 |   | 4   5   6   7

A counting sort puts the buckets in order. Each thread then sorts a strip, and merges its upper half
with the next strip's lower half. That orders every bucket that is under half a strip, or holds one
value only. Ranks that crowd into a small part of a bin defeat it, so the result is checked.

A team is a whole block here, and ranks are u32.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import lanewise as lw
from lanewise import atomic, block
from lanewise.math import clz, mulhi
from lanewise.ops import _teams as teams
from lanewise.ops._host import Scalar, ceil_div
from lanewise.ops._sorting import networks, strips
from lanewise.ops._sorting.order import Order
from lanewise.ops._sorting.strips import VECTOR
from lanewise.ops._teams import Team

_PER_BUCKET = 4


class Tables(NamedTuple):
    """A kernel's `lw.Const` argument. A share is the words that each thread clears and sums."""

    bins: int  # a power of two
    bin_share: int
    bucket_share: int

    @classmethod
    def of(cls, team: Team, bins: int) -> Tables:
        most_buckets = (team.reach() + bins * (_PER_BUCKET - 1)) // _PER_BUCKET + 1
        # Odd shares have no bank conflicts, with no swizzle for each atomic to work out.
        return cls(bins, *(ceil_div(size, team.size) | 1 for size in (bins, most_buckets)))


@lw.func
def _zeros(share: int) -> Any:
    table = lw.shared(block.size() * share, lw.u32)
    lw.store(table, block.thread_id() * share, (lw.u32(0),) * share)
    return table


@lw.func
def _starts(sizes: Scalar) -> Scalar:
    """The sum of all before each of this thread's sizes, over the block."""
    return teams.running_totals((block.exclusive_scan(sum(sizes)), *sizes[:-1]), lw.u32)


@lw.func
def _factor(span: Scalar, bins: int) -> Scalar:
    """The largest power of two that keeps `span` within a word, and a bin one rank wide or more."""
    return lw.u32(1) << lw.u32(clz(span | bins - 1))


@lw.func
def _scale(order: Order, low: Scalar, high: Scalar, bins: int) -> Scalar:
    """An origin and a factor that stretch the ranks over most of a word, whose top bits are a bin.

    Bins end where a float's exponent or sign does, since the density of ranks jumps there.
    """
    within_bin = lw.u32(lw.u32.max // bins) // _factor(high - low, bins)
    origin = low - (low - order.second_zero & within_bin)
    return origin, _factor(high - origin, bins)


@lw.func
def _bin(x: Scalar, scale: Scalar, bins: int) -> Scalar:
    """The bin of the rank `x`, and how far into it that lies, of 2^32."""
    origin, factor = scale
    stretched = (x - origin) * factor
    return lw.i32(stretched // (2**32 // bins)), stretched * bins


@lw.func
def _buckets(ranks: Scalar, scale: Scalar, bins: int, cuts: Any) -> Scalar:
    """`cuts` has each bin's first bucket in its low half, and how many it has in the high half."""
    found = tuple((cuts[i], fraction) for i, fraction in (_bin(x, scale, bins) for x in ranks))
    return tuple(lw.i32((cut & 0xFFFF) + mulhi(fraction, cut >> 16)) for cut, fraction in found)


@lw.func
def spread(
    order: Order, team: Team, tables: Tables, tile: Any, ranks: Scalar, length: Scalar
) -> None:
    """Lay the first `length` ranks out bucket by bucket. The rest must be copies of one of them.

    They wait in `tile` while they are counted, to spare registers.
    """
    member, (bins, bin_share, bucket_share) = block.thread_id(), tables
    cuts, counts = _zeros(bin_share), _zeros(bucket_share)
    for vector in lw.static(range(team.vectors)):
        own = ranks[vector * team.width :][: team.width]
        lw.store(tile, (0, teams.column(team, vector)), own)
    low, high = block.reduce(min(ranks), "min"), block.reduce(max(ranks), "max")
    scale = _scale(order, low, high, bins)
    for column in range(length + member, team.reach(), team.size):
        tile[0, column] = high
    block.sync()

    first, step = member * VECTOR, team.size * VECTOR
    for column in range(first, length, step):
        for x in lw.load(tile, (0, column), VECTOR):
            atomic.add(cuts, _bin(x, scale, bins)[0], 1)
    block.sync()
    filled = lw.load(cuts, member * bin_share, bin_share)
    sizes = tuple((n + _PER_BUCKET - 1) // _PER_BUCKET for n in filled)
    packed = tuple(start | size << 16 for start, size in zip(_starts(sizes), sizes, strict=True))
    lw.store(cuts, member * bin_share, packed)
    block.sync()

    for column in range(first, length, step):
        for bucket in _buckets(lw.load(tile, (0, column), VECTOR), scale, bins, cuts):
            atomic.add(counts, bucket, 1)
    block.sync()
    counted = lw.load(counts, member * bucket_share, bucket_share)
    lw.store(counts, member * bucket_share, _starts(counted))

    columns = tuple(first + offset for offset in range(0, team.reach(), step))
    vectors = tuple(lw.load(tile, (0, column), VECTOR) for column in columns)
    block.sync()
    for column, vector in zip(columns, vectors, strict=True):
        if column < length:
            places = tuple(atomic.add(counts, i, 1) for i in _buckets(vector, scale, bins, cuts))
            for place, x in zip(places, vector, strict=True):
                tile[0, lw.i32(place)] = x
    block.sync()


@lw.func
def settle(team: Team, tiles: Any, shuffled: int) -> None:
    """Sort a tile whose entries are mostly near their places."""
    member, held = block.thread_id(), team.vectors * team.width
    start, half = strips.start(team, member, held), held // (2 * VECTOR) * VECTOR
    entries = networks.sort(strips.get(team, tiles, start, held))
    strips.put(team, tiles, start, entries[:half])
    block.sync()
    if member + 1 < team.size:
        following = strips.get(team, tiles, start + held, half)
        merged = networks.sort_bitonic(entries[half:] + following[::-1])
        strips.put(team, tiles, start + half, merged)
    else:
        strips.put(team, tiles, start + half, entries[half:])
    block.sync()

    (before,), (after,) = strips.get(team, tiles, start + half - 1, 2)
    if block.reduce(before > after, "max"):
        runs = strips.get(team, tiles, start, held)
        entries = networks.sort_bitonic(runs[:half] + runs[half:][::-1])
        strips.merge_into(team, tiles, entries, shuffled)
