"""Making Python numbers, and getting at what holds them.

An integer is held in 64 bits, or in 32 where its bounds prove that enough. A float is held in f64.
Where that is safe it is also computed in f32, and whichever of the two goes unused is dead code.
"""

from __future__ import annotations

import math
from functools import cache, lru_cache

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.values import Escape, Number, PythonNumber, PythonType
from lanewise._compiler.ir import Const, Param, Value, ops
from lanewise._compiler.ir.intervals import Interval
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, f64, i32, i64, u64

_EXACT_IN_F32 = 1 << 24
_LARGEST_SIZE = 1 << 62

ANY_FLOAT = PythonType(f64, f32, -math.inf, math.inf, smallest=0, roundings=1)


def does_not_fit(number: int | float, dtype: DType) -> CompileError:
    shown = number if abs(number) < 1e40 or isinstance(number, float) else "this integer"
    return CompileError(
        f"{shown} does not fit in {dtype}",
        f"cast the other value to a wider type, or write `lw.{dtype}(...)` to convert anyway",
    )


def fits(number: int | float, dtype: DType) -> bool:
    """Whether converting `number` to `dtype` neither wraps nor overflows."""
    if not dtype.is_float:
        return bool(dtype.min <= number <= dtype.max)
    if dtype._is_fp8:  # a cast would saturate, even from an infinity
        return not abs(number) > dtype.max
    if abs(number) <= dtype.max or (isinstance(number, float) and not math.isfinite(number)):
        return True
    # A number just above the largest one still rounds down to it.
    return abs(number) <= f64.max and math.isfinite(dtype(number))


def bounds(kind: PythonType) -> Interval:
    """The least and greatest values of an integer."""
    return Interval(int(kind.low), int(kind.high))


def integer_type(low: int, high: int) -> DType:
    """The first of i32, i64 and u64 that holds both, or else i64."""
    return next((t for t in (i32, i64, u64) if t.min <= low and high <= t.max), i64)


@cache
def any_integer(storage: DType, reported: DType) -> PythonType:
    return PythonType(storage, reported, storage.min, storage.max)


def unbounded(kind: PythonType) -> PythonType:
    """The type of a number like this one, once a loop has changed it."""
    if kind.storage.is_float:
        return ANY_FLOAT
    whole = any_integer(u64 if kind.storage is u64 else i64, kind.reported)
    return whole._replace(escapes=kind.escapes, is_i64=kind.is_i64)


def make(kind: PythonType, exact: Value | int, single: Value | None = None) -> PythonNumber:
    """A Python number. A constant that outgrows `kind` stays exact, as a literal would."""
    if isinstance(exact, Const) and not exact.dtype.is_float:
        exact = exact.number
    if isinstance(exact, int) and not kind.low <= exact <= kind.high:
        kind = _literal_type(exact)._replace(literals=(), per_launch=False, is_i64=kind.is_i64)
    return PythonNumber(kind, exact, single)


@lru_cache(4096, typed=True)
def _literal_type(number: int | float) -> PythonType:
    if isinstance(number, int):
        storage = integer_type(number, number)
        reported = dtypes.bool if isinstance(number, bool) else storage
        return PythonType(storage, reported, number, number, per_launch=True, literals=(number,))
    if not math.isfinite(number):
        return ANY_FLOAT._replace(roundings=0, per_launch=True, literals=(0.0,))
    with np.errstate(over="ignore"):
        roundings = int(float(np.float32(number)) != number)
    return PythonType(f64, f32, number, number, abs(number) or 1, roundings, True, (number,))


def type_of(x: Number) -> PythonType:
    """The type of `of(x)`."""
    if isinstance(x, PythonNumber):
        return x.type
    if not isinstance(x, Value):  # an enum's member counts as its value
        return _literal_type(float(x) if isinstance(x, float) else x if type(x) is bool else int(x))
    return _type_of_fixed(x.dtype, isinstance(x, Param))


@cache
def _type_of_fixed(dtype: DType, per_launch: bool) -> PythonType:
    if dtype.is_float:
        return ANY_FLOAT._replace(roundings=int(dtype is f64))
    storage = integer_type(dtype.min, dtype.max)
    return PythonType(storage, dtype, dtype.min, dtype.max, per_launch=per_launch)


