"""What a target's matrix instructions are, and which lane holds which element of their results."""

from __future__ import annotations

from typing import Literal, NamedTuple

Family = Literal["mma.sync", "mfma", "wmma", "cooperative matrices"]


class LaneAxis(NamedTuple):
    """How a subgroup's lanes share one axis of a fragment.

    They stand in some `places`, and a lane's is `(lane >> shift) % places`. Each place in
    turn takes a `run` of neighbouring positions, and that repeats for some `rounds`. With 4
    places, a run of 2 and 2 rounds, place 1 has the positions 2, 3, 10 and 11.
    """

    shift: int = 0
    places: int = 1
    run: int = 1
    rounds: int = 1

    @property
    def extent(self) -> int:
        return self.places * self.run * self.rounds

    def offsets(self) -> list[int]:
        """A lane's positions, counted from its first."""
        starts = range(0, self.extent, self.places * self.run)
        return [start + k for start in starts for k in range(self.run)]


class MatrixInstruction(NamedTuple):
    """One instruction for `total + a @ b`. Dtypes go by name, and "tf32" is one."""

    name: str  # as the back end spells it
    a: str
    b: str
    rows: int  # of `a`. The columns of `b` are those of the unit's fragment.
    depth: LaneAxis  # the axis that is summed over
    version: str = ""  # of PTX, if it needs a newer one than its target does

    @property
    def registers(self) -> int:
        """How many a lane has for one row of `a`, or one column of `b`. An f64 takes one."""
        per_register = {"f16": 2, "bf16": 2, "tf32": 1, "f32": 1, "f64": 1}.get(self.a, 4)
        return self.depth.run * self.depth.rounds // per_register


class MatrixUnit(NamedTuple):
    """A target's tensor cores.

    Of the result, a lane holds each of its `rows` at each of its `columns`. Of `a` it holds the
    same rows, and of `b` the column that has the number of its first row.
    """

    family: Family
    rows: LaneAxis
    columns: LaneAxis
    instructions: tuple[MatrixInstruction, ...]
    # Its best product needs the subgroups of a block one below another, as far as the rows allow.
    stacks_subgroups: bool = False
