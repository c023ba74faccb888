"""Settling a loop's checks with one test before it, where its bounds come from memory.

for k in range(starts[row], starts[row + 1]):     starts[row] >= 0
    total += values[k]                            and starts[row + 1] <= len(values)
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cache, reduce
from operator import and_, or_
from typing import NamedTuple

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import TRUE, Builder, Const, Level, Op, Term, Value, ops
from lanewise._compiler.proofs.obligations import Obligation, Obligations
from lanewise._compiler.proofs.polynomials import Polynomial, Symbol
from lanewise._compiler.proofs.prover import Premise, Proof, Prover, both
from lanewise._compiler.proofs.symbols import Symbols
from lanewise._dtypes import i64

# A check takes about five instructions. In a larger body than this, copying the loop gains little.
_MAX_OPERATIONS_PER_CHECK = 150


class LoopTest(NamedTuple):
    proof: Proof
    settles: Collection[Obligation]


def find_loop_tests(obligations: Obligations, left: Collection[Obligation]) -> dict[Op, LoopTest]:
    """Only innermost loops get a test, so that no operation is copied more than once."""
    function, symbols, places = obligations.function, obligations.symbols, obligations.places
    lanes = cache(lambda: Lanes(function))
    tests = {}
    for loop in (op for op in places.around if op.kind is ops.LOOP and left):
        body = [*loop.regions[0].walk()]
        inside = dict.fromkeys(x for op in body for x in obligations.by_op.get(op, ()) if x in left)
        if not inside or any(op.kind is ops.LOOP for op in body):
            continue
        # Threads that must stay together must choose the same copy. On the CPU, so must lanes.
        level = Level.VARYING if function.target.is_gpu else Level.SUBGROUP
        level = min([level, *(op.convergence for op in body if op.convergence is not None)])

        def is_given(value: Value, loop: Op = loop, level: Level = level) -> bool:
            if not places.is_available(value, loop) or not symbols.ranges[value].fits(i64):
                return False
            return level is Level.VARYING or lanes()[value].level <= level

        prover = Prover(symbols, places, is_given, obligations.prover)
        proofs = {x: x.prove(prover) for x in inside}
        settles = {x: p for x, p in proofs.items() if p is not None and _is_computable(p, symbols)}
        if len(body) <= _MAX_OPERATIONS_PER_CHECK * len(settles):
            tests[loop] = LoopTest(both(*settles.values()) or (), settles)
    return tests


def _sides(margin: Polynomial) -> tuple[Polynomial, Polynomial]:
    """`margin >= 0` as `a <= b`, so that comparing two i64 needs no difference, which may wrap."""
    larger = margin.part(lambda monomial, coefficient: bool(monomial) and coefficient > 0)
    return larger - margin, larger


def _is_computable(proof: Proof, symbols: Symbols) -> bool:
    """Whether `emit_test` gives the true answer. Sums may wrap on the way, but not at the end."""

    def fits(polynomial: Polynomial) -> bool:
        quotients = (symbols.meanings[symbol].quotient for symbol in polynomial.symbols)
        parts_fit = all(fits(x[0]) and x[1] <= i64.max for x in quotients if x)
        return parts_fit and polynomial.interval(symbols.intervals).fits(i64)

    return all(fits(side) for premise in proof for margin in premise for side in _sides(margin))


def emit_test(
    proof: Proof,
    symbols: Symbols,
    builder: Builder,
    new: Callable[[Iterable[Value]], list[Value]],
) -> Value:
    """Whether a proof's premises hold. `new` gives the builder's copies of the old values."""

    def of_symbol(symbol: Symbol) -> Term:
        meaning = symbols.meanings[symbol]
        if meaning.quotient:
            return total(meaning.quotient[0]) // meaning.quotient[1]
        if meaning.value is None:
            value = builder.value(ops.GRID_SIZE, axis=meaning.grid_axis or 0)
        elif op := meaning.value.made_by(*ops.IDS):
            (value,) = builder.emit(op.kind, (), op.attrs)
        else:
            (value,) = new([meaning.value])
        return builder.term(value).cast(i64)

    def total(polynomial: Polynomial) -> Term:
        result = builder.term(Const(i64, 0))
        for monomial, coefficient in polynomial.terms.items():
            product = builder.term(Const(i64, coefficient))
            for symbol in monomial:
                product *= of_symbol(symbol)
            result += product
        return result

    def holds(margin: Polynomial) -> Term:
        smaller, larger = _sides(margin)
        return total(smaller) <= total(larger)

    def worth_testing(premise: Premise) -> Premise:
        """Where `stop <= len(a)` will do, finding the last counter costs more than it saves."""
        plain = [x for x in premise if not any(symbols.meanings[s].quotient for s in x.symbols)]
        return tuple(plain) if any(x.constant >= 0 for x in plain) else premise

    premises = (reduce(or_, map(holds, worth_testing(premise))) for premise in proof)
    return reduce(and_, premises, builder.term(TRUE)).value
