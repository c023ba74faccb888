"""The fast Walsh-Hadamard transform.

The transform is one butterfly for each bit of the column number, in any order: the two elements
whose columns differ in that bit alone become their sum and their difference. What a butterfly costs
depends on where those two are.

    in one thread             one addition for each element
    in two lanes              a shuffle as well
    in two subgroups          a trip through shared memory

So the work goes in rounds. In each, a thread does every butterfly among the elements that it holds.
Between rounds the row is dealt out afresh through shared memory, which brings other bits into
registers. Here are the bits of a row of 4096 halves, with 32 elements to a thread:

    bit       11 10  9  8  7  6  5  4  3  2  1  0
    round 1    R  R  t  t  t  t  t  t  t  R  R  R     t: tells threads apart
    round 2    t  t  t  t  t  R  R  R  R  t  t  r     r: tells a thread's elements apart
    round 3    t  t  R  R  R  t  t  t  t  t  r  r     R: likewise, and is transformed now

The first and the last round keep low bits among the lanes, so that global accesses coalesce. The
compiler finds one swizzle under which none of the rounds has a bank conflict.
"""

from __future__ import annotations

from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise.ops import _teams as teams
from lanewise.ops._float_rows import WORKING_DTYPE, float_operand, store_flat, widened
from lanewise.ops._host import VECTOR_BYTES, Operand, Result, Scalar, ready
from lanewise.ops._teams import Team

_LINE_BYTES = 128
_ROWS_AHEAD = 64


class _Plan(NamedTuple):
    rounds: tuple[Team, ...]  # the first spans the row; the others repeat along it
    shuffles: int  # how many of the first round's lane bits, from the lowest, are transformed too
    aligned: bool = True  # whether the result takes vector stores


@lw.func
def _butterflies(values: Scalar, nearest: int = 1) -> Scalar:
    """Every butterfly between those of `values` that are at least `nearest` apart."""
    for bit in lw.static(range(nearest.bit_length() - 1, len(values).bit_length() - 1)):
        values = tuple(
            values[i ^ 1 << bit] - x if i & 1 << bit else x + values[i ^ 1 << bit]
            for i, x in enumerate(values)
        )
    return values


@lw.func
def _butterfly_across_lanes(values: Scalar, distance: int) -> Scalar:
    sign = values[0].dtype(-1 if block.thread_id() & distance else 1)
    return tuple(sign * x + subgroup.shuffle_xor(x, distance) for x in values)


