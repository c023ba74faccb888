"""Reducing an angle to `r + quadrant * pi/2`, with `r` within about pi/4 of zero."""

from __future__ import annotations

from math import inf, pi

from lanewise._compiler.frontend import (
    func,
)
from lanewise._compiler.ir import ops
from lanewise._language import static
from lanewise._language.hints import (
    Scalar,
    Scalars,
    f32,
    f64,
    i32,
)
from lanewise._language.toolkit import (
    primitive,
    select,
)
from lanewise.math import _pairs as pairs
from lanewise.math._constants import HALF_PI, TWO_OVER_PI
from lanewise.math._floats import flip_sign, format_of, fused, nearest_integer, to_bits, where

# Up to here three floats hold enough of pi/2, and one enough of 2/pi.
_MODERATE = {f32: 2.0**16, f64: 2.0**30}


@func
def _window(words: Scalars, start: Scalar, count: int) -> Scalars:
    """`words[start : start + count]` at a run-time `start`, as a barrel shifter: no memory."""
    for stage in static(range((len(words) - count).bit_length())[::-1]):
        step = 1 << stage
        later = (*words[step:], *words[-step:])
        words = select(start & step, later, words)[: count + step - 1]
    return words


@func
def _quarter_turns(x: Scalar) -> tuple[Scalar, Scalar]:
    """`abs(x) * 2/pi mod 4`, in two words of fixed point, by Payne and Hanek's method.

    `x` is an integer times a power of two. Bits of 2/pi that are too high add whole turns, and
    those too low add nothing, so the exponent picks three words to multiply the integer by.
    """
    form, width = format_of(x), x.dtype.bits
    word, bits = form.unsigned, to_bits(abs(x))
    hidden_bit = 1 << form.fraction_bits
    integer = word((bits & (hidden_bit - 1)) | hidden_bit)
    skipped = i32(bits >> form.fraction_bits) - form.bias - form.fraction_bits - 2 + width
    words = _window(tuple(word(w) for w in TWO_OVER_PI[x.dtype]), skipped // width, 4)
    shift = skipped % width
    # The next word moves right in two steps, since one by the whole width is not allowed.
    high, middle, low = (
        (words[k] << shift) | (words[k + 1] >> 1 >> (width - 1 - shift)) for k in static(range(3))
    )
    lower = integer * middle + primitive(ops.MULHI, integer, low)
    carry = word(lower < integer * middle)
    return integer * high + primitive(ops.MULHI, integer, middle) + carry, lower


@func
def _reduce_huge(x: Scalar) -> tuple[Scalar, Scalar]:
    """`reduce_angle` for a finite `x` of any size."""
    width, half = x.dtype.bits, x.dtype.bits // 2
    upper, lower = _quarter_turns(x)
    fraction = format_of(x).signed(upper << 2) >> 2  # signed, so the quadrant is the nearest
    quadrant = i32(upper >> (width - 2)) + i32(fraction < 0)
    # Half a word converts exactly, and pairs lose nothing where the leading digits cancel.
    low_half = (1 << half) - 1
    digits = fraction >> half, fraction & low_half, lower >> half, lower & low_half
    total = x.dtype(digits[0]) * 2.0 ** (2 - half), -0.0
    for k in static(range(1, 4)):
        total = pairs.add(total, (x.dtype(digits[k]) * 2.0 ** (2 - half * (k + 1)), -0.0))
    r = pairs.rounded(pairs.multiply(total, HALF_PI[x.dtype][:2]))
    return flip_sign(r, x), where(x < 0, -quadrant, quadrant)


@func
def reduce_angle(x: Scalar) -> tuple[Scalar, Scalar]:
    """`r`, which is NaN unless `x` is finite, and an i32 whose low two bits are the quadrant."""
    whole, quadrant = nearest_integer(x, 2 / pi)
    r = x
    for part in HALF_PI[x.dtype]:
        r = fused(whole, -part, r)
    if (abs(x) > _MODERATE[x.dtype]) & (abs(x) < inf):
        r, quadrant = _reduce_huge(x)
    return r, quadrant
