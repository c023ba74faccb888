"""Turning numbers into entries, which sort as unsigned integers.

An element's *rank* is an integer that orders as the element should, and from which its bits can be
had back. For ascending floats:

    element   -inf ... -1 ... -0  +0 ... 1 ... +inf  +NaN ...  -NaN ...
    rank         0                                                     all ones

An *entry* is a tuple of one or two words. It is `(rank,)` where only values are wanted. Otherwise
it ends with the element's position, which makes every entry distinct, and so any sort stable.
"""

from __future__ import annotations

from typing import NamedTuple

import lanewise as lw
from lanewise.ops._host import Scalar

_FRACTION_BITS = {lw.f16: 10, lw.bf16: 7, lw.f32: 23, lw.f64: 52}
LAST_POSITION = 0xFFFF  # a position counts from the start of a tile, so this is enough


class Order(NamedTuple):
    """A kernel's `lw.Const` argument. Elements reach the kernel as `bits`."""

    dtype: lw.DType
    descending: bool
    stable: bool  # whether entries hold a position
    nan_first: bool = False

    @property
    def bits(self) -> lw.DType:
        dtype: lw.DType = getattr(lw, f"u{8 * self.dtype.itemsize}")
        return dtype

    @property
    def word(self) -> lw.DType:
        """The type of a rank."""
        return lw.u64 if self.bits is lw.u64 else lw.u32

    @property
    def words(self) -> tuple[lw.DType, ...]:
        """The types in an entry. Where one word has room for both, the position is its low end."""
        if not self.stable or self.bits is not self.word:
            return (self.word,)
        return (lw.u64,) if self.word is lw.u32 else (lw.u64, lw.u32)

    @property
    def entry_bytes(self) -> int:
        return sum(word.itemsize for word in self.words)

    @property
    def unit(self) -> int:
        """The step between ranks, which fill their word from the top."""
        return 1 << self.word.bits - self.bits.bits

    @property
    def sign(self) -> int:
        return 1 << self.word.bits - 1

    @property
    def highest(self) -> int:
        return 2 * self.sign - self.unit

    @property
    def nans(self) -> int:
        """The span of the ranks of the NaNs of one sign."""
        return ((1 << _FRACTION_BITS[self.dtype]) - 1) * self.unit

    @property
    def turn(self) -> int:
        """Adding this wraps the NaNs at one end round to the other."""
        return self.nans if self.nan_first else 2 * self.sign - self.nans

    @property
    def second_zero(self) -> int:
        """The rank of the later of a float's two zeros. For integers, the middle one."""
        return (self.sign + self.turn) % (2 * self.sign) if self.dtype.is_float else self.sign

    @property
    def flips(self) -> int:
        """The bits that are inverted in every element."""
        if self.dtype.is_float:
            return self.sign * self.descending
        return self.sign * (self.dtype.kind == "signed") ^ self.highest * self.descending


@lw.func
def _ones_if_negative(x: Scalar) -> Scalar:
    signed = lw.i64 if x.dtype is lw.u64 else lw.i32
    return x.dtype(signed(x) >> signed.bits - 1)


@lw.func
def rank(order: Order, bits: Scalar) -> Scalar:
    if order.dtype is lw.bool:  # every byte but 0 is true, and they all tie
        bits = bits != 0
    x = order.word(bits) * order.unit ^ order.flips
    if order.dtype.is_float:
        x = (x ^ (_ones_if_negative(x) & order.highest | order.sign)) + order.turn
    return x


@lw.func
def element(order: Order, x: Scalar) -> Scalar:
    """The bits whose rank is `x`."""
    if order.dtype.is_float:
        x -= order.turn
        x ^= _ones_if_negative(~x) & order.highest | order.sign
    return order.bits((x ^ order.flips) // order.unit)


@lw.func
def padding(order: Order) -> Scalar:
    """The element that sorts last, which stands in for those past the end of a row."""
    return element(order, order.word(order.highest))


@lw.func
def entry(order: Order, x: Scalar, position: Scalar) -> Scalar:
    """The entry for the rank `x`."""
    if not order.stable:
        return (x,)
    if order.dtype.is_float:  # the zeros tie, and so do all NaNs
        x = order.second_zero - order.unit if x == order.second_zero else x
        if order.nan_first:
            x = max(x, 2 * order.nans - order.unit)
        else:
            x = min(x, order.highest - 2 * order.nans + order.unit)
    if len(order.words) > 1:
        return x, lw.u32(position)
    if order.words[0] is order.word:
        return (x | lw.u32(position),)
    return (lw.bitcast((lw.u32(position), x), lw.u64),)


@lw.func
def position(entry: Scalar) -> Scalar:
    return lw.u32(entry[-1]) & LAST_POSITION


@lw.func
def precedes(a: Scalar, b: Scalar) -> Scalar:
    if len(a) == 1:
        return a[0] < b[0]
    return (a[0] < b[0]) | (a[0] == b[0]) & (a[1] < b[1])
