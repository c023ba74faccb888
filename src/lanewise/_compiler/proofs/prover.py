"""Showing that a polynomial is at least zero, by eliminating its symbols one at a time.

Each step replaces a symbol with a bound on it, as in Fourier and Motzkin's method, and tries
another bound if that leads nowhere. For `x[i]` under `if i < n`, with `i = 256 * b + t`:

    the goal                       len(x) - 1 - 256 * b - t
    t by the branch                len(x) - n
    or t by 255, b by the grid     len(x) - 256 * grid

Some symbols are *given*: a test that comes earlier can read them. What is left of a goal when all
the others are gone is a *premise*. Here the host tests that either of those two is at least zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from lanewise._compiler.ir import Const, Op, Param, Undef, Value, ops
from lanewise._compiler.proofs.conditions import (
    COMPARISONS,
    Places,
    Scope,
    alternatives,
    order_margin,
    without_not,
)
from lanewise._compiler.proofs.polynomials import Polynomial, Symbol
from lanewise._compiler.proofs.symbols import MAX_DEGREE, Fact, Symbols

Premise: TypeAlias = tuple[Polynomial, ...]  # it holds if any of these is at least zero
Proof: TypeAlias = tuple[Premise, ...]  # it is valid if all of these hold
PROVED: Proof = ()

_MAX_COEFFICIENT = 1 << 56
_MAX_TERMS = 32
_MAX_STEPS = 120  # for one goal
_MAX_PREMISES = 6
_MAX_ALTERNATIVES = 3
_MAX_NESTED_INDUCTIONS = 3
_MAX_HELPING_INDUCTIONS = 24  # in all, for one other
_MAX_CONDITION_DEPTH = 8
# No launch is likely to meet a premise that comes from a wider interval, such as all of i32.
_WIDEST_TELLING_EDGE = 1 << 16


def both(*proofs: Proof | None) -> Proof | None:
    premises: dict[Premise, None] = {}
    for proof in proofs:
        if proof is None:
            return None
        premises |= dict.fromkeys(proof)
    return tuple(premises)


def _is_small(polynomial: Polynomial) -> bool:
    """Whether a test can work it out in 64 bits."""
    terms = polynomial.terms
    is_short = polynomial.degree <= MAX_DEGREE and len(terms) <= _MAX_TERMS
    return is_short and all(abs(coefficient) <= _MAX_COEFFICIENT for coefficient in terms.values())


def _sign(polynomial: Polynomial) -> int:
    """The sign that a polynomial has when its symbols are large, or 0 if that is unclear."""
    coefficients = [c for x, c in polynomial.terms.items() if x] or [polynomial.constant]
    return 1 if min(coefficients) > 0 else -1 if max(coefficients) < 0 else 0


class Prover:
    """Finds proofs whose premises mention only the grid's size and values that `is_given` accepts.

    With None for that, proofs have no premises. `inductor` proves what holds on every iteration of
    a loop, and so must be given nothing that a loop changes; by default this prover does.
    """

    def __init__(
        self,
        symbols: Symbols,
        places: Places,
        is_given: Callable[[Value], bool] | None,
        inductor: Prover | None = None,
    ) -> None:
        self.symbols, self.places = symbols, places
        self._accepts = is_given
        self._is_given = cache(self._can_be_tested)
        self._inductor = inductor or self
        self._steps = self._helping = 0
        self._hypotheses: set[Polynomial] = set()
        self._inductions: dict[Polynomial, Proof | None] = {}
        self._tightened = cache(self._tighten)

    def _can_be_tested(self, symbol: Symbol) -> bool:
        if self._accepts is None or not self.symbols.is_made_of(symbol, self._accepts):
            return False
        quotient = self.symbols.meanings[symbol].quotient
        if quotient is None:
            return True
        dividend, divisor = quotient
        parts_can = all(map(self._is_given, dividend.symbols))
        return parts_can and _is_small(dividend) and divisor <= _MAX_COEFFICIENT

    def at_least_zero(self, goal: Polynomial, scope: Scope) -> Proof | None:
        outer, self._steps = self._steps, _MAX_STEPS
        proof = self._search(goal, scope, ())
        self._steps = outer
        return proof

    def all_at_least_zero(
        self, goals: Iterable[Polynomial], scope: Scope
    ) -> dict[Polynomial, Proof | None]:
        """Goals that differ by a constant, as unrolled ones do, share the hardest one's proof."""
        families: dict[Polynomial, list[Polynomial]] = {}
        for goal in dict.fromkeys(goals):
            families.setdefault(goal - goal.constant, []).append(goal)
        proofs: dict[Polynomial, Proof | None] = {}
        for family in families.values():
            family.sort(key=lambda goal: goal.constant)
            proof = self.at_least_zero(family[0], scope)
            proofs |= dict.fromkeys(family, proof)
            for goal in family[:0:-1] if proof is None else ():
                proofs[goal] = self.at_least_zero(goal, scope)
                if proofs[goal] is None:
                    break
        return proofs

    def nonzero(self, value: Value, scope: Scope) -> Proof | None:
        """A proof that an integer is not zero, or that a bool is true."""
        if value.dtype.is_integer:
            return self._differs(self.symbols[value], scope)
        return self._holds(value, True, scope, _MAX_CONDITION_DEPTH)

    def _either(self, a: Proof | None, b: Proof | None) -> Proof | None:
        if a is None or b is None:
            return b if a is None else a
        if len(a) * len(b) > _MAX_PREMISES:
            return a
        return tuple(dict.fromkeys(self._weakest(x + y) for x in a for y in b))

    def _weakest(self, margins: Premise) -> Premise:
        """Leave out each margin that is never above another, such as `n - 8` beside `n - 4`."""
        kept: list[Polynomial] = []
        for margin in margins:
            gaps = [(other - margin).interval(self.symbols.intervals) for other in kept]
            if all(gap.low < 0 for gap in gaps):
                kept = [x for x, gap in zip(kept, gaps, strict=True) if gap.high > 0] + [margin]
        return tuple(kept[:_MAX_ALTERNATIVES])

    def _differs(self, gap: Polynomial, scope: Scope) -> Proof | None:
        above = self.at_least_zero(gap - 1, scope)
        return (
            above if above == PROVED else self._either(above, self.at_least_zero(-gap - 1, scope))
        )

    def _holds(self, condition: Value, truth: bool, scope: Scope, depth: int) -> Proof | None:
        condition, truth = without_not(condition, truth)
        op, symbols = condition.op, self.symbols
        if isinstance(condition, Const):
            return (
                PROVED if condition.number == truth and not isinstance(condition, Undef) else None
            )
        if op is None or not depth:
            return None
        if op.kind in COMPARISONS and op.operands[0].dtype.is_integer:
            if op.kind in (ops.LT, ops.LE):
                return self.at_least_zero(order_margin(symbols, op, truth), scope)
            gap = symbols[op.operands[0]] - symbols[op.operands[1]]
            if truth != (op.kind is ops.EQ):
                return self._differs(gap, scope)
            return both(self.at_least_zero(gap, scope), self.at_least_zero(-gap, scope))
        if op.kind in (ops.AND, ops.OR):
            a, b = (self._holds(x, truth, scope, depth - 1) for x in op.operands)
            return both(a, b) if truth == (op.kind is ops.AND) else self._either(a, b)
        if not (found := alternatives(condition)):
            return None
        chooser, then, otherwise = found
        if chooser is then or chooser is otherwise:  # this is Python's `or` or `and`
            other = otherwise if chooser is then else then
            a = self._holds(chooser, truth, scope, depth - 1)
            b = self._holds(other, truth, scope.where(chooser, other is then), depth - 1)
            return self._either(a, b) if truth == (chooser is then) else both(a, b)
        arms = (then, scope.where(chooser)), (otherwise, scope.where(chooser, False))
        return both(*(self._holds(value, truth, inner, depth - 1) for value, inner in arms))

    # The search. `used` has the margins that led to the present goal, which may not serve again.

    def _search(self, goal: Polynomial, scope: Scope, used: Sequence[Polynomial]) -> Proof | None:
        low, high = goal.interval(self.symbols.intervals)
        if low >= 0:
            return PROVED
        self._steps -= 1
        if high < 0 or self._steps < 0:
            return None
        symbol = max([x for x in goal.symbols if not self._is_given(x)], default=None)
        if symbol is None:
            return self._as_premise(goal, scope, used)
        best = None
        for proof in self._attempts(goal, symbol, scope, used):
            best = self._either(best, proof)
            if best == PROVED:
                break
        return best

    def _all(
        self, goals: Iterable[Polynomial], scope: Scope, used: Sequence[Polynomial]
    ) -> Proof | None:
        proof: Proof | None = PROVED
        for goal in goals:
            proof = both(proof, self._search(goal, scope, used))
            if proof is None or len(proof) > _MAX_PREMISES:
                return None
        return proof

    def _as_premise(
        self, goal: Polynomial, scope: Scope, used: Sequence[Polynomial]
    ) -> Proof | None:
        symbols, intervals = goal.symbols, self.symbols.intervals
        # Some, such as `2 * (n // 2) <= n`, follow from what a quotient is.
        if (
            symbols
            and self.symbols.meanings[last := max(symbols)].quotient
            and PROVED in self._attempts(goal, last, scope, used)
        ):
            return PROVED
        goal = goal.divided((goal - goal.constant).content)
        for margin in scope.margins:
            if (
                not symbols.isdisjoint(margin.symbols)
                and (goal - margin).interval(intervals)[0] >= 0
            ):
                return PROVED
        are_arguments = all(isinstance(self.symbols.meanings[x].value, Param) for x in symbols)
        if are_arguments and goal.interval(intervals).high <= 1:
            return None  # only an array of under two elements would meet it
        goal -= max(goal.constant - _MAX_COEFFICIENT, 0)  # which asks for more, and so is safe
        return ((goal,),) if _is_small(goal) else None

    def _attempts(
        self, goal: Polynomial, symbol: Symbol, scope: Scope, used: Sequence[Polynomial]
    ) -> Iterator[Proof | None]:
        """Try each way of getting rid of `symbol`."""
        meaning, factor = self.symbols.meanings[symbol], goal.cofactor(symbol)
        sign = _sign(factor) if factor else 0
        if factor and sign:
            weight = factor * sign
            facts = [Fact(x) for margin in scope.margins for x in self._tightened(margin)]
            for fact in (*facts, *meaning.facts):
                if fact.margin not in used:
                    yield self._eliminate(goal, symbol, weight, sign, fact, scope, used)
            edge = self.symbols.intervals[symbol][sign < 0]
            at_edge = goal - factor * (Polynomial.of_symbol(symbol) - edge)
            proof = self._all([weight, at_edge], scope, used)
            if proof == PROVED or abs(edge) <= _WIDEST_TELLING_EDGE:
                yield proof
            for margin, validity in self._inductor._invariants(symbol, sign):
                if used.count(margin) < 2:  # `low + high` needs the bound on `high` for both
                    step = self._eliminate(goal, symbol, weight, sign, Fact(margin), scope, used)
                    yield both(validity, step)
            yield self._inductor._by_induction(goal, symbol)
        if meaning.cases:
            yield self._by_cases(goal, symbol, scope, used)

    def _eliminate(
        self,
        goal: Polynomial,
        symbol: Symbol,
        weight: Polynomial,
        sign: int,
        fact: Fact,
        scope: Scope,
        used: Sequence[Polynomial],
    ) -> Proof | None:
        """Take from `goal`, which has `sign * weight` times the symbol, a multiple of a fact."""
        factor = fact.margin.cofactor(symbol)
        if not factor or _sign(factor) != sign:
            return None
        scale = factor * sign
        if scale.number is not None and weight.content % scale.number == 0:
            rest = goal - fact.margin * weight.divided(scale.number)
        else:  # an integer is at least zero if a positive multiple of its successor is positive
            rest = (goal + 1) * scale - fact.margin * weight - 1
        if rest.degree > MAX_DEGREE + 1:
            return None
        return self._all([weight, scale - 1, *fact.provided, rest], scope, (*used, fact.margin))

    def _by_cases(
        self, goal: Polynomial, symbol: Symbol, scope: Scope, used: Sequence[Polynomial]
    ) -> Proof | None:
        proof: Proof | None = PROVED
        for value, condition, truth in self.symbols.meanings[symbol].cases:
            inner = scope.where(condition, truth) if condition else scope
            proof = both(proof, self._search(goal.substituted({symbol: value}), inner, used))
            if proof is None:
                break
        return proof

    def _tighten(self, margin: Polynomial) -> Sequence[Polynomial]:
        """Use that symbols are integers: if `4 * k <= n`, then `4 * k <= 4 * (n // 4)`."""
        varying = margin.part(lambda monomial, _: not all(map(self._is_given, monomial)))
        stride, given = varying.content, margin - varying
        if stride <= 1:
            return [margin] * stride
        multiples = (
            coefficient * math.prod(map(self.symbols.multiple_of, monomial))
            for monomial, coefficient in given.terms.items()
            if monomial
        )
        if math.gcd(stride, *multiples) == stride:
            return [margin - given.constant % stride]
        return [margin, varying + self.symbols.quotient(given, stride) * stride]

    # Loops' variables

    def _as_carried(self, symbol: Symbol) -> tuple[Op, Polynomial, Polynomial] | None:
        """The loop that carries `symbol`, with the first value and each following one."""
        variable = self.symbols.meanings[symbol].value
        loop = variable.made_by(ops.LOOP) if variable else None
        if loop is None or variable not in loop.carried:
            return None
        slot = loop.carried.index(variable)
        first, following = loop.initial[slot], loop.regions[0].yields[1 + slot]
        return loop, self.symbols[first], self.symbols[following]

    def _invariants(self, symbol: Symbol, sign: int) -> Iterator[tuple[Polynomial, Proof]]:
        """If a loop carries `symbol`, margins that bound it from below (`sign` is 1) or above."""
        if not (carried := self._as_carried(symbol)):
            return
        (loop, first, following), symbols = carried, self.symbols
        body, present = loop.regions[0], Polynomial.of_symbol(symbol)
        if loop.bounds and (stride := symbols[loop.bounds[2]].number):
            change = following - present
            if all(self.places.is_fixed_in(x, loop) for x in change.symbols):
                trips = (symbols[body.params[0]] - symbols[loop.bounds[0]]).divided(stride)
                yield (present - first - change * trips) * sign, PROVED
                return
        margin = (present - first) * sign
        if (proof := self._by_induction(margin, symbol)) is not None:
            yield margin, proof

    def _by_induction(self, margin: Polynomial, symbol: Symbol) -> Proof | None:
        """Prove that `margin` is at least zero on every iteration of the loop of `symbol`."""
        if margin in self._hypotheses:
            return PROVED
        if margin in self._inductions or len(self._hypotheses) >= _MAX_NESTED_INDUCTIONS:
            return self._inductions.get(margin)
        if not (carried := self._as_carried(symbol)):
            return None
        (loop, first, following), places = carried, self.places
        if not all(places.is_fixed_in(x, loop) for x in margin.symbols - {symbol}):
            return None
        self._helping = self._helping + 1 if self._hypotheses else 0
        if self._helping > _MAX_HELPING_INDUCTIONS:
            return None
        proof = self.at_least_zero(margin.substituted({symbol: first}), places.around[loop])
        if proof is not None:
            body = loop.regions[0]
            repeating = places.scopes[body].where(body.yields[0])
            assumed = Scope(self.symbols, repeating, lambda: [margin])
            self._hypotheses.add(margin)
            step = self.at_least_zero(margin.substituted({symbol: following}), assumed)
            self._hypotheses.remove(margin)
            proof = both(proof, step)
        if proof is None or not self._hypotheses:  # otherwise it rests on one that may fail
            self._inductions[margin] = proof
        return proof
