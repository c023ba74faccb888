"""Python's operators on numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import escapes, literals, python_floats, python_integers, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.known import describe, is_static, known_number, to_python
from lanewise._compiler.frontend.python_integers import KINDS, SHIFTS
from lanewise._compiler.frontend.values import (
    KernelValue,
    Number,
    Operator,
    PythonNumber,
    is_literal,
)
from lanewise._compiler.ir import FALSE, Const, Kind, Param, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, f64, u64

# Applies an operator that the library supplies to two values of one type.
Library = Callable[[Operator, Value, Value], Value]

_ON_ANY_NUMBER: tuple[Operator, ...] = (operator.add, operator.sub, operator.mul, min, max)
_BITWISE = (operator.and_, operator.or_, operator.xor)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_MAY_OVERFLOW = (operator.add, operator.sub, operator.mul, operator.lshift, operator.pow)
_FLOAT_LIBRARY = (operator.pow, operator.floordiv, operator.mod)
# These are one operation of the IR, where both operands have the same fixed type of such a kind.
_PLAIN_KINDS: dict[tuple[Operator, str], Kind] = {
    **{(op, "signed"): KINDS[op] for op in _ON_ANY_NUMBER + _BITWISE},
    **{(op, "unsigned"): KINDS[op] for op in _ON_ANY_NUMBER + _BITWISE},
    **{(op, "float"): KINDS[op] for op in _ON_ANY_NUMBER},
}
# Each comparison's operation, and whether that takes the operands swapped.
_COMPARISONS: dict[Operator, tuple[Kind, bool]] = {
    operator.eq: (ops.EQ, False),
    operator.ne: (ops.NE, False),
    operator.lt: (ops.LT, False),
    operator.le: (ops.LE, False),
    operator.gt: (ops.LT, True),
    operator.ge: (ops.LE, True),
}


def _no_library(op: Operator, a: Value, b: Value) -> Value:
    raise AssertionError(f"{op} needs the library")


def _require_integers(*operands: Number) -> None:
    for operand in operands:
        if rules.is_float(operand):
            raise CompileError(
                f"a bitwise operation needs integers, not {describe(operand)}",
                "use `lw.bitcast` to get at a float's bits",
            )


def binary(
    op: Operator, a: KernelValue, b: KernelValue, library: Library = _no_library
) -> KernelValue:
    """`op(a, b)` on two numbers. `**`, and float `//` and `%`, need the `library`."""
    if type(a) is Value and type(b) is Value and a.dtype is b.dtype and not a.dtype._is_fp8:
        kind = _PLAIN_KINDS.get((op, a.dtype.kind))
        if kind is not None:  # most are of this sort, and need none of the rules below
            return current().builder.emit(kind, (a, b), {})[0]
    a, b = rules.require_number(a), rules.require_number(b)
    if op in _DIVISIONS and known_number(b) == 0 and not _divides_as_numpy(a, b):
        raise CompileError("division by zero", "the divisor is a constant; change it")
    if op in _DIVISIONS and not (rules.is_float(a) or rules.is_float(b)):
        _check_divisor(b)
    if op in _BITWISE or op in SHIFTS:
        _require_integers(a, b)
    if op in _MAY_OVERFLOW and (_widens(a, b) or _widens(b, a)):
        return _python(op, python.of(a), python.of(b), library)
    if op in SHIFTS:
        return _shift(op, a, b)
    builder = current().builder
    if rules.is_bool(a) and rules.is_bool(b) and op in (*_BITWISE, min, max) and not _known(a, b):
        kind = {min: ops.AND, max: ops.OR}.get(op) or KINDS[op]
        return builder.value(kind, rules.truth(a), rules.truth(b))
    dtype = _fixed_type(op, a, b)
    if dtype is None:
        return _python(op, a, b, library)
    left, right = rules.as_type(a, dtype), rules.as_type(b, dtype)
    if op is operator.pow or (dtype.is_float and op in _FLOAT_LIBRARY):
        return library(op, left, right)
    return builder.value(KINDS[op], left, right)


def _divides_as_numpy(a: Number, b: Number) -> bool:
    """Whether a zero divisor gives an infinity or NaN, where Python's own numbers would raise."""
    return any(map(rules.is_float, (a, b))) and any(map(rules.is_fixed, (a, b)))


def _widens(x: Number, other: Number) -> bool:
    """Whether NumPy would compute in i64 for the sake of `x`, though `other` is narrower."""
    is_narrow = rules.is_fixed(other) and other.dtype.is_integer and other.dtype.bits < 64
    return is_narrow and isinstance(x, PythonNumber) and x.type.is_i64


def _check_divisor(divisor: Number) -> None:
    """Make it a fault if an integer is zero. One that escapes is truly a fraction, or huge."""
    number = python.of(divisor)
    if known_number(divisor) is None and number.type.low <= 0 <= number.type.high:
        nonzero = _compare_integers(ops.NE, number, python.of(0))
        current().builder.effect(ops.ASSERT, nonzero, message="", fault="division")


