"""Bit counts and the integer functions of `math`, against Python's unbounded integers."""

import itertools
import math

import numpy as np
import pytest
from math_reference import run
from support import evaluate, make_kernel, random_bits

import lanewise as lw

INTEGERS = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]


def wrapped(numbers, dtype):
    return np.array([int(n) % 2**64 for n in numbers], np.uint64).astype(dtype)


def two_samples(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    edges = wrapped([0, 1, 2, -1, -2, limits.min, limits.max], dtype)
    return [
        np.concatenate(
            [
                random_bits(rng, dtype, 500) >> rng.integers(0, limits.bits, 500, dtype),
                corner.ravel(),
            ]
        )
        for corner in np.meshgrid(edges, edges)
    ]


@lw.func
def power(x, y):
    return x**y


@lw.func
def constant_powers(x):
    return x**0 + x**1 + x**2 + x**13


@pytest.mark.parametrize("dtype", INTEGERS)
def test_against_python(device, dtype):
    bits = np.iinfo(dtype).bits
    x, y = two_samples(dtype)
    natural = y & np.iinfo(dtype).max
    roots = np.array([math.isqrt(int(n)) for n in natural], dtype)
    near_squares = np.where(x & 1, natural, np.maximum(roots * roots, 1) - (x >> 1 & 1))
    cases = {
        lw.math.popcount: (lambda a: (a % 2**bits).bit_count(), x),
        lw.math.clz: (lambda a: bits - (a % 2**bits).bit_length(), x),
        lw.math.ctz: (lambda a: (a & -a).bit_length() - 1 if a else bits, x),
        lw.math.mulhi: (lambda a, b: a * b >> bits, x, y),
        math.gcd: (math.gcd, x, y),
        math.lcm: (math.lcm, x, y),
        math.isqrt: (math.isqrt, near_squares),
        power: (lambda a, b: pow(a, b, 2**bits), x, natural),
        constant_powers: (lambda a: 1 + a + a**2 + a**13, x),
    }
    for function, found in run(device, {f: case[1:] for f, case in cases.items()}).items():
        reference, *operands = cases[function]
        expected = wrapped(map(reference, *(array.tolist() for array in operands)), dtype)
        assert found.tolist() == expected.tolist(), function


@pytest.mark.parametrize("name", ["popcount", "clz", "ctz"])
def test_bit_counts_are_i32(device, name):
    x = np.array([1 << 40], np.uint64)
    expected = {"popcount": 1, "clz": 23, "ctz": 40}[name]
    assert evaluate(device, f"lw.math.{name}(x)", np.int32, x=x) == expected


def test_gcd_and_lcm_take_any_number_of_arguments(device):
    x = np.arange(-30, 30, dtype=np.int32)
    found = evaluate(device, "math.gcd(x, 84, 36) * math.lcm(x, 4, 6) + math.gcd(x)", "i4", x=x)
    assert found.tolist() == [math.gcd(n, 84, 36) * math.lcm(n, 4, 6) + abs(n) for n in x.tolist()]


def test_counting(device):
    pairs = [*itertools.product(range(80), repeat=2), (2**32, 2), (2**62, 1)]
    cases = {
        math.comb: [*pairs, (2**32, 2**32 - 2)],
        math.perm: pairs,
        math.factorial: [(n,) for n in range(80)],
    }
    for function, arguments in cases.items():
        small = [x for x in arguments if function(*x) < 2**63]
        found = run(device, {function: tuple(np.array(small).T)})[function]
        assert found.tolist() == [function(*x) for x in small]
    with pytest.raises(lw.LaunchError, match="exceeds 64 bits"):
        run(device, {math.factorial: (np.array([21]),)})


@pytest.mark.parametrize("expression", ["3 ** n[0]", "math.isqrt(n[0])", "math.comb(5, n[0])"])
def test_the_checker_reports_a_negative_argument(expression):
    check = make_kernel("n", f"n[0] = {expression}").check()[1, 1]
    assert check(np.array([2])).ok
    assert [finding.kind for finding in check(np.array([-2])).findings] == ["assert"]
