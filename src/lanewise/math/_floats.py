"""Building blocks on f32 and f64: selects, polynomials, and a float's sign and exponent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import func, intrinsic
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.ir import ops
from lanewise._dtypes import DType, FloatFormat, i32
from lanewise._language.toolkit import Scalar, primitive, select

Table = Mapping[DType, Sequence[Any]]


class Format(NamedTuple):
    fraction_bits: int
    bias: int
    signed: DType  # the integer types of the same width
    unsigned: DType
    min_normal: float
    # Adding this to a small number rounds it to an integer, which the low bits then hold.
    rounder: float


def _format(dtype: DType, fields: FloatFormat) -> Format:
    fraction_bits, bias = fields.fraction_bits, fields.bias
    words = dtypes.signed(dtype.bits), dtypes.unsigned(dtype.bits)
    return Format(fraction_bits, bias, *words, 2.0 ** (1 - bias), 1.5 * 2.0**fraction_bits)


_FORMATS = {dtype: _format(dtype, dtype._format) for dtype in dtypes.ALL if dtype._format}


@intrinsic
def format_of(x: Scalar) -> Format:
    return _FORMATS[x.dtype]


def _alike(*operands: Scalar) -> list[Scalar]:
    dtype = rules.joint_type(*operands)
    return [rules.as_type(x, dtype) for x in operands]


@intrinsic
def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`select`, where a literal takes the other side's type."""
    return select(condition, *_alike(a, b))


@intrinsic
def fused(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """`a * b + c`, rounded once."""
    return primitive(ops.FMA, *_alike(a, b, c))


@intrinsic
def quotient(a: Scalar, b: Scalar) -> Scalar:
    """`a / b` where `b` may be zero, which the operator refuses if it is a constant."""
    return primitive(ops.DIV, *_alike(a, b))


@intrinsic
def polynomial(table: Table, x: Scalar) -> Scalar:
    """Horner's rule, on the coefficients for the type of `x`."""
    *lower, total = table[x.dtype]
    for coefficient in reversed(lower):
        total = fused(total, x, coefficient)
    return total


@func
def odd_polynomial(table: Table, x: Scalar) -> Scalar:
    """`x + x^3 P(x^2)`. It may lose the sign of a zero."""
    square = x * x
    return fused(polynomial(table, square) * square, x, x)


@intrinsic
def to_bits(x: Scalar) -> Scalar:
    """The bits of a float, as a signed integer."""
    return primitive(ops.BITCAST, x, dtype=format_of(x).signed)


@intrinsic
def from_bits(bits: Scalar, like: Scalar) -> Scalar:
    return primitive(ops.BITCAST, bits, dtype=like.dtype)


@func
def sign_bit(x: Scalar) -> Scalar:
    return to_bits(x) < 0


@func
def with_sign(x: Scalar, source: Scalar) -> Scalar:
    word = format_of(x).signed
    return from_bits(to_bits(x) & word.max | to_bits(source) & word.min, x)


@func
def flip_sign(x: Scalar, source: Scalar) -> Scalar:
    """`-x` if `source` has its sign bit set, else `x`."""
    return from_bits(to_bits(x) ^ to_bits(source) & format_of(x).signed.min, x)


@func
def clamp(x: Scalar, low: float, high: float) -> Scalar:
    """Unlike `min` and `max`, this keeps a NaN."""
    return where(x < low, low, where(x > high, high, x))


@func
def nearest_integer(x: Scalar, factor: Scalar) -> Scalar:
    """`x * factor` rounded to an integer, as a float and as an i32. It must be below 2^22 for f32.

    Conversion instructions are slow on a GPU and saturate on the CPU; an addition does neither.
    """
    rounder = x.dtype(format_of(x).rounder)
    shifted = fused(x, factor, rounder)
    return shifted - rounder, i32(to_bits(shifted) - to_bits(rounder))


@func
def power_of_two(exponent: Scalar, like: Scalar) -> Scalar:
    """For an exponent of the normal range."""
    form = format_of(like)
    return from_bits(form.signed(exponent + form.bias) << form.fraction_bits, like)


@func
def scale(x: Scalar, exponent: Scalar) -> Scalar:
    """`x * 2^exponent` for `x` near 1. Two steps reach the subnormals and infinity."""
    half = exponent >> 1
    return x * power_of_two(half, x) * power_of_two(exponent - half, x)


@func
def normalise(x: Scalar, low: float) -> Scalar:
    """`m` in `[low, 2 * low)` and an i32 `e`, such that a finite positive `x` is `m * 2^e`."""
    form = format_of(x)
    subnormal = x < form.min_normal
    bits = to_bits(where(subnormal, x * 2.0**form.fraction_bits, x))
    exponent = bits - to_bits(x.dtype(low)) >> form.fraction_bits
    mantissa = from_bits(bits - (exponent << form.fraction_bits), x)
    return mantissa, i32(exponent) - where(subnormal, form.fraction_bits, 0)


@func
def is_ordinary(x: Scalar) -> Scalar:
    """Whether `x` is finite and above zero."""
    return (x > 0) & (x < inf)
