"""The solver's search, against planted answers and against trying every map."""

import itertools
import random
from functools import cache

import numpy as np
import pytest

from lanewise.banks import Access, solve
from lanewise.layout import Swizzle

ITEMSIZE = {"u8": 1, "f16": 2, "f32": 4, "f64": 8}


def span(vectors):
    points = [0]
    for vector in vectors:
        points += [point ^ vector for point in points]
    return points


def planted(rng, patterns, bits=10, per_word=1):
    """Linear patterns that are conflict-free under one hidden invertible map."""
    while len(set(hidden := span([rng.getrandbits(bits) for _ in range(bits)]))) < 1 << bits:
        pass
    found = []
    while len(found) < patterns:
        offsets = span([rng.getrandbits(bits) for _ in range(5)])
        if len(set(offsets)) == 32 and conflict_free([hidden[x] for x in offsets], per_word):
            found.append(offsets)
    return found


def conflict_free(offsets, per_word):
    words = {offset // per_word for offset in offsets}
    return len({word % 32 for word in words}) == len(words)


@pytest.mark.parametrize(
    ("dtype", "bits", "patterns", "problems"),
    [
        *[("f32", 10, patterns, 100) for patterns in (2, 3, 4, 6)],
        ("f32", 14, 8, 5),
        ("f16", 11, 6, 10),
        ("f16", 7, 10, 10),
        ("u8", 12, 6, 10),
        ("u8", 8, 10, 10),
    ],
)
def test_a_hidden_conflict_free_layout_is_always_found(dtype, bits, patterns, problems):
    rng, per_word = random.Random(patterns), 4 // ITEMSIZE[dtype]
    for _ in range(problems):
        problem = planted(rng, patterns, bits, per_word)
        accesses = [Access([divmod(x, 32) for x in offsets]) for offsets in problem]
        best = solve(((1 << bits) // 32, 32), dtype, accesses)
        for offsets in problem:
            assert conflict_free(best.offset(np.divmod(offsets, 32)).tolist(), per_word)
        assert (best.wavefronts, best.size, best.optimal) == (patterns, 1 << bits, True)


@cache
def subspaces(bits, dimension, low=0):
    """Every subspace of that dimension whose members have `low` zero bits at the bottom."""
    if dimension == 0:
        return {frozenset([0])}
    return {
        space | {member ^ vector for member in space}
        for space in subspaces(bits, dimension - 1, low)
        for vector in range(0, 1 << bits, 1 << low)
        if vector not in space
    }


def exhaustive(bits, itemsize, vector, phases):
    """The least cost of `(offsets, weight)` phases under any invertible map that keeps vectors.

    All that matters of a map is which elements it puts in word 0, and which in bank 0.
    """
    in_word, low = max(4 // itemsize, 1).bit_length() - 1, vector.bit_length() - 1
    rows = bits - (128 // itemsize).bit_length() + 1
    kept = range(1 << min(low, in_word))
    free = max(in_word - low, 0)
    everything = np.arange(1 << bits)

    def cosets(space):
        return (everything[:, None] ^ [a ^ b for a in space for b in kept]).min(axis=1)

    word_of = {space: cosets(space) for space in subspaces(bits, free, low)}
    maps = [
        (word_of[word], bank_of)
        for bank in subspaces(bits, free + rows, low)
        for bank_of in [cosets(bank)]
        for word in word_of
        if word <= bank
    ]
    words, banks = np.array(maps, np.uint8).transpose(1, 0, 2)
    total = np.zeros(len(maps))
    for offsets, weight in phases:
        word, bank = words[:, offsets], banks[:, offsets]
        first = ~np.triu(word[:, :, None] == word[:, None], 1).any(axis=1)
        total += weight * ((bank[:, :, None] == bank[:, None]) & first[:, None]).sum(2).max(1)
    return total.min()


@pytest.mark.parametrize("linear", [True, False], ids=["linear", "irregular"])
@pytest.mark.parametrize(
    ("dtype", "bits", "vector", "problems"),
    [
        ("f32", 6, 1, 20),
        ("f32", 7, 1, 2),
        ("f32", 7, 4, 10),
        ("f64", 6, 1, 5),
        ("f16", 7, 1, 2),
        ("f16", 7, 2, 10),
        ("u8", 8, 8, 10),
    ],
)
def test_small_tiles_equal_the_exhaustive_optimum(dtype, bits, vector, problems, linear):
    rng, itemsize = random.Random(bits), ITEMSIZE[dtype]
    for _ in range(problems):
        accesses, phases = [], []
        for _ in range(rng.randint(5, 9)):
            count, weight = rng.choice([1, 1, vector]), rng.choice([1, 2, 5, 0.25])
            if linear:
                offsets = span([rng.getrandbits(bits) for _ in range(5)])
            else:
                start, step = rng.getrandbits(bits), rng.randint(1, 20)
                offsets = [
                    (start + step * lane) % (1 << bits) for lane in range(rng.randint(8, 32))
                ]
            offsets = [offset // count * count for offset in offsets]
            accesses.append(Access(offsets, count, "store", weight))
            lanes = min(32, 128 // (count * itemsize))
            phases += [(offsets[i : i + lanes], weight) for i in range(0, len(offsets), lanes)]
        best = solve(1 << bits, dtype, accesses, vector=vector)
        assert best.wavefronts == exhaustive(bits, itemsize, vector, phases)
        assert best.optimal


def test_a_cute_swizzle_is_chosen_whenever_one_is_as_good():
    rng = random.Random(0)
    swizzles = [
        Swizzle(bits, base, shift)
        for bits, base, shift in itertools.product(range(1, 6), range(9), range(-9, 10))
        if bits <= abs(shift) <= 10 - bits - base
    ]
    outcomes = set()
    for _ in range(40):
        problem = planted(rng, rng.randint(1, 4))
        works = [s for s in swizzles if all(conflict_free(map(s, p), 1) for p in problem)]
        best = solve(1024, "f32", map(Access, problem))
        plain = all(conflict_free(offsets, 1) for offsets in problem)
        assert (best.swizzle is None) == plain
        assert plain or isinstance(best.swizzle, Swizzle) == bool(works)
        outcomes.add(type(best.swizzle).__name__)
    assert outcomes == {"NoneType", "Swizzle", "XorMap"}


def test_no_map_of_row_bits_into_bank_bits_has_fewer_shifts():
    rng = random.Random(1)
    labels = np.array(list(itertools.product(range(32), repeat=3)))
    distances = sum(
        (labels[:, row] >> bit & 1 == 1) * (np.arange(8) == 5 + row - bit)[:, None]
        for row in range(3)
        for bit in range(5)
    )
    shifts = np.count_nonzero(distances, axis=0)
    seen = set()
    for _ in range(12):
        problem = planted(rng, 7, bits=8)
        works = np.ones(len(labels), bool)
        for offset in {offset for offsets in problem for offset in offsets} - {0}:
            bank = np.full(len(labels), offset % 32)
            for row in range(3):
                bank ^= labels[:, row] * (offset >> (5 + row) & 1)
            works &= bank != 0
        if works.any():
            terms = len(solve(256, "f32", map(Access, problem)).swizzle.terms)
            assert terms <= shifts[works].min()
            seen.add(terms)
    assert max(seen) >= 3


def test_a_search_that_is_cut_short_says_so():
    rng = random.Random(2)
    accesses = [Access(rng.sample(range(1024), 32)) for _ in range(20)]
    best = solve(1024, "f32", accesses, effort=0.05)
    assert best.ideal < best.wavefronts < best.row_major
    assert not best.optimal
    assert best == solve(1024, "f32", accesses, effort=0.05)
