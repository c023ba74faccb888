"""Casts, as `legalise` leaves them. A narrow float converts only to and from f32.

The exception is that a target which `converts_fp8` widens those to f16.

Each narrow float has a row in `CONVERSIONS`, which gives those two conversions in operations that
every back end has. For example, from bf16 to i32:

    before                         after
    %0: i32 = cast %x dtype=i32    %0: u16 = bitcast %x dtype=u16
                                   %1: u32 = cast %0 dtype=u32
                                   %2: u32 = shl %1, 16
                                   %3: f32 = bitcast %2 dtype=f32
                                   %4: i32 = cast %3 dtype=i32

The results must equal those of `_dtypes.convert`, which the checker and constant folding use.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir import Const, Term, ops
from lanewise._core.targets import Target
from lanewise._dtypes import FP8_NAN, DType, bf16, f8e4m3, f8e5m2, f16, f32, f64, u8, u16, u32

_QUIET_NAN_BIT = 0x400000  # in an f32


class Conversions(NamedTuple):
    """How one narrow float becomes an f32, and how an f32 is rounded to it."""

    to_f32: Callable[[Term, Target], Term]
    from_f32: Callable[[Term, Target], Term]


def _bf16_to_f32(x: Term, target: Target) -> Term:
    """A bf16 is the upper half of an f32."""
    return (x.bitcast(u16).cast(u32) << 16).bitcast(f32)


def _f32_to_bf16(x: Term, target: Target) -> Term:
    if target.rounds_to_bf16:
        return x.cast(bf16)
    bits = x.bitcast(u32)
    nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
    # Rounding could turn a NaN into an infinity.
    rounded = x.differs(x).select(bits | _QUIET_NAN_BIT, nearest_even)
    return (rounded >> 16).cast(u16).bitcast(bf16)


def _e5m2_to_f32(x: Term, target: Target) -> Term:
    """An f8e5m2 is the upper half of an f16."""
    if target.converts_fp8:
        return x.cast(f16).cast(f32)
    return (x.bitcast(u8).cast(u16) << 8).bitcast(f16).cast(f32)


def _e4m3_to_f32(x: Term, target: Target) -> Term:
    """Its fields, put in an f16's places, make a number that is 256 times too small."""
    if target.converts_fp8:
        return x.cast(f16).cast(f32)
    bits = x.bitcast(u8).cast(u32)
    magnitude = bits & 0x7F
    half = magnitude.equals(FP8_NAN).select(magnitude << 8, magnitude << 7) | (bits & 0x80) << 8
    return half.cast(u16).bitcast(f16).cast(f32) * 256


def _f32_to_fp8(dtype: DType, x: Term, target: Target) -> Term:
    """Round to the nearest, ties to even, with all beyond the largest number taken for that."""
    if target.converts_fp8:
        return x.cast(dtype)
    assert dtype._format is not None
    bias, fraction_bits = dtype._format.bias, dtype._format.fraction_bits
    bits, dropped = x.bitcast(u32), 23 - fraction_bits
    magnitude, largest = bits & 0x7FFFFFFF, Const(u32, _f32_bits(dtype.max))
    size = x.builder.term(x.builder.value(ops.MIN, magnitude.value, largest))
    # The last place of this f32 is the least subnormal, so adding it rounds as a subnormal does.
    rounder = Const(f32, 2.0 ** (24 - bias - fraction_bits))
    subnormal = (size.bitcast(f32) + rounder).bitcast(u32) & 0xFF
    rebiased = size - ((127 - bias) << 23)
    normal = (rebiased + ((1 << dropped - 1) - 1) + (size >> dropped & 1)) >> dropped
    number = (size < _f32_bits(2.0 ** (1 - bias))).select(subnormal, normal) | bits >> 24 & 0x80
    return (magnitude <= _f32_bits(math.inf)).select(number, FP8_NAN).cast(u8).bitcast(dtype)


def _f32_bits(number: float) -> int:
    return int(f32(number).view(u32.numpy))


CONVERSIONS = {
    f8e4m3: Conversions(_e4m3_to_f32, partial(_f32_to_fp8, f8e4m3)),
    f8e5m2: Conversions(_e5m2_to_f32, partial(_f32_to_fp8, f8e5m2)),
    # Every back end converts f16 itself.
    f16: Conversions(lambda x, target: x.cast(f32), lambda x, target: x.cast(f16)),
    bf16: Conversions(_bf16_to_f32, _f32_to_bf16),
}


def cast(x: Term, dtype: DType, target: Target) -> Term:
    """`x` as a `dtype`, in operations that the target's back end has."""
    source = x.value.dtype
    if source is dtype or isinstance(x.value, Const):
        return x.cast(dtype)
    if source._is_fp8 and dtype is f16 and target.converts_fp8:
        return x.cast(f16)
    if source._is_narrow_float:
        return cast(CONVERSIONS[source].to_f32(x, target), dtype, target)
    if dtype._is_narrow_float:
        # NumPy rounds an f64 to its own narrow float once. ml-dtypes goes by way of f32.
        rounds_once = source is f64 and dtype._foreign.in_numpy
        return CONVERSIONS[dtype].from_f32(_round_to_odd(x) if rounds_once else x.cast(f32), target)
    return x.differs(0) if dtype is dtypes.bool else x.cast(dtype)


def _round_to_odd(x: Term) -> Term:
    """An f32 that rounds to the same narrow float as the f64 `x` does.

    It is `x` cut toward zero, with its lowest bit set if anything was cut off.
    """
    builder = x.builder
    single = x.cast(f32)
    back = single.cast(f64)
    rounded_size, size = (builder.term(builder.value(ops.ABS, y.value)) for y in (back, x))
    overshot = rounded_size > size
    truncated = single.bitcast(u32) - overshot.cast(u32)
    return (truncated | back.differs(x).cast(u32)).bitcast(f32)
