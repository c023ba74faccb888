"""Telling each block the total of the blocks before it, for scans and compaction.

A row is cut into tiles, one for each block. Where a block may wait for another, one pass is enough.
The tiles are the leaves of a tree with a branch per lane. Each publishes its total, and the last of
a node's children also publishes the node's. With 4 lanes, tile 27 is 123 in base 4, and it adds

    level 0    3 tiles             24, 25, 26
    level 1    2 nodes of 4        16..19, 20..23
    level 2    1 node of 16        0..15

That is one load per level, whatever the number of tiles. No wait passes from tile to tile, and the
order of the additions is fixed, so floats repeat bit for bit.

Elsewhere the kernel runs twice: to write the totals, and again once they have been scanned.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import lanewise as lw
from lanewise import atomic, block, subgroup
from lanewise.ops import _teams as teams
from lanewise.ops._host import Operand, Scalar, ceil_div
from lanewise.ops._teams import Team

ALONE, WAIT, COUNT, LOOK_UP = "alone", "wait", "count", "look up"
_PUBLISHED = 1 << 32  # above each 32 bits of a total, so that one atomic access moves both


class Chain(NamedTuple):
    """A kernel's `lw.Const` argument. It comes with an array, the state."""

    method: str
    dtype: lw.DType  # of the totals
    levels: int = 0


def run(
    launch: Callable[[Chain, Operand], None],
    matrix: Operand,
    tiles: int,
    dtype: lw.DType,
    scan_rows: Callable[[Operand, Operand], None],
) -> None:
    """Call `launch(chain, state)` as often as the device needs, for `tiles` in each row."""
    rows, lanes = matrix.shape[0], matrix.device.subgroup_size
    if tiles == 1:
        launch(Chain(ALONE, dtype), matrix)
    elif matrix.device.forward_progress:
        levels = ceil_div((tiles - 1).bit_length(), lanes.bit_length() - 1)
        # The next tile's number, and then each row's tree, which has under two nodes per tile.
        state = matrix.zeros(1 + rows * 2 * tiles * dtype.itemsize // 4, lw.u64)
        launch(Chain(WAIT, dtype, levels), state)
    else:
        totals, scanned = (matrix.empty((rows, tiles), dtype) for _ in range(2))
        launch(Chain(COUNT, dtype), totals)
        scan_rows(totals, scanned)
        launch(Chain(LOOK_UP, dtype), scanned)


@lw.func
def claim(chain: Chain, state: Any) -> Scalar:
    """This block's tile. Taking turns ensures that the blocks it will wait for have started."""
    if chain.method != WAIT:
        return block.id()
    turn = 0
    if block.thread_id() == 0:
        turn = lw.i32(atomic.add(state, 0, 1))
    return lw.i64(block.broadcast(turn) & lw.i32.max)  # the mask tells the compiler its sign


@lw.func
def stretch(team: Team, tile: Scalar, length: Scalar) -> Scalar:
    """The column where this subgroup's part of a tile starts. It is a team of its own."""
    per_thread = team.vectors * team.width
    # The bound changes no result, but it lets the compiler index short rows in 32 bits.
    vector = min(tile * block.size() * team.vectors, length // team.width)
    return vector * team.width + subgroup.id() * team.size * per_thread


@lw.func
def read_ahead(chain: Chain, matrix: Any, span: int, tiles: Scalar) -> None:
    """Blocks that wait for each other move in a convoy, and memory would idle while they wait."""
    if chain.method == WAIT:
        teams.read_ahead(matrix, span, tiles, chain.dtype)


@lw.func
def _publish(state: Any, node: Scalar, total: Scalar) -> None:
    words = lw.bitcast(total, lw.u32) if total.dtype.bits == 64 else (lw.bitcast(total, lw.u32),)
    if subgroup.invocation_id() == 0:
        for k, word in enumerate(words):
            atomic.store(state, 1 + node * len(words) + k, lw.u64(word) | _PUBLISHED)


@lw.func
def _peek(state: Any, node: Scalar, needed: Scalar, dtype: lw.DType) -> Scalar:
    """A node's words as they stand. One that is not needed reads as a published zero."""
    count = dtype.bits // 32
    return tuple(
        atomic.load(state, 1 + node * count + k) if needed else lw.u64(_PUBLISHED)
        for k in range(count)
    )


@lw.func
def _look_back(
    chain: Chain, state: Any, row: Scalar, tile: Scalar, tiles: Scalar, total: Scalar
) -> Scalar:
    """The total of the earlier tiles of the row. One subgroup calls this."""
    lane, lanes = subgroup.invocation_id(), subgroup.group_size()
    first = row * 2 * tiles
    _publish(state, first + tile, total)
    levels: Scalar = ()
    for _ in lw.static(range(chain.levels)):  # ask for every level before waiting for any
        digit = tile % lanes
        node = first + tile - digit + lane
        first, tile, tiles = first + tiles, tile // lanes, tiles // lanes
        levels += ((digit, node, first + tile, _peek(state, node, lane < digit, chain.dtype)),)
    before, closes = chain.dtype(0), True
    for digit, node, parent, words in levels:
        # Lanes leave together: a loop that diverges costs the whole kernel registers.
        while subgroup.any_true(any(word < _PUBLISHED for word in words)):
            words = _peek(state, node, lane < digit, chain.dtype)
        before += subgroup.reduce(lw.bitcast(tuple(lw.u32(word) for word in words), chain.dtype))
        closes &= digit == lanes - 1
        if closes:
            _publish(state, parent, before + total)
    return before


@lw.func
def total_before(
    chain: Chain, state: Any, row: Scalar, tile: Scalar, tiles: Scalar, own: Scalar
) -> Scalar:
    """The sum of `own` over the row's earlier subgroups. With `COUNT`, the caller stops here.

    A block has no more subgroups than a subgroup has lanes.
    """
    groups, lane = block.size() // subgroup.group_size(), subgroup.invocation_id()
    totals = lw.shared(groups, chain.dtype)
    if lane == 0:
        totals[subgroup.id()] = own
    block.sync()
    if subgroup.id() == 0:
        own = lw.load(totals, lane)[0]
        before, total = subgroup.exclusive_scan(own, width=groups), subgroup.reduce(own)
        if chain.method == WAIT:
            before += _look_back(chain, state, row, tile, tiles, total)
        elif chain.method == LOOK_UP:
            before += lw.load(state, (row, tile - 1))[0]
        elif chain.method == COUNT and lane == 0:
            state[row, tile] = total
        lw.store(totals, lane, (before,))
    block.sync()
    return totals[subgroup.id()]
