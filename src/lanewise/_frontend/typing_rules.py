"""Which type a number has: alone, beside another, where paths meet, and when it is stored."""

from __future__ import annotations

import math
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._dtypes import DType, f32, f64, i32, i64, u64
from lanewise._errors import CompileError
from lanewise._frontend.context import current
from lanewise._frontend.values import Untyped, describe, is_number
from lanewise._ir import FALSE, TRUE, Const, Value, ops


def require_number(x: Any) -> None:
    if not is_number(x):
        hint = "index it to get one element" if hasattr(x, "__len__") or hasattr(x, "ndim") else ""
        raise CompileError(f"expected a number, not {describe(x)}", hint or "pass a number")


def is_float(x: Any) -> bool:
    held = x.value if isinstance(x, Untyped) else x
    return held.dtype.is_float if isinstance(held, Value) else isinstance(held, float)


def _fits(number: int | float, dtype: DType) -> bool:
    if not dtype.is_float:
        return bool(dtype.min <= number <= dtype.max)
    if isinstance(number, float) and not math.isfinite(number):
        return True
    return abs(number) <= f64.max and math.isfinite(dtype(number))


def _literals(x: Any) -> tuple[int | float, ...]:
    if isinstance(x, Value):
        return ()
    return x.literals if isinstance(x, Untyped) else (x,)


def _does_not_fit(number: int | float, dtype: DType) -> CompileError:
    shown = number if abs(number) < 1e40 or isinstance(number, float) else "this integer"
    return CompileError(
        f"{shown} does not fit in {dtype}",
        f"cast the other value to a wider type, or write `lw.{dtype}(...)` to convert anyway",
    )


def _integer_type(numbers: tuple[int | float, ...]) -> DType:
    low, high = min(numbers, default=0), max(numbers, default=0)
    for dtype in (i32, i64, u64):
        if dtype.min <= low and high <= dtype.max:
            return dtype
    raise _does_not_fit(max(numbers, key=abs), i64)


def type_of(x: Any) -> DType:
    """The type of `x` on its own."""
    if isinstance(x, Value):
        return x.dtype
    require_number(x)
    if is_float(x):
        return f32
    if isinstance(x, Untyped):
        return x.value.dtype
    return dtypes.bool if isinstance(x, bool) else _integer_type((x,))


def as_type(x: Any, dtype: DType) -> Value:
    """`x` converted to `dtype`, which must be able to hold it if it is a literal."""
    if isinstance(x, Value) and x.dtype is dtype:
        return x
    for number in _literals(x):
        if not _fits(number, dtype):
            raise _does_not_fit(number, dtype)
    return cast(x, dtype)


def cast(x: Any, dtype: DType) -> Value:
    """`dtype(x)`."""
    require_number(x)
    held = x.value if isinstance(x, Untyped) else x
    if isinstance(held, Value):
        return current().builder.cast(held, dtype)
    if not dtype.is_integer and isinstance(held, int) and abs(held) > f64.max:
        raise _does_not_fit(held, dtype)
    return Const(dtype, held)


def concrete(x: Any) -> Value:
    """`x` as a value of its own type."""
    return as_type(x, type_of(x))


def assign(x: Any, dtype: DType) -> Value:
    """`x` converted as a store converts it."""
    require_number(x)
    if is_float(x) and dtype.is_integer:
        raise CompileError(
            f"{describe(x)} does not convert to {dtype} by itself",
            f"write `lw.{dtype}(value)`, which truncates and saturates",
        )
    return truth(x) if dtype is dtypes.bool else as_type(x, dtype)


def truth(x: Any) -> Value:
    """`bool(x)`."""
    held = x.value if isinstance(x, Untyped) else x
    if not isinstance(held, Value):
        if not isinstance(held, int) and hasattr(held, "ndim"):
            raise CompileError(f"{describe(x)} has no truth value", "test one element, or its size")
        return TRUE if held else FALSE
    if held.dtype is dtypes.bool:
        return held
    return current().builder.value(ops.NE, held, Const(held.dtype, 0))


