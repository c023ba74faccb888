"""Arithmetic on Python integers, which is exact to 64 bits.

Each result gets bounds from those of its operands. It is computed in 32 bits while they fit, in
u64 if an operand needs that and it cannot be negative, and otherwise in i64.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import escapes
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.python_numbers import bounds
from lanewise._compiler.frontend.values import Open, Operator, PythonNumber, PythonType
from lanewise._compiler.ir import Const, Kind, Term, Value, intervals, ops
from lanewise._compiler.ir.intervals import Interval, hull
from lanewise._dtypes import DType, i32, i64, u64

KINDS: dict[Operator, Kind] = {
    operator.add: ops.ADD,
    operator.sub: ops.SUB,
    operator.mul: ops.MUL,
    operator.truediv: ops.DIV,
    operator.floordiv: ops.FLOORDIV,
    operator.mod: ops.MOD,
    operator.and_: ops.AND,
    operator.or_: ops.OR,
    operator.xor: ops.XOR,
    operator.lshift: ops.SHL,
    operator.rshift: ops.SHR,
    min: ops.MIN,
    max: ops.MAX,
}
SHIFTS = (operator.lshift, operator.rshift)
_BEYOND = Interval(-1 << 64, 1 << 64)


def _largest(x: Interval) -> int:
    return max(-x.low, x.high)


def _power(base: Interval, exponent: Interval) -> Interval:
    # A fraction lies outside any integer bounds.
    fits = exponent.low >= 0 and exponent.high * _largest(base).bit_length() <= 128
    largest = max(_largest(base), 1) ** max(exponent.high, 0) if fits else _BEYOND.high
    return Interval(0 if base.low >= 0 else -largest, largest)


def _exact_bounds(op: Operator, a: Interval, b: Interval) -> Interval:
    if op is operator.pow:
        return _power(a, b)
    if op in SHIFTS:
        b = Interval(*(min(max(count, 0), 65) for count in b))
    if found := intervals.RULES[KINDS[op]](a, b):
        return found
    if op is operator.floordiv:
        return Interval(-_largest(a), _largest(a))
    if op is operator.mod:
        return hull(0, *b)
    bits = max(bound.bit_length() for bound in (*a, *b))
    return Interval(-1 << bits, (1 << bits) - 1)


def _is_literal(kind: PythonType) -> bool:
    return len(kind.literals) == 1


def reported_together(a: PythonType, b: PythonType) -> DType:
    """The `.dtype` of a number made from two. A literal takes the other's, if it fits."""
    for literal, other in ((a, b), (b, a)):
        dtype = other.reported
        if _is_literal(literal) and not _is_literal(other) and dtype.is_integer:
            if literal.open and dtype.bits < 32:
                dtype = dtypes.u32 if dtype.kind == "unsigned" else i32
            if python.fits(literal.literals[0], dtype):
                return dtype
    promoted = dtypes.promote(a.reported, b.reported) or i64
    return i32 if promoted is dtypes.bool else promoted


def holding(exact: Interval, reported: DType, *sources: PythonType) -> PythonType:
    """The type of an integer within `exact`, which is made from `sources`."""
    storages = {source.storage for source in sources}
    if storages == {i32} and exact.fits(i32):
        storage = i32
    else:
        storage = u64 if u64 in storages and exact.low >= 0 else i64
    low, high = exact if exact.fits(storage) else intervals.whole(storage)
    return PythonType(storage, reported, low, high, is_i64=any(x.is_i64 for x in sources))


@lru_cache(4096)
def result_type(op: Operator, a: PythonType, b: PythonType) -> PythonType:
    exact = _exact_bounds(op, bounds(a), bounds(b))
    if op in SHIFTS and not _is_literal(a):
        kind = holding(exact, i32 if a.reported is dtypes.bool else a.reported, a)
    else:
        kind = holding(exact, reported_together(a, b), a, b)
    # A sum that starts from a literal may still take a fixed type after ids are added to it.
    stays_open = all(x.open or x.storage is i32 or x.literals for x in (a, b))
    still_open = max(a.open, b.open) if stays_open else Open.NO
    per_launch, is_i64 = a.per_launch and b.per_launch, a.is_i64 or b.is_i64
    return kind._replace(per_launch=per_launch, open=still_open, is_i64=is_i64)


def as_integer(x: PythonNumber) -> PythonNumber:
    """`int(x)`."""
    if x.type.storage.is_float:
        whole = python.any_integer(i64, i64)._replace(per_launch=x.type.per_launch)
        if isinstance(x.exact, Const) and math.isfinite(x.exact.number):
            return python.make(whole, int(x.exact.number))
        return python.make(whole, python.convert(x, i64))
    if x.escape:
        return escapes.rounded(x, ops.TRUNC)
    reported = i32 if x.type.reported is dtypes.bool else x.type.reported
    exact = int(x.exact) if isinstance(x.exact, int) else x.exact
    return PythonNumber(x.type._replace(reported=reported, is_i64=False), exact)


