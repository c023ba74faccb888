"""An interval for every integer and bool value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from lanewise._analysis.demand import derive, operands_and_yields
from lanewise._dtypes import DType
from lanewise._ir import Const, Function, Kind, Op, Param, Value, ops


class Interval(NamedTuple):
    low: int
    high: int  # inclusive

    def fits(self, dtype: DType, margin: int = 0) -> bool:
        return bool(dtype.min + margin <= self.low and self.high <= dtype.max - margin)


@cache
def _whole(dtype: DType) -> Interval:
    return Interval(dtype.min, dtype.max)


def _hull(*numbers: int) -> Interval:
    return Interval(min(numbers), max(numbers))


def _ones(number: int) -> int:
    return (1 << number.bit_length()) - 1


def _decided(always: bool, never: bool) -> Interval:
    return Interval(int(always), int(not never))


def _equal(a: Interval, b: Interval) -> Interval:
    return _decided(a.low == a.high == b.low == b.high, a.high < b.low or b.high < a.low)


def _and(a: Interval, b: Interval) -> Interval | None:
    caps = [side.high for side in (a, b) if side.low >= 0]
    return Interval(0, min(caps)) if caps else None


def _or(a: Interval, b: Interval) -> Interval | None:
    return Interval(0, _ones(a.high | b.high)) if min(a.low, b.low) >= 0 else None


def _floordiv(a: Interval, b: Interval) -> Interval | None:
    if b.low < 0:
        return None
    # Back ends divide by one where the divisor is zero.
    return _hull(*(x // max(y, 1) for x in a for y in b))


def _mod(a: Interval, b: Interval) -> Interval | None:
    if b.low <= 0:
        return None
    return Interval(0, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1)


# The exact result's interval, before any wrapping.
_RULES: dict[Kind, Callable[..., Interval | None]] = {
    ops.ADD: lambda a, b: Interval(a.low + b.low, a.high + b.high),
    ops.SUB: lambda a, b: Interval(a.low - b.high, a.high - b.low),
    ops.MUL: lambda a, b: _hull(*(x * y for x in a for y in b)),
    ops.NEG: lambda a: Interval(-a.high, -a.low),
    ops.ABS: lambda a: Interval(0, max(-a.low, a.high)),
    ops.MIN: lambda a, b: Interval(*map(min, a, b)),
    ops.MAX: lambda a, b: Interval(*map(max, a, b)),
    ops.FLOORDIV: _floordiv,
    ops.MOD: _mod,
    ops.AND: _and,
    ops.OR: _or,
    ops.XOR: _or,
    ops.SHL: lambda a, b: _hull(*(x << y for x in a for y in b)),
    ops.SHR: lambda a, b: _hull(*(x >> y for x in a for y in b)),
    ops.LT: lambda a, b: _decided(a.high < b.low, a.low >= b.high),
    ops.LE: lambda a, b: _decided(a.high <= b.low, a.low > b.high),
    ops.EQ: _equal,
    ops.NE: lambda a, b: Interval(*(1 - bound for bound in _equal(a, b)[::-1])),
    ops.SELECT: lambda condition, a, b: _hull(*a, *b),
    ops.CAST: lambda a: a,
    ops.ASSUME_UNIFORM: lambda a: a,
    **dict.fromkeys(ops.SHUFFLES, lambda a, lane: a),
    **dict.fromkeys((ops.POPCOUNT, ops.CLZ, ops.CTZ), lambda a: Interval(0, 64)),
}


def _inputs(op: Op) -> Iterable[Value]:
    if op.kind is ops.LOOP:
        return op.bounds
    if op.kind is ops.IF or (op.kind in _RULES and not op.results[0].dtype.is_float):
        return operands_and_yields(op)
    return ()


class Ranges:
    """`ranges[value]` holds wherever a thread computes `value`."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._known: dict[Value, Interval] = {}

    def __getitem__(self, value: Value) -> Interval:
        known = self._known.get(value)
        if known is not None:
            return known
        if value.op is not None:
            derive(value, self._known, _inputs, self._visit)
        elif isinstance(value, Const):
            self._known[value] = Interval(int(value.number), int(value.number))
        else:
            bounds = value.bounds if isinstance(value, Param) else None
            self._known[value] = Interval(*bounds) if bounds else _whole(value.dtype)
        return self._known[value]

    def _visit(self, op: Op) -> None:
        if op.kind is ops.IF:
            for result, a, b in zip(op.results, *(arm.yields for arm in op.regions), strict=True):
                self._record(result, None if result.dtype.is_float else _hull(*self[a], *self[b]))
        elif op.kind is ops.LOOP:
            for value in (*op.carried, *op.results):
                self._record(value, None)
            if op.bounds:
                self._record(op.regions[0].params[0], self._counter(op))
        else:
            for result in op.results:
                self._record(result, None if result.dtype.is_float else self._interval(op))

    def _record(self, value: Value, interval: Interval | None) -> None:
        dtype = value.dtype
        self._known[value] = interval if interval and interval.fits(dtype) else _whole(dtype)

    def _counter(self, loop: Op) -> Interval:
        start, stop, step = (self[bound] for bound in loop.bounds)
        low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
        high = start.high if step.high <= 0 else max(start.low, stop.high - 1)
        return Interval(low, high if step.low >= 0 else max(high, start.high))

    def _interval(self, op: Op) -> Interval | None:
        kind, function = op.kind, self._function
        if kind in _RULES:
            if op.operands[0].dtype.is_float:
                return None
            operands = [self[operand] for operand in op.operands]
            if kind in (ops.SHL, ops.SHR):
                bits, amount = op.results[0].dtype.bits, operands[1]
                operands[1] = (
                    amount if amount.low >= 0 and amount.high < bits else _hull(0, bits - 1)
                )
            return _RULES[kind](*operands)
        if kind is ops.BOUNDED:
            return Interval(op.attrs["low"], op.attrs["high"])
        if kind is ops.GRID_SIZE:
            return Interval(1, function.max_grid[op.attrs["axis"]])
        if op.operands and kind not in (ops.BALLOT, ops.MISALIGNMENT):
            return None
        counts = {
            ops.THREAD_ID: function.block[op.attrs.get("axis", 0)],
            ops.BLOCK_ID: function.max_grid[op.attrs.get("axis", 0)],
            ops.LANE_ID: function.target.subgroup_size,
            ops.SUBGROUP_ID: function.subgroups,
            ops.BALLOT: 1 << function.target.subgroup_size,
            ops.MISALIGNMENT: 16,
        }
        return Interval(0, counts[kind] - 1) if kind in counts else None
