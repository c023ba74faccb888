"""The type of a variable that is one number on one path, and another on another."""

from __future__ import annotations

from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import python_floats, python_integers
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import Open, PythonNumber, PythonType, is_static
from lanewise._compiler.ir import Value
from lanewise._compiler.ir.intervals import hull
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, f64, u64

NumberType = DType | PythonType


def meeting_type(a: Any, b: Any) -> NumberType:
    if rules.is_bool(a) and rules.is_bool(b):
        return dtypes.bool
    for whole, other in ((a, b), (b, a)):
        if rules.is_float(other) and not rules.is_float(whole) and not _may_become_float(whole):
            raise CompileError(
                "an integer and a float have no common type here",
                "cast the integer to a float, or start the variable from a literal",
            )
    fixed, other = (a, b) if rules.is_fixed(a) else (b, a)
    dtype = _fixed_type(fixed.dtype, other) if rules.is_fixed(fixed) else None
    return dtype or _python_type(python.type_of(a), python.type_of(b))


def _may_become_float(x: Any) -> bool:
    if isinstance(x, Value):
        return False
    return is_static(x) or bool(x.type.open or x.type.literals)


def _fixed_type(fixed: DType, x: Any) -> DType | None:
    if isinstance(x, Value) or rules.is_bool(x):
        return rules.beside(fixed, x)
    kind = python.type_of(x)
    if fixed is f64:
        return f64
    if fixed.bits < 32 and not fixed.is_float:
        return None
    if kind.literals or fixed is u64:
        dtype = rules.at_least_32_bits(fixed)
        return dtype if all(python.fits(number, dtype) for number in kind.literals) else None
    if fixed.is_float:
        return None
    return rules.beside(fixed, python.placeholder(kind._replace(open=Open.NO)))


def _python_type(a: PythonType, b: PythonType) -> PythonType:
    if a.storage.is_float or b.storage.is_float:
        kind = python_floats.either(python.float_type(a), python.float_type(b))
    else:
        exact = hull(*python.bounds(a), *python.bounds(b))
        if exact.low < 0 and u64 in (a.storage, b.storage):
            raise CompileError(
                "no integer type holds both", "cast them, with `lw.u64(...)` or `lw.i64(...)`"
            )
        # A literal widens an 8- or 16-bit `.dtype`, as the start of a sum does.
        starts = (x._replace(open=Open.UPDATE) for x in (a, b))
        reported = python_integers.reported_together(*starts)
        kind = python_integers.holding(exact, reported, a, b)
    literals = a.literals + b.literals
    extremes = (min(literals), max(literals)) if a.literals and b.literals else ()
    return kind._replace(literals=extremes, open=max(a.open, b.open))


def conform(x: Any, kind: NumberType) -> Value | PythonNumber:
    """`x` as a number of this type. What is known at compile time stays so."""
    if isinstance(kind, DType):
        return rules.as_type(x, kind)
    number = python.of(x)
    if kind.storage.is_float:
        number = python.as_float(number)
        return PythonNumber(kind, number.exact, python.convert(number, f32))
    if isinstance(number.exact, int):
        return python.make(kind, int(number.exact))
    return PythonNumber(kind, python.convert(number, kind.storage))


def parts(x: Value | PythonNumber) -> list[Value]:
    """The values that hold `x`."""
    if isinstance(x, Value):
        return [x]
    return [python.stored(x), *([x.single] if x.single else [])]


def assembled(kind: NumberType, values: list[Value]) -> Value | PythonNumber:
    """The number of this type whose `parts` are `values`."""
    return values[0] if isinstance(kind, DType) else python.make(kind, *values)
