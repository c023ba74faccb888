"""Rows of floats, of which a thread computes on its share as one flat tuple."""

from __future__ import annotations

import lanewise as lw
from lanewise.ops import _teams as teams
from lanewise.ops._host import WORKING_DTYPE, KernelArray, Scalars
from lanewise.ops._teams import Team, Vectors


@lw.func
def widened(vectors: Vectors) -> Scalars:
    """The elements of `vectors` in one tuple, and in the working dtype."""
    return tuple(WORKING_DTYPE[x.dtype](x) for vector in vectors for x in vector)


@lw.func
def store_flat(team: Team, matrix: KernelArray, row: int, start: int, values: Scalars) -> None:
    """Cut a flat tuple into this thread's vectors again, and store them."""
    vectors = tuple(values[i : i + team.width] for i in range(0, len(values), team.width))
    teams.store(team, matrix, row, start, vectors)
