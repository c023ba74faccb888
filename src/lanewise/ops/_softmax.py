"""Softmax: `exp(x - top) / total`, where `top` is a row's maximum and `total` the sum of those.

No result can be written until the whole row has been seen, so the question is where the row waits.

    short rows    in the registers of a team
    long rows     in shared memory. What does not fit is read again, most likely from the cache
    huge rows     in global memory: one launch summarises parts of rows, and a second writes them

A piece of a row is summarised by its own `(top, total)`. Summaries add up once their totals are
rescaled to the highest top, which is how longer rows yield both numbers in one reading.

Rows of an odd length do not start on 16-byte boundaries. So the few elements before the first
boundary, the head, go one to a thread, and the rest of the row moves in aligned vectors.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import lanewise as lw
from lanewise import block, subgroup
from lanewise.ops import _teams as teams
from lanewise.ops._float_rows import WORKING_DTYPE, float_operand, store_flat, widened
from lanewise.ops._host import VECTOR_BYTES, Operand, Result, Scalar, ceil_div, ready
from lanewise.ops._teams import Team


@lw.func
def _exp(x: Scalar, dtype: lw.DType) -> Scalar:
    """Accurate enough for a result of type `dtype`."""
    return lw.math.fast_exp(x) if dtype.bits == 16 else lw.math.exp(x)


@lw.func
def _head(team: Team, out: Any, row: Scalar, member: Scalar) -> Scalar:
    """Where a row's vectors start, and this thread's column before that, or -1 if it has none."""
    start = lw.misalignment(out, (row, 0)) % team.width
    return start, member if member < start else -1


@lw.kernel
def _short_rows(a: lw.Array, out: lw.Array, team: lw.Const[Team]) -> None:
    row = teams.number(team)
    start, head = _head(team, out, row, teams.member(team))
    values = widened(
        (lw.load(a, (row, head), 1, -math.inf), *teams.load(team, a, row, start, -math.inf))
    )
    top = teams.reduce(team, max(values), "max")
    weights = tuple(_exp(x - top, a.dtype) for x in values)
    scale = 1 / teams.reduce(team, sum(weights))
    results = tuple(weight * scale for weight in weights)
    lw.store(out, (row, head), results[:1])
    store_flat(team, out, row, start, results[1:])


@lw.func
def _empty_summary(dtype: lw.DType) -> Scalar:
    # With a top of -inf, a piece that is all masked out would weigh exp(-inf - -inf), or NaN.
    working = WORKING_DTYPE[dtype]
    return working(working.min), working(0)


@lw.func
def _extended(summary: Scalar, vectors: Scalar) -> Scalar:
    values, dtype = widened(vectors), vectors[0][0].dtype
    old_top, total = summary
    top = max(old_top, *values)
    return top, total * _exp(old_top - top, dtype) + sum(_exp(x - top, dtype) for x in values)


@lw.func
def _pooled(summary: Scalar, dtype: lw.DType) -> Scalar:
    """The summary of all that the block's threads have seen."""
    own_top, total = summary
    top = block.reduce(own_top, "max")
    return top, block.reduce(total * _exp(own_top - top, dtype))


@lw.func
def _steps(team: Team, length: Scalar, parts: Scalar) -> Scalar:
    """The range of this subgroup's offsets. Those of `parts` blocks take a row's steps in turn."""
    reach = team.size * team.vectors * team.width
    turn = block.id() % parts * subgroup.count() + subgroup.id()
    return turn * reach, length, parts * subgroup.count() * reach


@lw.func
def _summarise(team: Team, a: Any, out: Any, parts: Scalar, parked: Any) -> Scalar:
    row = block.id() // parts
    start, head = _head(team, out, row, block.id() % parts * block.size() + block.thread_id())
    head_vector = lw.load(a, (row, head), 1, -math.inf)
    summary = _empty_summary(a.dtype)
    for offset in range(*_steps(team, a.shape[1] - start, parts)):
        vectors = teams.load(team, a, row, start + offset, -math.inf)
        if parked is not None and offset < parked.size:
            teams.store(team, parked, 0, offset, vectors)
        summary = _extended(summary, vectors)
    return _pooled(_extended(summary, (head_vector,)), a.dtype)


