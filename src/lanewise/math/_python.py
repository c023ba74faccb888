"""Python's `math` module, `**`, and float `//` and `%`, on run-time values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language.hints import (
    Scalar,
)
from lanewise._language.toolkit import (
    rounded,
)
from lanewise.math import (
    _erf,
    _exact,
    _exp,
    _gamma,
    _hyperbolic,
    _integers,
    _log,
    _pow,
    _remainders,
    _roots,
    _sums,
    _trig,
)
from lanewise.math._floats import quotient
from lanewise.math._promotion import narrowed, widened


@func
def floor(x: Scalar) -> int:
    return rounded(ops.FLOOR, x)


@func
def ceil(x: Scalar) -> int:
    return rounded(ops.CEIL, x)


@func
def trunc(x: Scalar) -> int:
    return rounded(ops.TRUNC, x)


@func
def log(x: Scalar, base: Scalar | None = None) -> Scalar:
    if base is None:
        return _log.log(x)
    number, radix = widened(x, base)
    return narrowed(quotient(_log.log(number), _log.log(radix)), x, base)


@func
def degrees(x: Scalar) -> Scalar:
    return narrowed(widened(x)[0] * (180 / math.pi), x)


@func
def radians(x: Scalar) -> Scalar:
    return narrowed(widened(x)[0] * (math.pi / 180), x)


@func
def isclose(a: Scalar, b: Scalar, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    x, y = widened(a, b)
    relative, absolute = x.dtype(rel_tol), x.dtype(abs_tol)
    assert relative >= 0 and absolute >= 0, "`isclose` is given a negative tolerance"
    larger = max(abs(x), abs(y))
    return (x == y) | ((larger < math.inf) & (abs(x - y) <= max(relative * larger, absolute)))


# Each stands in for the function of `math` that has its name.
_FUNCTIONS = (
    *(floor, ceil, trunc, log, degrees, radians, isclose),
    *(_exp.exp, _exp.exp2, _exp.expm1, _log.log2, _log.log10, _log.log1p, _pow.pow),
    *(_roots.sqrt, _roots.cbrt, _roots.hypot, _remainders.fmod, _remainders.remainder),
    *(_trig.sin, _trig.cos, _trig.tan, _trig.asin, _trig.acos, _trig.atan, _trig.atan2),
    *(_hyperbolic.sinh, _hyperbolic.cosh, _hyperbolic.tanh),
    *(_hyperbolic.asinh, _hyperbolic.acosh, _hyperbolic.atanh),
    *(_erf.erf, _erf.erfc, _gamma.gamma, _gamma.lgamma),
    *(_exact.fma, _exact.fabs, _exact.copysign, _exact.isnan, _exact.isinf, _exact.isfinite),
    *(_exact.isnormal, _exact.issubnormal, _exact.signbit, _exact.fmax, _exact.fmin),
    *(_exact.modf, _exact.frexp, _exact.ldexp, _exact.nextafter, _exact.ulp),
    *(_integers.gcd, _integers.lcm, _integers.isqrt),
    *(_integers.factorial, _integers.perm, _integers.comb),
    *(_sums.prod, _sums.sumprod, _sums.dist, _sums.fsum),
)

SUBSTITUTES: dict[object, Callable[..., object]] = {
    operator.pow: _pow.power,
    operator.floordiv: _remainders.floordiv,
    operator.mod: _remainders.mod,
    # `sumprod` came with Python 3.12, `fma` with 3.13, and `fmax` and others with 3.15.
    **{getattr(math, f.__name__): f for f in _FUNCTIONS if hasattr(math, f.__name__)},
}
