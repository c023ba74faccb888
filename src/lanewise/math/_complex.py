"""Arithmetic and maths on complex numbers. An operand may also be real."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from typing import Any

from lanewise._compiler.frontend import current, elements, func, intrinsic
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import Complex, KernelValue
from lanewise.math import _exact, _exp, _log, _roots, _trig

_MOST_MULTIPLIED = 64  # a higher power goes by way of the logarithm


@intrinsic
def make(real: KernelValue = 0.0, imag: KernelValue = None) -> Any:
    """`complex(real, imag)`. If either part has a fixed type, both get it."""
    if isinstance(real, Complex) and imag is None:
        return real
    parts = elements.as_float(real), elements.as_float(0.0 if imag is None else imag)
    dtype = rules.common_type(*parts)
    return Complex(*(rules.as_type(x, dtype) for x in parts) if dtype else parts)


@intrinsic
def _is_complex(x: KernelValue) -> bool:
    return isinstance(x, Complex)


@intrinsic
def _is_literal(x: KernelValue, kind: type) -> bool:
    return type(x) is kind


@intrinsic
def _products(a: KernelValue, b: KernelValue, op: str, c: KernelValue, d: KernelValue) -> Any:
    """`a * b + c * d`, or with `-`. A literal zero leaves its product out, so `1j * x` is free."""
    operate = current().frame.operate
    first, second = (
        None if any(type(x) is float and x == 0 for x in pair) else operate(operator.mul, *pair)
        for pair in ((a, b), (c, d))
    )
    if second is None:
        return 0.0 if first is None else first
    if first is None:
        return second if op == "+" else operate(operator.neg, second)
    return operate(operator.add if op == "+" else operator.sub, first, second)


@intrinsic
def _parts(z: KernelValue) -> Any:
    return z.parts() if isinstance(z, Complex) else (z, 0.0)


@func
def add(a: Any, b: Any) -> Any:
    if not _is_complex(a):
        return make(a + b.real, b.imag)
    return make(a.real + b.real, a.imag + b.imag) if _is_complex(b) else make(a.real + b, a.imag)


@func
def subtract(a: Any, b: Any) -> Any:
    if not _is_complex(a):
        return make(a - b.real, -b.imag)
    return make(a.real - b.real, a.imag - b.imag) if _is_complex(b) else make(a.real - b, a.imag)


@func
def multiply(a: Any, b: Any) -> Any:
    (p, q), (r, s) = _parts(a), _parts(b)
    return make(_products(p, r, "-", q, s), _products(p, s, "+", q, r))


@func
def divide(a: Any, b: Any) -> Any:
    """Smith's method, in which no square of the divisor can overflow."""
    p, q = _parts(a)
    if not _is_complex(b):
        return make(p / b, q / b)
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = (b.real, b.imag) if is_flat else (b.imag, b.real)
    ratio = 0.0 if small == 0 else small / large
    scale = large + small * ratio
    if is_flat:
        return make((p + q * ratio) / scale, (q - p * ratio) / scale)
    return make((p * ratio + q) / scale, (q * ratio - p) / scale)


@func
def _whole_power(z: Any, n: int) -> Any:
    if n <= 1:
        return z
    half = _whole_power(z, n // 2)
    return half * half * z if n % 2 else half * half


@func
def power(z: Any, exponent: Any) -> Any:
    if _is_literal(exponent, int) and 0 < abs(exponent) <= _MOST_MULTIPLIED:
        return _whole_power(z, exponent) if exponent > 0 else 1 / _whole_power(z, -exponent)
    result = exp(exponent * log(make(z)))
    if z == 0 or exponent == 0:
        return make(1.0 if exponent == 0 else 0.0 if exponent.real > 0 else math.nan)
    return result


@func
def negative(z: Any) -> Any:
    return make(-z.real, -z.imag)


@func
def conjugate(z: Any) -> Any:
    return make(z.real, -z.imag) if _is_complex(z) else z


@func
def magnitude(z: Any) -> Any:
    return _roots.hypot(z.real, z.imag)


@func
def equal(a: Any, b: Any) -> Any:
    (p, q), (r, s) = _parts(a), _parts(b)
    return (p == r) & (q == s)


@func
def not_equal(a: Any, b: Any) -> Any:
    return not equal(a, b)


@func
def exp(z: Any) -> Any:
    real, imag = _parts(z)
    return rect(_exp.exp(real), imag)


@func
def rect(r: Any, phi: Any) -> Any:
    return make(r * _trig.cos(phi), 0.0 if phi == 0 else r * _trig.sin(phi))


@func
def phase(z: Any) -> Any:
    real, imag = _parts(make(z))
    return _trig.atan2(imag, real)


@func
def polar(z: Any) -> Any:
    return abs(make(z)), phase(z)


@func
def log(z: Any) -> Any:
    return make(_log.log(abs(make(z))), phase(z))


@func
def sqrt(z: Any) -> Any:
    real, imag = _parts(make(z))
    large = _roots.sqrt(0.5 * abs(real) + 0.5 * _roots.hypot(real, imag))
    small = 0.0 if imag == 0 else abs(imag) / (2 * large)
    if real >= 0:
        return make(large, _exact.copysign(small, imag))
    return make(small, _exact.copysign(large, imag))


@func
def isnan(z: Any) -> Any:
    return _exact.isnan(z.real) | _exact.isnan(z.imag)


@func
def isinf(z: Any) -> Any:
    return _exact.isinf(z.real) | _exact.isinf(z.imag)


@func
def isfinite(z: Any) -> Any:
    return _exact.isfinite(z.real) & _exact.isfinite(z.imag)


_FOR_REALS = (_exp.exp, _log.log, _roots.sqrt, _exact.isnan, _exact.isinf, _exact.isfinite)

# By the operator or the maths function that is applied to a complex number.
OVERLOADS: dict[object, Callable[..., object]] = {
    operator.add: add,
    operator.sub: subtract,
    operator.mul: multiply,
    operator.truediv: divide,
    operator.pow: power,
    operator.neg: negative,
    operator.pos: make,
    operator.eq: equal,
    operator.ne: not_equal,
    abs: magnitude,
    **dict(zip(_FOR_REALS, (exp, log, sqrt, isnan, isinf, isfinite), strict=True)),
}
SUBSTITUTES: dict[object, Callable[..., object]] = {
    complex: make,
    **{getattr(cmath, f.__name__): f for f in (exp, log, sqrt, phase, polar, rect)},
    **{getattr(cmath, f.__name__): f for f in (isnan, isinf, isfinite)},
}
