"""The error function and its complement."""

from __future__ import annotations

from lanewise._compiler.frontend import (
    func,
)
from lanewise._language.hints import (
    Real,
    Scalar,
    f32,
    f64,
)
from lanewise.math import _pairs as pairs
from lanewise.math._constants import ERF, LOG_ERFC, SCALED_ERFC
from lanewise.math._exp import exp_parts, exp_parts_of_pair
from lanewise.math._floats import fused, polynomial, power_of_two, scale, where, with_sign
from lanewise.math._promotion import promoted

_ERF_IS_ONE = {f32: 4.0, f64: 6.0}
_ERFC_IS_ZERO = {f32: 10.25, f64: 27.5}


@func
def _erf(x: Scalar) -> Scalar:
    mantissa, k = exp_parts(polynomial(LOG_ERFC, min(abs(x), _ERF_IS_ONE[x.dtype]) - 1))
    far = with_sign(fused(-mantissa, power_of_two(k, x), 1), x)
    return where(abs(x) > 1, far, fused(polynomial(ERF, x * x), x, x))


@func
def erf(x: Real) -> Real:
    """The error function, within 1.5 ulp."""
    return promoted(_erf, x)


@func
def _erfc(x: Scalar) -> Scalar:
    # With its decay divided out and its domain mapped to [-1, 1), erfc is nearly flat.
    size = where(abs(x) > _ERFC_IS_ZERO[x.dtype], _ERFC_IS_ZERO[x.dtype], abs(x))
    ratio = pairs.rounded(pairs.divide(pairs.exact_sum(size, -3), pairs.exact_sum(size, 3)))
    flat = pairs.ordered_sum(1, polynomial(SCALED_ERFC, ratio))
    high, low = pairs.divide(flat, pairs.exact_sum(x.dtype(1), 2 * size))
    mantissa, k = exp_parts_of_pair(pairs.exact_product(size, -size))
    tail = scale(fused(mantissa, high, mantissa * low), k)
    return where(x < 0, 2 - tail, tail)


@func
def erfc(x: Real) -> Real:
    """`1 - erf(x)` without cancellation for large `x`, within 3 ulp."""
    return promoted(_erfc, x)