def integer(x: Any, what: str) -> Value:
    """`x` as a value of its own type, which must be an integer; a bool counts as an i32."""
    if not is_number(x) or is_float(x):
        raise CompileError(
            f"{what} must be an integer, not {describe(x)}",
            "call it, with `()`"
            if callable(x)
            else "use `//` to divide integers, or cast with `lw.i32(...)`",
        )
    return as_type(x, i32 if type_of(x) is dtypes.bool else type_of(x))


def at_least_32_bits(dtype: DType) -> DType:
    if dtype.bits >= 32:
        return dtype
    return {"float": f32, "unsigned": dtypes.u32}.get(dtype.kind, i32)


def _promote(a: DType, b: DType) -> DType:
    promoted = dtypes.promote(a, b)
    if promoted is None:
        raise CompileError(
            f"no integer type holds both {a} and {b}",
            "cast one of them, with `lw.u64(...)` or `lw.i64(...)`",
        )
    return promoted


def _is_open(x: Any) -> bool:
    return not isinstance(x, (Value, bool))


def _adopted(x: Any, other: DType, widen: bool) -> DType:
    """The type that the literal or untyped `x` takes beside a value of type `other`."""
    if other is dtypes.bool or (is_float(x) and not other.is_float):
        return type_of(x)
    if not widen:
        return other
    negative = any(number < 0 for number in _literals(x))
    return i32 if negative and other.is_integer and other.bits < 32 else at_least_32_bits(other)


def _open_type(a: Any, b: Any) -> DType:
    """The type that holds two open numbers exactly."""
    if is_float(a) or is_float(b):
        return f64
    return _integer_type(_literals(a) + _literals(b))


def settle(x: Any) -> Any:
    """`x` as an operand of arithmetic, where a choice between literals has its own type."""
    if isinstance(x, Value):
        return x
    require_number(x)
    return concrete(x) if isinstance(x, Untyped) and not x.adapts else x


def stays_open(*operands: Any) -> bool:
    """Whether arithmetic on these settled operands gives an `Untyped`."""
    return Untyped in map(type, operands) and all(map(_is_open, operands))


def common_type(a: Any, b: Any) -> DType:
    """The type in which two settled operands combine."""
    if isinstance(a, Value) and isinstance(b, Value):
        return _promote(a.dtype, b.dtype)
    if _is_open(a) and _is_open(b):
        return _open_type(a, b)
    if _is_open(a) or _is_open(b):
        loose, typed = (a, b) if _is_open(a) else (b, a)
        return _adopted(loose, type_of(typed), widen=isinstance(loose, Untyped))
    return _promote(type_of(a), type_of(b))


def joint_type(*operands: Any) -> DType:
    """The type in which any number of operands combine; open ones alone take their own."""
    settled = sorted(map(settle, operands), key=_is_open)
    if _is_open(settled[0]):
        return (
            f32 if any(map(is_float, settled)) else _integer_type(sum(map(_literals, settled), ()))
        )
    dtype = type_of(settled[0])
    for operand in settled[1:]:
        dtype = common_type(Value(dtype), operand)
    return dtype


def meeting_type(a: Any, b: Any) -> DType:
    """The type of a variable that is `a` on one path and `b` on another."""
    if _is_open(a) and _is_open(b):
        return _open_type(a, b)
    for whole, other in ((a, b), (b, a)):
        if isinstance(whole, Value) and not is_float(whole) and is_float(other):
            raise CompileError(
                "an integer and a float have no common type here",
                "cast the integer to a float, or start the variable from a literal",
            )
    if not (_is_open(a) or _is_open(b)):
        return _promote(type_of(a), type_of(b))
    loose, typed = (a, b) if _is_open(a) else (b, a)
    dtype = _adopted(loose, type_of(typed), widen=True)
    for number in _literals(loose):
        if not _fits(number, dtype):
            raise _does_not_fit(number, dtype)
    return dtype


def after_meeting(a: Any, b: Any, met: Value) -> Value | Untyped:
    """`met`, which is `a` or `b`, with its type left open if theirs were."""
    if not (_is_open(a) and _is_open(b)):
        return met
    finite = [n for n in _literals(a) + _literals(b) if isinstance(n, int) or math.isfinite(n)]
    adapts = any(isinstance(x, Untyped) and x.adapts for x in (a, b))
    return Untyped(met, adapts, (min(finite), max(finite)) if finite else ())
