"""MFMA and WMMA, in their shapes of 16 by 16, as AMD's ISA manuals lay them out.

Those instructions give each lane one column of the result. The emitter swaps their operands, and
so computes the transposed product. A lane then has one row, as the next product's left side needs.
"""

from __future__ import annotations

import itertools

from lanewise._core.matrix_units import LaneAxis, MatrixInstruction, MatrixUnit

_ROWS = LaneAxis(places=16)


def _form(name: str, a: str, b: str, depth: int, places: int) -> MatrixInstruction:
    return MatrixInstruction(name, a, b, 16, LaneAxis(4, places, depth // places))


def _mfma(bytes_name: str, bytes_depth: int) -> MatrixUnit:
    forms = (
        _form("mfma.f32.16x16x16f16", "f16", "f16", 16, 4),
        _form("mfma.f32.16x16x16bf16.1k", "bf16", "bf16", 16, 4),
        _form("mfma.f32.16x16x4f32", "f32", "f32", 4, 4),
        _form(bytes_name, "i8", "i8", bytes_depth, 4),
    )
    return MatrixUnit("mfma", _ROWS, LaneAxis(shift=4, places=4, run=4), forms)


def _wmma(columns: LaneAxis, places: int) -> MatrixUnit:
    """These are for waves of 32 lanes. With one place, both halves hold the whole summed axis."""
    pairs = itertools.product(("i8", "u8"), repeat=2)
    forms = (
        *(_form(f"wmma.f32.16x16x16.{x}", x, x, 16, places) for x in ("f16", "bf16")),
        *(_form("wmma.i32.16x16x16.iu8", a, b, 16, places) for a, b in pairs),
    )
    return MatrixUnit("wmma", _ROWS, columns, forms)


CDNA2 = _mfma("mfma.i32.16x16x16i8", 16)
CDNA3 = _mfma("mfma.i32.16x16x32.i8", 32)
RDNA3 = _wmma(LaneAxis(shift=4, places=2, rounds=8), places=1)
RDNA4 = _wmma(LaneAxis(shift=4, places=2, run=8), places=2)