def _known(a: Number, b: Number) -> bool:
    """Whether Python itself can compute with both, since neither has a fixed type or is unknown."""
    return not isinstance(a, Value) and not isinstance(b, Value) and is_static(a) and is_static(b)


def _fixed_type(op: Operator, a: Number, b: Number) -> DType | None:
    """The fixed type in which `op` works. None stands for Python's own arithmetic."""
    if op is operator.truediv and not (rules.is_float(a) or rules.is_float(b)):
        return None
    dtype = rules.common_type(a, b)
    if dtype is None or op not in (min, max):
        return dtype
    # These choose an operand, as a branch does, and Python would not narrow the one it chose.
    is_narrow = dtype.is_integer and dtype.bits < 32 and not current().in_library
    if is_narrow and (is_literal(a) or is_literal(b)):
        return None
    return dtype if _holds(dtype, a) and _holds(dtype, b) else None


def _holds(dtype: DType, x: Number) -> bool:
    """Whether converting `x` to `dtype` can neither wrap nor overflow, as far as is known."""
    if isinstance(x, Value):
        return True
    if (known := known_number(x)) is not None:
        return python.fits(known, dtype)
    return dtype is not u64 or python.type_of(x).low >= 0


def _python(op: Operator, a: Number, b: Number, library: Library) -> KernelValue:
    """`op(a, b)` on the Python numbers of the same values."""
    if _known(a, b) and literals.is_bare(a) and literals.is_bare(b):
        return literals.starting(static.binary(op, to_python(a), to_python(b)))
    x, y = python.of(a), python.of(b)
    inverts = op is operator.pow and _inverts(y)
    if op is operator.truediv or inverts or rules.is_float(x) or rules.is_float(y):
        return _python_float(op, x, y, library)
    if not _known(x, y):
        return _python_integer(op, x, y, library)
    result = static.binary(op, to_python(x), to_python(y))
    if type(result) is not int:
        return literals.evaluated_from((x, y), result)
    return python.make(python_integers.result_type(op, x.type, y.type), result)


def _python_integer(
    op: Operator, x: PythonNumber, y: PythonNumber, library: Library
) -> PythonNumber:
    """`op(x, y)`, of which at least one is unknown. It follows their escapes, in f64."""
    if op in _BITWISE or op in SHIFTS:
        return python_integers.binary(op, x, y, partial(library, op))
    left, right = escapes.without_escape(x), escapes.without_escape(y)
    causes = [(number.escape.happened, number.escape.reason) for number in (x, y) if number.escape]
    builder = current().builder
    if op is operator.pow and right.type.low < 0:
        negative = python_integers.compare(ops.LT, right, python.of(0))
        causes.append((negative, "an integer is raised to a negative power"))
        count = python.stored(right)
        zero = Const(count.dtype, 0)
        right = python.make(right.type, builder.value(ops.SELECT, negative, zero, count))
    result = python_integers.binary(op, left, right, partial(library, op))
    conditions = [condition for condition, _ in causes if condition is not FALSE]
    if not conditions:
        return result
    real = python.convert(_python_float(op, x, y, library), f64)
    happened = reduce(partial(builder.value, ops.OR), conditions)
    return escapes.escaping(result, happened, real, causes[0][1])


def _inverts(exponent: PythonNumber) -> bool:
    """Whether an integer to this power is taken for a float, as it is in Python below zero."""
    kind, value = exponent.type, exponent.exact
    if kind.low >= 0 or kind.high <= 0 or isinstance(value, int):
        return bool(kind.low < 0 and kind.high <= 0)
    if isinstance(value, Param):  # it has bounds unless it is negative, or far too large
        return value.bounds is None
    return value.made_by(ops.NEG) is not None


def _python_float(op: Operator, x: PythonNumber, y: PythonNumber, library: Library) -> PythonNumber:
    if op is operator.pow and y.type.per_launch and to_python(y) == 2:
        op, y = operator.mul, x
    if op not in _FLOAT_LIBRARY:
        return python_floats.binary(KINDS[op], x, y)
    if _known(x, y):
        known = static.binary(op, to_python(x), to_python(y))
        result = rules.cast(known, f64)
    else:
        result = library(op, python.convert(x, f64), python.convert(y, f64))
    return python_floats.computed(result, x, y)


