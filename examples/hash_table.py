"""Counting keys in a hash table that groups of 8 lanes probe together.

A bucket is 8 keys, which a group reads in one transaction and judges by one vote. Each group goes
on to the next bucket until it is done, whatever the other groups of its subgroup do.
"""

from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import atomic, grid, subgroup

LANES = 8
EMPTY = 0  # so no key can be 0


class Table(NamedTuple):
    keys: lw.Array  # (buckets, LANES)
    counts: lw.Array

    @lw.func
    def bucket(self, key, probe):
        scrambled = key * lw.u32(0x9E3779B9)
        return (int(scrambled ^ scrambled >> 16) + probe) % len(self.keys)


@lw.kernel
def count_keys(table, keys):
    item, lane = divmod(grid.thread_id(), LANES)
    if item >= len(keys):
        return
    key, probe = keys[item], 0
    while True:
        assert probe < len(table.keys), "the table is full"
        slot = table.bucket(key, probe), lane
        held = atomic.load(table.keys, slot, "relaxed")  # other groups are filling the table
        # A bucket fills from the left, so the key cannot lie beyond its first empty slot.
        usable = subgroup.ballot(held in (key, EMPTY), width=LANES)
        if not usable:
            probe += 1
            continue
        is_ours = False
        if lane == lw.math.ctz(usable):
            is_ours = atomic.compare_exchange(table.keys, slot, EMPTY, key) in (EMPTY, key)
            if is_ours:
                atomic.add(table.counts, slot, 1)
        if subgroup.any_true(is_ours, width=LANES):
            return  # otherwise another key took that slot first, so look at the bucket again


@lw.kernel
def look_up(table, keys, counts):
    """`counts` must start as zeros."""
    item, lane = divmod(grid.thread_id(), LANES)
    if item >= len(keys):
        return
    for probe in range(len(table.keys)):
        slot = table.bucket(keys[item], probe), lane
        held = table.keys[slot]
        if held == keys[item]:
            counts[item] = table.counts[slot]
        if subgroup.any_true(held in (keys[item], EMPTY), width=LANES):
            return


def main():
    rng, device = np.random.default_rng(0), lw.device()
    known = rng.integers(1, 2**32, 1200, np.uint32)
    keys = rng.choice(known[:1000], 2500)  # they fill about nine tenths of the table
    table = Table(lw.zeros((128, LANES), lw.u32, device), lw.zeros((128, LANES), lw.i32, device))
    counts = np.zeros(len(known), np.int32)

    count_keys.on(device).forall(len(keys) * LANES)(table, keys)
    look_up.on(device).forall(len(known) * LANES)(table, known, counts)

    np.testing.assert_array_equal(counts, (known[:, None] == keys).sum(axis=1))
    print(
        f"{np.count_nonzero(counts)} keys in {table.keys.size} slots on {device}: agrees with NumPy"
    )


if __name__ == "__main__":
    main()
