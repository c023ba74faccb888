"""Merging the sorted runs of long rows in pairs.

Each subgroup writes one piece of the result. A search finds how far each of the two runs is used up
where the piece starts (the "merge path"). The piece is then the earlier half of the next entries of
both runs. Taking the earlier of each pair, with one run backwards, picks that half out and leaves
it bitonic. For a piece of four:

    the first run's next entries       2  5  6  9
    the second's, backwards            8  7  4  3
    the earlier of each pair           2  5  4  3      which a network sorts to 2 3 4 5
"""

from __future__ import annotations

import numpy as np

import lanewise as lw
from lanewise import block, subgroup
from lanewise.ops._host import Elements, KernelArray
from lanewise.ops._sorting import networks
from lanewise.ops._sorting.matrices import Source, Target, write
from lanewise.ops._sorting.order import (
    LAST_POSITION,
    Entry,
    Order,
    element,
    entry,
    key_of,
    padding,
    position,
    precedes,
)
from lanewise.ops._sorting.tiles import held_entries
from lanewise.ops._tuning import machine_of


@lw.func
def _merge_path(
    order: Order, a: KernelArray, row: int, bounds: tuple[int, int, int], column: int
) -> tuple[int, int]:
    """The first unused column of each run, once the result is complete up to `column`.

    `bounds` has the columns at which the two runs start, and where the second ends. Each step of
    the search waits for memory, so every lane tries a column of its own.
    """
    first, middle, end = bounds
    total = column + middle  # the sum of the two columns that are sought
    low, high = max(first, total - end), min(middle, column)
    lanes, lane = subgroup.group_size(), subgroup.invocation_id()
    while low < high:
        step = (high - low + lanes - 1) // lanes
        left, used = low + (lane + 1) * step - 1, False
        if left < high:
            x, y = key_of(order, a[row, left]), key_of(order, a[row, total - left - 1])
            used = not precedes(entry(order, y, 0), entry(order, x, 0))
        low = min(low + subgroup.reduce(used) * step, high)
        high = min(low + step - 1, high)
    return low, total - low


@lw.func
def _read(
    order: Order, a: KernelArray, row: int, bounds: tuple[int, int], offset: int, base: int
) -> Entry:
    """The entry at `offset` in a run. Its position counts from `base`."""
    start, end = bounds
    if start + offset < end:
        bits, place = a[row, start + offset], base + offset
    else:
        bits, place = padding(order), LAST_POSITION
    return entry(order, key_of(order, bits), place)


@lw.kernel
def _merge_runs(
    a: lw.Array,
    origins: KernelArray | None,
    values: KernelArray | None,
    indices: KernelArray | None,
    run: lw.i64,
    pieces: lw.i64,
    order: lw.Const[Order],
    held: lw.Const[int],
) -> None:
    """A subgroup writes one of a row's `pieces`. `origins` has the original indices of `a`."""
    lanes, lane = subgroup.group_size(), subgroup.invocation_id()
    size = held * lanes
    row, piece = divmod(block.id() * subgroup.count() + subgroup.id(), pieces)
    if row >= a.shape[0]:
        return
    start = piece * size
    first = start - start % (2 * run)
    middle, end = min(first + run, a.shape[1]), min(first + 2 * run, a.shape[1])
    left, right = _merge_path(order, a, row, (first, middle, end), start)

    # Lanes take entries in turn, so far exchanges are within a thread and near ones are shuffles.
    offsets: Elements = np.arange(held) * lanes + lane
    rising = tuple(_read(order, a, row, (left, middle), i, 0) for i in offsets)
    falling = tuple(_read(order, a, row, (right, end), size - 1 - i, size) for i in offsets)
    entries = networks.sort_bitonic(networks.keep(rising, falling, True))
    gap = lanes // 2
    while gap:
        entries = networks.keep(entries, subgroup.shuffle_xor(entries, gap), lane & gap == 0)
        gap //= 2

    for offset, x in zip(offsets, entries, strict=True):
        if order.stable:
            # Positions from `size` on are those of the second run.
            column = position(x) + (left if position(x) < size else right - size)
            write((a, origins), (values, indices), (row, start + offset), (column,))
        else:
            lw.store(values, (row, start + offset), (element(order, x[0]),))


def merge_runs(order: Order, source: Source, target: Target, run: int) -> None:
    """Merge sorted runs in pairs into `target`, as far as it has room."""
    result = next(x for x in target if x is not None)
    (rows, length), machine = result.shape, machine_of(result.device)
    held = held_entries(machine, order) // 2  # of each run
    pieces, threads = lw.cdiv(length, held * machine.lanes), machine.policy.sort.merging_threads
    blocks = lw.cdiv(rows * pieces * machine.lanes, threads)
    _merge_runs[blocks, threads](*source, *target, run, pieces, order, held)
