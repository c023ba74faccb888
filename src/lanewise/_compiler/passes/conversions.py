"""Casts, as `legalise` leaves them. A narrow float converts only to and from f32.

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

from collections.abc import Callable
from typing import NamedTuple

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir import Const, Term, ops
from lanewise._core.targets import Target
from lanewise._dtypes import DType, bf16, f16, f32, f64, u16, u32

_QUIET_NAN_BIT = 0x400000  # in an f32


class Conversions(NamedTuple):
    """How one narrow float becomes an f32, and how an f32 is rounded to it."""

    to_f32: Callable[[Term], Term]
    from_f32: Callable[[Term, Target], Term]


def _bf16_to_f32(x: Term) -> Term:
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


CONVERSIONS = {
    # Every back end converts f16 itself.
    f16: Conversions(lambda x: x.cast(f32), lambda x, target: x.cast(f16)),
    bf16: Conversions(_bf16_to_f32, _f32_to_bf16),
}


def cast(x: Term, dtype: DType, target: Target) -> Term:
    """`x` as a `dtype`, in operations that the target's back end has."""
    source = x.value.dtype
    if source is dtype or isinstance(x.value, Const):
        return x.cast(dtype)
    if source._is_narrow_float:
        return cast(CONVERSIONS[source].to_f32(x), dtype, target)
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
