"""Which type a number has: alone, beside a fixed type, and when it is stored."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import SupportsFloat, TypeGuard

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.captures import reveal
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.known import describe, is_static, known_number, to_python
from lanewise._compiler.frontend.values import (
    Complex,
    Composite,
    KernelValue,
    Number,
    Open,
    PythonNumber,
    is_literal,
    is_number,
)
from lanewise._compiler.ir import FALSE, TRUE, Const, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, i32, i64, u64


def require_number(x: object) -> Number:
    """`x`, which must be a number."""
    if is_number(x):
        return x
    fix = "pass a number"
    if isinstance(reveal(x), SupportsFloat) and not hasattr(reveal(x), "__len__"):
        fix = "convert it with `int()` or `float()`"
    elif isinstance(x, Complex):
        fix = "take its `.real`, `.imag` or `abs()`"
    elif hasattr(x, "shape"):
        fix = "index it to get one element, or use NumPy's function, such as `np.maximum` for `max`"
    elif hasattr(reveal(x), "__len__"):
        fix = "index it to get one element"
    raise CompileError(f"expected a number, not {describe(x)}", fix)


def is_float(x: KernelValue) -> bool:
    if isinstance(x, PythonNumber):
        return x.type.storage.is_float
    return x.dtype.is_float if isinstance(x, Value) else isinstance(x, float)


def is_bool(x: KernelValue) -> bool:
    if isinstance(x, PythonNumber):
        return isinstance(x.exact, bool)
    return x.dtype is dtypes.bool if isinstance(x, Value) else isinstance(x, bool)


def is_fixed(x: KernelValue) -> TypeGuard[Value]:
    """Whether `x` has a fixed type, other than bool."""
    return isinstance(x, Value) and x.dtype is not dtypes.bool


def type_of(x: KernelValue) -> DType:
    """`x.dtype`."""
    if isinstance(x, Value):
        return x.dtype
    x = require_number(x)
    if isinstance(x, int) and not i64.min <= x <= u64.max:
        raise python.does_not_fit(x, i64)
    return python.reported_type(python.of(x))


def _require_fit(x: Number, dtype: DType) -> None:
    """Refuse a literal, or a choice among literals, that `dtype` cannot hold."""
    if isinstance(x, Value):
        return
    known = known_number(x)
    for number in python.type_of(x).literals if known is None else (known,):
        if not python.fits(number, dtype):
            raise python.does_not_fit(number, dtype)


def as_type(x: KernelValue, dtype: DType) -> Value:
    """`x` converted to `dtype`, which must be able to hold it if it is a literal."""
    if isinstance(x, Value) and x.dtype is dtype:
        return x
    if type(x) is int or (type(x) is float and x != 0):  # a cache would take -0.0 for 0.0
        return _literal_as(x, dtype)
    _require_fit(require_number(x), dtype)
    return cast(x, dtype)


@lru_cache(4096, typed=True)
def _literal_as(literal: int | float, dtype: DType) -> Value:
    """The constant for a literal. Converting one with NumPy is slow, and most recur."""
    _require_fit(literal, dtype)
    return cast(literal, dtype)


def cast(x: KernelValue, dtype: DType) -> Value:
    """`dtype(x)`."""
    if isinstance(x, Value):
        return current().builder.cast(x, dtype)
    return python.convert(python.of(require_number(x)), dtype)


def concrete(x: KernelValue) -> Value:
    """`x` as a value, with nothing lost. A float literal is the exception: it gives an f32."""
    if isinstance(x, Value):
        return x
    if isinstance(x, PythonNumber) and not is_bool(x):
        return python.stored(x)
    return as_type(x, type_of(x))


def assign(x: KernelValue, dtype: DType) -> Value:
    """`x` converted as a store converts it."""
    if isinstance(x, Value) and x.dtype is dtype:
        return x
    x = require_number(x)
    if is_float(x) and dtype.is_integer:
        raise CompileError(
            f"{describe(x)} does not convert to {dtype} by itself",
            f"write `lw.{dtype}(value)`, which truncates and saturates",
        )
    if dtype is dtypes.bool:
        return truth(x)
    if not dtype.is_integer or (is_static(x) and not isinstance(x, Value)):
        return as_type(x, dtype)
    _require_fit(x, dtype)
    value = concrete(x)
    if dtype.min <= value.dtype.min and value.dtype.max <= dtype.max:
        return cast(value, dtype)
    return current().builder.value(ops.CAST, value, dtype=dtype, implicit=True)


def explicit_cast(x: KernelValue, dtype: DType) -> Value:
    """`dtype(x)` where the kernel spells it out, which tells the checker that a wrap is meant."""
    value = cast(x, dtype)
    held = x.exact if isinstance(x, PythonNumber) else x
    if value is held and dtype.is_integer and value.op and not current().in_library:
        return current().builder.value(ops.CAST, value, dtype=dtype)
    return value


def as_reported(x: KernelValue) -> Value:
    """`x` in the type whose bits `bitcast` and the bit counts take."""
    if not isinstance(x, PythonNumber) or is_bool(x):
        return concrete(x)
    dtype = i32 if x.type.reported is dtypes.bool else x.type.reported
    if isinstance(x.exact, int) and not python.fits(x.exact, dtype):
        return concrete(x)
    return assign(python.without_single(x), dtype)


def truth(x: KernelValue) -> Value:
    """`bool(x)`."""
    if isinstance(x, Complex):
        return current().builder.value(ops.OR, truth(x.real), truth(x.imag))
    if isinstance(x, Composite):
        return truth(x.operate(operator.truth, x))
    if isinstance(x, PythonNumber):
        x = python.as_float(x) if x.escape else x
        x = python.without_single(x).single or x.exact
    if not isinstance(x, Value):
        if not isinstance(x, int) and hasattr(x, "ndim"):
            raise CompileError(f"{describe(x)} has no truth value", "test one element, or its size")
        return TRUE if to_python(x) else FALSE
    if x.dtype is dtypes.bool:
        return x
    return current().builder.value(ops.NE, x, Const(x.dtype, 0))


def require_integer(x: KernelValue, what: str) -> Number:
    """`x`, which must be an integer. An error calls it `what`."""
    if not is_number(x) or is_float(x):
        raise CompileError(
            f"{what} must be an integer, not {describe(x)}",
            "call it, with `()`"
            if callable(x)
            else "give it one integer at a time, in a loop or a comprehension"
            if hasattr(x, "shape") or isinstance(x, tuple)
            else "use `//` to divide integers, or cast with `lw.i32(...)`",
        )
    return x


def integer(x: KernelValue, what: str) -> Value:
    """`x` as a value, which must be an integer; a bool counts as an i32."""
    require_integer(x, what)
    return cast(x, i32) if is_bool(x) else concrete(x)


def at_least_32_bits(dtype: DType) -> DType:
    if dtype.bits >= 32:
        return dtype
    return {"float": f32, "unsigned": dtypes.u32}.get(dtype.kind, i32)


def computed_in(dtype: DType) -> DType:
    """The type of arithmetic on numbers of this type alone."""
    return f32 if dtype._is_fp8 else dtype


def promote(a: DType, b: DType) -> DType:
    """The type in which two fixed types combine, which must exist."""
    promoted = dtypes.promote(a, b)
    if promoted is None:
        raise CompileError(
            f"no integer type holds both {a} and {b}",
            "cast one of them, with `lw.u64(...)` or `lw.i64(...)`",
        )
    return promoted


def beside(fixed: DType, x: Number) -> DType | None:
    """The type in which `x` combines with a fixed type. None stands for Python's own."""
    fixed = computed_in(fixed)
    if isinstance(x, Value):
        return promote(fixed, x.dtype)
    if is_float(x) and not fixed.is_float:
        return None
    if is_literal(x) or is_bool(x):
        return fixed
    if fixed.is_float:
        return at_least_32_bits(fixed)
    kind = x.type
    # A sum that starts from a literal takes the type of its terms, unless that is a narrow one.
    adopts = kind.open is Open.TRIAL or (kind.open and python.bounds(kind).fits(fixed))
    if fixed is u64 or (adopts and fixed.bits >= 32):
        return fixed
    return fixed if fixed in (kind.storage, i64) and kind.storage is not u64 else None


def common_type(a: Number, b: Number) -> DType | None:
    """The fixed type in which two numbers combine. None stands for Python's own arithmetic."""
    if is_fixed(a):
        return beside(a.dtype, b)
    return beside(b.dtype, a) if is_fixed(b) else None


def joint_type(*operands: KernelValue) -> DType:
    """The type in which the library combines any number of operands."""
    loose = [require_number(x) for x in operands if not isinstance(x, Value)]
    fixed = [x.dtype for x in operands if isinstance(x, Value)]
    if not fixed:
        if any(map(is_float, loose)):
            return f32
        edges = [edge for x in loose for edge in python.bounds(python.type_of(x))]
        fixed = [python.integer_type(min(edges), max(edges))]
    dtype = computed_in(fixed[0])
    for other in fixed[1:]:
        dtype = promote(dtype, other)
    for x in loose:
        adopted = None if dtype is dtypes.bool else beside(dtype, x)
        dtype = adopted or promote(dtype, concrete(x).dtype)
    return dtype
