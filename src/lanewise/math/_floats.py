"""Building blocks on f32 and f64: selects, polynomials, and a float's sign and exponent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple, cast

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    func,
    intrinsic,
    intrinsic_giving,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import Number
from lanewise._compiler.ir import Value, ops
from lanewise._dtypes import DType, FloatFormat
from lanewise._language.hints import (
    Cast,
    Scalar,
    i32,
)
from lanewise._language.toolkit import (
    emit,
)

Coefficients = Mapping[DType, Sequence[float]]  # for each float type, lowest power first


class Format(NamedTuple):
    """What the maths functions need to know of a float type."""

    fraction_bits: int
    bias: int
    signed: Cast  # the integer types of the same width
    unsigned: Cast
    min_normal: float
    # Adding this to a small number rounds it to an integer, which the low bits then hold.
    rounder: float


def _format(dtype: DType, fields: FloatFormat) -> Format:
    fraction_bits, bias = fields.fraction_bits, fields.bias
    words = cast(Cast, dtypes.signed(dtype.bits)), cast(Cast, dtypes.unsigned(dtype.bits))
    return Format(fraction_bits, bias, *words, 2.0 ** (1 - bias), 1.5 * 2.0**fraction_bits)


_FORMATS = {dtype: _format(dtype, dtype._format) for dtype in dtypes.ALL if dtype._format}


@intrinsic
def format_of(x: Number) -> Format:
    return _FORMATS[rules.type_of(x)]


def _alike(*operands: Number) -> list[Value]:
    """The operands, all in their common type."""
    dtype = rules.joint_type(*operands)
    return [rules.as_type(x, dtype) for x in operands]


@intrinsic_giving(Scalar)
def where(condition: Number, a: Number, b: Number) -> Value:
    """`select`, where a literal takes the other side's type."""
    then, otherwise = _alike(a, b)
    return emit(ops.SELECT, rules.truth(condition), then, otherwise)


@intrinsic_giving(Scalar)
def fused(a: Number, b: Number, c: Number) -> Value:
    """`a * b + c`, rounded once."""
    return emit(ops.FMA, *_alike(a, b, c))


@intrinsic_giving(Scalar)
def quotient(a: Number, b: Number) -> Value:
    """`a / b` where `b` may be zero, which the operator refuses if it is a constant."""
    return emit(ops.DIV, *_alike(a, b))


@intrinsic_giving(Scalar)
def polynomial(table: Coefficients, x: Number) -> Number:
    """Horner's rule, on the coefficients for the type of `x`."""
    total: Number
    *lower, total = table[rules.type_of(x)]
    for coefficient in reversed(lower):
        total = emit(ops.FMA, *_alike(total, x, coefficient))
    return total


@func
def odd_polynomial(table: Coefficients, x: Scalar) -> Scalar:
    """`x + x^3 P(x^2)`. It may lose the sign of a zero."""
    square = x * x
    return fused(polynomial(table, square) * square, x, x)


@intrinsic_giving(Scalar)
def to_bits(x: Number) -> Value:
    """The bits of a float, as a signed integer."""
    return emit(ops.BITCAST, x, dtype=format_of(x).signed)


@intrinsic_giving(Scalar)
def from_bits(bits: Number, like: Number) -> Value:
    """The float of the type of `like` that has these bits."""
    return emit(ops.BITCAST, bits, dtype=rules.type_of(like))


@func
def sign_bit(x: Scalar) -> bool:
    """Whether the sign bit of `x` is set, as it is for -0.0 too."""
    return to_bits(x) < 0


@func
def with_sign(x: Scalar, source: Scalar) -> Scalar:
    """The magnitude of `x` with the sign bit of `source`."""
    word = format_of(x).signed
    return from_bits((to_bits(x) & word.max) | (to_bits(source) & word.min), x)


@func
def flip_sign(x: Scalar, source: Scalar) -> Scalar:
    """`-x` if `source` has its sign bit set, else `x`."""
    return from_bits(to_bits(x) ^ (to_bits(source) & format_of(x).signed.min), x)


@func
def clamp(x: Scalar, low: float, high: float) -> Scalar:
    """`x` brought within `low` and `high`. Unlike `min` and `max`, this keeps a NaN."""
    return where(x < low, low, where(x > high, high, x))


@func
def nearest_integer(x: Scalar, factor: float) -> tuple[Scalar, Scalar]:
    """`x * factor` rounded to an integer, as a float and as an i32. It must be below 2^22 for f32.

    Conversion instructions are slow on a GPU and saturate on the CPU; an addition does neither.
    """
    rounder = x.dtype(format_of(x).rounder)
    shifted = fused(x, factor, rounder)
    return shifted - rounder, i32(to_bits(shifted) - to_bits(rounder))


@func
def power_of_two(exponent: int, like: Scalar) -> Scalar:
    """`2^exponent` in the type of `like`, where that is a normal number."""
    form = format_of(like)
    return from_bits(form.signed(exponent + form.bias) << form.fraction_bits, like)


@func
def scale(x: Scalar, exponent: int) -> Scalar:
    """`x * 2^exponent` for `x` near 1. Two steps reach the subnormals and infinity."""
    half = exponent >> 1
    return x * power_of_two(half, x) * power_of_two(exponent - half, x)


@func
def normalise(x: Scalar, low: float) -> tuple[Scalar, Scalar]:
    """`m` in `[low, 2 * low)` and an i32 `e`, such that a finite positive `x` is `m * 2^e`."""
    form = format_of(x)
    subnormal = x < form.min_normal
    bits = to_bits(where(subnormal, x * 2.0**form.fraction_bits, x))
    exponent = (bits - to_bits(x.dtype(low))) >> form.fraction_bits
    mantissa = from_bits(bits - (exponent << form.fraction_bits), x)
    return mantissa, i32(exponent) - where(subnormal, form.fraction_bits, 0)


@func
def is_ordinary(x: Scalar) -> bool:
    """Whether `x` is finite and above zero."""
    return (x > 0) & (x < inf)
