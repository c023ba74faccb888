"""An interval for every integer and bool value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

from lanewise._compiler.analysis.demand import derive, operands_and_yields
from lanewise._compiler.analysis.drift import Drifts
from lanewise._compiler.ir import Const, Function, Kind, Op, Param, Value, ops
from lanewise._compiler.ir.intervals import RULES, Interval, counter, hull, machine_remainder, whole
from lanewise._core.targets import VECTOR_BYTES
from lanewise._dtypes import i64

_FACTOR_OF_ZERO = 1 << 64
_FACTOR_RULES: dict[Kind, Callable[..., int]] = {
    ops.ADD: min,
    ops.SUB: min,
    ops.MUL: operator.mul,
    ops.SHL: lambda shifted, count: shifted,
    ops.CAST: lambda factor: factor,
}


def _inputs(op: Op) -> Iterable[Value]:
    if op.kind is ops.LOOP:
        return [*op.bounds, *(x for x in op.initial if x.dtype is i64)]
    if op.kind is ops.IF or (op.kind in RULES and not op.results[0].dtype.is_float):
        return operands_and_yields(op)
    return ()


class Ranges:
    """`ranges[value]` is an interval that holds `value`, on every thread that computes it."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._known: dict[Value, Interval] = {}
        # Each factor is a power of two that divides its value. It tightens the interval: a multiple
        # of 32 is at least 31 short of wrapping.
        self._factors: dict[Value, int] = {}
        self._drifts = Drifts(self.__getitem__)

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
            self._known[value] = Interval(*bounds) if bounds else whole(value.dtype)
        return self._known[value]

    def may_wrap(self, op: Op) -> bool:
        """Whether the exact result of integer arithmetic may lie outside its type."""
        exact = self._interval(op)
        return exact is None or not exact.fits(op.results[0].dtype)

    def _visit(self, op: Op) -> None:
        if op.kind is ops.IF:
            for result, a, b in zip(op.results, *(arm.yields for arm in op.regions), strict=True):
                self._record(result, None if result.dtype.is_float else hull(*self[a], *self[b]))
        elif op.kind is ops.LOOP:
            self._visit_loop(op)
        else:
            for result in op.results:
                interval = None if result.dtype.is_float else self._interval(op)
                self._record(result, interval, self._factor_of_result(op))

    def _visit_loop(self, loop: Op) -> None:
        for value in (*loop.carried, *loop.results):
            self._record(value, None)
        if loop.bounds:
            start, _, step = map(self._factor, loop.bounds)
            counted = counter(*(self[x] for x in loop.bounds))
            self._record(loop.regions[0].params[0], counted, min(start, step))
        # Only an i64 gains from a range, by being narrowed.
        slots = [slot for slot, value in enumerate(loop.initial) if value.dtype is i64]
        settled = len(self._known)
        drifts = [self._drifts.of_loop(loop, slot) for slot in slots]
        while len(self._known) > settled:  # these assumed nothing of the carried values
            self._known.popitem()
        for slot, drift in zip(slots, drifts, strict=True):
            interval = drift.applied_to(self[loop.initial[slot]])
            self._record(loop.carried[slot], interval)
            self._record(loop.results[slot], interval)

    def _record(self, value: Value, interval: Interval | None, factor: int = 1) -> None:
        dtype = value.dtype
        known = interval if interval and interval.fits(dtype) else whole(dtype)
        if factor > 1:
            self._factors[value] = factor
            low = known.low + -known.low % factor  # rounded up to a multiple
            high = known.high - known.high % factor
            known = Interval(low, high) if low <= high else known
        self._known[value] = known

    def _factor(self, value: Value) -> int:
        if isinstance(value, Const):
            lowest_bit = int(value.number) & -int(value.number)
            return lowest_bit or _FACTOR_OF_ZERO
        return self._factors.get(value, 1)

    def _factor_of_result(self, op: Op) -> int:
        """Wrapping changes no low bit, so these rules hold whether or not the result wraps."""
        rule = _FACTOR_RULES.get(op.kind)
        if rule is None or not all(x.dtype.is_integer for x in (*op.operands, *op.results)):
            return 1
        if op.kind is ops.SHL and isinstance(count := op.operands[1], Const):
            return self._factor(op.operands[0]) << int(count.number) % op.results[0].dtype.bits
        return min(rule(*map(self._factor, op.operands)), _FACTOR_OF_ZERO)

    def _interval(self, op: Op) -> Interval | None:
        """The interval of an operation's exact result, before any wrapping, if one is known."""
        kind, function = op.kind, self._function
        if kind in RULES:
            if op.operands[0].dtype.is_float:
                return None
            operands = [self[operand] for operand in op.operands]
            if kind in (ops.SHL, ops.SHR):
                bits, amount = op.results[0].dtype.bits, operands[1]
                if amount.low < 0 or amount.high >= bits:  # the count is taken modulo the width
                    operands[1] = hull(0, bits - 1)
            if kind is ops.MOD:
                return machine_remainder(*operands)
            return RULES[kind](*operands)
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
            ops.BALLOT: 1 << op.attrs.get("width", function.target.subgroup_size),
            ops.MISALIGNMENT: VECTOR_BYTES,
        }
        return Interval(0, counts[kind] - 1) if kind in counts else None
