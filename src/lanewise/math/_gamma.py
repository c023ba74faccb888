"""The gamma function and its logarithm, both from Stirling's series in twice the precision."""

from __future__ import annotations

from math import inf, nan

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language import static
from lanewise._language.hints import (
    Scalar,
    f32,
    f64,
)
from lanewise._language.toolkit import (
    primitive,
    select,
)
from lanewise.math import _pairs as pairs
from lanewise.math._constants import LGAMMA, SINPI, STIRLING, STIRLING_CONSTANT
from lanewise.math._exp import exp_parts_of_pair
from lanewise.math._floats import fused, odd_polynomial, polynomial, quotient, scale, where
from lanewise.math._log import log_as_pair
from lanewise.math._pairs import Pair
from lanewise.math._promotion import promoted

_STIRLING_FROM = 8
_GAMMA_IS_RECIPROCAL = {f32: 2.0**-26, f64: 2.0**-55}  # nearer zero than this


@func
def _log(x: Pair) -> Pair:
    high, low = log_as_pair(x[0])
    return high, low + quotient(x[1], x[0])


@func
def _stirling(z: Pair) -> Pair:
    leading = pairs.multiply(pairs.add(z, (-0.5, -0.0)), pairs.add(_log(z), (-1.0, -0.0)))
    constant, rest = STIRLING_CONSTANT[z[0].dtype]
    inverse = 1 / z[0]
    series = fused(polynomial(STIRLING, inverse * inverse), inverse, rest)
    return pairs.add(leading, (constant, series))


@func
def _log_gamma(x: Scalar) -> Pair:
    """`log(abs(gamma(x)))`. It is NaN at the poles and where it overflows."""
    size = abs(x)
    # gamma(z) = gamma(z + 1) / z climbs to where the series holds.
    z: Pair
    product: Pair
    z, product = (size, x.dtype(0)), (x.dtype(1), x.dtype(0))
    for step in static(range(1, _STIRLING_FROM + 1)):
        climbed = pairs.exact_sum(size, step), pairs.multiply(product, z)
        z, product = select(z[0] < _STIRLING_FROM, climbed, (z, product))
    # gamma(-a) = -pi / (a sin(pi a) gamma(a)) reflects a negative argument.
    sine = abs(odd_polynomial(SINPI, size - primitive(ops.RINT, size)))
    product = select(x < 0, pairs.divide(product, pairs.exact_product(size, sine)), product)
    tiny = size < _GAMMA_IS_RECIPROCAL[x.dtype]
    divisor = pairs.negate(_log(select(tiny, (size, x.dtype(0)), product)))
    result = pairs.add(_stirling(z), divisor)
    high, low = select(tiny, divisor, select(x < 0, pairs.negate(result), result))
    return high, low


@func
def _lgamma(x: Scalar) -> Scalar:
    general = pairs.rounded(_log_gamma(x))
    general = where(general == general, general, abs(x) + inf)
    # Around the zeros at 1 and 2, the difference of two logarithms would cancel.
    near = (x - 1) * (x - 2) * polynomial(LGAMMA, x - 1.5) + 0.0
    return where((x > 0.875) & (x < 2.125), near, general)


@func
def lgamma(x: Scalar) -> Scalar:
    return promoted(_lgamma, x)


@func
def _gamma(x: Scalar) -> Scalar:
    size = scale(*exp_parts_of_pair(_log_gamma(where(x > 200, 200, x))))  # 199! overflows
    below = primitive(ops.FLOOR, x)
    negative = (x < 0) & (primitive(ops.FLOOR, below * 0.5) * 2 != below)
    result = where((x < 0) & (x == below), nan, where(negative, -size, size))
    return where(abs(x) < _GAMMA_IS_RECIPROCAL[x.dtype], quotient(1, x), result)


@func
def gamma(x: Scalar) -> Scalar:
    return promoted(_gamma, x)
