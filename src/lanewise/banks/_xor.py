"""The best XOR map of a tile's offsets, simplest kind first.

An element's offset has three fields, which a map may mix as long as vectors stay whole:

    | row of banks | bank | place in a word |

Each step runs only while the cost is above its floor:

1. Every map of one shift and mask, CuTe's swizzles first.
2. A search over maps that XOR row bits into bank bits.
3. A search over all ways to sort words into banks.
4. For elements narrower than a word, that search again with other elements sharing a word.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from lanewise._core.bank_models import WORD_BYTES
from lanewise.banks import _gf2, _packing
from lanewise.banks._access import Traffic
from lanewise.banks._conflicts import Conflicts, DistinctPhases, Labels
from lanewise.banks._count import INACTIVE
from lanewise.banks._gf2 import log2
from lanewise.banks._models import Ints
from lanewise.banks._search import TOLERANCE, Budget, LabelSearch
from lanewise.layout import Swizzle, XorMap, compose

# Work is counted in array elements, and these are for an effort of 1.
_WORK = 6_000_000
_POLISH = 250_000  # spent on saving shifts, once the cost is at its floor
# Tiles this small get enough work for the search to end in a proof.
_SMALL_BITS = 8
_SMALL_WORK = 100_000_000


class ChosenMap(NamedTuple):
    swizzle: XorMap | None
    cost: float
    proved: bool  # no XOR map that keeps the vectors whole is cheaper


def best_map(
    traffic: Traffic, offsets: Ints, vector: int, effort: float, block: int | None = None
) -> ChosenMap:
    """The cheapest map to apply after `offsets`, the place of each element.

    With `block`, elements stay in their aligned block of that many, which rules out steps 3 and 4.
    """
    return _MapChooser(traffic, offsets, vector, effort, block).choose()


class _MapChooser:
    """One run of the steps above, with the widths in bits of an offset's fields."""

    def __init__(
        self, traffic: Traffic, offsets: Ints, vector: int, effort: float, block: int | None
    ) -> None:
        self.traffic = traffic
        self.offsets = offsets
        self.block = block
        self.floor = traffic.floor(vector)
        self.bits = int(offsets.max()).bit_length()
        self.vector_bits = log2(vector)
        self.word_bits = log2(max(WORD_BYTES // traffic.itemsize, 1))
        self.work = effort * (_SMALL_WORK if self.bits <= _SMALL_BITS else _WORK)
        self.polish = effort * _POLISH

    def choose(self) -> ChosenMap:
        conflicts = self._conflicts(self.offsets)
        reach = log2(self.block or 1 << self.bits) - self.word_bits
        swizzle, cost = self._single_shift(conflicts, reach)
        search = LabelSearch(conflicts, cost, terms=0 if swizzle is None else 1)
        proved = search.at_floor
        if not proved:
            search.run_plain(Budget(self.work), self.polish, reach)
            proved = search.at_floor or (self.block is None and search.run_all(Budget(self.work)))
        if search.labels is not None:
            swizzle = self._map_of(search.labels)
        choice = ChosenMap(swizzle, search.cost, proved or search.at_floor)
        if self.vector_bits < self.word_bits and not search.at_floor:
            return self._repacked(choice)
        return choice

    def _patterns(self, places: Ints) -> list[DistinctPhases]:
        # An 8-byte element counts as one word in half as many banks.
        halvings = log2(max(self.traffic.itemsize // WORD_BYTES, 1))
        return [
            DistinctPhases(
                np.where(group.elements == INACTIVE, INACTIVE, places[group.elements]),
                self.traffic.weights[group.owner],
                log2(group.banks) - halvings,
            )
            for group in self.traffic.phases
        ]

    def _conflicts(self, offsets: Ints) -> Conflicts:
        patterns = self._patterns(offsets >> self.word_bits)
        fixed_bits = max(self.vector_bits - self.word_bits, 0)
        return Conflicts(patterns, self.bits - self.word_bits, fixed_bits, self.floor)

    def _single_shift(self, conflicts: Conflicts, reach: int) -> tuple[XorMap | None, float]:
        """The best map of one shift and mask, or None if no map is best; and its cost."""
        terms, labels = _single_shifts(
            conflicts.bits, conflicts.wide_bits, conflicts.fixed_bits, reach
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

    def _map_of(self, labels: list[int]) -> XorMap:
        """An invertible map of elements that gives words the banks `labels`."""
        inside_word = [1 << bit for bit in range(self.word_bits)]
        return XorMap([*inside_word, *(word << self.word_bits for word in _gf2.completed(labels))])

    def _repacked(self, best: ChosenMap) -> ChosenMap:
        """`best`, or a cheaper map under which other elements share a word."""
        swizzle, cost, _ = best
        most_bits = _packing.MAX_BITS[self.word_bits - self.vector_bits]
        if self.block is not None or self.bits > most_bits:
            return ChosenMap(swizzle, cost, proved=False)
        patterns = self._patterns(self.offsets)
        if sum(len(group.words) for group in patterns) > _packing.MAX_PATTERNS:
            return ChosenMap(swizzle, cost, proved=False)
        budget = Budget(self.work)
        for bound, packing in _packing.packings(
            patterns, self.bits, self.vector_bits, self.word_bits
        ):
            if bound >= cost * (1 - TOLERANCE):
                break
            search = LabelSearch(self._conflicts(packing(self.offsets)), cost, terms=0)
            complete = search.run_all(budget)
            if search.labels is not None:
                swizzle, cost = compose(self._map_of(search.labels), packing), search.cost
            if not complete:
                return ChosenMap(swizzle, cost, search.at_floor)
        return ChosenMap(swizzle, cost, proved=True)


@cache
def _single_shifts(
    bits: int, bank_bits: int, low: int, reach: int
) -> tuple[list[tuple[int, int]], Labels]:
    """Each `(shift, mask)` whose mask is in the bank bits from `low` to `reach`, and its labels.

    The identity comes first, then the rest in order of preference.
    """
    terms = [
        (shift, mask)
        for shift in range(1, bits)
        for mask in range(1 << low, 1 << min(bank_bits, reach, bits - shift), 1 << low)
    ]
    terms.sort(key=lambda term: _preference(*term))
    terms.insert(0, (0, 0))
    shifts, masks = np.array(terms).T[:, :, None]
    units = 1 << np.arange(bits)
    return terms, ((units ^ (units >> shifts & masks)) % (1 << bank_bits)).astype(np.uint8)


def _preference(shift: int, mask: int) -> tuple[bool, int, int, int]:
    """CuTe's swizzles come first. Fewer bits are easier to read; a higher base keeps runs whole."""
    lowest_bit = mask & -mask
    return not _is_swizzle(shift, mask), mask.bit_count(), -lowest_bit, shift


def _is_swizzle(shift: int, mask: int) -> bool:
    """Whether the mask is one run of bits, and lies clear of the bits that it takes."""
    lowest_bit = mask & -mask
    is_one_run = (mask + lowest_bit) & mask == 0  # the carry clears every bit of a run
    return is_one_run and shift >= mask.bit_count()


def _map_of_term(shift: int, mask: int) -> XorMap | None:
    if mask == 0:
        return None
    if _is_swizzle(shift, mask):
        return Swizzle(mask.bit_count(), log2(mask & -mask), shift)
    units = [1 << bit for bit in range(mask.bit_length() + shift)]
    return XorMap(unit ^ (unit >> shift & mask) for unit in units)
