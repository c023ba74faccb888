"""Functions whose results are exact or rounded once: rounding, signs, classes and exponents."""

from __future__ import annotations

from math import inf

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language.hints import (
    Real,
    Scalar,
    i32,
    i64,
)
from lanewise._language.toolkit import (
    primitive,
)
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
def fma(x: Real, y: float, z: float) -> Real:
    """`x * y + z` with one rounding on every target, and a second for f16 and bf16."""
    return promoted(fused, x, y, z)


@func
def floor(x: Real) -> Real:
    """The greatest integer not above `x`, as a float. Exact."""
    return narrowed(primitive(ops.FLOOR, *widened(x)), x)


@func
def ceil(x: Real) -> Real:
    """The least integer not below `x`, as a float. Exact."""
    return narrowed(primitive(ops.CEIL, *widened(x)), x)


@func
def trunc(x: Real) -> Real:
    """`x` without its fraction, as a float. Exact."""
    return narrowed(primitive(ops.TRUNC, *widened(x)), x)


@func
def rint(x: Real) -> Real:
    """The nearest integer, as a float, with ties going to the even one. Exact."""
    return narrowed(primitive(ops.RINT, *widened(x)), x)


@func
def copysign(x: Real, y: float) -> Real:
    """The magnitude of `x` with the sign of `y`. Exact."""
    return promoted(with_sign, x, y)


@func
def isnan(x: float) -> bool:
    """Whether `x` is a NaN."""
    (value,) = widened(x)
    return value != value


@func
def isinf(x: float) -> bool:
    """Whether `x` is an infinity of either sign."""
    return abs(*widened(x)) == inf


@func
def isfinite(x: float) -> bool:
    """Whether `x` is neither an infinity nor a NaN."""
    return abs(*widened(x)) < inf


@func
def isnormal(x: Scalar) -> bool:
    return isfinite(x) & (_biased_exponent(x) != 0)


@func
def issubnormal(x: Scalar) -> bool:
    return (_biased_exponent(x) == 0) & (to_bits(result_type(x)(x)) << 1 != 0)


@func
def _biased_exponent(x: Scalar) -> Scalar:
    value = result_type(x)(x)
    form = format_of(value)
    return (to_bits(value) & int(form.signed.max)) >> form.fraction_bits


@func
def signbit(x: Scalar) -> bool:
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
def modf(x: Scalar) -> tuple[Scalar, Scalar]:
    (value,) = widened(x)
    whole = primitive(ops.TRUNC, value)
    fraction = with_sign(where(value == whole, 0, value - whole), value)
    return narrowed(fraction, x), narrowed(whole, x)


@func
def frexp(x: Scalar) -> tuple[Scalar, Scalar]:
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
    capped = min(count, min(count.dtype.max, 2 * limit))
    count = i32(max(i64(capped), -2 * limit))
    return narrowed(scale(mantissa, min(max(exponent + count, -limit), limit)), x)


@func
def _step(x: Scalar, away_from_zero: bool) -> Scalar:
    """The float next to `x`."""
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
