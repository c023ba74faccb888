"""Hyperbolic functions and their inverses."""

from __future__ import annotations

from math import nan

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
from lanewise.math._constants import SINH, TANH
from lanewise.math._exp import EXP_LIMIT, exp_parts
from lanewise.math._floats import (
    fused,
    odd_polynomial,
    power_of_two,
    quotient,
    scale,
    where,
    with_sign,
)
from lanewise.math._log import scaled_log1p
from lanewise.math._promotion import promoted

_DWARFS_ONE = 2.0**56  # from here `x + sqrt(x^2 ± 1)` is `2x`, and the square may overflow


@func
def _half_sum(x: Scalar, sign: int) -> Scalar:
    """`(e^|x| + sign * e^-|x|) / 2`, which is still finite a little after `e^|x|` is not."""
    mantissa, k = exp_parts(where(abs(x) > EXP_LIMIT[x.dtype], EXP_LIMIT[x.dtype], abs(x)))
    half = scale(mantissa, k - 1)
    return half + sign * 0.25 / half


@func
def _sinh(x: Scalar) -> Scalar:
    return with_sign(where(abs(x) < 1, odd_polynomial(SINH, x), _half_sum(x, -1)), x)


@func
def sinh(x: Real) -> Real:
    """The hyperbolic sine, within 2.5 ulp."""
    return promoted(_sinh, x)


@func
def _cosh(x: Scalar) -> Scalar:
    return _half_sum(x, 1)


@func
def cosh(x: Real) -> Real:
    """The hyperbolic cosine, within 2 ulp."""
    return promoted(_cosh, x)


@func
def _tanh(x: Scalar) -> Scalar:
    mantissa, k = exp_parts(2 * min(abs(x), x.dtype(20)))  # tanh(20) rounds to 1
    far = fused(1 / fused(mantissa, power_of_two(k, x), 1), -2, 1)
    return with_sign(where(abs(x) > 0.625, far, odd_polynomial(TANH, x)), x)


@func
def tanh(x: Real) -> Real:
    """The hyperbolic tangent, within 2 ulp."""
    return promoted(_tanh, x)


@func
def _asinh(x: Scalar) -> Scalar:
    size = abs(x)
    excess = size * size / (1 + primitive(ops.SQRT, fused(size, size, 1)))  # sqrt(x^2 + 1) - 1
    huge = size > _DWARFS_ONE
    return with_sign(scaled_log1p(where(huge, size, size + excess), huge), x)


@func
def asinh(x: Real) -> Real:
    """The inverse hyperbolic sine, within 2.5 ulp."""
    return promoted(_asinh, x)


@func
def _acosh(x: Scalar) -> Scalar:
    above = where(x < 1, nan, x - 1)
    root = primitive(ops.SQRT, fused(above, above, 2 * above))
    huge = x > _DWARFS_ONE
    return scaled_log1p(where(huge, x, above + root), huge)


@func
def acosh(x: Real) -> Real:
    """The inverse hyperbolic cosine, within 3 ulp."""
    return promoted(_acosh, x)


@func
def _atanh(x: Scalar) -> Scalar:
    size = where(abs(x) > 1, nan, abs(x))
    return with_sign(0.5 * scaled_log1p(quotient(2 * size, 1 - size)), x)


@func
def atanh(x: Real) -> Real:
    """The inverse hyperbolic tangent, within 3 ulp."""
    return promoted(_atanh, x)
