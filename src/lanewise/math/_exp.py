"""Exponentials. Each takes a whole power of two out, and a polynomial covers what is left."""

from __future__ import annotations

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language.hints import (
    Real,
    Scalar,
    f32,
    f64,
)
from lanewise._language.toolkit import (
    is_native,
    primitive,
)
from lanewise.math._constants import EXP, EXP2, EXPM1, LN_2, LOG2_E
from lanewise.math._floats import (
    clamp,
    format_of,
    fused,
    nearest_integer,
    polynomial,
    power_of_two,
    scale,
    where,
)
from lanewise.math._pairs import Pair, ordered_sum
from lanewise.math._promotion import promoted

# Beyond this, e^x has overflowed or rounded to zero with room to spare, and `scale` still works.
EXP_LIMIT = {f32: 128.0, f64: 1024.0}


@func
def _reduce(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`head`, a tiny `tail` and an i32 `k`, such that `x = head + tail + k log 2`."""
    whole, k = nearest_integer(x, LOG2_E[x.dtype][0])
    high, low = LN_2[x.dtype]
    return fused(whole, -high, x), whole * -low, k


@func
def exp_parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """`m` near 1 and an i32 `k`, such that `e^x = m * 2^k`, for `x` within `EXP_LIMIT`."""
    head, tail, k = _reduce(x)
    r = head + tail
    return fused(fused(polynomial(EXP, r), r, 1), r, 1), k


@func
def exp_parts_of_pair(x: Pair) -> tuple[Scalar, Scalar]:
    """`exp_parts` of any pair, with little more error than the final rounding."""
    limit = EXP_LIMIT[x[0].dtype]
    head, tail, k = _reduce(clamp(x[0], -limit, limit))
    tail = tail + where(abs(x[0]) < limit, x[1], 0)
    r = head + tail
    high, low = ordered_sum(1, head)
    return high + fused(r * r, polynomial(EXPM1, r), low + tail), k


@func
def _hardware_exp(x: Scalar) -> Scalar:
    """`e^x` by the instruction for `2^x`.

    The instruction takes the fraction of `x / log 2`, and any excess over the normal range.
    """
    high, low = LOG2_E[f32]
    exponent = min(max(fused(x, high, -0.5), x.dtype(-126)), x.dtype(127))
    whole, k = nearest_integer(exponent, 1)
    fraction = fused(x, low, fused(x, high, -whole))
    return primitive(ops.FAST_EXP2, fraction) * power_of_two(k, x)


@func
def _exp(x: Scalar) -> Scalar:
    if x.dtype is f32 and is_native("fast_exp2"):
        return _hardware_exp(x)
    return scale(*exp_parts(clamp(x, -EXP_LIMIT[x.dtype], EXP_LIMIT[x.dtype])))


@func
def exp(x: Real) -> Real:
    """e to the power `x`, within 1 ulp (3 for f32 on CUDA)."""
    return promoted(_exp, x)


@func
def _exp2(x: Scalar) -> Scalar:
    if x.dtype is f32 and is_native("fast_exp2"):
        subnormal = x < -126  # which the instruction would flush to zero
        power = primitive(ops.FAST_EXP2, where(subnormal, x + 64, x))
        return where(subnormal, power * 2.0**-64, power)
    x = clamp(x, -1.5 * EXP_LIMIT[x.dtype], 1.5 * EXP_LIMIT[x.dtype])
    whole, k = nearest_integer(x, 1)
    return scale(fused(polynomial(EXP2, x - whole), x - whole, 1), k)


@func
def exp2(x: Real) -> Real:
    """2 to the power `x`, within 1 ulp (3 for f32 on CUDA)."""
    return promoted(_exp2, x)


@func
def _expm1(x: Scalar) -> Scalar:
    head, tail, k = _reduce(clamp(x, -40, EXP_LIMIT[x.dtype]))  # e^-40 vanishes beside 1
    r = head + tail
    rest = fused(r * r, polynomial(EXPM1, r), tail)
    normal = min(k, format_of(x).bias - 1)
    power = power_of_two(normal, x)
    result = fused(rest, power, fused(head, power, power - 1)) * power_of_two(k - normal, x)
    return where(x == 0, x, result)


@func
def expm1(x: Real) -> Real:
    """`exp(x) - 1` without cancellation near zero, within 2 ulp."""
    return promoted(_expm1, x)