def _shift(op: Operator, a: Number, b: Number) -> KernelValue:
    count = known_number(b)
    if count is not None and count < 0:
        raise CompileError(f"a number cannot be shifted by {count}", "shift the other way instead")
    if isinstance(b, Value) and not rules.is_fixed(a):
        dtype = rules.common_type(a, b)
    elif not rules.is_fixed(a):
        dtype = None
    elif isinstance(b, Value) and not current().in_library:
        dtype = dtypes.promote(a.dtype, b.dtype) or a.dtype
    else:
        widens = isinstance(b, PythonNumber) and a.dtype.bits < 32 and not current().in_library
        dtype = None if widens else a.dtype
    if dtype is None:
        return _python(op, a, b, _no_library)
    shifted = rules.as_type(a, dtype)
    if current().in_library:  # which keeps its counts below the width
        return current().builder.value(KINDS[op], shifted, rules.integer(b, "a shift count"))
    return python_integers.shift(KINDS[op], shifted, python.of(b))


def compare(op: Operator, a: Number, b: Number) -> KernelValue:
    """A comparison. Integers of any two types compare exactly."""
    if _known(a, b):
        return literals.evaluated_from((a, b), op(to_python(a), to_python(b)))
    kind, swapped = _COMPARISONS[op]
    a, b = (b, a) if swapped else (a, b)
    builder = current().builder
    if rules.is_bool(a) and rules.is_bool(b) and kind in (ops.EQ, ops.NE):
        return to_python(builder.value(kind, rules.truth(a), rules.truth(b)))
    dtype = _comparison_type(a, b)
    if dtype is None:
        a, b = _without_fraction(kind, a, b)
        if not (rules.is_float(a) or rules.is_float(b)):
            return to_python(_compare_integers(kind, python.of(a), python.of(b)))
        a, b = python.as_float(python.of(a)), python.as_float(python.of(b))
        dtype = f64 if a.type.roundings or b.type.roundings else f32
    return to_python(builder.value(kind, _rounded_once(a, dtype), _rounded_once(b, dtype)))


def _rounded_once(x: Number, dtype: DType) -> Value:
    return rules.cast(python.without_single(x) if isinstance(x, PythonNumber) else x, dtype)


def _compare_integers(kind: Kind, a: PythonNumber, b: PythonNumber) -> Value:
    builder = current().builder
    result = python_integers.compare(kind, escapes.without_escape(a), escapes.without_escape(b))
    for escape in filter(None, (a.escape, b.escape)):
        as_floats = builder.value(kind, python.convert(a, f64), python.convert(b, f64))
        result = builder.value(ops.SELECT, escape.happened, as_floats, result)
    return result


def _comparison_type(a: Number, b: Number) -> DType | None:
    if rules.is_fixed(a) and rules.is_fixed(b):
        return dtypes.promote(a.dtype, b.dtype)
    dtype = rules.common_type(a, b)
    if dtype is None or not dtype.is_float:
        literal = b if rules.is_fixed(a) else a
        return dtype if dtype and is_literal(literal) and _holds(dtype, literal) else None
    return dtype if _holds(dtype, a) and _holds(dtype, b) else None


def _without_fraction(kind: Kind, a: Number, b: Number) -> tuple[Number, Number]:
    """The operands of a comparison that needs no floats: `i < 2.5` is `i < 3`."""
    may_escape = any(isinstance(x, PythonNumber) and x.escape for x in (a, b))
    if kind in (ops.LT, ops.LE) and not may_escape:
        upwards = kind is ops.LT
        if isinstance(b, float) and math.isfinite(b) and not rules.is_float(a):
            return a, math.ceil(b) if upwards else math.floor(b)
        if isinstance(a, float) and math.isfinite(a) and not rules.is_float(b):
            return math.floor(a) if upwards else math.ceil(a), b
    return a, b


def unary(op: Operator, x: KernelValue) -> KernelValue:
    """`-x`, `+x`, `~x` or `abs(x)` on a number that is no literal."""
    x = rules.require_number(x)
    builder = current().builder
    if op is operator.invert:
        _require_integers(x)
        if rules.is_bool(x):
            raise CompileError("`~` on a bool is -1 or -2 in Python", "write `not`")
    if not rules.is_fixed(x):
        number = python.of(x)
        if literals.is_bare(number):
            return literals.starting(op(to_python(number)))
        return _python_unary(op, number)
    x = builder.cast(x, rules.computed_in(x.dtype))
    if op is operator.pos or (op is abs and x.dtype.kind == "unsigned"):
        return x
    return builder.value({abs: ops.ABS, operator.neg: ops.NEG}.get(op, ops.NOT), x)


def _python_unary(op: Operator, x: PythonNumber) -> PythonNumber:
    if x.escape and op is not operator.invert:
        real = python.convert(_python_unary(op, python.as_float(x)), f64)
        result = python_integers.unary(op, escapes.without_escape(x))
        return escapes.escaping(result, x.escape.happened, real, x.escape.reason)
    if not rules.is_float(x):
        return python_integers.unary(op, x)
    return x if op is operator.pos else python_floats.unary(ops.ABS if op is abs else ops.NEG, x)
