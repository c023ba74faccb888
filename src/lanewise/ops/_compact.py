"""`compact`.

Each subgroup takes a stretch of the input, and learns from the chain where its part of the output
starts. It packs what it keeps in shared memory, so that its stores cover whole cache lines.
"""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise.ops import _chain as chains
from lanewise.ops import _teams as teams
from lanewise.ops._chain import Chain
from lanewise.ops._host import Operand, Result, ceil_div, ready
from lanewise.ops._scan import scan_rows
from lanewise.ops._teams import Team

_THREAD_BYTES = 128
_MOST_PER_THREAD = 32
_SUBGROUPS = 4


@lw.kernel
def _compact(
    values: Any, mask: Any, out: Any, count: Any, state: Any, team: lw.Const, chain: lw.Const
) -> None:
    lane, per_thread = teams.member(team), team.vectors * team.width
    packed = lw.shared(block.size() * per_thread, values.dtype, "row_major")
    for array in (mask, values):
        chains.read_ahead(chain, array, packed.size, grid.size())
    tile = chains.claim(chain, state)
    start = chains.stretch(team, tile, values.shape[1])
    flags, vectors = teams.load(team, mask, 0, start, 0), teams.load(team, values, 0, start, 0)

    counts = tuple(sum(lw.i32(flag != 0) for flag in vector) for vector in flags)
    through = subgroup.inclusive_scan(counts)
    totals = subgroup.broadcast(through, team.size - 1)
    home, kept = subgroup.id() * team.size * per_thread, 0
    for v in lw.static(range(team.vectors)):
        position = home + kept + through[v] - counts[v]
        for flag, x in zip(flags[v], vectors[v], strict=True):
            if flag != 0:
                packed[position] = x
            position += lw.i32(flag != 0)
        kept += totals[v]

    first = chains.total_before(chain, state, 0, tile, grid.size(), chain.dtype(kept))
    if chain.method == chains.COUNT:
        return
    for position in range(lane - lw.i32(first % team.size), kept, team.size):
        if position >= 0:
            lw.store(out, first + position, (packed[home + position],))
    if tile == grid.size() - 1 and block.thread_id() == block.size() - 1:
        count[0] = first + kept


def _compact_row(values: Operand, mask: Operand, out: Operand) -> int:
    device, itemsize = values.device, values.dtype.itemsize
    lanes, width = device.subgroup_size, teams.vector_width(values, mask)
    threads = lanes * _SUBGROUPS
    room = min(_THREAD_BYTES, device.max_shared_bytes // 2 // threads)
    team = Team(lanes, max(min(room // itemsize, _MOST_PER_THREAD) // width, 1), width)
    if device.name == "cpu":  # it has no latency to hide, and each scatter is a branch per lane
        team = Team(lanes, 2, 1)
    tiles = ceil_div(values.size, threads // lanes * team.reach())
    count = values.empty((1,), lw.i64)

    def launch(chain: Chain, state: Operand) -> None:
        _compact[tiles, threads](values, mask, out, count, state, team, chain)

    chains.run(launch, values, tiles, lw.i32 if values.size <= lw.i32.max else lw.i64, scan_rows)
    return int(count.first())


@ready
def compact(x: Any, mask: Any, *, out: Any = None) -> Any:
    """The elements of `x` where `mask` is not zero, in order: NumPy's `x[mask]`.

    It waits for the device, to learn how many there are. `out` has one axis, long enough for them,
    and the part of it that was filled is returned.
    """
    values = Operand.of(x, "compact", "x")
    flags = values.beside(mask, "compact", "mask", values.shape)
    room = values.size if out is None else Operand.of(out, "compact", "out").size
    result = Result("compact", (room,), values.dtype, out, values, flags)
    if flags.dtype is lw.bool:
        flags = flags.as_dtype(lw.u8)
    count = 0
    if values.size:
        count = _compact_row(values.one_row().as_bits(), flags.one_row(), result.target.as_bits())
    if count > room:
        raise lw.LaunchError(f"`compact` keeps {count} elements, but `out` has room for {room}")
    return result.finish(count)
