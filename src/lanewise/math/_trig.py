"""Circular functions and their inverses."""

from __future__ import annotations

from math import inf

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language.hints import (
    Real,
    Scalar,
)
from lanewise._language.toolkit import (
    primitive,
)
from lanewise.math._angles import reduce_angle
from lanewise.math._constants import ASIN, ATAN, COS, HALF_PI, SIN, TAN
from lanewise.math._floats import (
    fused,
    odd_polynomial,
    polynomial,
    quotient,
    sign_bit,
    where,
    with_sign,
)
from lanewise.math._promotion import promoted


@func
def sine_in_quadrant(r: Scalar, quadrant: Scalar) -> Scalar:
    """`sin(r + quadrant * pi/2)`."""
    value = where(quadrant & 1, fused(polynomial(COS, r * r), r * r, 1), odd_polynomial(SIN, r))
    return where(quadrant & 2, -value, value)


@func
def _sin(x: Scalar) -> Scalar:
    return where(x == 0, x, sine_in_quadrant(*reduce_angle(x)))


@func
def sin(x: Real) -> Real:
    """The sine of `x` radians, within 2 ulp for any `x`."""
    return promoted(_sin, x)


@func
def _cos(x: Scalar) -> Scalar:
    r, quadrant = reduce_angle(x)
    return sine_in_quadrant(r, quadrant + 1)


@func
def cos(x: Real) -> Real:
    """The cosine of `x` radians, within 2 ulp for any `x`."""
    return promoted(_cos, x)


@func
def _tan(x: Scalar) -> Scalar:
    r, quadrant = reduce_angle(x)
    tangent = odd_polynomial(TAN, r)
    return where(x == 0, x, where(quadrant & 1, quotient(-1, tangent), tangent))


@func
def tan(x: Real) -> Real:
    """The tangent of `x` radians, within 4 ulp for any `x`."""
    return promoted(_tan, x)


@func
def _right_angles_plus(count: float, angle: Scalar) -> Scalar:
    """`count * pi/2 + angle`."""
    high, low = HALF_PI[angle.dtype][:2]
    return fused(count, high, fused(count, low, angle))


@func
def _small_arcsine(x: Scalar) -> tuple[Scalar, bool]:
    """An angle, and whether `abs(x)` is above 1/2, where the arcsine is steep.

    The angle is `acos(abs(x)) / 2` if so, and otherwise `asin(abs(x))`.
    """
    steep = abs(x) > 0.5
    square = where(steep, fused(abs(x), -0.5, 0.5), x * x)
    sine = where(steep, primitive(ops.SQRT, square), abs(x))
    return fused(polynomial(ASIN, square) * square, sine, sine), steep


@func
def _asin(x: Scalar) -> Scalar:
    angle, steep = _small_arcsine(x)
    return with_sign(where(steep, _right_angles_plus(1, -2 * angle), angle), x)


@func
def asin(x: Real) -> Real:
    """The inverse sine, in [-pi/2, pi/2], within 3 ulp."""
    return promoted(_asin, x)


@func
def _acos(x: Scalar) -> Scalar:
    angle, steep = _small_arcsine(x)
    count = where(steep, where(x < 0, x.dtype(2), 0), 1)
    return _right_angles_plus(count, where(steep, x.dtype(2), -1) * with_sign(angle, x))


@func
def acos(x: Real) -> Real:
    """The inverse cosine, in [0, pi], within 2 ulp."""
    return promoted(_acos, x)


@func
def _atan(x: Scalar) -> Scalar:
    steep = abs(x) > 1
    angle = odd_polynomial(ATAN, where(steep, quotient(1, abs(x)), abs(x)))
    return with_sign(where(steep, _right_angles_plus(1, -angle), angle), x)


@func
def atan(x: Real) -> Real:
    """The inverse tangent, in [-pi/2, pi/2], within 2 ulp."""
    return promoted(_atan, x)


@func
def _atan2(y: Scalar, x: Scalar) -> Scalar:
    steep, leftward = abs(y) > abs(x), sign_bit(x)
    small, large = where(steep, abs(x), abs(y)), where(steep, abs(y), abs(x))
    slope = where((small == inf) & (large == inf), 1, quotient(small, large))
    slope = where(small + large == 0, 0, slope)
    angle = odd_polynomial(ATAN, slope)
    count = where(steep, 1, where(leftward, x.dtype(2), 0))
    return with_sign(_right_angles_plus(count, where(steep != leftward, -angle, angle)), y)


@func
def atan2(y: Real, x: float) -> Real:
    """The angle of the point `(x, y)`, in [-pi, pi], within 2.5 ulp."""
    return promoted(_atan2, y, x)
