"""A short cut for long rows: putting each key within a few places of its own, by counting.

Merges cost more for each element the longer a row is, and counting does not. The span of the keys
is cut into *bins* of equal width. Each is cut again, into a *bucket* for every four keys in it:

    keys in the bin     3   9           0   14
    its buckets         0 | 1   2   3 |   | 4   5   6   7

A counting sort puts the buckets in order. Each thread then sorts a strip, and merges its upper half
with the next strip's lower half. That orders every bucket that is under half a strip, or holds one
value only. Keys that crowd into a small part of a bin defeat it, so the result is checked.

A team is a whole block here, and keys are u32.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import atomic, block
from lanewise.math import clz, mulhi
from lanewise.ops import _teams as teams
from lanewise.ops._host import Elements, KernelArray, Scalar
from lanewise.ops._sorting import networks, strips
from lanewise.ops._sorting.order import Order
from lanewise.ops._sorting.strips import VECTOR, Tiles
from lanewise.ops._teams import Team

_PER_BUCKET = 4


class _Scale(NamedTuple):
    """What spreads the keys over most of a word, as `(key - origin) * factor`."""

    origin: Scalar
    factor: Scalar


class Tables(NamedTuple):
    """The sizes of the two tables of counts. Kernels take it as a `lw.Const`.

    A share is the words of a table that each thread clears and sums.
    """

    bins: int  # a power of two
    bin_share: int
    bucket_share: int

    @classmethod
    def of(cls, team: Team, bins: int) -> Tables:
        most_buckets = (team.reach() + bins * (_PER_BUCKET - 1)) // _PER_BUCKET + 1
        # Odd shares have no bank conflicts, with no swizzle for each atomic to work out.
        return cls(bins, lw.cdiv(bins, team.size) | 1, lw.cdiv(most_buckets, team.size) | 1)


@lw.func
def _zeros(share: int) -> KernelArray:
    """A new table in shared memory, of which each thread clears its share."""
    table: KernelArray = lw.shared(block.size() * share, lw.u32)
    lw.store(table, block.thread_id() * share, np.zeros(share, lw.u32))
    return table


@lw.func
def _starts(sizes: Elements) -> Elements:
    """The sum of all before each of this thread's sizes, over the block."""
    return np.cumsum([block.exclusive_scan(sum(sizes)), *sizes[:-1]], dtype=lw.u32)


@lw.func
def _factor(span: Scalar, bins: int) -> Scalar:
    """The largest power of two that keeps `span` within a word, and a bin one key wide or more."""
    factor: Scalar = lw.u32(1) << lw.u32(clz(span | (bins - 1)))
    return factor


@lw.func
def _scale(order: Order, low: Scalar, high: Scalar, bins: int) -> _Scale:
    """The scale for keys from `low` to `high`. The top bits of a scaled key are its bin.

    Bins end where a float's exponent or sign does, since the density of keys jumps there.
    """
    within_bin = lw.u32(lw.u32.max // bins) // _factor(high - low, bins)
    past_boundary = (low - order.second_zero) & within_bin
    origin = low - past_boundary
    return _Scale(origin, _factor(high - origin, bins))


@lw.func
def _bins(keys: Elements, scale: _Scale, bins: int) -> tuple[Elements, Elements]:
    """The bin of each key, and how far into that bin it lies, as a fraction of 2^32."""
    scaled = (keys - scale.origin) * scale.factor
    return lw.i32(scaled // (2**32 // bins)), scaled * bins


@lw.func
def _buckets(keys: Elements, scale: _Scale, bins: int, cuts: Elements) -> Elements:
    """The bucket of each key. A key that lies 40% into a bin of 5 buckets takes the third.

    A word of `cuts` has a bin's first bucket in its low half, and how many it has in its high half.
    """
    in_bin, fraction = _bins(keys, scale, bins)
    cut = cuts[in_bin]
    return lw.i32((cut & 0xFFFF) + mulhi(fraction, cut >> 16))


@lw.func
def spread(
    order: Order, team: Team, tables: Tables, tile: Elements, keys: Elements, length: int
) -> None:
    """Lay the first `length` keys out bucket by bucket. The rest must be copies of one of them.

    They wait in `tile` while they are counted, to spare registers.
    """
    member, (bins, bin_share, bucket_share) = block.thread_id(), tables
    cuts, counts = _zeros(bin_share), _zeros(bucket_share)
    teams.store(team, tile, 0, 0, keys)
    low, high = block.reduce(keys.min(), "min"), block.reduce(keys.max(), "max")
    scale = _scale(order, low, high, bins)
    for column in range(length + member, team.reach(), team.size):
        tile[0, column] = high
    block.sync()

    # Count the keys in each bin, and share the buckets out among the bins.
    first, step = member * VECTOR, team.size * VECTOR
    for column in range(first, length, step):
        in_bin, _ = _bins(lw.load(tile, (0, column), VECTOR), scale, bins)
        atomic.add(cuts, in_bin, 1)
    block.sync()
    filled = lw.load(cuts, member * bin_share, bin_share)
    sizes = (filled + _PER_BUCKET - 1) // _PER_BUCKET
    lw.store(cuts, member * bin_share, _starts(sizes) | (sizes << 16))
    block.sync()

    # Count the keys in each bucket, and turn the counts into the places where buckets start.
    for column in range(first, length, step):
        atomic.add(counts, _buckets(lw.load(tile, (0, column), VECTOR), scale, bins, cuts), 1)
    block.sync()
    counted = lw.load(counts, member * bucket_share, bucket_share)
    lw.store(counts, member * bucket_share, _starts(counted))

    # Take the keys back into registers, and put each in the next free place of its bucket.
    columns: Elements = first + np.arange(0, team.reach(), step)
    vectors = [lw.load(tile, (0, column), VECTOR) for column in columns]
    block.sync()
    for column, vector in zip(columns, vectors, strict=True):
        if column < length:
            places = atomic.add(counts, _buckets(vector, scale, bins, cuts), 1)
            tile[0, lw.i32(places)] = vector
    block.sync()


@lw.func
def settle(team: Team, tiles: Tiles, shuffled: int) -> None:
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

    # The tile is now sorted but for its seams. If any of those is out of order, merge after all.
    (before,), (after,) = strips.get(team, tiles, start + half - 1, 2)
    if block.reduce(before > after, "max"):
        runs = strips.get(team, tiles, start, held)
        entries = networks.sort_bitonic(runs[:half] + runs[half:][::-1])
        strips.merge_into(team, tiles, entries, shuffled)
