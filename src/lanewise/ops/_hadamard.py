"""The fast Walsh-Hadamard transform.

The transform is one butterfly for each bit of the column number, in any order: the two elements
whose columns differ in that bit alone become their sum and their difference. What a butterfly costs
depends on where those two are.

    in one thread             one addition for each element
    in two lanes              a shuffle as well
    in two subgroups          a trip through shared memory

So the work goes in rounds. In each, a thread does every butterfly among the elements that it holds.
Between rounds the row is dealt out afresh through shared memory, which brings other bits into
registers. Here are the bits of a row of 4096, with 64 elements to a thread:

    bit       11 10  9  8  7  6  5  4  3  2  1  0
    round 1    R  R  R  t  t  t  t  t  t  R  R  R     t: tells threads apart
    round 2    t  t  t  t  t  t  R  R  R  r  r  r     r: tells a thread's elements apart
    round 3    t  t  t  R  R  R  t  t  t  r  r  r     R: likewise, and is transformed now

The first and the last round keep low bits among the lanes, so that global accesses coalesce. No one
padding suits all the rounds' shared accesses; the compiler finds the swizzle that does.
"""

from __future__ import annotations

from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise.ops import _teams as teams
from lanewise.ops._float_rows import WORKING_DTYPE, float_operand, store_flat, widened
from lanewise.ops._host import VECTOR_BYTES, Operand, Result, Scalar
from lanewise.ops._teams import Team


class Round(NamedTuple):
    team: Team  # how each stretch of `team.reach()` columns is dealt out
    distances: tuple[int, ...]  # of its butterflies, counted in a thread's own elements


@lw.func
def _butterfly(values: Scalar, distance: int) -> Scalar:
    return tuple(
        values[i ^ distance] - x if i & distance else x + values[i ^ distance]
        for i, x in enumerate(values)
    )


@lw.func
def _butterfly_across_lanes(values: Scalar, distance: int) -> Scalar:
    sign = values[0].dtype(-1 if block.thread_id() & distance else 1)
    return tuple(sign * x + subgroup.shuffle_xor(x, distance) for x in values)


@lw.kernel
def _transform_rows(
    a: lw.Array, out: lw.Array, scale: Scalar, rounds: lw.Const[Any], shuffles: lw.Const[int]
) -> None:
    whole = team = rounds[0].team
    row, member = teams.number(whole), block.thread_id() % whole.size
    start = 0
    values = widened(teams.load(team, a, row, start, 0))
    for distance in rounds[0].distances:
        values = _butterfly(values, distance)
    for bit in lw.static(range(shuffles)):
        values = _butterfly_across_lanes(values, 1 << bit)

    if len(rounds) > 1:
        length = whole.size * len(values)
        tile = lw.shared((block.size() // whole.size, length), scale.dtype)
        tile_row = block.thread_id() // whole.size
    for later in rounds[1:]:
        # A thread overwrites only what it read itself, so one barrier a round is enough.
        store_flat(team, tile, tile_row, start, values)
        if whole.size > subgroup.group_size():
            block.sync()
        else:
            subgroup.sync()
        team = later.team
        start = member // team.size * team.size * len(values)
        values = widened(teams.load(team, tile, tile_row, start, 0))
        for distance in later.distances:
            values = _butterfly(values, distance)

    store_flat(team, out, row, start, tuple(x * scale for x in values))


@lw.kernel
def _transform_columns(a: lw.Array, out: lw.Array, scale: Scalar, height: lw.Const[int]) -> None:
    """Each thread transforms `height` elements of a column, which are a longer row's high bits."""
    band, column = divmod(grid.thread_id(), a.shape[1])
    values = tuple(a[band * height + i, column] for i in range(height))
    for bit in lw.static(range(height.bit_length() - 1)):
        values = _butterfly(values, 1 << bit)
    for i, x in enumerate(values):
        out[band * height + i, column] = x * scale


class _Tuning(NamedTuple):
    held: int  # elements in a thread
    width: int  # elements in a global access
    shuffles: int  # that are cheaper than another round
    threads: int  # in a block, at most


def _tuning(device: lw.Device, dtype: lw.DType) -> _Tuning:
    shuffles = min(3, device.subgroup_size.bit_length() - 1)
    if device.name == "cpu":  # a subgroup is itself a vector, and long code is slow to compile
        return _Tuning(8, 1, device.subgroup_size.bit_length() - 1, 256)
    held = 32 if dtype is lw.f64 else 64
    fitting = device.max_shared_bytes // (held * WORKING_DTYPE[dtype].itemsize)
    return _Tuning(
        held, VECTOR_BYTES // dtype.itemsize, shuffles, min(512, 1 << fitting.bit_length() - 1)
    )


@cache
def _plan(length: int, tuning: _Tuning) -> tuple[tuple[Round, ...], int]:
    """The rounds, and how many of the first one's lowest lane bits are transformed by shuffles."""
    width = min(tuning.width, length)
    held = min(tuning.held, max(length // 4, width))
    size = length // held
    teams_ = [Team(size, held // width, width)]
    if size > 1 << tuning.shuffles:
        size = max(size * width // held, 4)
        teams_.append(Team(size, held // width, width))
    shuffles = size.bit_length() - 1
    if shuffles > tuning.shuffles:
        shuffles = 0 if width > 1 else tuning.shuffles
        low, high = width << shuffles, width * size
        while low < high:
            narrow = min(max(held * low // high, 1), width)
            teams_.insert(-1, Team(low // narrow, held // narrow, narrow))
            low *= held // narrow
    done, rounds = {width << bit for bit in range(shuffles)}, []
    for team in teams_:
        distances = [1 << bit for bit in range(held.bit_length() - 1)]
        apart = {d if d < team.width else d * team.size: d for d in distances}
        rounds.append(Round(team, tuple(d for columns, d in apart.items() if columns not in done)))
        done.update(apart)
    return tuple(rounds), shuffles


def _cut(rows: Operand, length: int) -> Operand:
    """The same elements, in shorter rows."""
    (count, whole), (pitch, step) = rows.shape, rows.strides
    return rows.strided((count, whole // length, length), (pitch, length * step, step)).merged(1)


def _launch(a: Operand, out: Operand, scale: float) -> None:
    length, working = a.shape[1], WORKING_DTYPE[a.dtype]
    tuning = _tuning(a.device, a.dtype)
    part = length
    while part > tuning.held * tuning.threads:
        part //= tuning.held
    rounds, shuffles = _plan(part, tuning)
    launch = _transform_rows[rounds[0].team.launch(a.size // part, a.device)]
    if part == length:
        launch(a, out, working(scale), rounds, shuffles)
        return
    partial = out if out.dtype is working else a.empty(a.shape, working)
    launch(_cut(a, part), _cut(partial, part), working(1), rounds, shuffles)
    while part < length:
        target, factor = (out, scale) if part * tuning.held == length else (partial, 1)
        threads = min(part, 128)
        _transform_columns[a.size // (tuning.held * threads), threads](
            _cut(partial, part), _cut(target, part), working(factor), tuning.held
        )
        part *= tuning.held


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
