"""The operations that Vulkan lacks or defines more loosely than we do, written in those it has.

Each becomes one SPIR-V function. Inside them a cast from float to integer is the bare instruction,
so its operand must be in range.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise import _dtypes as dtypes
from lanewise._backends.vulkan.emitter import soft_float
from lanewise._backends.vulkan.emitter.soft_float import apply, literal
from lanewise._backends.vulkan.targets import VulkanTarget
from lanewise._compiler.ir import Kind, Term, ops
from lanewise._dtypes import DType, f16, f32, i32, u16, u32

Routine = Callable[..., Term]

_REBIAS = (127 - 15) << 23  # between the exponents of f16 and f32
_LEAST_NORMAL_HALF = (127 - 14) << 23


def find(kind: Kind, dtype: DType, result: DType, target: VulkanTarget) -> Routine | None:
    """The routine for an operation whose first operand is a `dtype`, if it needs one."""
    if kind is ops.CAST:
        if f16 in (dtype, result):
            return _from_half if dtype is f16 else _to_half
        return partial(_saturate, result) if dtype.is_float and result.is_integer else None
    if kind in (ops.MIN, ops.MAX) and dtype.is_float:
        return partial(_extreme, kind)
    if kind in (ops.POPCOUNT, ops.CLZ, ops.CTZ) and dtype.bits != 32:
        return partial(_count_bits, kind)
    if kind in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT):
        return partial(_round, kind)
    if kind is ops.FMA and dtype.bits not in target.fused_fma_bits:
        short = dtype is f32 and "shaderFloat64" in target.features
        return soft_float.fma_through_f64 if short else soft_float.fma
    return _ROUTINES.get(kind)


def _saturate(dtype: DType, x: Term) -> Term:
    """Cast a float to an integer as the language does: clamped to the range, and NaN to 0."""
    low, high = (literal(x, x.value.dtype, float(bound)) for bound in (dtype.min, dtype.max + 1))
    inside = ((x > low) & (x < high)).select(x, 0).cast(dtype if dtype.bits >= 32 else i32)
    bottom, top = literal(x, dtype, dtype.min), literal(x, dtype, dtype.max)
    return (x <= low).select(bottom, (x >= high).select(top, inside.cast(dtype)))


def _extreme(kind: Kind, a: Term, b: Term) -> Term:
    """Find a minimum or maximum by the bits, which order even zeros and flushed subnormals."""
    word = dtypes.signed(a.value.dtype.bits)
    x, y = a.bitcast(word), b.bitcast(word)
    wins_as_integer = x < y if kind is ops.MIN else x > y
    first_wins = wins_as_integer ^ (x & y < 0)  # two negative floats are in the opposite order
    second_is_nan, first_is_number = b.differs(b), a.equals(a)
    return (second_is_nan | (first_wins & first_is_number)).select(x, y).bitcast(a.value.dtype)


def _round(kind: Kind, x: Term) -> Term:
    """Round to a whole number, by adding and subtracting a float that has no fraction bits.

    Vulkan's own roundings may lose the sign of a zero, and be no more precise for f64 than f32.
    """
    dtype, size = x.value.dtype, apply(ops.ABS, x)
    word, all_whole = dtypes.unsigned(dtype.bits), 1 << (23 if dtype is f32 else 52)
    whole = size + all_whole - all_whole
    if kind is not ops.RINT:
        inwards, outwards = whole - (whole > size).cast(dtype), whole + (whole < size).cast(dtype)
        away = x < 0 if kind is ops.FLOOR else x > 0
        whole = inwards if kind is ops.TRUNC else away.select(outwards, inwards)
    sign = x.bitcast(word) & 1 << dtype.bits - 1
    return ((size < all_whole).select(whole, size).bitcast(word) | sign).bitcast(dtype)


def _count_bits(kind: Kind, x: Term) -> Term:
    """Count the bits of an integer of any width. Vulkan does so only for 32 bits."""
    dtype = x.value.dtype
    bits = x.cast(dtypes.unsigned(dtype.bits))
    low = bits.cast(u32)
    if dtype.bits < 32:
        count = apply(kind, low | 1 << dtype.bits if kind is ops.CTZ else low)
        return (count - (32 - dtype.bits) if kind is ops.CLZ else count).cast(dtype)
    words = low, (bits >> 32).cast(u32)
    near, far = (apply(kind, word) for word in (words[::-1] if kind is ops.CLZ else words))
    return (near + (far if kind is ops.POPCOUNT else near.equals(32).select(far, 0))).cast(dtype)


def _mulhi(a: Term, b: Term) -> Term:
    dtype = a.value.dtype
    if dtype.bits < 64:
        wide = dtypes.unsigned(max(2 * dtype.bits, 32))
        return (a.cast(wide) * b.cast(wide) >> dtype.bits).cast(dtype)
    low = 0xFFFFFFFF
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    other = (a & low) * (b >> 32) + (middle & low)
    return (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32)


# A driver may flush f16 subnormals, and drop a conversion there and back. It cannot touch these.


def _from_half(x: Term) -> Term:
    bits = x.bitcast(u16).cast(u32)
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.cast(f32) * literal(x, f32, 2.0**-24)).bitcast(u32)
    normal = (magnitude < 0x7C00).select((magnitude << 13) + _REBIAS, magnitude << 13 | 0x7F800000)
    return ((magnitude < 0x400).select(subnormal, normal) | (bits & 0x8000) << 16).bitcast(f32)


def _to_half(x: Term) -> Term:
    bits = x.bitcast(u32)
    magnitude = bits & 0x7FFFFFFF
    # Beside 0.5 an ulp is 2^-24, so the addition rounds as an f16 subnormal does.
    subnormal = (magnitude.bitcast(f32) + literal(x, f32, 0.5)).bitcast(u32) & 0x7FF
    normal = apply(ops.MIN, magnitude - _REBIAS + 0xFFF + (magnitude >> 13 & 1) >> 13, 0x7C00)
    number = (magnitude < _LEAST_NORMAL_HALF).select(subnormal, normal)
    half = (magnitude <= 0x7F800000).select(number, magnitude >> 13 & 0x3FF | 0x7E00)
    return (half | bits >> 16 & 0x8000).cast(u16).bitcast(f16)


# These operations need a routine for every dtype, and on every device.
_ROUTINES: dict[Kind, Routine] = {
    ops.MULHI: _mulhi,
    ops.DIV: soft_float.divide,
    ops.SQRT: soft_float.sqrt,
}
