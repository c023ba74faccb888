"""Writing each integer of a function as a polynomial, exactly.

Sums and products that cannot wrap are multiplied out. Anything else becomes a symbol, with what
is known of it:

    i = block.id() * 256 + block.thread_id()     256 * b + t     where b <= grid - 1
    q = n // 3                                   q               where 3 * q <= n <= 3 * q + 2
    for k in range(i, n, 4):                     256 * b + t + 4 * strides
    m = min(k, q)                                m               which is k or q, and at most each
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise._compiler.analysis import Ranges
from lanewise._compiler.analysis.demand import derive
from lanewise._compiler.ir import Const, Function, Kind, Op, Param, Undef, Value, ops
from lanewise._compiler.ir.intervals import Interval
from lanewise._compiler.proofs.polynomials import Polynomial, Symbol
from lanewise._dtypes import i32

MAX_DEGREE = 3
_MAX_TERMS = 16  # a longer sum becomes a symbol, or unrolled code would take quadratic time


class Fact(NamedTuple):
    """`margin` is at least zero, provided that each of `provided` is."""

    margin: Polynomial
    provided: tuple[Polynomial, ...] = ()


class Case(NamedTuple):
    """One of the values that a symbol may have: this one, where `condition` is `truth`."""

    value: Polynomial
    condition: Value | None = None
    truth: bool = True


@dataclass
class Meaning:
    """What is known of a symbol wherever it is used, besides its interval."""

    value: Value | None = None  # the value that it equals, if the function has one
    facts: Sequence[Fact] = ()
    cases: Sequence[Case] = ()
    quotient: tuple[Polynomial, int] | None = None  # it is the first over the second, rounded down
    grid_axis: int | None = None  # it is the grid's size along this axis


def _inputs(op: Op) -> Iterable[Value]:
    """The integers whose polynomials must be known before those of `op`'s own values."""
    if op.kind is ops.LOOP:
        sources = op.operands
    elif op.kind is ops.IF:
        sources = [*op.regions[0].yields, *op.regions[1].yields]
    else:
        sources = op.operands if op.kind in _RULES else ()
    return [value for value in sources if value.dtype.is_integer]


