"""The matrix product. It is the manual's ten-line kernel, with three more ideas.

- Blocks stay, and each takes many *jobs*: tiles of the result. One pair of iterators runs through
  all of them, so the next job's operands arrive while this job's result is being stored.
- Jobs come in bands (see `_order`), so that blocks find each other's operands in the cache.
- With too few tiles to go round, the summed axis is cut into *parts*. Each part has a result of
  its own, and `add_parts` adds them in a fixed order. Atomics would give different bits each time.

`corner` runs for every tile, on a thread that the product then waits for. So it has no division,
and counts in 32 bits. `_matmul` chooses the tiles and the parts.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import lanewise as lw
from lanewise import block, grid
from lanewise.ops._host import Scalar
from lanewise.ops._order import Bands, Divisor, divide, place_of

Precision = Literal["full", "tf32"]


class Form(NamedTuple):
    """What the kernel is compiled for."""

    height: int
    width: int
    depth: int
    stages: int | None
    total: lw.DType  # that products are added in
    precision: Precision
    is_layered: bool  # whether the result is more than one matrix


class Schedule(NamedTuple):
    """The jobs. A *layer* is a matrix of `c`, and the bands run on from one layer to the next."""

    jobs: int
    steps: Divisor  # in a job
    order: Bands
    rows: Divisor  # of tiles, in a layer
    matrices: Divisor  # in the batch; the layers are all these for one part, then for the next


@lw.func
def _corner_of(job: Scalar, schedule: Schedule, form: Form) -> tuple[Scalar, int, int]:
    """The layer, the row and the column at which a job's result starts."""
    row, column = place_of(job, schedule.order)
    layer, row = divide(row, schedule.rows) if form.is_layered else (lw.u32(0), row)
    return layer, int(row) * form.height, int(column) * form.width


@lw.kernel
def multiply(
    a: lw.Array, b: lw.Array, c: lw.Array, schedule: Schedule, form: lw.Const[Form]
) -> None:
    """`c = a @ b.T` for batches, with any strides. A batch of one matrix is broadcast."""
    steps, turns = int(schedule.steps.number), lw.cdiv(schedule.jobs - block.id(), grid.size())

    def job_of(turn: Scalar) -> Scalar:
        job: Scalar = lw.u32(block.id()) + turn * lw.u32(grid.size())
        return job

    def corners(step: int) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
        turn, k = divide(lw.u32(step), schedule.steps)
        layer, row, column = _corner_of(job_of(turn), schedule, form)
        part, matrix = divide(layer, schedule.matrices)
        start = int(part * schedule.steps.number + k) * form.depth
        left, right = (int(matrix) if len(x) > 1 else 0 for x in (a, b))
        return (left, row, start), (right, column, start)

    left_shape, right_shape = (1, form.height, form.depth), (1, form.width, form.depth)
    lefts = block.tiles(a, left_shape, turns * steps, lambda step: corners(step)[0], form.stages)
    rights = block.tiles(b, right_shape, turns * steps, lambda step: corners(step)[1], form.stages)
    for turn in range(turns):
        total = block.matrix((form.height, form.width), form.total)
        for _ in range(steps):
            total = block.matmul(next(lefts)[0], next(rights)[0].T, total, precision=form.precision)
        layer, row, column = _corner_of(job_of(lw.u32(turn)), schedule, form)
        if layer < len(c):  # it always is, and this tells the compiler so
            block.store(c[layer], (row, column), total)


@lw.kernel
def add_parts(parts: lw.Array, out: lw.Array) -> None:
    """Add up each column of `parts`, from the top."""
    position = grid.thread_id()
    if position < len(out):
        total = parts[0, position]
        for part in range(1, len(parts)):
            total += parts[part, position]
        out[position] = total
