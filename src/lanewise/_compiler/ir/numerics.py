"""NumPy evaluation of the operations that no single ufunc covers.

Operands are arrays or NumPy scalars of the operation's type. Callers silence NumPy's warnings.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir.nodes import Table
from lanewise._dtypes import DType


def _unsigned(x: Table) -> Table:
    return x.view(f"u{x.dtype.itemsize}")


def _is_float(x: Table) -> bool:
    return x.dtype.kind not in "biu"


def cast(x: Table, dtype: DType, implicit: object = False) -> Table:
    return dtypes.convert(np.asarray(x), dtype)


def bitcast(x: Table, dtype: DType) -> Table:
    return x.view(dtype.numpy)


def minimum(a: Table, b: Table) -> Table:
    if not _is_float(a):
        return np.minimum(a, b)
    return np.where((a < b) | (b != b) | ((a == b) & np.signbit(a)), a, b)


def maximum(a: Table, b: Table) -> Table:
    if not _is_float(a):
        return np.maximum(a, b)
    return np.where((a > b) | (b != b) | ((a == b) & np.signbit(b)), a, b)


def keeping_nan(extreme: Callable[[Table, Table], Table]) -> Callable[[Table, Table], Table]:
    return lambda a, b: np.where(a != a, a, np.where(b != b, b, extreme(a, b)))


def shift(ufunc: np.ufunc) -> Callable[[Table, Table], Table]:
    def evaluate(x: Table, amount: Table) -> Table:
        count = amount.astype(x.dtype) & x.dtype.type(8 * x.dtype.itemsize - 1)
        shifted: Table = ufunc(x, count)
        return shifted

    return evaluate


def popcount(x: Table) -> Table:
    return np.bitwise_count(_unsigned(x)).astype(x.dtype)


def clz(x: Table) -> Table:
    smeared = _unsigned(x)
    for stage in range((8 * x.dtype.itemsize).bit_length() - 1):
        smeared = smeared | smeared >> (1 << stage)
    return np.bitwise_count(~smeared).astype(x.dtype)


def ctz(x: Table) -> Table:
    bits = _unsigned(x)
    below_lowest: Table = ~bits & (bits - 1)
    return np.bitwise_count(below_lowest).astype(x.dtype)


def mulhi(a: Table, b: Table) -> Table:
    bits = 8 * a.dtype.itemsize
    if bits < 64:
        return (a.astype(np.uint64) * b.astype(np.uint64) >> bits).astype(a.dtype)
    low = 0xFFFFFFFF
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    other = (a & low) * (b >> 32) + (middle & low)
    high: Table = (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32)
    return high


def lookup(index: Table, table: bytes) -> Table:
    words: Table = np.frombuffer(table, "<u4").take(index, mode="clip")
    return words


def dot4(total: Table, *factors: Table) -> Table:
    for a, b in zip(factors[:4], factors[4:], strict=True):
        total = total + a.astype(np.int32) * b.astype(np.int32)
    return total


def _two_sum(a: Table, b: Table) -> tuple[Table, Table]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _sum_rounded_to_odd(a: Table, b: Table) -> Table:
    """A sum of doubles that can be rounded again without a double-rounding error."""
    total, error = _two_sum(a, b)
    nudge = np.isfinite(total) & (error != 0) & (np.asarray(total).view(np.uint64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(x: Table) -> tuple[Table, Table]:
    """Split a double into two of at most 26 bits each, so that products of halves are exact."""
    scaled = x * 134217729.0  # 2^27 + 1
    high = scaled - (scaled - x)
    return high, x - high


def _rational_fma(a: float, b: float, c: float) -> float:
    from fractions import Fraction  # slow to import, and seldom needed

    if not np.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return np.inf if exact > 0 else -np.inf


def fma(a: Table, b: Table, c: Table) -> Table:
    """`a * b + c` with one rounding, by Boldo and Melquiond's round-to-odd emulation."""
    if a.dtype.itemsize < 8:
        exact = _sum_rounded_to_odd(a.astype(np.float64) * b.astype(np.float64), c.astype("f8"))
        return exact.astype(np.float32).astype(a.dtype)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    residue = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, error = _two_sum(c, product)
    result = total + _sum_rounded_to_odd(error, residue)
    fused = np.where(np.isfinite(result) & (residue != 0), result, product + c)
    # The emulation fails where one of its steps overflows, or the residue underflows.
    hard = ~np.isfinite(result) | (abs(product) < 2.0**-960)
    hard &= np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0) & (c == c)
    if hard.any():
        operands = (x[hard].tolist() for x in np.broadcast_arrays(a, b, c))
        fused[hard] = [*map(_rational_fma, *operands)]
    return fused