class Symbols:
    """`symbols[value]` is a polynomial that equals the integer `value`."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.ranges = Ranges(function)
        self.intervals: list[Interval] = []  # by symbol
        self.meanings: list[Meaning] = []  # by symbol
        self._known: dict[Value, Polynomial] = {}
        self._named: dict[Hashable, Polynomial] = {}  # symbols that several values may share

    def __getitem__(self, value: Value) -> Polynomial:
        if value not in self._known:
            if value.op is not None:
                derive(value, self._known, _inputs, self._visit)
            elif isinstance(value, Const):
                self._known[value] = Polynomial.of_number(value.number)
            else:
                self._known[value] = self._symbol_for(value)[0]
        return self._known[value]

    def is_made_of(self, symbol: Symbol, accepts: Callable[[Value], bool]) -> bool:
        """Whether a symbol can be computed from the grid's size and values that pass a test."""
        meaning = self.meanings[symbol]
        if meaning.quotient:
            return all(self.is_made_of(x, accepts) for x in meaning.quotient[0].symbols)
        return meaning.value is None or accepts(meaning.value)

    def multiple_of(self, symbol: Symbol) -> int:
        """A number that divides the symbol."""
        value = self.meanings[symbol].value
        return value.multiple_of if isinstance(value, Param) else 1

    def quotient(self, dividend: Polynomial, divisor: int) -> Polynomial:
        """`dividend // divisor`. For `(8 * x + y) // 4`, that is `2 * x` and a new symbol."""
        whole = dividend.part(lambda _, coefficient: coefficient % divisor == 0)
        rest = dividend - whole
        low, high = (edge // divisor for edge in rest.interval(self.intervals))
        if low == high:
            return whole.divided(divisor) + low
        if (rest, divisor) not in self._named:
            symbol, meaning = self._new(Interval(low, high))
            remainder = rest - symbol * divisor
            meaning.facts = Fact(remainder), Fact(-remainder + (divisor - 1))
            meaning.quotient = rest, divisor
            self._named[rest, divisor] = symbol
        return whole.divided(divisor) + self._named[rest, divisor]

    def _new(self, interval: Interval) -> tuple[Polynomial, Meaning]:
        self.intervals.append(interval)
        self.meanings.append(Meaning())
        return Polynomial.of_symbol(len(self.meanings) - 1), self.meanings[-1]

    def _symbol_for(self, value: Value) -> tuple[Polynomial, Meaning]:
        symbol, meaning = self._new(self.ranges[value])
        meaning.value = value
        return symbol, meaning

    def _visit(self, op: Op) -> None:
        known = self._known
        if op.kind is ops.LOOP and op.bounds:
            known[op.regions[0].params[0]] = self._counter(op)
        defined = [*op.results, *op.carried] if op.kind is ops.LOOP else op.results
        for position, value in enumerate(defined):
            if not value.dtype.is_integer:
                continue
            if op.kind is ops.IF:
                arms = (arm.yields[position] for arm in op.regions)
                known[value] = self._choice(value, op.operands[0], *arms)
            elif op.kind in _RULES and all(not x.dtype.is_float for x in op.operands):
                known[value] = _RULES[op.kind](self, op)
            else:
                known[value] = self._symbol_for(value)[0]

    def _counter(self, loop: Op) -> Polynomial:
        """A counter is its start plus a multiple of whatever is known to divide its step."""
        counter = loop.regions[0].params[0]
        start, _, step = (self[bound] for bound in loop.bounds)
        (lowest, highest), steps = self.ranges[counter], self.ranges[loop.bounds[2]]
        starts, stride = self.ranges[loop.bounds[0]], step.content
        plain, _ = self._symbol_for(counter)
        if not stride or steps.low < 0 < steps.high:
            return plain
        sign = 1 if steps.low >= 0 else -1
        distance = highest - starts.low if sign > 0 else starts.high - lowest
        strides, meaning = self._new(Interval(0, max(distance, 0) // stride))
        meaning.quotient = (plain - start) * sign, stride
        return start + strides * (sign * stride)

    def _choice(self, result: Value, condition: Value, a: Value, b: Value) -> Polynomial:
        if isinstance(a, Undef) or isinstance(b, Undef):
            return self[b if isinstance(a, Undef) else a]
        cases = Case(self[a], condition, True), Case(self[b], condition, False)
        if cases[0].value == cases[1].value:
            return cases[0].value
        symbol, meaning = self._symbol_for(result)
        meaning.cases = cases
        return symbol

    # One rule for each kind of operation

    def _select(self, op: Op) -> Polynomial:
        return self._choice(op.results[0], *op.operands)

    def _id(self, op: Op) -> Polynomial:
        axis = op.attrs.get("axis", 0)
        if op.kind is ops.GRID_SIZE:
            return self._grid_size(axis)
        if (op.kind, axis) not in self._named:
            last = self._grid_size(axis) - 1 if op.kind is ops.BLOCK_ID else None
            symbol, meaning = self._symbol_for(op.results[0])
            meaning.facts = () if last is None else (Fact(last - symbol),)
            self._named[op.kind, axis] = symbol
        return self._named[op.kind, axis]

    def _grid_size(self, axis: int) -> Polynomial:
        if (ops.GRID_SIZE, axis) not in self._named:
            symbol, meaning = self._new(Interval(1, min(self.function.max_grid[axis], i32.max)))
            meaning.grid_axis = axis
            self._named[ops.GRID_SIZE, axis] = symbol
        return self._named[ops.GRID_SIZE, axis]

    def _arithmetic(self, op: Op) -> Polynomial:
        """An operation that is a polynomial in its operands, unless it wraps."""
        (result,) = op.results
        exact = self._unwrapped(op)
        if exact is None or exact.degree > MAX_DEGREE or len(exact.terms) > _MAX_TERMS:
            return self._symbol_for(result)[0]
        if not self.ranges.may_wrap(op) or exact.interval(self.intervals).fits(result.dtype):
            return exact
        # Wrapping at the top can only lower a number, and wrapping at the bottom only raise one.
        symbol, meaning = self._symbol_for(result)
        meaning.facts = (
            Fact(exact - symbol, (exact - result.dtype.min,)),
            Fact(symbol - exact, (-exact + result.dtype.max,)),
        )
        return symbol

    def _unwrapped(self, op: Op) -> Polynomial | None:
        if not op.operands[0].dtype.is_integer:
            return None
        a, b = self[op.operands[0]], self[op.operands[-1]]
        if op.kind is ops.SHL:
            return None if b.number is None else a * (1 << b.number % op.results[0].dtype.bits)
        return _EXACT[op.kind](a, b)

    def _division(self, op: Op) -> Polynomial:
        (result,), (a, b) = op.results, map(self.__getitem__, op.operands)
        divisor = b.number
        if op.kind is ops.SHR and divisor is not None:
            divisor = 1 << divisor % result.dtype.bits
        if divisor is not None and divisor > 0:
            return self.quotient(a, divisor)
        symbol, meaning = self._symbol_for(result)
        if op.kind is ops.SHR:
            meaning.facts = Fact(a - symbol, (a,)), Fact(symbol, (a,))
        else:
            remainder, positive = a - symbol * b, (b - 1,)
            meaning.facts = Fact(remainder, positive), Fact(b - remainder - 1, positive)
        return symbol

    def _remainder(self, op: Op) -> Polynomial:
        a, b = map(self.__getitem__, op.operands)
        if b.number is not None and b.number > 0:
            return self._modulo(a, b.number)
        symbol, meaning = self._symbol_for(op.results[0])
        positive = (b - 1,)
        meaning.facts = Fact(symbol, positive), Fact(b - symbol - 1, positive)
        return symbol

    def _modulo(self, dividend: Polynomial, divisor: int) -> Polynomial:
        """`dividend % divisor`. For `4 * x % 32`, that is four times a symbol from 0 to 7."""
        common = math.gcd(dividend.content, divisor)
        dividend, divisor = dividend.divided(common), divisor // common
        exact = dividend - self.quotient(dividend, divisor) * divisor
        low, high = exact.interval(self.intervals)
        if low >= 0 and high < divisor:
            return exact * common
        if exact not in self._named:
            symbol, meaning = self._new(Interval(0, divisor - 1))
            meaning.facts = Fact(exact - symbol), Fact(symbol - exact)
            meaning.quotient = exact, 1
            self._named[exact] = symbol
        return self._named[exact] * common

    def _and(self, op: Op) -> Polynomial:
        a, b = map(self.__getitem__, op.operands)
        for x, mask in ((a, b.number), (b, a.number)):
            if mask is not None and mask > 0 and (mask + 1).bit_count() == 1:
                return self._modulo(x, mask + 1)
            if mask is not None and mask < 0 and mask.bit_count() == 1:
                return self.quotient(x, -mask) * -mask
        symbol, meaning = self._symbol_for(op.results[0])
        meaning.facts = [Fact(margin, (x,)) for x in (a, b) for margin in (symbol, x - symbol)]
        return symbol

    def _low_bits_changed(self, op: Op) -> Polynomial:
        """An `or` or a `xor` with a small operand leaves the other's high bits as they are."""
        small, other = sorted(op.operands, key=lambda x: self.ranges[x].high)
        low, high = self.ranges[small]
        span = 1 << high.bit_length()
        base = self.quotient(self[other], span) * span if low >= 0 else None
        symbol, meaning = self._symbol_for(op.results[0])
        if base is not None:
            meaning.facts = Fact(symbol - base), Fact(base - symbol + (span - 1))
        return symbol

    def _extreme(self, op: Op) -> Polynomial:
        sides = [self[x] for x in op.operands]
        symbol, meaning = self._symbol_for(op.results[0])
        meaning.facts = [Fact(x - symbol if op.kind is ops.MIN else symbol - x) for x in sides]
        meaning.cases = [*map(Case, sides)]
        return symbol


_EXACT: dict[Kind, Callable[[Polynomial, Polynomial], Polynomial]] = {
    ops.ADD: lambda a, b: a + b,
    ops.SUB: lambda a, b: a - b,
    ops.MUL: lambda a, b: a * b,
    ops.NEG: lambda a, _: -a,
    ops.CAST: lambda a, _: a,
}
_RULES: dict[Kind, Callable[[Symbols, Op], Polynomial]] = {
    **dict.fromkeys((*_EXACT, ops.SHL), Symbols._arithmetic),
    **dict.fromkeys((ops.FLOORDIV, ops.SHR), Symbols._division),
    **dict.fromkeys((ops.OR, ops.XOR), Symbols._low_bits_changed),
    **dict.fromkeys((ops.MIN, ops.MAX), Symbols._extreme),
    **dict.fromkeys((ops.THREAD_ID, ops.BLOCK_ID, ops.GRID_SIZE), Symbols._id),
    **dict.fromkeys((ops.LANE_ID, ops.SUBGROUP_ID), Symbols._id),
    ops.MOD: Symbols._remainder,
    ops.AND: Symbols._and,
    ops.SELECT: Symbols._select,
}
