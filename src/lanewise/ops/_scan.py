"""`cumsum`.

A team of lanes scans a short row in registers. A longer row is cut into tiles, in which each
subgroup takes a stretch and starts from the total of all that precede it.
"""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise import block, subgroup
from lanewise.ops import _chain as chains
from lanewise.ops import _teams as teams
from lanewise.ops._chain import Chain
from lanewise.ops._host import Operand, Result, Scalar, ceil_div, ready, sum_dtypes
from lanewise.ops._teams import Team

_ROW_BYTES = 32  # of totals that a thread holds, in a short row
_LEAST_LANES = 8  # for a short row, so that their stores cover whole sectors of memory
_TILE_BYTES = 256  # and in a tile
_MOST_VECTORS = 32
_TILE_SUBGROUPS = 4
_CPU_PER_THREAD = 4


@lw.func
def _scan(team: Team, vectors: Scalar, dtype: lw.DType) -> Scalar:
    """The running totals of a team's vectors, and the last of them all."""
    within = tuple(teams.running_totals(vector, dtype) for vector in vectors)
    # Scanning a tuple interleaves its shuffles, which then hide each other's latency.
    before = subgroup.exclusive_scan(tuple(x[-1] for x in within), width=team.size)
    ends = tuple(start + x[-1] for start, x in zip(before, within, strict=True))
    last = subgroup.invocation_id() | team.size - 1
    carries = teams.running_totals((0, *subgroup.shuffle(ends, last)), dtype)
    running = [[carries[v] + before[v] + x for x in within[v]] for v in range(team.vectors)]
    return running, carries[-1]


@lw.kernel
def _scan_short_rows(matrix: Any, out: Any, team: lw.Const, dtype: lw.Const) -> None:
    row = teams.number(team)
    running, _ = _scan(team, teams.load(team, matrix, row, 0, 0), dtype)
    teams.store(team, out, row, 0, running)


@lw.kernel
def _scan_tiles(matrix: Any, out: Any, state: Any, team: lw.Const, chain: lw.Const) -> None:
    span = block.size() * team.vectors * team.width
    tiles = max((matrix.shape[1] + span - 1) // span, 1)
    chains.read_ahead(chain, matrix, span, tiles)
    row, tile = divmod(chains.claim(chain, state), tiles)
    start = chains.stretch(team, tile, matrix.shape[1])
    running, total = _scan(team, teams.load(team, matrix, row, start, 0), chain.dtype)
    carry = chains.total_before(chain, state, row, tile, tiles, total)
    if chain.method != chains.COUNT:
        teams.store(team, out, row, start, [[carry + x for x in vector] for vector in running])


def scan_rows(matrix: Operand, out: Operand, dtype: lw.DType | None = None) -> None:
    """Write the running totals of each row, accumulated in `dtype`; by default in that of `out`."""
    dtype = dtype or out.dtype
    (rows, length), lanes = matrix.shape, matrix.device.subgroup_size
    width = teams.vector_width(matrix, out)
    short = min(_ROW_BYTES // dtype.itemsize, length // _LEAST_LANES)
    per_thread = min(_TILE_BYTES // dtype.itemsize, _MOST_VECTORS * width)
    if matrix.device.name == "cpu":  # a subgroup is itself a vector, and long code compiles slowly
        width, short, per_thread = 1, 1, _CPU_PER_THREAD
    if length <= lanes * per_thread:
        team = Team.holding(length, width, short, lanes)
        _scan_short_rows[team.launch(rows, matrix.device)](matrix, out, team, dtype)
        return
    most = lanes * _TILE_SUBGROUPS
    whole = Team.holding(min(length, most * per_thread), width, per_thread, most)
    tiles, team = ceil_div(length, whole.reach()), whole._replace(size=lanes)

    def launch(chain: Chain, state: Operand) -> None:
        _scan_tiles[rows * tiles, whole.size](matrix, out, state, team, chain)

    chains.run(launch, matrix, tiles, dtype, scan_rows)


@ready
def cumsum(a: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """The running sums of the flattened array, or with `axis=-1` of each row.

    Types are as for `sum`, and results repeat bit for bit on a device.
    """
    source = Operand.of(a, "cumsum")
    matrix, (accumulator, dtype) = source.along(axis, "cumsum"), sum_dtypes(source.dtype)
    result = Result("cumsum", (source.size,) if axis is None else source.shape, dtype, out, source)
    if source.size:
        scan_rows(matrix, result.target.along(axis, "cumsum"), accumulator)
    return result.finish()
