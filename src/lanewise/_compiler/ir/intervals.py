"""Interval arithmetic on integers, for each operation of the IR."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from lanewise._compiler.ir import ops
from lanewise._compiler.ir.nodes import Kind
from lanewise._dtypes import DType


class Interval(NamedTuple):
    low: int
    high: int  # inclusive

    def fits(self, dtype: DType, margin: int = 0) -> bool:
        """Whether all of it lies in the dtype's range, with `margin` to spare at each end."""
        return bool(dtype.min + margin <= self.low and self.high <= dtype.max - margin)


@cache
def whole(dtype: DType) -> Interval:
    """Every value that a dtype holds."""
    return Interval(dtype.min, dtype.max)


def hull(*numbers: int) -> Interval:
    """The least interval that holds all these numbers."""
    return Interval(min(numbers), max(numbers))


def _ones(number: int) -> int:
    """`number` with every bit below its highest set: 9 gives 15."""
    return (1 << number.bit_length()) - 1


def _decided(always: bool, never: bool) -> Interval:
    """The interval of a comparison, in which true is 1 and false is 0."""
    return Interval(int(always), int(not never))


def _equal(a: Interval, b: Interval) -> Interval:
    return _decided(a.low == a.high == b.low == b.high, a.high < b.low or b.high < a.low)


def _not_equal(a: Interval, b: Interval) -> Interval:
    equal = _equal(a, b)
    return Interval(1 - equal.high, 1 - equal.low)


def _and(a: Interval, b: Interval) -> Interval | None:
    caps = [side.high for side in (a, b) if side.low >= 0]
    return Interval(0, min(caps)) if caps else None


def _or(a: Interval, b: Interval) -> Interval | None:
    return Interval(0, _ones(a.high | b.high)) if min(a.low, b.low) >= 0 else None


def _floordiv(a: Interval, b: Interval) -> Interval | None:
    if b.low < 0:
        return None
    # Back ends divide by one where the divisor is zero.
    return hull(*(x // max(y, 1) for x in a for y in b))


def _mod(a: Interval, b: Interval) -> Interval | None:
    if b.low <= 0:
        return None
    return Interval(0, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1)


def machine_remainder(a: Interval, b: Interval) -> Interval:
    """What `mod` may give for any divisor. For a divisor of zero, that is zero or the dividend."""
    return _mod(a, b) or hull(0, *a, min(b.low + 1, 0), max(b.high - 1, 0))


# Each rule gives the interval of the exact result, before any wrapping, or None if it cannot tell.
RULES: dict[Kind, Callable[..., Interval | None]] = {
    ops.ADD: lambda a, b: Interval(a.low + b.low, a.high + b.high),
    ops.SUB: lambda a, b: Interval(a.low - b.high, a.high - b.low),
    ops.MUL: lambda a, b: hull(*(x * y for x in a for y in b)),
    ops.NEG: lambda a: Interval(-a.high, -a.low),
    ops.ABS: lambda a: Interval(0, max(-a.low, a.high)),
    ops.MIN: lambda a, b: Interval(*map(min, a, b)),
    ops.MAX: lambda a, b: Interval(*map(max, a, b)),
    ops.FLOORDIV: _floordiv,
    ops.MOD: _mod,
    ops.AND: _and,
    ops.OR: _or,
    ops.XOR: _or,
    ops.SHL: lambda a, b: hull(*(x << y for x in a for y in b)),
    ops.SHR: lambda a, b: hull(*(x >> y for x in a for y in b)),
    ops.LT: lambda a, b: _decided(a.high < b.low, a.low >= b.high),
    ops.LE: lambda a, b: _decided(a.high <= b.low, a.low > b.high),
    ops.EQ: _equal,
    ops.NE: _not_equal,
    ops.SELECT: lambda condition, a, b: hull(*a, *b),
    ops.CAST: lambda a: a,
    ops.ASSUME_UNIFORM: lambda a: a,
    **dict.fromkeys(ops.SHUFFLES, lambda a, lane: a),
    **dict.fromkeys((ops.POPCOUNT, ops.CLZ, ops.CTZ), lambda a: Interval(0, 64)),
}


def counter(start: Interval, stop: Interval, step: Interval) -> Interval:
    """The values in `range(start, stop, step)`."""
    low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
    high = start.high if step.high <= 0 else max(start.low, stop.high - 1)
    return Interval(low, high if step.low >= 0 else max(high, start.high))
