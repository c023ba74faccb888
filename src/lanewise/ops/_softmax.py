"""Softmax: `exp(x - top) / total`, where `top` is a row's maximum and `total` the sum of those.

No result can be written until the whole row has been seen, so the question is where the row waits.

    short rows    in the registers of a team
    long rows     in shared memory. What does not fit is read again, most likely from the cache
    huge rows     in global memory: one launch summarises parts of rows, and a second writes them

A piece of a row is summarised by its own `(top, total)`. Summaries add up once their totals are
rescaled to the highest top, which is how longer rows yield both numbers in one reading.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import lanewise as lw
from lanewise import block
from lanewise.ops import _teams as teams
from lanewise.ops._float_rows import WORKING_DTYPE, float_operand, store_flat, widened
from lanewise.ops._host import Operand, Result, Scalar, ceil_div
from lanewise.ops._teams import Team


@lw.func
def _exp(x: Scalar, dtype: lw.DType) -> Scalar:
    """Accurate enough for a result of type `dtype`."""
    return lw.math.fast_exp(x) if dtype.bits == 16 else lw.math.exp(x)


@lw.kernel
def _short_rows(a: lw.Array, out: lw.Array, team: lw.Const[Team]) -> None:
    row = teams.number(team)
    values = widened(teams.load(team, a, row, 0, -math.inf))
    top = teams.reduce(team, max(values), "max")
    weights = tuple(_exp(x - top, a.dtype) for x in values)
    scale = 1 / teams.reduce(team, sum(weights))
    store_flat(team, out, row, 0, tuple(weight * scale for weight in weights))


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
def _normalised(vectors: Scalar, top: Scalar, scale: Scalar) -> Scalar:
    return tuple(_exp(x - top, vectors[0][0].dtype) * scale for x in widened(vectors))


@lw.kernel
def _long_rows(a: lw.Array, out: lw.Array, team: lw.Const[Team], room: lw.Const[int]) -> None:
    """A block walks along its row, parking the first `room` steps, and then walks back."""
    row, reach = block.id(), team.size * team.vectors * team.width
    steps = (a.shape[1] + reach - 1) // reach
    parked = lw.shared((room, reach), a.dtype)  # each thread reads only what it wrote
    summary = _empty_summary(a.dtype)
    for step in range(steps):
        vectors = teams.load(team, a, row, step * reach, -math.inf)
        if step < room:
            teams.store(team, parked, step, 0, vectors)
        summary = _extended(summary, vectors)

    top, total = _pooled(summary, a.dtype)
    for step in range(steps - 1, -1, -1):
        if step < room:
            vectors = teams.load(team, parked, step, 0, 0)
        else:
            vectors = teams.load(team, a, row, step * reach, 0)
        store_flat(team, out, row, step * reach, _normalised(vectors, top, 1 / total))


@lw.kernel
def _summarise_parts(a: lw.Array, summaries: lw.Array, team: lw.Const[Team]) -> None:
    """The blocks of a row take its steps in turn."""
    parts, reach = summaries.shape[1], team.size * team.vectors * team.width
    row, part = divmod(block.id(), parts)
    summary = _empty_summary(a.dtype)
    for start in range(part * reach, a.shape[1], parts * reach):
        summary = _extended(summary, teams.load(team, a, row, start, -math.inf))
    summary = _pooled(summary, a.dtype)
    if block.thread_id() == 0:
        lw.store(summaries, (row, part, 0), summary)


@lw.kernel
def _normalise_parts(a: lw.Array, summaries: lw.Array, out: lw.Array, team: lw.Const[Team]) -> None:
    parts, reach = summaries.shape[1], team.size * team.vectors * team.width
    row, part = divmod(block.id(), parts)
    summary = _empty_summary(a.dtype)
    if block.thread_id() < parts:
        summary = lw.load(summaries, (row, block.thread_id(), 0), 2)
    top, total = _pooled(summary, a.dtype)
    for start in range(part * reach, a.shape[1], parts * reach):
        vectors = teams.load(team, a, row, start, 0)
        store_flat(team, out, row, start, _normalised(vectors, top, 1 / total))


class _Tuning(NamedTuple):
    held: int  # elements that a thread aims to hold, of a short row
    stepped: int  # elements that a thread takes in a step, of a longer one
    threads: int  # in a block, at most
    parked_bytes: int


_CPU = _Tuning(held=8, stepped=8, threads=128, parked_bytes=4096)
_GPU = _Tuning(held=32, stepped=16, threads=512, parked_bytes=65536)
_MOST_STEPS = 32  # of a long row
_LEAST_STEPS = 4  # of a part of a huge row


def _launch(a: Operand, out: Operand) -> None:
    (rows, length), device = a.shape, a.device
    on_cpu = device.name == "cpu"
    tuning = _CPU if on_cpu else _GPU
    # On the CPU a subgroup is itself a vector, so lanes do best with consecutive elements.
    width = 1 if on_cpu else teams.vector_width(a, out)
    if length <= tuning.threads * tuning.held:
        team = Team.holding(length, width, tuning.held, tuning.threads)
        _short_rows[team.launch(rows, device)](a, out, team)
        return
    team = Team(tuning.threads, tuning.stepped // width, width)
    steps = ceil_div(length, team.reach())
    if steps <= _MOST_STEPS:
        parked_bytes = min(tuning.parked_bytes, device.max_shared_bytes // 2)
        room = max(parked_bytes // (team.reach() * a.dtype.itemsize), 1)
        _long_rows[rows, team.size](a, out, team, room)
        return
    parts = min(steps // _LEAST_STEPS, team.size)
    summaries = a.empty((rows, parts, 2), WORKING_DTYPE[a.dtype])
    _summarise_parts[rows * parts, team.size](a, summaries, team)
    _normalise_parts[rows * parts, team.size](a, summaries, out, team)


def softmax(a: Any, *, out: Any = None) -> Any:
    """`e / e.sum(-1)`, where `e = exp(a - a.max(-1))`, for an array of floats.

    A row that holds a NaN or +inf, or only -inf, gives NaN throughout. Elsewhere -inf gives 0.

    Halves are computed in f32 and rounded once. Until then, an element that lies `d` below its
    row's maximum has a relative error within `2 * d + 32 + length / 2**17` times the epsilon of f32
    or f64, however large the elements are. A subnormal bf16 result may become 0.

    Only rows of tens of thousands of elements take scratch memory: under 1% of the input's size.
    """
    source = float_operand(a, "softmax")
    rows = source.rows("softmax")
    result = Result("softmax", source.shape, source.dtype, out, rows)
    if source.size:
        _launch(rows, result.target.merged(1))
    return result.finish()