def _term(x: PythonNumber, dtype: DType) -> Term:
    builder = current().builder
    return builder.term(builder.cast(python.stored(x), dtype))


def _are_mixed(a: PythonNumber, b: PythonNumber) -> bool:
    """Whether one is a u64 and the other may be negative, so that no one type holds both."""
    return u64 in (a.type.storage, b.type.storage) and min(a.type.low, b.type.low) < 0


def _common(a: PythonNumber, b: PythonNumber) -> DType:
    storages = a.type.storage, b.type.storage
    return u64 if u64 in storages else i64 if i64 in storages else i32


def compare(kind: Kind, a: PythonNumber, b: PythonNumber) -> Value:
    """`==`, `!=`, `<` or `<=`, exactly, whatever holds the operands."""
    builder = current().builder
    # A known integer beyond 64 bits lies on one side of every value that the other can have.
    if not all(python.fits(x.exact, x.type.storage) for x in (a, b) if isinstance(x.exact, int)):
        edges = (x.exact if isinstance(x.exact, int) else x.type.low for x in (a, b))
        return Const(dtypes.bool, bool(getattr(operator, kind.name)(*edges)))
    dtype = _common(a, b)
    result = builder.value(kind, _term(a, dtype).value, _term(b, dtype).value)
    if not _are_mixed(a, b):
        return result
    signed, order = (a, (0, 1)) if a.type.low < 0 else (b, (1, 0))
    if_negative = Const(dtypes.bool, getattr(operator, kind.name)(*order))
    return builder.value(ops.SELECT, (_term(signed, i64) < 0).value, if_negative, result)


def shift(kind: Kind, shifted: Value, count: PythonNumber) -> Value:
    """A shift as NumPy makes it, where a count outside the width moves every bit out."""
    builder, bits = current().builder, shifted.dtype.bits
    low, high = (count.exact, count.exact) if isinstance(count.exact, int) else bounds(count.type)
    if low >= 0 and high < bits:
        return builder.value(kind, shifted, python.stored(count))
    magnitude = dtypes.unsigned(count.type.storage.bits)
    distance = builder.term(
        builder.value(ops.CAST, python.stored(count), dtype=magnitude, implicit="count")
    )
    if kind is ops.SHR and shifted.dtype.kind == "signed":
        most = distance.operand(bits - 1)
        return builder.value(kind, shifted, builder.value(ops.MIN, distance.value, most))
    moved = builder.term(builder.value(kind, shifted, distance.value))
    return (distance < bits).select(moved, 0).value


def _divide_mixed(op: Operator, a: PythonNumber, b: PythonNumber) -> Term:
    """`//` or `%` of a u64 and an integer that may be negative, modulo 2^64."""
    top, bottom = _term(a, u64), _term(b, u64)
    if a.type.low < 0:
        sign = (_term(a, i64) >> 63).cast(u64)  # floor(a / b) is ~(~a / b) for a negative a
        quotient = ((top ^ sign) // bottom) ^ sign
    else:
        negative = _term(b, i64) < 0
        size = negative.select(-bottom, bottom)
        inexact = (top % size).differs(0).cast(u64)
        quotient = negative.select(-(top // size + inexact), top // size)
    return quotient if op is operator.floordiv else top - quotient * bottom


def binary(
    op: Operator, a: PythonNumber, b: PythonNumber, power: Callable[[Value, Value], Value]
) -> PythonNumber:
    """`op(a, b)`, of which at least one is unknown."""
    builder, result = current().builder, result_type(op, a.type, b.type)
    storage = result.storage
    if op is operator.pow:
        value = power(_term(a, storage).value, _term(b, storage).value)
    elif op in SHIFTS:
        value = shift(KINDS[op], _term(a, storage).value, b)
    elif op in (min, max) and _are_mixed(a, b):
        first = compare(ops.LT, *((a, b) if op is min else (b, a)))
        value = builder.term(first).select(_term(a, storage), _term(b, storage)).value
    elif op in (operator.floordiv, operator.mod) and _are_mixed(a, b):
        value = _divide_mixed(op, a, b).cast(storage).value
    else:
        value = builder.value(KINDS[op], _term(a, storage).value, _term(b, storage).value)
    return python.make(result, value)


def unary(op: Operator, x: PythonNumber) -> PythonNumber:
    """`-x`, `+x`, `~x` or `abs(x)`."""
    low, high = bounds(x.type)
    kind: Kind | None
    if op is operator.pos or (op is abs and low >= 0):
        kind, exact = None, Interval(low, high)
    elif op is operator.invert:
        kind, exact = ops.NOT, Interval(~high, ~low)
    else:
        kind = ops.ABS if op is abs else ops.NEG
        exact = intervals.RULES[kind](Interval(low, high)) or _BEYOND
    result = holding(exact, reported_together(x.type, x.type), x.type)
    result = result._replace(per_launch=x.type.per_launch, open=x.type.open)
    if isinstance(x.exact, int):
        return python.make(result, op(x.exact))
    value = _term(x, result.storage).value
    return python.make(result, current().builder.value(kind, value) if kind else value)
