"""Integers, uniform floats and normal floats, from Philox's words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import func, intrinsic, intrinsic_giving
from lanewise._compiler.frontend.known import static_int
from lanewise._compiler.frontend.values import KernelValue
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType
from lanewise._language import bitcast
from lanewise._language.hints import Cast, Scalar, Scalars, f32, f64, i32, i64, u32, u64
from lanewise._language.toolkit import flatten, require
from lanewise.math import log, sqrt
from lanewise.math._floats import fused
from lanewise.math._trig import sine_in_quadrant
from lanewise.random._philox import Counter, words

_MOST_NUMBERS = 256  # in one call, since all of them are unrolled
_PRECISION = {dtypes.f16: 11, dtypes.bf16: 8, dtypes.f32: 24, dtypes.f64: 53}  # in bits


@intrinsic
def _checked_shape(shape: KernelValue) -> tuple[int, ...]:
    sizes = tuple(
        static_int(x, "`shape`") for x in (shape if isinstance(shape, tuple) else [shape])
    )
    require(
        min(sizes, default=1) > 0 and math.prod(sizes) <= _MOST_NUMBERS,
        f"a shape of {sizes} does not hold from 1 to {_MOST_NUMBERS} numbers",
        "draw them in a loop, with a counter such as `(grid.thread_id(), step)`",
    )
    return sizes


@intrinsic_giving(Cast)
def _integer_type(dtype: object) -> DType:
    found = dtypes.require(dtype, CompileError)
    require(found.is_integer, f"`bits` gives integers, not {found}", "use `uniform` for floats")
    return found


@intrinsic_giving(Cast)
def _float_type(dtype: object) -> DType:
    found = dtypes.require(dtype, CompileError)
    require(
        found in _PRECISION,
        f"`dtype` must be f16, bf16, f32 or f64, not {found}",
        "cast the result, or use `bits` for integers",
    )
    return found


@intrinsic_giving(Cast)
def _word_for(dtype: DType) -> DType:
    return dtypes.unsigned(dtype.bits)


@func
def _integers(seed: int, counter: Counter, count: int, dtype: DType) -> Scalars:
    """The start of the stream of words, read as `count` little-endian integers."""
    return flatten(bitcast(words(seed, counter, -(-count * dtype.bits // 32)), dtype))[:count]


@func
def _shaped(numbers: Scalars, shape: tuple[int, ...]) -> Any:
    return np.array(numbers).reshape(shape) if shape else numbers[0]


@func
def bits(
    seed: int, counter: Counter, shape: int | tuple[int, ...] = (), dtype: object = u32
) -> Any:
    """An integer whose every bit is random, or a small array of them."""
    sizes = _checked_shape(shape)
    return _shaped(_integers(seed, counter, math.prod(sizes), _integer_type(dtype)), sizes)


@func
def _fraction(word: Scalar, dtype: Cast) -> Scalar:
    """As many of the word's top bits as the float holds, so that nothing rounds up to 1."""
    wide = f64 if dtype.bits == 64 else f32
    return dtype(wide(word >> (dtype.bits - _PRECISION[dtype])) * 2.0 ** -_PRECISION[dtype])


@func
def uniform(
    seed: int, counter: Counter, shape: int | tuple[int, ...] = (), dtype: object = f32
) -> Any:
    """A float that is uniform in [0, 1), or a small array of them."""
    sizes, real = _checked_shape(shape), _float_type(dtype)
    drawn = _integers(seed, counter, math.prod(sizes), _word_for(real))
    return _shaped(tuple(_fraction(word, real) for word in drawn), sizes)


@func
def _box_muller(for_radius: Scalar, for_angle: Scalar) -> tuple[Scalar, Scalar]:
    """Two normal floats as wide as the two words: the coordinates of a random point.

    The angle's top two bits are its quadrant, so it needs no reduction.
    """
    width = for_angle.dtype.bits
    real, signed = (f64, i64) if width == 64 else (f32, i32)
    above_zero = fused(real(for_radius), 2.0**-width, 2.0 ** -(width + 1))
    radius = sqrt(-2 * log(above_zero))
    angle = real(signed(for_angle << 2)) * (math.pi / 2 * 2.0**-width)
    quadrant = i32(for_angle >> (width - 2))
    sine, cosine = sine_in_quadrant(angle, quadrant), sine_in_quadrant(angle, quadrant + 1)
    return radius * cosine, radius * sine


@func
def normal(
    seed: int, counter: Counter, shape: int | tuple[int, ...] = (), dtype: object = f32
) -> Any:
    """A float from the standard normal distribution, or a small array of them."""
    sizes, real = _checked_shape(shape), _float_type(dtype)
    count = math.prod(sizes)
    drawn = _integers(seed, counter, count + count % 2, u64 if real.bits == 64 else u32)
    points = (_box_muller(x, y) for x, y in zip(drawn[::2], drawn[1::2], strict=True))
    return _shaped(tuple(real(x) for point in points for x in point)[:count], sizes)
