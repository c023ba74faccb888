"""The best XOR map of a tile's offsets, simplest kind first.

An element's offset has three fields, which a map may mix as long as vectors stay whole:

    | row of banks | bank | place in a word |

1. No map, if that already meets the lower bound.
2. Every map of one shift and mask, CuTe's swizzles first.
3. A search over maps that XOR row bits into bank bits.
4. A search over all ways to sort words into banks.
5. For elements narrower than a word, the same again with other elements sharing a word.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from lanewise.banks._access import Traffic
from lanewise.banks._conflicts import Conflicts, Labels, Patterns
from lanewise.banks._count import INACTIVE
from lanewise.banks._models import WORD_BYTES, Ints
from lanewise.banks._search import TOLERANCE, Budget, Search
from lanewise.layout import Swizzle, XorMap, compose

_WORK = 6_000_000  # array elements for each search, at an effort of 1
_POLISH = 250_000
_MAX_REPACKED_BITS = 9


@dataclass(frozen=True)
class Choice:
    swizzle: XorMap | None
    cost: float
    proved: bool  # no XOR map that keeps the vectors whole is cheaper


def best_map(
    traffic: Traffic, offsets: Ints, vector: int, effort: float, block: int | None = None
) -> Choice:
    """The cheapest map to apply after `offsets`, the place of each element.

    With `block`, elements stay inside their aligned block of that many.
    """
    return _Chooser(traffic, offsets, vector, effort, block).choose()


class _Chooser:
    def __init__(
        self, traffic: Traffic, offsets: Ints, vector: int, effort: float, block: int | None
    ) -> None:
        self.traffic = traffic
        self.offsets = offsets
        self.effort = effort
        self.block = block
        self.bits = int(offsets.max()).bit_length()
        self.vector_bits = _log2(vector)
        self.word_bits = _log2(max(WORD_BYTES // traffic.itemsize, 1))

    def choose(self) -> Choice:
        conflicts = self._conflicts(self.offsets)
        swizzle, cost = self._single_shift(conflicts)
        terms = 0 if swizzle is None else 1
        search = Search(conflicts, cost, terms, Budget(_WORK * self.effort), _POLISH * self.effort)
        complete = False
        if not search.at_floor:
            search.run(plain=True, reach=(self.block or 1 << self.bits) >> self.word_bits)
        if not search.at_floor and self.block is None:
            search.budget.left = _WORK * self.effort
            complete = search.run(plain=False)
        if search.labels is not None:
            swizzle = self._map_of(search.labels, conflicts)
        choice = Choice(swizzle, search.cost, search.at_floor or complete)
        if self.vector_bits < self.word_bits and not search.at_floor:
            return self._repacked(choice)
        return choice

    def _conflicts(self, offsets: Ints) -> Conflicts:
        # An 8-byte element counts as one word in half as many banks.
        wide = _log2(max(self.traffic.itemsize // WORD_BYTES, 1))
        patterns = []
        for group in self.traffic.phases:
            words = np.where(
                group.elements == INACTIVE, INACTIVE, offsets[group.elements] >> self.word_bits
            )
            weights = self.traffic.weights[group.owner]
            patterns.append(Patterns(words, weights, _log2(group.banks) - wide))
        fixed_bits = max(self.vector_bits - self.word_bits, 0)
        return Conflicts(patterns, self.bits - self.word_bits, fixed_bits)

    def _single_shift(self, conflicts: Conflicts) -> tuple[XorMap | None, float]:
        top = conflicts.wide_bits
        if self.block is not None:
            top = min(top, _log2(self.block) - self.word_bits)
        terms, labels = _single_shifts(
            conflicts.bits, conflicts.fixed_bits, top, conflicts.wide_bits
        )
        costs = conflicts.bounds(labels)
        if not conflicts.bound_is_exact:
            # The bounds say which few could win.
            likely = conflicts.costs(labels[[0, int(costs.argmin())]]).min()
            rivals = costs <= likely * (1 + TOLERANCE)
            costs[rivals], costs[~rivals] = conflicts.costs(labels[rivals]), np.inf
        best = int((costs <= costs.min() * (1 + TOLERANCE)).argmax())
        shift, mask = terms[best]
        return _map_of_term(shift, mask << self.word_bits), float(costs[best])

    def _map_of(self, labels: list[int], conflicts: Conflicts) -> XorMap:
        """An invertible map whose bank bits are `labels`."""
        # Each output bit is the parity of some input bits. The bank's are given; every other one
        # copies an input bit that is not yet determined, its own if it can.
        bits = range(conflicts.bits)
        parities = [sum((labels[bit] >> out & 1) << bit for bit in bits) for out in bits]
        basis: list[int] = []
        missing = [out for out in bits if not _extend(basis, parities[out])]
        for own_only in (True, False):
            for out in list(missing):
                source = next(
                    (b for b in ([out] if own_only else bits) if _extend(basis, 1 << b)), None
                )
                if source is not None:
                    parities[out] = 1 << source
                    missing.remove(out)
        columns = [sum((parities[out] >> bit & 1) << out for out in bits) for bit in bits]
        inside_word = [1 << bit for bit in range(self.word_bits)]
        return XorMap([*inside_word, *(column << self.word_bits for column in columns)])

    def _repacked(self, best: Choice) -> Choice:
        """Try other sets of elements as the ones that share a word."""
        if self.block is not None or self.bits > _MAX_REPACKED_BITS:
            return Choice(best.swizzle, best.cost, proved=False)
        budget, swizzle, cost = Budget(_WORK * self.effort), best.swizzle, best.cost
        for packing in _packings(self.bits, self.vector_bits, self.word_bits):
            conflicts = self._conflicts(packing(self.offsets))
            search = Search(conflicts, cost, 0, budget, _WORK)
            complete = search.run(plain=False)
            if search.labels is not None:
                swizzle, cost = (
                    compose(self._map_of(search.labels, conflicts), packing),
                    search.cost,
                )
            if not complete:
                return Choice(swizzle, cost, search.at_floor)
        return Choice(swizzle, cost, best.proved)


@cache
def _single_shifts(
    bits: int, low: int, top: int, bank_bits: int
) -> tuple[list[tuple[int, int]], Labels]:
    """Each `(shift, mask)` with a mask within bits `low` to `top`, best liked first; its labels."""
    terms = [
        (shift, mask)
        for shift in range(1, bits)
        for mask in range(1 << low, 1 << max(min(top, bits - shift), 0), 1 << low)
    ]
    # Fewer bits are easier to read, and a higher base keeps longer runs whole.
    terms.sort(key=lambda t: (not _is_swizzle(*t), t[1].bit_count(), -(t[1] & -t[1]), t[0]))
    terms.insert(0, (0, 0))
    shifts, masks = np.array(terms).T[:, :, None]
    units = 1 << np.arange(bits)
    return terms, ((units ^ (units >> shifts & masks)) % (1 << bank_bits)).astype(np.uint8)


def _is_swizzle(shift: int, mask: int) -> bool:
    return (mask + (mask & -mask)) & mask == 0 and shift >= mask.bit_count()


def _map_of_term(shift: int, mask: int) -> XorMap | None:
    if mask == 0:
        return None
    if _is_swizzle(shift, mask):
        return Swizzle(mask.bit_count(), _log2(mask & -mask), shift)
    units = [1 << bit for bit in range(mask.bit_length() + shift)]
    return XorMap(unit ^ (unit >> shift & mask) for unit in units)


def _packings(bits: int, vector_bits: int, word_bits: int) -> Iterator[XorMap]:
    """One map for each choice of which elements share a word."""
    step = 1 << vector_bits
    for chosen in combinations(range(step, 1 << bits, step), word_bits - vector_bits):
        if len(chosen) == 2 and chosen[0] ^ chosen[1] < chosen[1]:
            continue
        basis: list[int] = []
        units = [1 << bit for bit in range(bits)]
        columns = [c for c in [*units[:vector_bits], *chosen, *units] if _extend(basis, c)]
        yield XorMap(columns).inverse()


def _extend(basis: list[int], vector: int) -> bool:
    """Add `vector` to `basis` if it is independent of it."""
    for member in basis:
        vector = min(vector, vector ^ member)
    if vector:
        basis.append(vector)
    return vector != 0


def _log2(power: int) -> int:
    return power.bit_length() - 1
