"""Correctly rounded division, square root and fma, for f32 and f64.

Vulkan allows its division and square root a few ulp of error, its f64 ones only the precision of
f32, and its `Fma` two roundings. So the hardware only estimates digits here, and integers keep the
exact remainder. A remainder is small, so its terms may wrap on the way.
"""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir import Const, Kind, Term, ops
from lanewise._dtypes import DType, f32, f64, i32, i64

Pair = tuple[Term, Term]  # the high and low words of an integer of twice the width

# Bits gained by each step. An estimate is good to 20, which leaves every digit off by less than 1.
_QUOTIENT_STEPS = {f32: (12, 12), f64: (18, 18, 17)}
_ROOT_STEPS = {f32: (12, 12), f64: (18, 16, 19)}


def apply(kind: Kind, first: Term, *others: Term | int) -> Term:
    return first.builder.term(first.builder.value(kind, first.value, *map(first.operand, others)))


def literal(beside: Term, dtype: DType, number: float) -> Term:
    """A constant, as a term of the same builder as `beside`."""
    return beside.builder.term(Const(dtype, number))


class _Float:
    """A float taken apart. If it is `ordinary`, it is `mantissa * 2^(exponent - bias - point)`."""

    def __init__(self, x: Term) -> None:
        self.dtype = dtype = x.value.dtype
        assert dtype._format is not None
        self.width, self.word = dtype.bits, dtypes.unsigned(dtype.bits)
        self.point = point = dtype._format.fraction_bits
        self.bias = dtype._format.bias
        self.infinity = 2 * self.bias + 1 << point
        self.nan = self.infinity | 1 << point - 1
        bits = x.bitcast(self.word)
        self.sign = bits & 1 << self.width - 1
        self.magnitude = magnitude = bits ^ self.sign
        self.is_zero, self.is_infinite = magnitude.equals(0), magnitude.equals(self.infinity)
        self.is_nan = magnitude > self.infinity
        self.ordinary = magnitude - 1 < self.infinity - 1  # finite, and not zero
        zeros = apply(ops.CLZ, magnitude).cast(i32)
        shift = apply(ops.MAX, zeros - (self.width - 1 - point), 0)
        hidden_bit = 1 << point  # `shift` brings a subnormal's highest bit up to it
        fraction = (magnitude << shift) & (hidden_bit - 1)
        self.mantissa = fraction | hidden_bit
        self.exponent = apply(ops.MAX, (magnitude >> point).cast(i32), 1) - shift

    def rounded(self, mantissa: Term, exponent: Term) -> Term:
        """The bits of a magnitude in this format. `mantissa` has exactly one leading zero."""
        spare = self.width - 2 - self.point
        below = apply(ops.MIN, apply(ops.MAX, 1 - exponent, 0), self.width - 1)
        kept = mantissa >> below
        kept |= (kept << below).differs(mantissa).cast(self.word)
        just_under_half = (1 << spare - 1) - 1
        nearest = (kept + just_under_half + (kept >> spare & 1)) >> spare  # a tie goes to even
        bits = (apply(ops.MAX, exponent - 1, 0).cast(self.word) << self.point) + nearest
        return (exponent <= 2 * self.bias).select(bits, self.infinity)

    def settled(self, estimate: Term, remainder: Term, exponent: Term) -> Term:
        """`rounded`, for a quotient or root with one extra bit, given its signed remainder."""
        floor = (estimate - (remainder < 0).cast(estimate.value.dtype)).cast(self.word)
        inexact = remainder.differs(0).cast(self.word)
        return self.rounded(floor << self.width - 3 - self.point | inexact, exponent)


def _digit(x: Term, factor: Term, scale: int, dtype: DType) -> Term:
    """The integer nearest to `x * factor * 2^scale`."""
    product = x.cast(f32) * (factor * literal(x, f32, 2.0**scale))
    rounder = literal(x, f32, 1.5 * 2**23)  # beside it, an ulp is 1
    return ((product + rounder).bitcast(i32) - rounder.bitcast(i32)).cast(dtype)


def divide(x: Term, y: Term) -> Term:
    """Divide the mantissas by long division, with digits of 12 to 18 bits."""
    a, b = _Float(x), _Float(y)
    signed = dtypes.signed(a.width)
    smaller = (a.mantissa < b.mantissa).cast(i32)
    remainder, divisor = (a.mantissa << smaller).cast(signed), b.mantissa.cast(signed)
    reciprocal = apply(ops.FAST_DIV, literal(x, f32, 1), divisor.cast(f32))
    quotient = literal(x, signed, 0)
    for step in _QUOTIENT_STEPS[a.dtype]:
        digit = _digit(remainder, reciprocal, step, signed)
        quotient, remainder = (quotient << step) + digit, (remainder << step) - digit * divisor
    bits = a.settled(quotient, remainder, a.exponent - b.exponent - smaller + a.bias)
    vanishes, explodes = a.is_zero | b.is_infinite, a.is_infinite | b.is_zero
    invalid = a.is_nan | b.is_nan | (vanishes & explodes)
    special = invalid.select(literal(x, a.word, a.nan), explodes.cast(a.word) * a.infinity)
    return ((a.ordinary & b.ordinary).select(bits, special) | a.sign ^ b.sign).bitcast(a.dtype)


