"""Merging the sorted runs of long rows in pairs.

Each subgroup writes one piece of the result. A search finds how far each of the two runs is used up
where the piece starts (the "merge path"). The piece is then the earlier half of the next entries of
both runs. Taking the earlier of each pair, with one run backwards, picks that half out and leaves
it bitonic.
"""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise import block, subgroup
from lanewise.ops._host import Scalar, ceil_div
from lanewise.ops._sorting import networks
from lanewise.ops._sorting.matrices import Source, Target, write
from lanewise.ops._sorting.order import (
    LAST_POSITION,
    Order,
    element,
    entry,
    padding,
    position,
    precedes,
    rank,
)
from lanewise.ops._sorting.tiles import held_entries

_THREADS = 128


@lw.func
def _merge_path(order: Order, a: Any, row: Scalar, bounds: Scalar, column: Scalar) -> Scalar:
    """The first unused column of each run, once the result is complete up to `column`.

    Each step waits for memory, so every lane tries a column of its own.
    """
    first, middle, end = bounds
    total = column + middle  # of the two
    low, high = max(first, total - end), min(middle, column)
    lanes, lane = subgroup.group_size(), subgroup.invocation_id()
    while low < high:
        step = (high - low + lanes - 1) // lanes
        left, used = low + (lane + 1) * step - 1, False
        if left < high:
            x, y = rank(order, a[row, left]), rank(order, a[row, total - left - 1])
            used = not precedes(entry(order, y, 0), entry(order, x, 0))
        low = min(low + subgroup.reduce(used) * step, high)
        high = min(low + step - 1, high)
    return low, total - low


@lw.func
def _read(order: Order, a: Any, row: Scalar, bounds: Scalar, offset: Scalar, base: int) -> Scalar:
    """The entry at `offset` in a run. Its position counts from `base`."""
    start, end = bounds
    if start + offset < end:
        bits, place = a[row, start + offset], base + offset
    else:
        bits, place = padding(order), LAST_POSITION
    return entry(order, rank(order, bits), place)


@lw.kernel
def _merge_runs(
    a: lw.Array,
    origins: Any,
    values: Any,
    indices: Any,
    run: lw.i64,
    pieces: lw.i64,
    order: lw.Const[Order],
    held: lw.Const[int],
) -> None:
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
    offsets = tuple(i * lanes + lane for i in range(held))
    rising = tuple(_read(order, a, row, (left, middle), i, 0) for i in offsets)
    falling = tuple(_read(order, a, row, (right, end), size - 1 - i, size) for i in offsets)
    entries = networks.sort_bitonic(networks.keep(rising, falling, True))
    gap = lanes // 2
    while gap:
        entries = networks.keep(entries, subgroup.shuffle_xor(entries, gap), lane & gap == 0)
        gap //= 2

    for offset, x in zip(offsets, entries, strict=True):
        if order.stable:
            column = position(x) + (left if position(x) < size else right - size)
            write((a, origins), (values, indices), (row, start + offset), (column,))
        else:
            lw.store(values, (row, start + offset), (element(order, x[0]),))


def merge_runs(order: Order, source: Source, target: Target, run: int) -> None:
    """Merge sorted runs in pairs into `target`, as far as it has room."""
    result = next(x for x in target if x is not None)
    (rows, length), lanes = result.shape, result.device.subgroup_size
    held = held_entries(order, result.device) // 2  # of each run
    pieces = ceil_div(length, held * lanes)
    blocks = ceil_div(rows * pieces * lanes, _THREADS)
    _merge_runs[blocks, _THREADS](*source, *target, run, pieces, order, held)
