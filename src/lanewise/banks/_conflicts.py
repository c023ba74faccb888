"""A tile's accesses as a problem in linear algebra over the bits of a word's number.

An XOR map gives each bit a *label*, and a word's bank is the XOR of the labels of its set bits.
Two words of a phase therefore collide exactly if the labels of their *difference* (their XOR)
cancel. Moving a whole phase by XOR changes no difference, so most of a kernel's phases are alike.

Give each difference a weight: the number of ordered pairs that it separates, divided by the size
of their phase. The phase of the words 0, 1, 32 and 33 has the differences 1, 32 and 33, each of
weight 4 / 4. In row-major order only 32 cancels, and the phase takes 1 + 1 passes.

In general, one plus the weights that cancel is the mean number of words in a word's bank. That is a
lower bound on the fullest bank. The two are equal if the phase is a subspace, as it is whenever the
index is made of the lane's bits. The bound is a plain sum, so a search can add to it bit by bit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.banks import _count
from lanewise.banks._count import INACTIVE
from lanewise.banks._models import Ints

Floats = NDArray[np.float64]
Labels = NDArray[np.uint8]  # one candidate a row, one bit of a word's number a column

_BATCH = 1 << 18  # array elements in flight at once


class Differences(NamedTuple):
    """Differences that must not cancel within the low `bank_bits` bits of their label."""

    values: Ints
    weights: Floats
    bank_bits: int


class DistinctPhases:
    """The distinct phases over `1 << bank_bits` banks, each moved by XOR to hold word 0."""

    def __init__(self, words: Ints, weights: Floats, bank_bits: int) -> None:
        first = np.take_along_axis(words, (words != INACTIVE).argmax(axis=1)[:, None], axis=1)
        moved = np.sort(np.where(words == INACTIVE, INACTIVE, words ^ first), axis=1)
        repeated = moved[:, 1:] == moved[:, :-1]  # lanes on one word count once
        moved[:, 1:][repeated] = INACTIVE
        moved.sort(axis=1)
        distinct: dict[bytes, float] = {}
        for row, weight in zip(moved, weights.tolist(), strict=True):
            key = row.tobytes()
            distinct[key] = distinct.get(key, 0.0) + weight
        self.words = np.frombuffer(b"".join(distinct), np.int64).reshape(len(distinct), -1)
        self.weights = np.array(list(distinct.values()))
        self.bank_bits = bank_bits
        self.active = self.words != INACTIVE
        self.values, self._positions = np.unique(self.words * self.active, return_inverse=True)

    def differences(self, fixed_bits: int) -> tuple[Differences, bool]:
        """The weighted differences, and whether every phase is a subspace."""
        sizes = self.active.sum(axis=1)
        left, right = np.triu_indices(self.words.shape[1], 1)
        values = self.words[:, left] ^ self.words[:, right]
        present = self.active[:, left]  # inactive lanes sort first
        ordered = np.sort(np.where(present, values, 0), axis=1)
        distinct = np.count_nonzero(np.diff(ordered, axis=1, prepend=0), axis=1)
        # Words that differ inside a vector are in different banks under every allowed map.
        present = present & (values & ((1 << fixed_bits) - 1) == 0)
        weights = np.broadcast_to((2 * self.weights / sizes)[:, None], values.shape)
        totals = np.bincount(values[present], weights[present]).astype(np.float64)
        kept = np.flatnonzero(totals)
        return Differences(kept, totals[kept], self.bank_bits), bool((distinct == sizes - 1).all())

    def costs(self, labels: Labels) -> Floats:
        """The weighted passes of these phases under each candidate."""
        banks = 1 << self.bank_bits
        bank_of = (apply(labels, self.values) & (banks - 1))[:, self._positions.ravel()]
        bank_of = np.where(self.active, bank_of.reshape(-1, *self.words.shape), np.uint8(banks))
        return np.asarray(_count.fullest_bank(bank_of, banks) @ self.weights)


class Conflicts:
    """The cost of any labelling of `bits` bits, of which the low `fixed_bits` lie in a vector."""

    def __init__(
        self, patterns: list[DistinctPhases], bits: int, fixed_bits: int, floor: float
    ) -> None:
        self.patterns = patterns
        self.bits = bits
        self.fixed_bits = fixed_bits
        found = [group.differences(fixed_bits) for group in patterns]
        self.differences = [differences for differences, _ in found]
        self.bound_is_exact = all(subspaces for _, subspaces in found)
        self.ideal = float(sum(group.weights.sum() for group in patterns))
        self.floor = floor
        self.lanes = sum(group.words.size for group in patterns)
        # A target may read over more banks than it writes over.
        self.narrow_bits = min(group.bank_bits for group in patterns)
        self.wide_bits = min(bits, max(group.bank_bits for group in patterns))

    def bounds(self, labels: Labels) -> Floats:
        """A lower bound on each candidate's cost, from the differences that cancel under it."""
        total = np.full(len(labels), self.ideal)
        for group in self.differences:
            for rows in _batches(len(labels), len(group.values)):
                cancel = apply(labels[rows], group.values) & ((1 << group.bank_bits) - 1) == 0
                total[rows] += cancel @ group.weights
        return total

    def costs(self, labels: Labels) -> Floats:
        """Each candidate's exact cost, which takes longer to find than its bound."""
        total = np.zeros(len(labels))
        for group in self.patterns:
            for rows in _batches(len(labels), group.words.size):
                total[rows] += group.costs(labels[rows])
        return total


def apply(labels: Labels, values: Ints) -> Labels:
    """The label of each of `values` (columns) under each candidate (rows)."""
    result = np.zeros((len(values), len(labels)), np.uint8)
    # Five bits at a time, through a table of the XORs of their labels.
    for low in range(0, labels.shape[1], 5):
        columns = labels[:, low : low + 5].T
        table = np.zeros((1 << len(columns), len(labels)), np.uint8)
        for bit, column in enumerate(columns):
            table[1 << bit : 2 << bit] = table[: 1 << bit] ^ column
        result ^= table[(values >> low) & (len(table) - 1)]
    return result.T


def _batches(count: int, width: int) -> list[slice]:
    step = max(1, _BATCH // max(width, 1))
    return [slice(start, start + step) for start in range(0, count, step)]
