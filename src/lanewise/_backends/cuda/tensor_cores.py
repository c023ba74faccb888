"""The forms of `mma.sync` that each architecture has, as the PTX manual's tables lay them out.

Four neighbouring lanes share a row. Along the summed axis, each takes a register's worth in turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from lanewise._core.matrix_units import LaneAxis, MatrixInstruction, MatrixUnit

_ROWS, _COLUMNS = LaneAxis(shift=2, places=8, rounds=2), LaneAxis(places=4, run=2)
# For each dtype: its name in PTX, how many a register holds, and what their products add up in.
_TYPES = {
    "f16": ("f16", 2, "f32"),
    "bf16": ("bf16", 2, "f32"),
    "tf32": ("tf32", 1, "f32"),
    "f64": ("f64", 1, "f64"),
    "i8": ("s8", 4, "s32"),
    "u8": ("u8", 4, "s32"),
    "f8e4m3": ("e4m3", 4, "f32"),
    "f8e5m2": ("e5m2", 4, "f32"),
}


def _forms(names: str, rows: int, rounds: int, version: str = "") -> Iterator[MatrixInstruction]:
    """An instruction for each pair of these dtypes."""
    for a, b in itertools.product(names.split(), repeat=2):
        (left, run, total), right = _TYPES[a], _TYPES[b][0]
        depth = LaneAxis(places=4, run=run, rounds=rounds)
        name = f"m{rows}n8k{depth.extent}.row.col.{total}.{left}.{right}.{total}"
        yield MatrixInstruction(f"mma.sync.aligned.{name}", a, b, rows, depth, version)


def tensor_cores(capability: int) -> MatrixUnit:
    if capability < 80:
        forms = [*_forms("f16", 16, 1), *_forms("i8 u8", 8, 1)]
    else:
        forms = [x for names in ("f16", "bf16", "tf32", "i8 u8") for x in _forms(names, 16, 2)]
        forms += _forms("f64", 16, 2) if capability >= 90 else _forms("f64", 8, 1)
    if capability >= 89:
        forms += _forms("f8e4m3 f8e5m2", 16, 2, version="8.4")
    return MatrixUnit("mma.sync", _ROWS, _COLUMNS, tuple(forms), stacks_subgroups=capability == 90)