@lw.kernel
def _transform_rows(a: lw.Array, out: lw.Array, scale: Scalar, plan: lw.Const[_Plan]) -> None:
    first = team = plan.rounds[0]
    row, start = teams.number(first), 0
    values = widened(teams.load(team, a, row, start, 0))
    if a.dtype.bits == 16 and len(values) * a.dtype.itemsize == _LINE_BYTES:
        # The longest rows of halves compute the most, with the fewest other blocks loading
        # meanwhile. So each thread asks for one cache line of a row whose block starts soon.
        lw.prefetch(a, (row + _ROWS_AHEAD, teams.member(first) * len(values)))
    values = _butterflies(values)
    for bit in lw.static(range(plan.shuffles)):
        values = _butterfly_across_lanes(values, 1 << bit)

    if len(plan.rounds) > 1 or not plan.aligned:
        tile = lw.shared((block.size() // first.size, first.size * len(values)), scale.dtype)
        tile_row = block.thread_id() // first.size
    for next_team in plan.rounds[1:]:
        # A thread overwrites only what it read itself, so one barrier a round is enough.
        store_flat(team, tile, tile_row, start, values)
        teams.sync(first)
        team = next_team
        start = teams.member(first) // team.size * team.size * len(values)
        values = _butterflies(widened(teams.load(team, tile, tile_row, start, 0)), team.width)

    values = tuple(x * scale for x in values)
    if plan.aligned:
        store_flat(team, out, row, start, values)
    else:
        store_flat(team, tile, tile_row, start, values)
        _copy_out(tile, out)


@lw.func
def _copy_out(tile: Any, out: Any) -> None:
    """With one element to a store, only neighbouring threads can fill a sector of memory."""
    block.sync()
    for first in lw.static(range(0, tile.size, block.size())):
        row, column = divmod(first + block.thread_id(), tile.shape[1])
        lw.store(out, (block.id() * tile.shape[0] + row, column), (tile[row, column],))


@lw.kernel
def _transform_columns(a: lw.Array, out: lw.Array, scale: Scalar, height: lw.Const[int]) -> None:
    """Each thread transforms `height` elements of a column, which are a longer row's high bits."""
    band, column = divmod(grid.thread_id(), a.shape[1])
    values = _butterflies(tuple(a[band * height + i, column] for i in range(height)))
    for i, x in enumerate(values):
        out[band * height + i, column] = x * scale


class _Tuning(NamedTuple):
    held: int  # elements in a thread
    width: int  # elements in a load from global memory
    lanes: tuple[int, int]  # so many are joined by shuffles, rather than by a second or third round
    longest: int  # row that one block takes


_HELD_BYTES = 128
_THREADS = 256  # above this, a row gets fuller threads before it gets more of them


def _tuning(device: lw.Device, dtype: lw.DType) -> _Tuning:
    if device.name == "cpu":  # a subgroup is itself a vector, and long code is slow to compile
        return _Tuning(held=8, width=1, lanes=(device.subgroup_size,) * 2, longest=8 * _THREADS)
    itemsize = WORKING_DTYPE[dtype].itemsize
    tile_bytes = min(4 * _THREADS * _HELD_BYTES, 1 << _log2(device.max_shared_bytes))
    return _Tuning(
        held=_HELD_BYTES // itemsize,
        width=VECTOR_BYTES // dtype.itemsize,
        lanes=(min(8, device.subgroup_size), 4),
        longest=tile_bytes // itemsize,
    )


def _log2(n: int) -> int:
    return n.bit_length() - 1


@cache
def _plan(length: int, tuning: _Tuning) -> _Plan:
    width = min(tuning.width, length)
    held = min(tuning.held, max(length // 4, width))
    if length > held * _THREADS:
        held *= 2
    rounds = [Team(length // held, held // width, width)]
    # The butterflies that are left join columns from `width` apart up to, but not, `limit` apart.
    # Later rounds take them from the top, and shuffles take the rest.
    limit = rounds[0].size * width
    # The last round is planned first. Halves give up some width there, to cover one more bit.
    for lanes, most in zip(tuning.lanes, (held // min(width, 4), held), strict=True):
        if limit // width <= lanes:
            break
        vectors = min(most, limit // width)
        rounds.insert(1, Team(limit // held, vectors, held // vectors))
        limit //= vectors
    return _Plan(tuple(rounds), _log2(limit // width))


def _cut(rows: Operand, length: int) -> Operand:
    """The same elements, in shorter rows."""
    (count, whole), (pitch, step) = rows.shape, rows.strides
    return rows.strided((count, whole // length, length), (pitch, length * step, step)).merged(1)


def _launch(a: Operand, out: Operand, scale: float) -> None:
    """A row too long for a block is cut into parts, and each later pass joins `held` of those."""
    length, working = a.shape[1], WORKING_DTYPE[a.dtype]
    tuning = _tuning(a.device, a.dtype)
    part = length
    while part > tuning.longest:
        part //= tuning.held
    plan = _plan(part, tuning)
    launch = _transform_rows[plan.rounds[0].launch(a.size // part, a.device)]
    if part == length:
        aligned = out.is_aligned(plan.rounds[0].width * out.dtype.itemsize)
        launch(a, out, working(scale), plan._replace(aligned=aligned))
        return
    partial = out if out.dtype is working else a.empty(a.shape, working)
    launch(_cut(a, part), _cut(partial, part), working(1), plan)
    while part < length:
        target, factor = (out, scale) if part * tuning.held == length else (partial, 1)
        threads = min(part, 128)
        _transform_columns[a.size // (tuning.held * threads), threads](
            _cut(partial, part), _cut(target, part), working(factor), tuning.held
        )
        part *= tuning.held


@ready
def hadamard(a: Any, scale: float = 1.0, *, out: Any = None) -> Any:
    """`a @ H * scale` for an array of floats, where `H[i, j] = (-1) ** (i & j).bit_count()`.

    That is the unnormalised transform of the last axis, in Sylvester order. Its length must be a
    power of two, and `scale=length ** -0.5` makes the transform its own inverse.

    Halves are computed in f32 and rounded once. They take an f32 of scratch memory for each element
    if a row is too long for one block, which on an H100 is above 32768. Other types take none.
    """
    source = float_operand(a, "hadamard")
    rows = source.rows("hadamard")
    if (length := rows.shape[1]).bit_count() > 1:
        raise lw.LaunchError(
            f"`hadamard` needs a last axis whose length is a power of two, not {length}; "
            f"pad it with zeros to {1 << length.bit_length()}"
        )
    if not isinstance(scale, Real):
        raise lw.LaunchError(f"`scale` of `hadamard` must be a real number, not {scale!r}")
    result = Result("hadamard", source.shape, source.dtype, out, rows)
    if source.size:
        _launch(rows, result.target.merged(1), float(scale))
    return result.finish()