@lw.func
def _normalise(team: Team, a: Any, out: Any, parts: Scalar, parked: Any, summary: Scalar) -> None:
    row = block.id() // parts
    start, head = _head(team, out, row, block.id() % parts * block.size() + block.thread_id())
    top, scale = summary[0], 1 / summary[1]
    first, stop, step = _steps(team, a.shape[1] - start, parts)
    # Backwards, since what was read last is likeliest to be in the cache.
    for offset in range(first + (stop - 1 - first) // step * step, -1, -step):
        if parked is not None and offset < parked.size:
            vectors = teams.load(team, parked, 0, offset, 0)
        else:
            vectors = teams.load(team, a, row, start + offset, 0)
        results = tuple(_exp(x - top, a.dtype) * scale for x in widened(vectors))
        store_flat(team, out, row, start + offset, results)
    if head >= 0:
        out[row, head] = _exp(a[row, head] - top, a.dtype) * scale


@lw.kernel
def _long_rows(a: lw.Array, out: lw.Array, team: lw.Const[Team], room: lw.Const[int]) -> None:
    """A block takes a row, and parks `room` elements. A thread reads only what it parked."""
    parked = lw.shared((1, room), a.dtype)
    _normalise(team, a, out, 1, parked, _summarise(team, a, out, 1, parked))


@lw.kernel
def _summarise_parts(a: lw.Array, out: lw.Array, summaries: lw.Array, team: lw.Const[Team]) -> None:
    parts = summaries.shape[1]
    summary = _summarise(team, a, out, parts, None)
    if block.thread_id() == 0:
        lw.store(summaries, (*divmod(block.id(), parts), 0), summary)


@lw.kernel
def _pool_parts(summaries: lw.Array, pooled: lw.Array, group: int, dtype: lw.Const) -> None:
    """A block makes one summary of `group` neighbouring ones."""
    row, place = divmod(block.id(), pooled.shape[1])
    part = place * group + block.thread_id()
    summary = _empty_summary(dtype)
    if block.thread_id() < group and part < summaries.shape[1]:
        summary = lw.load(summaries, (row, part, 0), 2)
    summary = _pooled(summary, dtype)
    if block.thread_id() == 0:
        lw.store(pooled, (row, place, 0), summary)


@lw.kernel
def _normalise_parts(a: lw.Array, out: lw.Array, summaries: lw.Array, team: lw.Const[Team]) -> None:
    parts = summaries.shape[1]
    summary = _empty_summary(a.dtype)
    if block.thread_id() < parts:
        summary = lw.load(summaries, (block.id() // parts, block.thread_id(), 0), 2)
    _normalise(team, a, out, parts, None, _pooled(summary, a.dtype))


class _Tuning(NamedTuple):
    threads: int  # that a short row may have, and that a longer one does have
    held: int  # elements in a thread, of a short row
    step_bytes: int  # that a thread takes at a time, of a longer row


_CPU = _Tuning(threads=128, held=4, step_bytes=16)
_GPU = _Tuning(threads=512, held=32, step_bytes=64)
_PEELED_LENGTH = 64  # from here on, a team has a member for each element of a head
# A lap is one step by every subgroup of a block.
_PARKED_LAPS = 3
_LAPS_OF_A_PART = 4
_MOST_LAPS = 32  # for one block, whose running totals round at each
_REDUCTION_BYTES = 8192  # of shared memory, left for `block.reduce`


def _width(a: Operand, out: Operand) -> int:
    # On the CPU a subgroup is itself a vector, so lanes do best with consecutive elements.
    if a.device.name == "cpu" or a.strides[1] != 1:
        return 1
    if a.shape[1] < _PEELED_LENGTH:
        return teams.vector_width(out)
    return VECTOR_BYTES // a.dtype.itemsize


def _launch_parts(a: Operand, out: Operand, team: Team, threads: int, laps: int) -> None:
    rows, working = a.shape[0], WORKING_DTYPE[a.dtype]
    parts = max(min(laps // _LAPS_OF_A_PART, threads), ceil_div(laps, _MOST_LAPS))
    summaries = a.empty((rows, parts, 2), working)
    _summarise_parts[rows * parts, threads](a, out, summaries, team)
    while parts > threads:  # the last launch has one thread for each summary
        group = min(ceil_div(parts, threads), threads)
        parts = ceil_div(parts, group)
        pooled = a.empty((rows, parts, 2), working)
        _pool_parts[rows * parts, threads](summaries, pooled, group, a.dtype)
        summaries = pooled
    _normalise_parts[rows * parts, threads](a, out, summaries, team)


def _launch(a: Operand, out: Operand) -> None:
    (rows, length), device, itemsize = a.shape, a.device, a.dtype.itemsize
    threads, held, step_bytes = _CPU if device.name == "cpu" else _GPU
    width = _width(a, out)
    if length <= threads * held:
        # A fifth of the row each, at most, makes teams of 8 or more.
        team = Team.holding(length, width, min(held, max(length // 5, 4)), threads)
        _short_rows[team.launch(rows, device)](a, out, team)
        return
    team = Team(device.subgroup_size, step_bytes // (width * itemsize), width)
    laps = ceil_div(length * itemsize, threads * step_bytes)
    if laps > _MOST_LAPS:
        _launch_parts(a, out, team, threads, laps)
        return
    if laps > _PARKED_LAPS + 1:  # one large block to a multiprocessor has twice the room of two
        threads *= 2
    wanted = min(laps, _PARKED_LAPS) * threads * step_bytes
    room = min(wanted, device.max_shared_bytes - _REDUCTION_BYTES) // itemsize
    _long_rows[rows, threads](a, out, team, room - room % team.reach())


@ready
def softmax(a: Any, *, out: Any = None) -> Any:
    """`e / e.sum(-1)`, where `e = exp(a - a.max(-1))`, for an array of floats.

    A row that holds a NaN or +inf, or only -inf, gives NaN throughout. Elsewhere -inf gives 0.

    Halves are computed in f32 and rounded once. Until then, an element that lies `d` below its
    row's maximum has a relative error within `2 * d + 64` times the epsilon of f32 or f64, however
    large or many the elements are. A subnormal bf16 result may become 0.

    Only rows of tens of thousands of elements take scratch memory: under 1% of the input's size.
    """
    source = float_operand(a, "softmax")
    rows = source.rows("softmax")
    result = Result("softmax", source.shape, source.dtype, out, rows)
    if source.size:
        _launch(rows, result.target.merged(1))
    return result.finish()
