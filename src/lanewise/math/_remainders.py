"""Exact remainders of floats, and the `//` and `%` that Python builds on them."""

from __future__ import annotations

from math import inf, nan

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language.hints import (
    Scalar,
)
from lanewise._language.toolkit import (
    primitive,
)
from lanewise.math._floats import (
    flip_sign,
    format_of,
    fused,
    normalise,
    quotient,
    scale,
    where,
    with_sign,
)
from lanewise.math._promotion import promoted


@func
def _reduce(x: Scalar, y: Scalar) -> Scalar:
    """`x mod y`, for positive operands whose quotient is small enough to be an exact integer."""
    rest = fused(-primitive(ops.TRUNC, quotient(x, y)), y, x)
    return where(x < y, x, where(rest < 0, rest + y, rest))  # the quotient may have rounded up


@func
def _unsigned_remainder(x: Scalar, y: Scalar) -> Scalar:
    """`abs(x) mod abs(y)`, by long division with most of a mantissa as the digit.

    Everyday operands skip the loop.
    """
    digit_bits = format_of(x).fraction_bits - 1
    rest, divisor = where((abs(x) < inf) & (y != 0), abs(x), nan), abs(y)
    while rest >= divisor * 2.0**digit_bits:
        multiple = scale(normalise(divisor, 1.0)[0], normalise(rest, 1.0)[1] - digit_bits)
        rest = _reduce(rest, multiple)
    return _reduce(rest, divisor)


@func
def _fmod(x: Scalar, y: Scalar) -> Scalar:
    return with_sign(_unsigned_remainder(x, y), x)


@func
def fmod(x: Scalar, y: Scalar) -> Scalar:
    return promoted(_fmod, x, y)


@func
def _remainder(x: Scalar, y: Scalar) -> Scalar:
    divisor = abs(y)
    rest = _unsigned_remainder(x, 2 * divisor)  # which keeps the parity of the quotient
    odd = rest >= divisor
    rest = where(odd, rest - divisor, rest)
    rounds_up = (2 * rest > divisor) | ((2 * rest == divisor) & odd)
    return flip_sign(where(rounds_up, rest - divisor, rest), x)


@func
def remainder(x: Scalar, y: Scalar) -> Scalar:
    return promoted(_remainder, x, y)


@func
def _signs_differ(rest: Scalar, y: Scalar) -> bool:
    return (rest != 0) & ((rest < 0) != (y < 0))


@func
def _mod(x: Scalar, y: Scalar) -> Scalar:
    rest = _fmod(x, y)
    return with_sign(where(_signs_differ(rest, y), rest + y, rest), y)


@func
def mod(x: Scalar, y: Scalar) -> Scalar:
    return promoted(_mod, x, y)


@func
def _floordiv(x: Scalar, y: Scalar) -> Scalar:
    rest = _fmod(x, y)
    estimate = quotient(x - rest, y) - x.dtype(_signs_differ(rest, y))
    # It is an integer but for rounding errors.
    whole = primitive(ops.FLOOR, estimate)
    whole = where(estimate - whole > 0.5, whole + 1, whole)
    return with_sign(where(y == 0, x * inf, whole), flip_sign(x, y))


@func
def floordiv(x: Scalar, y: Scalar) -> Scalar:
    return promoted(_floordiv, x, y)
