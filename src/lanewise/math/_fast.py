"""Hardware approximations. The bounds are those that the PTX ISA gives for each instruction.

They apply to f32 and narrower types. For f64, and on a target without the instruction, each of
these is the precise function.
"""

from __future__ import annotations

from collections.abc import Callable
from math import e, log2

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import Kind, ops
from lanewise._language.hints import (
    Real,
    Scalar,
    f32,
)
from lanewise._language.toolkit import (
    is_native,
    primitive,
)
from lanewise.math import _exp, _hyperbolic, _log, _roots, _trig
from lanewise.math._floats import quotient
from lanewise.math._promotion import narrowed, promoted, widened


@func
def _has_instruction(kind: Kind, *args: float) -> bool:
    return is_native(kind.name) and widened(*args)[0].dtype is f32


@func
def _approximate(kind: Kind, precise: Callable[..., Scalar], *args: float) -> Scalar:
    if _has_instruction(kind, *args):
        return narrowed(primitive(kind, *widened(*args)), *args)
    return precise(*args)


@func
def fast_exp2(x: Real) -> Real:
    """`exp2`, within 2 ulp of the correctly rounded result. A subnormal result becomes zero."""
    return _approximate(ops.FAST_EXP2, _exp.exp2, x)


@func
def fast_exp(x: Real) -> Real:
    """`fast_exp2(x * log2(e))`, within `3 + 1.25 * abs(x)` ulp."""
    if _has_instruction(ops.FAST_EXP2, x):
        return narrowed(fast_exp2(f32(x) * log2(e)), x)
    return _exp.exp(x)


@func
def fast_log2(x: Real) -> Real:
    """`log2`, within 2^-22: absolute in (0.5, 2), else relative. A subnormal counts as zero."""
    return _approximate(ops.FAST_LOG2, _log.log2, x)


@func
def fast_log(x: Real) -> Real:
    """`fast_log2(x) * log(2)`, within 2^-21: absolute in (0.5, 2), else relative."""
    if _has_instruction(ops.FAST_LOG2, x):
        return narrowed(fast_log2(f32(x)) * (1 / log2(e)), x)
    return _log.log(x)


@func
def fast_sin(x: Real) -> Real:
    """`sin`, within 2^-20.5 up to `abs(x)` = 2 pi and 2^-14.7 up to 100 pi; no bound beyond."""
    return _approximate(ops.FAST_SIN, _trig.sin, x)


@func
def fast_cos(x: Real) -> Real:
    """`cos`, within 2^-20.5 up to `abs(x)` = 2 pi and 2^-14.7 up to 100 pi; no bound beyond."""
    return _approximate(ops.FAST_COS, _trig.cos, x)


@func
def fast_tanh(x: Real) -> Real:
    """`tanh`, within a relative error of 2^-11."""
    return _approximate(ops.FAST_TANH, _hyperbolic.tanh, x)


@func
def fast_rsqrt(x: Real) -> Real:
    """`rsqrt`, within a relative error of 2^-22.9. A subnormal counts as zero."""
    return _approximate(ops.FAST_RSQRT, _roots.rsqrt, x)


@func
def _divide(x: Scalar, y: Scalar) -> Scalar:
    return promoted(quotient, x, y)


@func
def fast_div(x: Real, y: float) -> Real:
    """`x / y`, within 2 ulp for `abs(y)` from 2^-126 to 2^126. Subnormals become zero."""
    return _approximate(ops.FAST_DIV, _divide, x, y)
