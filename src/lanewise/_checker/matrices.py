"""What the tensor cores' operations give, for every subgroup of a batch at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._checker.batch import Batch, Ints
from lanewise._compiler.ir import Op, Table
from lanewise._core.matrix_units import LaneAxis, MatrixInstruction, MatrixUnit

_TF32_BITS = np.uint32(0xFFFFE000)


def _side_by_side(batch: Batch, tables: Sequence[Table]) -> Table:
    """Each thread's values, along a new last axis."""
    joined = np.empty((*batch.shape, len(tables)), tables[0].dtype)
    for position, table in enumerate(tables):
        joined[..., position] = table
    return joined


def load_matrices(op: Op, batch: Batch, loaded: Sequence[Table]) -> list[Table]:
    """Share out the 16 bytes that each lane has `loaded`. Those of eight lanes are a matrix."""
    matrices = _side_by_side(batch, loaded).view(np.uint16).reshape(*batch.shape[:2], 4, 8, 8)
    if op.attrs["transposed"]:
        matrices = matrices.swapaxes(3, 4).copy()
    words = matrices.view(np.uint32).reshape(*batch.shape[:2], 4, batch.lanes)
    return [words[:, :, k] for k in range(op.attrs["matrices"])]


@cache
def _positions(axis: LaneAxis, lanes: int) -> Ints:
    """A row of positions for each lane."""
    places = (np.arange(lanes) >> axis.shift) % axis.places
    positions: Ints = np.add.outer(places * axis.run, axis.offsets())
    return positions


def _operand(words: Table, name: str, rows: Ints, form: MatrixInstruction) -> Table:
    """An operand with the summed axis last, from the registers that hold these of its rows."""
    if name == "tf32":
        words, name = words & _TF32_BITS, "f32"
    by_row = words.reshape(*words.shape[:3], form.registers, -1).swapaxes(3, 4).copy()
    numbers = by_row.view(getattr(dtypes, name).numpy).astype(np.float64)
    whole = np.empty((*words.shape[:2], rows.max() + 1, form.depth.extent))
    whole[:, :, rows[:, :, None], _positions(form.depth, len(rows))[:, None]] = numbers
    return whole


def multiply(op: Op, batch: Batch, unit: MatrixUnit, operands: Sequence[Table]) -> list[Table]:
    """The sums are taken in f64, and rounded once. Hardware may round more often."""
    form, count = op.attrs["form"], len(op.results)
    rows = _positions(unit.rows, batch.lanes)[:, : form.rows // unit.rows.places]
    split = rows.shape[1] * form.registers
    a = _operand(_side_by_side(batch, operands[:split]), form.a, rows, form)
    b = _operand(_side_by_side(batch, operands[split:-count]), form.b, rows[:, :1], form)
    columns = _positions(unit.columns, batch.lanes)
    sums = (a @ b.swapaxes(2, 3))[:, :, rows[:, :, None], columns[:, None]]
    start = _side_by_side(batch, operands[-count:])
    sums = sums.reshape(start.shape)
    total = start + sums.astype(start.dtype) if start.dtype.kind == "i" else start + sums
    return [*np.moveaxis(total.astype(start.dtype), 3, 0)]
