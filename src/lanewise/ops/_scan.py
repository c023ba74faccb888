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
from lanewise.ops._host import Operand, Result, Scalar, ceil_div, sum_dtypes
from lanewise.ops._teams import Team

_ROW_BYTES = 64  # of totals that a thread holds, in a short row
_TILE_BYTES = 128  # and in a tile
_TILE_SUBGROUPS = 8


@lw.func
def scanned(team: Team, vectors: Scalar, carry: Scalar) -> Scalar:
    """The running totals, from `carry`, of a team's vectors."""
    results: Scalar = ()
    for vector in vectors:
        running = (carry.dtype(vector[0]),)
        for x in vector[1:]:
            running += (running[-1] + carry.dtype(x),)  # type: ignore[assignment]
        before = carry + subgroup.exclusive_scan(running[-1], width=team.size)
        results += (tuple(before + x for x in running),)
        carry = subgroup.shuffle(results[-1][-1], subgroup.invocation_id() | team.size - 1)
    return results


@lw.kernel
def _scan_short_rows(matrix: Any, out: Any, team: lw.Const, dtype: lw.Const) -> None:
    row = teams.number(team)
    teams.store(team, out, row, 0, scanned(team, teams.load(team, matrix, row, 0, 0), dtype(0)))


@lw.kernel
def _scan_tiles(matrix: Any, out: Any, state: Any, team: lw.Const, chain: lw.Const) -> None:
    span = block.size() * team.vectors * team.width
    tiles = (matrix.shape[1] + span - 1) // span
    row, tile = divmod(chains.claim(chain, state), tiles)
    start = tile * span + subgroup.id() * team.size * team.vectors * team.width
    vectors = teams.load(team, matrix, row, start, 0)
    own = subgroup.reduce(sum(sum(chain.dtype(x) for x in vector) for vector in vectors))
    carry = chains.total_before(chain, state, row, tile, tiles, own)
    if chain.method != chains.COUNT:
        teams.store(team, out, row, start, scanned(team, vectors, carry))


def scan_rows(matrix: Operand, out: Operand, dtype: lw.DType | None = None) -> None:
    """Write the running totals of each row, accumulated in `dtype`; by default in that of `out`."""
    dtype = dtype or out.dtype
    (rows, length), lanes = matrix.shape, matrix.device.subgroup_size
    width = teams.vector_width(matrix, out)
    short, per_thread = _ROW_BYTES // dtype.itemsize, _TILE_BYTES // dtype.itemsize
    if length <= lanes * per_thread:
        team = Team.holding(length, width, short, lanes)
        _scan_short_rows[team.launch(rows, matrix.device)](matrix, out, team, dtype)
        return
    most = lanes * min(_TILE_SUBGROUPS, lanes)
    whole = Team.holding(min(length, most * per_thread), width, per_thread, most)
    tiles, team = ceil_div(length, whole.reach()), whole._replace(size=lanes)

    def launch(chain: Chain, state: Operand) -> None:
        _scan_tiles[rows * tiles, whole.size](matrix, out, state, team, chain)

    chains.run(launch, matrix, tiles, dtype, scan_rows)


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
