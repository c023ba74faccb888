"""Rows of floats, of which a thread computes on its share as one flat tuple."""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise.ops import _teams as teams
from lanewise.ops._host import Operand, Scalar
from lanewise.ops._teams import Team

WORKING_DTYPE = {lw.f16: lw.f32, lw.bf16: lw.f32, lw.f32: lw.f32, lw.f64: lw.f64}


def float_operand(a: Any, function: str) -> Operand:
    source = Operand.of(a, function)
    if not source.dtype.is_float:
        raise lw.LaunchError(
            f"`{function}` takes f16, bf16, f32 or f64, not {source.dtype}; convert the array first"
        )
    return source


@lw.func
def widened(vectors: Scalar) -> Scalar:
    """The elements of `vectors` in one tuple, and in the working dtype."""
    return tuple(WORKING_DTYPE[x.dtype](x) for vector in vectors for x in vector)


@lw.func
def store_flat(team: Team, matrix: Any, row: Scalar, start: Scalar, values: Scalar) -> None:
    vectors = tuple(values[i : i + team.width] for i in range(0, len(values), team.width))
    teams.store(team, matrix, row, start, vectors)
