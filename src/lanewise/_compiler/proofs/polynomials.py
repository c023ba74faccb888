"""Polynomials with integer coefficients, which never wrap."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from lanewise._compiler.ir.intervals import Interval

Symbol: TypeAlias = int  # an unknown integer, numbered after those that it is made from
Monomial: TypeAlias = tuple[Symbol, ...]  # a product, in rising order; the empty one is 1


class Polynomial:
    """A sum of products of symbols. `3 * x * y + 5` has the terms `{(x, y): 3, (): 5}`."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms  # no coefficient is zero
        self._hash = 0

    @staticmethod
    def of_number(number: int) -> Polynomial:
        return Polynomial({(): number} if number else {})

    @staticmethod
    def of_symbol(symbol: Symbol) -> Polynomial:
        return Polynomial({(symbol,): 1})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, 1)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self._plus(other, -1)

    def _plus(self, other: Polynomial | int, sign: int) -> Polynomial:
        terms = dict(self.terms)
        added = (((), other),) if isinstance(other, int) else other.terms.items()
        for monomial, coefficient in added:
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        factor = other if isinstance(other, int) else other.number
        if factor == 1:
            return self
        if factor is not None:
            return Polynomial({x: c * factor for x, c in self.terms.items() if factor})
        assert isinstance(other, Polynomial)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Polynomial({x: c for x, c in terms.items() if c})

    @property
    def constant(self) -> int:
        """The term that has no symbol."""
        return self.terms.get((), 0)

    @property
    def number(self) -> int | None:
        """The value, if there is no symbol at all."""
        return self.constant if len(self.terms) == (() in self.terms) else None

    @property
    def symbols(self) -> set[Symbol]:
        return {symbol for monomial in self.terms for symbol in monomial}

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    @property
    def content(self) -> int:
        """The greatest common divisor of the coefficients."""
        return math.gcd(*self.terms.values())

    def part(self, keeps: Callable[[Monomial, int], bool]) -> Polynomial:
        """The terms for which `keeps(monomial, coefficient)` holds."""
        return Polynomial({x: c for x, c in self.terms.items() if keeps(x, c)})

    def divided(self, divisor: int) -> Polynomial:
        """The quotient, rounded down. `divisor` must divide every coefficient but the constant."""
        return Polynomial({x: c // divisor for x, c in self.terms.items() if c // divisor})

    def cofactor(self, symbol: Symbol) -> Polynomial | None:
        """What `symbol` is multiplied by, or None if it is squared. In `x * y - x`, x has y - 1."""
        terms = {}
        for monomial, coefficient in self.terms.items():
            if symbol in monomial:
                if monomial.count(symbol) > 1:
                    return None
                terms[tuple([x for x in monomial if x != symbol])] = coefficient
        return Polynomial(terms)

    def substituted(self, replacements: Mapping[Symbol, Polynomial]) -> Polynomial:
        total = self.part(lambda monomial, _: replacements.keys().isdisjoint(monomial))
        for monomial, coefficient in (self - total).terms.items():
            product = Polynomial.of_number(coefficient)
            for symbol in monomial:
                product *= replacements.get(symbol, Polynomial.of_symbol(symbol))
            total += product
        return total

    def interval(self, intervals: Sequence[Interval]) -> Interval:
        """Where the value lies, given where each symbol does."""
        lowest = highest = 0
        for monomial, coefficient in self.terms.items():
            low = high = coefficient
            for symbol in monomial:
                a, b = intervals[symbol]
                corners = low * a, low * b, high * a, high * b
                low, high = min(corners), max(corners)
            lowest += low
            highest += high
        return Interval(lowest, highest)
