"""Showing that a loop ends in reasonable time, whatever values it starts from."""

from __future__ import annotations

from lanewise._compiler.ir import Function, Op
from lanewise._compiler.proofs.conditions import Places, implied
from lanewise._compiler.proofs.polynomials import Polynomial
from lanewise._compiler.proofs.prover import PROVED, Prover
from lanewise._compiler.proofs.symbols import Symbols

# A loop of more iterations than this is as good as endless.
MOST_TRIPS = 1 << 33


class Termination:
    def __init__(self, function: Function) -> None:
        self._symbols = Symbols(function)
        self._places = Places(self._symbols)
        self._prover = Prover(self._symbols, self._places, None)

    def ends(self, loop: Op) -> bool:
        """Whether each iteration lowers a margin that must be at least zero for another to follow.

        For `while low < high` around a binary search, that margin is `high - low - 1`.
        """
        symbols, body = self._symbols, loop.regions[0]
        proceed, *following = body.yields
        firsts, updates = (
            {
                symbol: symbols[new]
                for old, new in zip(loop.carried, values, strict=True)
                if old.dtype.is_integer
                for symbol in symbols[old].symbols
            }
            for values in (loop.initial, following)
        )
        repeating = self._places.scopes[body].where(proceed)

        def falls(margin: Polynomial) -> bool:
            others = margin.symbols - updates.keys()
            if not all(self._places.is_fixed_in(symbol, loop) for symbol in others):
                return False
            if margin.substituted(firsts).interval(symbols.intervals).high > MOST_TRIPS:
                return False
            fall = margin - margin.substituted(updates)
            return self._prover.at_least_zero(fall - 1, repeating) == PROVED

        return any(map(falls, implied(symbols, proceed, True)))
