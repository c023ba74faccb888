"""The forms of `mma.sync` that each architecture has, as the PTX manual's tables lay them out."""

from __future__ import annotations

from lanewise._core.matrix_units import LaneAxis, MatrixUnit

_ROWS, _COLUMNS = LaneAxis(shift=2, places=8, rounds=2), LaneAxis(places=4, run=2)


def tensor_cores(capability: int) -> MatrixUnit:
    return MatrixUnit("mma.sync", _ROWS, _COLUMNS, stacks_subgroups=capability == 90)
