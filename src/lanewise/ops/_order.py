"""Turning numbers into entries, which sort as unsigned integers.

An element's *rank* is an integer that orders as the element should, and from which its bits can be
had back. For ascending floats:

    element   -inf ... -1 ... -0  +0 ... 1 ... +inf  +NaN ...  -NaN ...
    rank         0                                                     all ones

An *entry* is a tuple of words. It is `(rank,)` where only values are wanted. Otherwise it ends with
the element's position, which makes every entry distinct, and so any sort stable.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import lanewise as lw
from lanewise.ops._host import Operand, Scalar

# Matrices of values and of their indices. See `write` for what None means.
Source = tuple[Operand, Operand | None]
Target = tuple[Operand | None, Operand | None]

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
    def words(self) -> tuple[lw.DType, ...]:
        """The types in an entry. A narrow rank has room below it for the position."""
        rank = lw.u64 if self.bits is lw.u64 else lw.u32
        return (rank, lw.u32) if self.stable and rank is self.bits else (rank,)

    @property
    def entry_bytes(self) -> int:
        return sum(word.itemsize for word in self.words)

    @property
    def unit(self) -> int:
        """The step between ranks, which fill their word from the top."""
        return 1 << self.words[0].bits - self.bits.bits

    @property
    def sign(self) -> int:
        return 1 << self.words[0].bits - 1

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
    x = order.words[0](bits) * order.unit ^ order.flips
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
    return element(order, order.words[0](order.highest))


@lw.func
def entry(order: Order, x: Scalar, position: Scalar) -> Scalar:
    """The entry for the rank `x`."""
    if not order.stable:
        return (x,)
    if order.dtype.is_float:  # the zeros tie, and so do all NaNs
        second_zero = (order.sign + order.turn) % (2 * order.sign)
        x = second_zero - order.unit if x == second_zero else x
        if order.nan_first:
            x = max(x, 2 * order.nans - order.unit)
        else:
            x = min(x, order.highest - 2 * order.nans + order.unit)
    return (x, lw.u32(position)) if len(order.words) > 1 else (x | lw.u32(position),)


@lw.func
def position(entry: Scalar) -> Scalar:
    return entry[-1] & LAST_POSITION


@lw.func
def precedes(a: Scalar, b: Scalar) -> Scalar:
    if len(a) == 1:
        return a[0] < b[0]
    if a[0].dtype is lw.u32:
        return lw.bitcast(a[::-1], lw.u64) < lw.bitcast(b[::-1], lw.u64)
    return (a[0] < b[0]) | (a[0] == b[0]) & (a[1] < b[1])


@lw.func
def write(source: Any, target: Any, to: Scalar, columns: Scalar) -> None:
    """Copy these columns of a row to consecutive ones, from the index `to` on.

    `source` and `target` are each (values, indices). A target that is None is not wanted, and
    source indices that are None are the columns themselves.
    """
    for old, new in zip(source, target, strict=True):
        if new is not None:
            found = tuple(c if old is None else lw.load(old, (to[0], c))[0] for c in columns)
            lw.store(new, to, found)