def of(x: Number) -> PythonNumber:
    """Any number as the Python number of the same value, as `int(x)` or `float(x)` gives it."""
    if isinstance(x, PythonNumber):
        return x
    kind = type_of(x)
    if not isinstance(x, Value):
        literal = kind.literals[0]
        return PythonNumber(kind, literal if isinstance(literal, int) else Const(f64, float(x)))
    builder = current().builder
    single = builder.cast(x, f32) if x.dtype.is_float and x.dtype is not f64 else None
    return make(kind, builder.cast(x, kind.storage), single)


def bounded(value: Value, low: int, high: int) -> PythonNumber:
    """The Python integer for an id, or for another number that the hardware gives."""
    return make(PythonType(value.dtype, value.dtype, low, high), value)


def size(extent: Value) -> PythonNumber | int:
    """The length of an axis. That of a shared or local array is a literal."""
    if isinstance(extent, Const):
        return int(extent.number)
    return PythonNumber(PythonType(i64, i64, 0, _LARGEST_SIZE, per_launch=True), extent)


def argument(param: Param, exponents: int | None = None) -> PythonNumber:
    """A plain `int` or `float` argument. A float's exponent may be known to lie in ±`exponents`."""
    kind = ANY_FLOAT if param.dtype.is_float else any_integer(i64, i64)
    if exponents is not None:
        largest = 2.0**exponents
        kind = kind._replace(low=-largest, high=largest, smallest=1 / largest)
    return PythonNumber(kind._replace(per_launch=True), param)


def placeholder(kind: PythonType) -> PythonNumber:
    """A number of this type that nothing computes yet."""
    escape = Escape(Value(dtypes.bool), Value(f64)) if kind.escapes else None
    return PythonNumber(kind, Value(kind.storage), escape=escape)


def float_type(kind: PythonType) -> PythonType:
    """The type of `float(x)`."""
    if kind.storage.is_float:
        return kind
    if kind.escapes:
        return ANY_FLOAT
    roundings = int(max(-kind.low, kind.high) > _EXACT_IN_F32)
    low, high = (float(min(max(bound, f64.min), f64.max)) for bound in (kind.low, kind.high))
    return kind._replace(storage=f64, reported=f32, low=low, high=high, roundings=roundings)


def as_float(x: PythonNumber) -> PythonNumber:
    """`float(x)`."""
    if x.type.storage.is_float:
        return x
    if x.escape:
        return PythonNumber(ANY_FLOAT._replace(per_launch=x.type.per_launch), convert(x, f64))
    return PythonNumber(float_type(x.type), convert(x, f64), convert(x, f32))


def convert(x: PythonNumber, dtype: DType) -> Value:
    """`dtype(x)`. A float of 32 bits or fewer may be a few units in the last place away."""
    exact = x.exact
    if isinstance(exact, int):
        if not dtype.is_integer and abs(exact) > f64.max:
            raise does_not_fit(exact, dtype)
        return Const(dtype, exact)
    builder = current().builder
    if x.escape and dtype.is_integer:
        fits = builder.value(ops.NOT, x.escape.happened)
        builder.effect(ops.ASSERT, fits, message=x.escape.reason, fault="assert")
    elif x.escape:
        real = builder.cast(x.escape.real, dtype)
        return builder.value(ops.SELECT, x.escape.happened, real, builder.cast(exact, dtype))
    if x.single is not None and dtype is not f64 and (dtype.is_float or not x.type.roundings):
        exact = x.single
    return builder.cast(exact, dtype)


def stored(x: PythonNumber) -> Value:
    """The value that holds `x` exactly."""
    if isinstance(x.exact, int) and not fits(x.exact, x.type.storage):
        raise does_not_fit(x.exact, x.type.storage)
    return convert(x, x.type.storage)


def without_single(x: PythonNumber) -> PythonNumber:
    """`x`, for a use that must round it once at most."""
    return PythonNumber(x.type, x.exact) if x.type.roundings else x


def reported_type(x: PythonNumber) -> DType:
    """`x.dtype`, which is wider than usual where the bounds show that it has to be."""
    kind = x.type
    if kind.storage.is_float or bounds(kind).fits(kind.reported):
        return kind.reported
    widest = unbounded(kind)
    is_unbounded = (kind.storage, kind.low, kind.high) == (widest.storage, widest.low, widest.high)
    return kind.reported if is_unbounded else kind.storage
