"""How far a loop can move an integer that it carries.

for j in range(1000):
    if x[j] > 0:
        count += 1      count has moved by 0 to 1000
        last = j        last has not moved, or else lies in 0 to 999
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise._compiler.ir import Op, Undef, Value, ops
from lanewise._compiler.ir.intervals import RULES, Interval, hull

_STILL = Interval(0, 0)
_ENDLESS = 1 << 64  # the trips of a loop that is not counted
# A trace from a loop's result back to its variable recurses, so it stops after so many steps.
_MOST_STEPS = 100


def _join(a: Interval | None, b: Interval | None) -> Interval | None:
    return hull(*a, *b) if a and b else a or b


def _add(a: Interval | None, b: Interval | None) -> Interval | None:
    return RULES[ops.ADD](a, b) if a and b else None


class Drift(NamedTuple):
    """How a value relates to a loop's variable. Either part is None where it cannot happen.

    The value is the variable plus something in `moved`, or else something in `fresh`, or lies
    between two such. For `count + 1 if c else 7`, `moved` is 1 to 1 and `fresh` is 7 to 7.
    """

    moved: Interval | None
    fresh: Interval | None

    def then(self, later: Drift) -> Drift:
        """This drift, followed by another that starts from its result."""
        fresh = _join(_add(self.fresh, later.moved), later.fresh)
        return Drift(_add(self.moved, later.moved), fresh)

    def either(self, other: Drift) -> Drift:
        return Drift(_join(self.moved, other.moved), _join(self.fresh, other.fresh))

    def applied_to(self, start: Interval) -> Interval | None:
        """Where a variable may end up that began in `start`."""
        return _join(_add(start, self.moved), self.fresh)


class Drifts:
    """Traces each carried variable through its loop's body, given the ranges of other values."""

    def __init__(self, ranges: Callable[[Value], Interval]) -> None:
        self._ranges = ranges
        self._loops: dict[tuple[Op, int], Drift] = {}

    def of_loop(self, loop: Op, slot: int) -> Drift:
        """The drift of the carried variable at `slot` over any number of iterations, even none."""
        if (loop, slot) not in self._loops:
            variable, following = loop.carried[slot], loop.regions[0].yields[1 + slot]
            self._ranges(variable)
            once = self._trace(following, {variable: Drift(_STILL, None)}, _MOST_STEPS)
            trips = self._trips(loop)
            moved = hull(0, *(trips * edge for edge in once.moved or ()))
            self._loops[loop, slot] = Drift(moved, _add(once.fresh, moved))
        return self._loops[loop, slot]

    def _trips(self, loop: Op) -> int:
        if not loop.bounds:
            return _ENDLESS
        start, stop, step = map(self._ranges, loop.bounds)
        upwards = -((start.low - stop.high) // max(step.low, 1)) if step.high > 0 else 0
        downwards = -((stop.low - start.high) // max(-step.high, 1)) if step.low < 0 else 0
        return max(upwards, downwards, 0)

    def _trace(self, value: Value, known: dict[Value, Drift], steps: int) -> Drift:
        if value not in known:
            drift = self._follow(value, known, steps - 1) if steps else None
            known[value] = drift if drift and drift.moved else Drift(None, self._ranges(value))
        return known[value]

    def _follow(self, value: Value, known: dict[Value, Drift], steps: int) -> Drift | None:
        op = value.op
        if op is None or isinstance(value, Undef) or value not in op.results:
            return None
        if op.kind is ops.LOOP:
            slot = op.results.index(value)
            before = self._trace(op.initial[slot], known, steps)
            return before.then(self.of_loop(op, slot)) if before.moved else None
        if op.kind in (ops.IF, ops.SELECT):
            slot = op.results.index(value)
            choices = [arm.yields[slot] for arm in op.regions] or op.operands[1:]
            return Drift.either(*(self._trace(x, known, steps) for x in choices))
        if op.kind in (ops.FLOORDIV, ops.SHR):
            # The result lies between the operand and zero, if that operand cannot have wrapped.
            before = self._trace(op.operands[0], known, steps)
            shrinks = before == (_STILL, None) and self._ranges(op.operands[1]).low > 0
            return Drift(_STILL, _STILL) if shrinks else None
        if op.kind not in (ops.ADD, ops.SUB, ops.MIN, ops.MAX):
            return None
        a, b = (self._trace(x, known, steps) for x in op.operands)
        if op.kind in (ops.MIN, ops.MAX):
            return a.either(b)
        if op.kind is ops.ADD and b.moved:
            a, b = b, a
        if b.moved or b.fresh is None:
            return None
        return a.then(Drift(b.fresh if op.kind is ops.ADD else RULES[ops.NEG](b.fresh), None))
