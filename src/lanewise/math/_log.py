"""Logarithms. With `x = (1 + f) * 2^e` and `f` small, a polynomial gives `log(1 + f)`."""

from __future__ import annotations

from math import inf, nan, sqrt

from lanewise._compiler.frontend import (
    func,
)
from lanewise._language.hints import (
    Real,
    Scalar,
)
from lanewise.math import _pairs as pairs
from lanewise.math._constants import ATANH, LN_2, LOG1P, LOG2_E, LOG10_2, LOG10_E, THIRD
from lanewise.math._floats import (
    format_of,
    fused,
    is_ordinary,
    normalise,
    polynomial,
    power_of_two,
    where,
)
from lanewise.math._pairs import AnyPair, Pair
from lanewise.math._promotion import promoted

_SQRT_HALF = sqrt(0.5)


@func
def _with_special_cases(x: Scalar, logarithm: Scalar) -> Scalar:
    """`logarithm` where `x` is finite and positive, and elsewhere what C99 asks for."""
    return where(is_ordinary(x), logarithm, where(x == 0, -inf, where(x < 0, nan, x)))


@func
def _natural(f: Scalar, exponent: Scalar) -> Scalar:
    """`log(1 + f) + exponent * log 2`."""
    high, low = LN_2[f.dtype]
    e = f.dtype(exponent)
    return fused(e, high, f + fused(f * f, polynomial(LOG1P, f), e * low))


@func
def _log(x: Scalar) -> Scalar:
    mantissa, exponent = normalise(x, _SQRT_HALF)
    return _with_special_cases(x, _natural(mantissa - 1, exponent))


@func
def log(x: Real) -> Real:
    """The natural logarithm, within 1 ulp."""
    return promoted(_log, x)


@func
def _converted(f: Scalar, log_e: AnyPair) -> Scalar:
    """`log(1 + f)` in the base that gives e this logarithm, less its leading `f * log_e[0]`."""
    return fused(f * f * polynomial(LOG1P, f), log_e[0], f * log_e[1])


@func
def _log2(x: Scalar) -> Scalar:
    mantissa, exponent = normalise(x, _SQRT_HALF)
    f, log_e = mantissa - 1, LOG2_E[x.dtype]
    return _with_special_cases(x, fused(f, log_e[0], _converted(f, log_e)) + x.dtype(exponent))


@func
def log2(x: Real) -> Real:
    """The logarithm to base 2, within 1.5 ulp. It is exact at powers of two."""
    return promoted(_log2, x)


@func
def _log10(x: Scalar) -> Scalar:
    mantissa, exponent = normalise(x, _SQRT_HALF)
    f, log_e = mantissa - 1, LOG10_E[x.dtype]
    high, low = pairs.times(LOG10_2[x.dtype], x.dtype(exponent))
    return _with_special_cases(x, high + fused(f, log_e[0], _converted(f, log_e) + low))


@func
def log10(x: Real) -> Real:
    """The logarithm to base 10, within 1.5 ulp. It is exact at the powers of ten."""
    return promoted(_log10, x)


@func
def scaled_log1p(x: Scalar, doublings: int = 0) -> Scalar:
    """`log((1 + x) * 2^doublings)`."""
    total, lost = pairs.ordered_sum(1, x)
    mantissa, exponent = normalise(total, _SQRT_HALF)
    f = fused(lost, power_of_two(max(-exponent, 1 - format_of(x).bias), x), mantissa - 1)
    return where(x == 0, x, _with_special_cases(total, _natural(f, exponent + doublings)))


@func
def log1p(x: Real) -> Real:
    """`log(1 + x)` without cancellation near zero, within 2 ulp."""
    return promoted(scaled_log1p, x)


@func
def log_as_pair(x: Scalar) -> Pair:
    """`log(x)` with the dozen extra bits that `exp` needs to undo it across the whole range.

    It uses `log(m) = 2 atanh(s)` with `s = (m - 1) / (m + 1)`. Only two terms need pairs.
    """
    mantissa, exponent = normalise(x, _SQRT_HALF)
    s = pairs.divide((mantissa - 1, -0.0), pairs.ordered_sum(1, mantissa))
    square = pairs.multiply(s, s)
    third, rest = THIRD[x.dtype]
    series = pairs.ordered_sum(third, fused(polynomial(ATANH, square[0]), square[0], rest))
    high, low = pairs.add(s, pairs.multiply(pairs.multiply(square, s), series))
    high, low = pairs.add(pairs.times(LN_2[x.dtype], x.dtype(exponent)), (2 * high, 2 * low))
    return _with_special_cases(x, high), low
