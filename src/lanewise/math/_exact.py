"""Functions whose results are exact or rounded once: rounding, signs, classes and exponents."""

from __future__ import annotations

from math import inf

from lanewise._compiler.frontend import func
from lanewise._compiler.ir import ops
from lanewise._dtypes import i32, i64
from lanewise._language.toolkit import Scalar, primitive
from lanewise.math._floats import (
    format_of,
    from_bits,
    fused,
    is_ordinary,
    normalise,
    scale,
    sign_bit,
    to_bits,
    where,
    with_sign,
)
from lanewise.math._integers import integer
from lanewise.math._promotion import narrowed, promoted, result_type, widened


@func
def fma(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    """`x * y + z` with one rounding on every target, and a second for f16 and bf16."""
    return promoted(fused, x, y, z)


@func
def floor(x: Scalar) -> Scalar:
    """The greatest integer not above `x`, as a float. Exact."""
    return narrowed(primitive(ops.FLOOR, *widened(x)), x)


@func
def ceil(x: Scalar) -> Scalar:
    """The least integer not below `x`, as a float. Exact."""
    return narrowed(primitive(ops.CEIL, *widened(x)), x)


@func
def trunc(x: Scalar) -> Scalar:
    """`x` without its fraction, as a float. Exact."""
    return narrowed(primitive(ops.TRUNC, *widened(x)), x)


@func
def rint(x: Scalar) -> Scalar:
    """The nearest integer, as a float, with ties going to the even one. Exact."""
    return narrowed(primitive(ops.RINT, *widened(x)), x)


@func
def copysign(x: Scalar, y: Scalar) -> Scalar:
    """The magnitude of `x` with the sign of `y`. Exact."""
    return promoted(with_sign, x, y)


@func
def isnan(x: Scalar) -> Scalar:
    """Whether `x` is a NaN."""
    (value,) = widened(x)
    return value != value


@func
def isinf(x: Scalar) -> Scalar:
    """Whether `x` is an infinity of either sign."""
    return abs(*widened(x)) == inf


@func
def isfinite(x: Scalar) -> Scalar:
    """Whether `x` is neither an infinity nor a NaN."""
    return abs(*widened(x)) < inf


@func
def isnormal(x: Scalar) -> Scalar:
    return isfinite(x) & (_biased_exponent(x) != 0)


@func
def issubnormal(x: Scalar) -> Scalar:
    return (_biased_exponent(x) == 0) & (to_bits(result_type(x)(x)) << 1 != 0)


@func
def _biased_exponent(x: Scalar) -> Scalar:
    value = result_type(x)(x)
    return (to_bits(value) & format_of(value).signed.max) >> format_of(value).fraction_bits


@func
def signbit(x: Scalar) -> Scalar:
    return sign_bit(result_type(x)(x))


@func
def fmax(x: Scalar, y: Scalar) -> Scalar:
    return promoted(max, x, y)


@func
def fmin(x: Scalar, y: Scalar) -> Scalar:
    return promoted(min, x, y)


@func
def fabs(x: Scalar) -> Scalar:
    return promoted(abs, x)


@func
def modf(x: Scalar) -> Scalar:
    (value,) = widened(x)
    whole = primitive(ops.TRUNC, value)
    fraction = with_sign(where(value == whole, 0, value - whole), value)
    return narrowed(fraction, x), narrowed(whole, x)


@func
def frexp(x: Scalar) -> Scalar:
    (value,) = widened(x)
    mantissa, exponent = normalise(abs(value), 0.5)
    ordinary = is_ordinary(abs(value))
    mantissa = where(ordinary, with_sign(mantissa, value), value)
    return narrowed(mantissa, x), where(ordinary, exponent, 0)


@func
def ldexp(x: Scalar, i: Scalar) -> Scalar:
    (value,) = widened(x)
    mantissa, exponent = frexp(value)
    # The outer limit is past where every result is zero or infinite, and short of where
    # `scale` fails. The inner one keeps the sum from wrapping.
    limit, count = 3 * format_of(value).bias // 2, integer(i, "the exponent")
    count = i32(max(i64(min(count, min(count.dtype.max, 2 * limit))), -2 * limit))
    return narrowed(scale(mantissa, min(max(exponent + count, -limit), limit)), x)


@func
def _step(x: Scalar, away_from_zero: Scalar) -> Scalar:
    bits = to_bits(x)
    return from_bits(where(away_from_zero, bits + 1, bits - 1), x)


@func
def nextafter(x: Scalar, y: Scalar) -> Scalar:
    dtype = result_type(x, y)  # steps are those of this type, so halves are not widened
    start, goal = dtype(x), dtype(y)
    start = where(start == 0, with_sign(start, goal), start)
    moved = where(start == goal, goal, _step(start, (start < goal) == (to_bits(start) >= 0)))
    return narrowed(where(isnan(start) | isnan(goal), start + goal, moved), x, y)


@func
def ulp(x: Scalar) -> Scalar:
    size = abs(result_type(x)(x))
    gap = abs(_step(size, size < size.dtype.max) - size)
    return narrowed(where(size < inf, gap, size), x)
