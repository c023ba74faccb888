"""Twice the precision, from unevaluated sums `(high, low)` of two floats.

The results hold for finite values, away from underflow.
"""

from __future__ import annotations

from lanewise._compiler.frontend import (
    func,
)
from lanewise._language.hints import (
    Scalar,
)
from lanewise.math._floats import fused, quotient

Pair = tuple[Scalar, float]
AnyPair = tuple[float, float]  # which may be two literals


@func
def exact_sum(a: Scalar, b: float) -> tuple[Scalar, Scalar]:
    """`a + b` rounded, and what the rounding lost."""
    high = a + b
    share = high - a
    return high, (a - (high - share)) + (b - share)


@func
def ordered_sum(large: float, small: Scalar) -> tuple[Scalar, Scalar]:
    """`exact_sum` at half the cost, if `large` is zero or at least as large as `small`."""
    high = large + small
    return high, small - (high - large)


@func
def exact_product(a: Scalar, b: float) -> tuple[Scalar, Scalar]:
    """`a * b` rounded, and what the rounding lost."""
    high = a * b
    return high, fused(a, b, -high)


@func
def add(a: Pair, b: AnyPair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return ordered_sum(high, low + (a[1] + b[1]))


@func
def negate(a: Pair) -> Pair:
    return -a[0], -a[1]


@func
def multiply(a: Pair, b: AnyPair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return high, fused(a[0], b[1], fused(a[1], b[0], low))


@func
def times(a: AnyPair, factor: Scalar) -> Pair:
    high, low = exact_product(factor.dtype(a[0]), factor)
    return high, fused(a[1], factor, low)


@func
def divide(a: Pair, b: Pair) -> Pair:
    reciprocal = quotient(1, b[0])
    high = a[0] * reciprocal
    remainder = fused(-high, b[1], fused(-high, b[0], a[0]) + a[1])
    return high, remainder * reciprocal


@func
def rounded(a: Pair) -> Scalar:
    return a[0] + a[1]
