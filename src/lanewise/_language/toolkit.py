"""Private intrinsics for writing the library in the kernel language."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from lanewise._compiler.frontend import arithmetic, counters, current, intrinsic, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import (
    PythonNumber,
    is_number,
    leaves,
    map_leaves,
    rebuilt,
    static_int,
)
from lanewise._compiler.ir import Attributes, Kind, Level, Value, ops
from lanewise._core.errors import CompileError

# A number in a kernel, or where the function says so a tuple of them.
Scalar = Any


@intrinsic
def primitive(kind: Kind, /, *operands: Scalar, **attrs: Unpack[Attributes]) -> Scalar:
    """One IR operation. Literal operands take their own type, so cast them first."""
    results = current().builder.emit(kind, [*map(rules.concrete, operands)], attrs)
    return results[0] if results else None


@intrinsic
def is_native(name: str) -> bool:
    """Whether the target has this optional operation."""
    return name in current().target.operations


@intrinsic
def require(holds: bool, cause: str, fix: str) -> None:
    """Raise a compile error at the user's line unless `holds`."""
    if not holds:
        raise CompileError(cause, fix)


def _held(x: Scalar) -> Value:
    return python.stored(python.of(x)) if isinstance(x, float) else rules.concrete(x)


@intrinsic
def typed(x: Scalar) -> Scalar:
    """`x`, with each Python number in it as the value that holds it exactly."""
    return map_leaves(_held, x)


@intrinsic
def flatten(x: Scalar) -> tuple[Scalar, ...]:
    return tuple(leaves(x))


@intrinsic
def untyped(result: Scalar, like: Scalar) -> Scalar:
    """What was computed from `typed(like)`, as a Python number wherever `like` has one."""
    if isinstance(like, tuple):
        return rebuilt(like, map(untyped, result, like))
    if isinstance(like, Value) or rules.is_bool(like):
        return result
    if result.dtype.is_float:
        return python.of(result)
    return python.make(python.any_integer(result.dtype, python.type_of(like).reported), result)


def moved(move: Callable[[Value], Value], x: Scalar) -> Scalar:
    """`x`, with `move` applied to the values that hold it. Each number keeps its type."""

    def each(leaf: Scalar) -> Scalar:
        rules.require_number(leaf)
        if isinstance(leaf, Value) or rules.is_bool(leaf):
            return move(rules.concrete(leaf))
        return python.moved(move, python.of(leaf))

    return map_leaves(each, x)


@intrinsic
def rounded(rounding: Kind, x: Scalar) -> Scalar:
    """`x` as a Python integer, by one of the IR's roundings."""
    rules.require_number(x)
    number = python.of(x)
    if rules.is_float(x):
        exact = python.without_single(number).single or python.stored(number)
        whole = python.of(primitive(rounding, exact))
        number = PythonNumber(
            whole.type._replace(per_launch=number.type.per_launch), whole.exact, whole.single
        )
    return python.round_escape(number, rounding) if number.escape else python.as_integer(number)


def accumulate(op: Callable[..., Any], iterable: Any, start: Any) -> Any:
    """`sum` or `math.prod`, whose total is a variable that starts as `start`."""
    total = python.starting(start)
    for item in counters.unroll(iterable):
        if is_number(total) or is_number(item):
            total = arithmetic.binary(op, total, item)
        else:
            total = static.binary(op, total, item)
    return python.settled(total)


@intrinsic
def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`a if condition else b`, without a branch, for values or tuples of the same types."""
    if isinstance(a, tuple):
        return rebuilt(a, (select(condition, x, y) for x, y in zip(a, b, strict=True)))
    return primitive(ops.SELECT, rules.truth(condition), a, b)


@intrinsic
def known_uniform(x: Scalar, level: Level) -> Scalar:
    """`x`, which the algorithm that computed it makes uniform at `level`."""
    return moved(lambda v: primitive(ops.ASSUME_UNIFORM, v, level=level, trusted=True), x)


@intrinsic
def checked_axis(axis: int) -> int:
    number = static_int(axis, "`axis`")
    require(0 <= number < 3, f"there is no axis {number}", "use 0, 1 or 2")
    return number