def sqrt(x: Term) -> Term:
    """Take the mantissa's root digit by digit, from an estimate of its reciprocal."""
    a = _Float(x)
    signed, power = dtypes.signed(a.width), a.exponent - a.bias
    square = (a.mantissa << (power & 1)).cast(signed)  # from 1 to 4, in units of 2^-point
    inverse = apply(ops.FAST_RSQRT, square.cast(f32) * literal(x, f32, 2.0**-a.point))

    def excess(root: Term, places: int) -> Term:
        shift = 2 * places - a.point
        return (square << shift if shift > 0 else square >> -shift) - root * root

    places, *steps = _ROOT_STEPS[a.dtype]
    root = _digit(square, inverse, places - a.point, signed)
    for step in steps:  # Newton's method
        root = (root << step) + _digit(excess(root, places), inverse, step - places - 1, signed)
        places += step
    bits = a.settled(root, excess(root, places), (power >> 1) + a.bias)
    own = x.bitcast(a.word)
    special = (a.is_zero | own.equals(a.infinity)).select(own, a.nan)
    return (a.ordinary & a.sign.equals(0)).select(bits, special).bitcast(a.dtype)


def _choose(condition: Term, a: Pair, b: Pair) -> Pair:
    return condition.select(a[0], b[0]), condition.select(a[1], b[1])


def _negated_if(condition: Term, x: Pair) -> Pair:
    high, low = x
    return _choose(condition, (-high - low.differs(0).cast(low.value.dtype), -low), x)


def _shifted_right(x: Pair, amount: Term) -> Pair:
    """Shift two words right, and set the lowest bit if any bit that falls off was set."""
    word = x[0].value.dtype
    far, zero = amount >= word.bits, literal(amount, word, 0)
    high, low = _choose(far, (zero, x[0]), x)
    part = apply(ops.MIN, amount, 2 * word.bits - 1) & word.bits - 1
    rest = word.bits - 1 - part
    lost = (low << 1 << rest | far.select(x[1], 0)).differs(0).cast(word)
    return high >> part, high << 1 << rest | low >> part | lost


def fma(x: Term, y: Term, z: Term) -> Term:
    """Compute `x * y + z` exactly in integers of two words, and round that once."""
    a, b, c = _Float(x), _Float(y), _Float(z)
    word, width, zero = a.word, a.width, literal(x, a.word, 0)
    # Both terms get their binary point four places from the top of two words.
    left, right = (factor.mantissa << width - 2 - a.point for factor in (a, b))
    product = apply(ops.MULHI, left, right), left * right
    addend = c.is_zero.select(zero, c.mantissa << width - 4 - a.point), zero
    exponent = a.exponent + b.exponent - a.bias
    leads = c.is_zero | (exponent >= c.exponent)
    large, small = _choose(leads, product, addend), _choose(leads, addend, product)
    small = _shifted_right(small, apply(ops.ABS, exponent - c.exponent))
    small = _negated_if((a.sign ^ b.sign).differs(c.sign), small)
    low = large[1] + small[1]
    high = large[0] + small[0] + (low < small[1]).cast(word)
    sign = leads.select(a.sign ^ b.sign, c.sign) ^ high & 1 << width - 1
    high, low = _negated_if((high >> width - 1).differs(0), (high, low))

    # Where the high word has cancelled, the low one moves up by all but one of its bits.
    cancelled = high.equals(0)
    high, low = _choose(cancelled, (low >> 1, low << width - 1), (high, low))
    shift = apply(ops.CLZ, high).cast(i32) - 1
    mantissa = high << shift | low >> 1 >> width - 1 - shift | (low << shift).differs(0).cast(word)
    exponent = leads.select(exponent, c.exponent) + 2 - shift - cancelled.cast(i32) * (width - 1)
    total = mantissa.differs(0).select(a.rounded(mantissa, exponent) | sign, 0).bitcast(a.dtype)
    return (a.ordinary & b.ordinary).select((c.magnitude < c.infinity).select(total, z), x * y + z)


def fma_through_f64(x: Term, y: Term, z: Term) -> Term:
    """A far shorter `fma` for f32. The product is exact, and the sum is rounded to odd."""
    product, addend = x.cast(f64) * y.cast(f64), z.cast(f64)
    total = product + addend
    share = total - product
    error = (product - (total - share)) + (addend - share)
    bits = total.bitcast(i64)
    odd = bits + ((bits ^ error.bitcast(i64)) >> 63) | 1
    return (apply(ops.ABS, error) > 0).select(odd, bits).bitcast(f64).cast(f32)
