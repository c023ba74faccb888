"""Which thread holds which elements of a matrix.

A thread has some rows and some columns, and holds each of those rows at each of those columns.
The target's matrix instructions decide how a subgroup shares one *fragment*. On NVIDIA that has
16 rows and 8 columns, and lane 5 holds rows 1 and 9 at columns 2 and 3. The block's subgroups
stand in a grid of `down` by `across`. They take rows by fragments in turn, and columns whole:

    row     = 16 * (r * down + down_index) + 8 * h + lane // 4                  own[2 * r + h, :]
    column  = across_index * (padded // across) + 8 * j + 2 * (lane % 4) + e    own[:, 2 * j + e]

An axis that does not divide is padded. A padded position holds a copy of the last real one, so
arithmetic on it can cause no fault of its own. An axis of length 1 is held by every thread.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import cached_property, reduce

from lanewise._compiler.frontend import current, extents
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.values import Number
from lanewise._compiler.ir import TRUE, Level, Value, ops
from lanewise._core.matrix_units import LaneAxis
from lanewise._core.rounding import cdiv
from lanewise._core.targets import Target
from lanewise._language.toolkit import emit, require

# A compilation learns this when it first reduces rows, or multiplies by a matrix on the left.
_WHOLE_ROWS = "rows are best kept within a subgroup"
_MOST_ROWS = 64  # of one subgroup, where there is a choice


def subgroup_count() -> int:
    context = current()
    return cdiv(math.prod(context.block), context.target.subgroup_size)


def lane() -> Number:
    return python.bounded(emit(ops.LANE_ID), 0, current().target.subgroup_size - 1)


def subgroup_id() -> Number:
    return python.bounded(emit(ops.SUBGROUP_ID), 0, subgroup_count() - 1)


def digit(number: Number, unit: int, count: int) -> Number:
    """`number // unit % count`, with no operation that its bounds make needless."""
    if count == 1:
        return 0
    quotient = extents.quotient(number, unit)
    fits = python.type_of(quotient).high < count
    return quotient if fits else extents.compute(operator.mod, quotient, count)


def place_on(axis: LaneAxis) -> Number:
    """Where this lane stands among those that share an axis of a fragment."""
    return digit(lane(), 1 << axis.shift, axis.places)


def clamped(position: Number, size: int) -> Number:
    """A position on an axis, or the last real one if it is padding."""
    fits = python.type_of(position).high < size
    return position if fits else extents.compute(min, position, size - 1)


def is_inside(position: Number, size: int) -> Value:
    fits = python.type_of(position).high < size
    return TRUE if fits else extents.holds(operator.lt, position, size)


@dataclass(frozen=True)
class Share:
    """How threads share one axis of a matrix."""

    size: int
    lanes: LaneAxis = LaneAxis()  # noqa: RUF009 (it is a tuple)
    subgroups: int = 1
    stride: int = 1  # from the id of one of those subgroups to the next's
    in_turn: bool = False  # they take a fragment at a time, and not one piece each

    @property
    def padded(self) -> int:
        step = self.lanes.extent * self.subgroups
        return cdiv(self.size, step) * step

    @cached_property
    def fragments(self) -> range:
        """Where each of a subgroup's fragments starts, counted from its first."""
        if self.in_turn:
            return range(0, self.padded, self.lanes.extent * self.subgroups)
        return range(0, self.padded // self.subgroups, self.lanes.extent)

    @cached_property
    def offsets(self) -> list[int]:
        """A thread's positions, counted from its first."""
        return [start + offset for start in self.fragments for offset in self.lanes.offsets()]

    def index(self) -> Number:
        """Where this subgroup stands among those that share the axis."""
        return digit(subgroup_id(), self.stride, self.subgroups) if self.subgroups > 1 else 0

    def start(self) -> Number:
        """Where this subgroup's first fragment starts."""
        step = self.lanes.extent if self.in_turn else self.padded // self.subgroups
        return extents.times(self.index(), step)

    def positions(self) -> list[Number]:
        """This thread's rows or columns. Those of the padding lie at `size` and beyond."""
        first = extents.plus(self.start(), extents.times(place_on(self.lanes), self.lanes.run))
        return [extents.plus(first, offset) for offset in self.offsets]

    def indices(self) -> list[Number]:
        """The real row or column that this thread holds at each of its positions."""
        return [clamped(position, self.size) for position in self.positions()]

    def inside(self) -> list[Value]:
        """Which of this thread's positions are no padding."""
        return [is_inside(position, self.size) for position in self.positions()]


@dataclass(frozen=True)
class Spread:
    """How the threads of a block or of a subgroup share a matrix."""

    level: Level
    rows: Share
    columns: Share

    @classmethod
    def of(cls, shape: tuple[int, int], level: Level) -> Spread:
        """The spread of a new matrix. That of its rows depends on nothing but their number."""
        (height, width), (row_lanes, column_lanes) = shape, _fragment(current().target)
        subgroups = _subgroups(level)
        down = _down(height, row_lanes.extent, subgroups, _keeps_rows_whole())
        across = subgroups // down if height > 1 else 1
        rows = Share(height, row_lanes, down, in_turn=True)
        columns = Share(width, column_lanes, across, down if across > 1 else 1)
        return cls(level, *(share if share.size > 1 else Share(1) for share in (rows, columns)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def own_shape(self) -> tuple[int, int]:
        return len(self.rows.offsets), len(self.columns.offsets)

    @property
    def down(self) -> int:
        return self.rows.subgroups

    @property
    def across(self) -> int:
        return self.columns.subgroups

    def is_owner(self) -> Value:
        """Whether this is the first of the threads that hold the same elements."""
        shares, tests = (self.rows, self.columns), list[Value]([TRUE])
        if math.prod(x.lanes.places for x in shares) < current().target.subgroup_size:
            places = (extents.times(place_on(x.lanes), 1 << x.lanes.shift) for x in shares)
            tests.append(extents.holds(operator.eq, lane(), extents.total(places)))
        if self.down * self.across < _subgroups(self.level):
            places = (extents.times(x.index(), x.stride) for x in shares)
            tests.append(extents.holds(operator.eq, subgroup_id(), extents.total(places)))
        return reduce(extents.both, tests)

    def ask_for_whole_rows(self) -> None:
        """Lower the kernel again, if fewer subgroups could then share each of these rows."""
        if self.across > 1 and self.rows.size > 1:
            subgroups = _subgroups(self.level)
            if _down(self.rows.size, self.rows.lanes.extent, subgroups, True) > self.down:
                current().learn(_WHOLE_ROWS)


def _subgroups(level: Level) -> int:
    threads, lanes = math.prod(current().block), current().target.subgroup_size
    require(
        threads % lanes == 0,
        f"a matrix needs whole subgroups, but a block of {threads} threads is not a multiple of "
        f"the subgroup size, {lanes}",
        f"launch {subgroup_count() * lanes} threads per block",
    )
    return threads // lanes if level is Level.BLOCK else 1


def _fragment(target: Target) -> tuple[LaneAxis, LaneAxis]:
    """How lanes share the rows of a fragment, and how they share its columns."""
    if unit := target.matrix_unit:
        return unit.rows, unit.columns
    if not target.is_gpu:  # a vector then holds neighbours in a row
        return LaneAxis(), LaneAxis(places=target.subgroup_size)
    return LaneAxis(shift=2, places=target.subgroup_size // 4), LaneAxis(places=4, run=2)


def _keeps_rows_whole() -> bool:
    context = current()
    unit = context.target.matrix_unit
    is_stacked = unit.stacks_subgroups if unit else not context.target.is_gpu
    return is_stacked or _WHOLE_ROWS in context.lessons


def _down(height: int, fragment: int, subgroups: int, whole_rows: bool) -> int:
    """How many subgroups share the rows. The squarer the part of each, the less they all load."""
    fragments = cdiv(height, fragment)
    divisors = (n for n in range(1, subgroups + 1) if subgroups % n == 0)
    options = [n for n in divisors if 3 * cdiv(fragments, n) * n < 4 * fragments]  # little padding
    if whole_rows:
        return options[-1]
    squarest = max(n for n in options if n * n <= subgroups)
    return next((n for n in options if n >= squarest and height <= _MOST_ROWS * n), options[-1])
