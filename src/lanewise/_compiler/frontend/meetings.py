"""What a variable becomes where two paths meet, and it is not the same on both."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import escapes, python_floats, python_integers
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import Meeting
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import common_form, rebuilt, same, zip_parts
from lanewise._compiler.frontend.known import describe, is_static
from lanewise._compiler.frontend.values import (
    KernelValue,
    Number,
    NumberType,
    Open,
    PythonNumber,
    PythonType,
    Unusable,
    is_number,
)
from lanewise._compiler.ir import Value
from lanewise._compiler.ir.intervals import hull
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, f64, u64

# Gives what stands for two numbers, given the type in which they meet.
Combine = Callable[[Number, Number, NumberType], KernelValue]


def meet(
    a: KernelValue, b: KernelValue, combine: Combine, meeting: Meeting | None = None
) -> KernelValue:
    """A variable that is `a` on one path and `b` on another. It is `Unusable` if they clash.

    `meeting` is as for `common_form`.
    """
    if a is b:
        return a
    if (pairs := zip_parts(a, b)) is not None:
        return joined(a, b, [meet(x, y, combine, meeting) for x, y in pairs], meeting)
    if same(a, b):
        return a
    for side in (a, b):
        if isinstance(side, Unusable):
            return side
    reason, fix = "", "give it one kind of value on every path: arrays of one shape, for example"
    if is_number(a) and is_number(b):
        try:
            return combine(a, b, _meeting_type(a, b))
        except CompileError as error:
            reason, fix = f": {error._cause}", error._fix or fix
    elif meeting:
        alike = current().frame.unified(a, b, meeting)
        if zip_parts(*alike) is not None:
            return meet(*alike, combine, meeting)
    problem = f"is {describe(a)} on one path and {describe(b)} on another{reason}"
    return Unusable(problem, fix, current().builder.span)


def joined(
    a: KernelValue, b: KernelValue, met: Iterable[KernelValue], meeting: Meeting | None = None
) -> KernelValue:
    """What stands for `a` and `b`, given their parts once `met`. One clash spoils the whole."""
    items = tuple(met)
    clash = next((item for item in items if isinstance(item, Unusable)), None)
    return clash or rebuilt(common_form(a, b, meeting), items)


def _meeting_type(a: Number, b: Number) -> NumberType:
    if isinstance(a, Value) and isinstance(b, Value) and a.dtype is b.dtype:
        return a.dtype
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
    return dtype or python_type(python.type_of(a), python.type_of(b))


def _may_become_float(x: Number) -> bool:
    """Whether an integer is made only of literals, as the 0 that starts a sum of floats is."""
    if isinstance(x, PythonNumber):
        return is_static(x) or bool(x.type.open or x.type.literals)
    return not isinstance(x, Value)


def _fixed_type(fixed: DType, x: Number) -> DType | None:
    """The fixed type in which `x` meets a number of the type `fixed`. None stands for Python's."""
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


def python_type(a: PythonType, b: PythonType) -> PythonType:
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
        kind = python_integers.holding(exact, reported, a, b)._replace(
            escapes=a.escapes or b.escapes
        )
    literals = a.literals + b.literals
    extremes = (min(literals), max(literals)) if a.literals and b.literals else ()
    return kind._replace(literals=extremes, open=max(a.open, b.open))


def conform(x: Number, kind: NumberType) -> Value | PythonNumber:
    """`x` as a number of this type. What is known at compile time stays so."""
    if isinstance(kind, DType):
        return rules.as_type(x, kind)
    number = python.of(x)
    if kind.storage.is_float:
        number = python.as_float(number)
        return PythonNumber(kind, number.exact, python.convert(number, f32))
    if isinstance(number.exact, int):
        return python.make(kind, int(number.exact))
    if kind.escapes:
        exact = python.convert(escapes.without_escape(number), kind.storage)
        return PythonNumber(kind, exact, escape=number.escape)
    return PythonNumber(kind, python.convert(number, kind.storage))
