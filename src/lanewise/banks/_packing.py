"""Which elements narrower than a word should share one.

Lanes on one word do not conflict, so in a small, crowded tile it can pay to put other elements
together than the neighbours. A *packing* is the subspace of offsets that go to word 0.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanewise.banks import _gf2
from lanewise.banks._conflicts import DistinctPhases, Floats
from lanewise.banks._models import Ints
from lanewise.layout import XorMap

# There are 10,795 packings of 256 bytes, and four times as many with each doubling.
# So the bits of an offset are limited, by how many bits of the place in a word are free to choose.
MAX_BITS = {1: 10, 2: 8}
MAX_PATTERNS = 256


def packings(
    patterns: list[DistinctPhases], bits: int, vector_bits: int, word_bits: int
) -> Iterator[tuple[float, XorMap]]:
    """Every packing that keeps vectors whole, with a lower bound on its cost; the lowest first.

    `patterns` are phases of elements, not of words. Each map moves a packing to the low bits.
    """
    chosen = np.arange(1 << vector_bits, 1 << bits, 1 << vector_bits)[:, None]
    if word_bits - vector_bits == 2:
        pairs = chosen[np.column_stack(np.triu_indices(len(chosen), 1)), 0]
        chosen = pairs[pairs[:, 0] ^ pairs[:, 1] > pairs[:, 1]]  # one basis for each plane
    units = [1 << bit for bit in range(bits)]
    generators = np.column_stack([np.tile(units[:vector_bits], (len(chosen), 1)), chosen])
    generators = generators.astype(np.int64)
    bounds = _bounds(patterns, generators, bits)
    for number in np.argsort(bounds, kind="stable"):
        basis: list[int] = []
        columns = [c for c in [*generators[number].tolist(), *units] if _gf2.extend(basis, c)]
        yield float(bounds[number]), XorMap(columns).inverse()


def _bounds(patterns: list[DistinctPhases], generators: Ints, bits: int) -> Floats:
    """A lower bound on the cost under each packing. A row of `generators` spans one packing.

    Word 0 has to share its bank with other words. A phase in which two lanes differ as word 0 and
    such a bank-mate do takes two passes or more. A word's *penalty* is the weight of those phases.
    """
    offsets = np.arange(1 << bits)
    members = np.zeros((len(generators), 1), np.int64)
    for generator in generators.T:
        members = np.hstack([members, members ^ generator[:, None]])

    penalty = np.zeros((len(members), len(offsets)))
    for group in patterns:
        pairs = group.active[:, :, None] & group.active[:, None]
        differences = (group.words[:, :, None] ^ group.words[:, None]) * pairs
        spans = np.zeros((len(differences), len(offsets)), bool)
        np.put_along_axis(spans, differences.reshape(len(spans), -1), True, axis=1)
        # Eight phases to a byte, so that one pass over the packings serves them all.
        for start in range(0, len(spans), 8):
            weights = group.weights[start : start + 8]
            weight_of = (np.arange(256)[:, None] >> np.arange(len(weights)) & 1) @ weights
            byte = np.packbits(spans[start : start + 8], axis=0, bitorder="little")[0]
            moved = byte[offsets[:, None] ^ offsets]
            penalty += weight_of[np.bitwise_or.reduce(moved[members], axis=1)]
    np.put_along_axis(penalty, members, 0, axis=1)

    # At best the bank-mates are the words with the least penalty; the worst of them is paid.
    in_bank = max(len(offsets) >> max(group.bank_bits for group in patterns), 1)
    ideal = sum(group.weights.sum() for group in patterns)
    return np.asarray(ideal + np.partition(penalty, in_bank - 1, axis=1)[:, in_bank - 1])
