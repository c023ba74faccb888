"""Square roots, cube roots and lengths."""

from __future__ import annotations

from math import inf

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language import static
from lanewise._language.hints import (
    Real,
    Scalar,
    f32,
)
from lanewise._language.toolkit import (
    is_native,
    primitive,
)
from lanewise.math import _pairs as pairs
from lanewise.math._constants import INVERSE_CBRT
from lanewise.math._floats import (
    format_of,
    from_bits,
    fused,
    is_ordinary,
    normalise,
    polynomial,
    power_of_two,
    quotient,
    to_bits,
    where,
    with_sign,
)
from lanewise.math._promotion import narrowed, promoted, widened


@func
def sqrt(x: Real) -> Real:
    """The square root, correctly rounded."""
    return narrowed(primitive(ops.SQRT, *widened(x)), x)


@func
def _rsqrt(x: Scalar) -> Scalar:
    if x.dtype is f32 and is_native("fast_rsqrt"):
        subnormal = abs(x) < format_of(x).min_normal  # which the instruction would flush to zero
        root = primitive(ops.FAST_RSQRT, where(subnormal, x * 2.0**24, x))
        return where(subnormal, root * 2.0**12, root)
    return quotient(1, primitive(ops.SQRT, x))


@func
def rsqrt(x: Real) -> Real:
    """`1 / sqrt(x)`, within 1.5 ulp (2.5 for f32 on CUDA)."""
    return promoted(_rsqrt, x)


@func
def _cbrt(x: Scalar) -> Scalar:
    mantissa, exponent = normalise(abs(x), 0.5)
    third = exponent // 3
    cube = mantissa * power_of_two(exponent - 3 * third, x)
    # Newton's method on the reciprocal of the root needs no division.
    inverse = polynomial(INVERSE_CBRT, cube)
    for _ in static(range(x.dtype.bits // 32)):
        inverse = fused(fused(-cube * inverse, inverse * inverse, 1), inverse * (1 / 3), inverse)
    root = cube * (inverse * inverse)
    high, low = pairs.exact_product(root, root)
    root = fused(fused(-low, root, fused(-high, root, cube)), inverse * inverse * (1 / 3), root)
    return where(is_ordinary(abs(x)), with_sign(root * power_of_two(third, x), x), x)


@func
def cbrt(x: Real) -> Real:
    """The real cube root, within 1 ulp. It is exact for perfect cubes."""
    return promoted(_cbrt, x)


@func
def _hypot(*coordinates: Scalar) -> Scalar:
    largest = max(abs(x) for x in coordinates)
    # Dividing by a power of two near the largest keeps the squares in range, at no error.
    smallest_unit = format_of(largest).min_normal
    exponent_field = to_bits(largest.dtype(inf))
    bits = to_bits(min(max(largest, smallest_unit), 1 / smallest_unit)) & exponent_field
    unit, inverse = (
        from_bits(bits, largest),
        from_bits(2 * to_bits(largest.dtype(1)) - bits, largest),
    )
    total = largest.dtype(0)
    for x in coordinates:
        total = fused(x * inverse, x * inverse, total)
    return where(largest == inf, inf, primitive(ops.SQRT, total) * unit)


@func
def hypot(*coordinates: float) -> float:
    """The length of a vector, with no overflow or underflow on the way.

    It is within 1.5 ulp for two coordinates, and half an ulp more for each further one.
    """
    return promoted(_hypot, *coordinates) if coordinates else 0.0
