"""What an expression can evaluate to during compilation.

A number of a fixed type is an `ir.Value`, and an array an `ir.Array`. An `int` or a `float` is a
literal, and any other Python number is a `PythonNumber`. Tuples hold any of these, and every other
Python object is itself, known at compile time.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise._compiler.ir import Array, Const, Value
from lanewise._core.errors import CompileError, Span
from lanewise._dtypes import DType


class Open(enum.IntEnum):
    """Why a Python number made from literals may yet take a fixed type that it meets."""

    NO = 0
    UPDATE = 1  # one statement updates a variable that holds a literal, as `total += x` does
    TRIAL = 2  # a loop's body is being lowered, only to find the types of its variables


class PythonType(NamedTuple):
    """What is known of a Python number, apart from its value.

    It follows from how the number is made, and never from whether a loop is unrolled.
    """

    storage: DType  # what holds it exactly: i32, i64, u64 or f64
    reported: DType  # what `.dtype` and `bitcast` take it for
    low: Any
    high: Any
    smallest: float = 1  # the least magnitude that it can have, other than zero
    roundings: int = 0  # on the way to a float's `single`
    per_launch: bool = False  # it is made only of literals, arguments and shapes
    literals: tuple[int | float, ...] = ()  # if it is a choice among literals, their extremes
    open: Open = Open.NO


class Escape(NamedTuple):
    """Where an integer's true value is no 64-bit integer, as with `2 ** -1` or `factorial(30)`.

    A use as a float takes the true value. A use as an integer asserts that it has not happened.
    """

    happened: Value
    real: Value  # the true value there, as an f64
    reason: str


@dataclass(slots=True, unsafe_hash=True)
class PythonNumber:
    """An `int` or a `float` that Python would compute while the kernel runs.

    In an unrolled loop the compiler may know its value. Even then it is no literal: beside a fixed
    type it behaves as it would in the plain loop.
    """

    type: PythonType
    exact: Value | int
    single: Value | None = None  # a float, computed in f32 to within a few roundings
    escape: Escape | None = None


class Loaded(tuple[Any, ...]):
    """The elements from `lw.load`. Arithmetic on them is refused, as it would not be NumPy's."""


@dataclass(frozen=True, eq=False)
class Unusable:
    """A variable with no single meaning here. That is an error only if something reads it."""

    problem: str
    fix: str
    origin: Span | None

    def error(self, subject: str) -> CompileError:
        notes = [("The paths part here:", self.origin)] if self.origin else []
        return CompileError(f"{subject} {self.problem}", self.fix, notes=notes)


@dataclass(frozen=True, eq=False)
class Range:
    """A `range` with a bound that is no literal."""

    start: Any
    stop: Any
    step: Any


# Tuples, because a union would be built anew at every test.
RUN_TIME = (Value, PythonNumber, Range, Array)
_NUMBERS = (Value, PythonNumber, int, float)


def is_literal(x: object) -> bool:
    return isinstance(x, (int, float))


def is_number(x: object) -> bool:
    return isinstance(x, _NUMBERS)


def is_static(x: object) -> bool:
    """Whether `x` is wholly known at compile time."""
    if isinstance(x, tuple):
        return all(map(is_static, x))
    if type(x) is PythonNumber:
        return isinstance(x.exact, (int, Const)) and not x.escape
    if type(x) is Range:
        return is_static((x.start, x.stop, x.step))
    return isinstance(x, Const) or not isinstance(x, RUN_TIME)


def has_record(x: object) -> bool:
    """Whether `x` holds a NamedTuple, which would lose its fields' names if its items changed."""
    return isinstance(x, tuple) and (hasattr(x, "_fields") or any(map(has_record, x)))


def rebuilt(like: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """`items`, as a tuple that stands in for `like`."""
    items = tuple(items)
    if all(map(operator.is_, items, like)):
        return like
    return Loaded(items) if type(like) is Loaded else items


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to everything in nested tuples."""
    if not isinstance(tree, tuple):
        return function(tree)
    return rebuilt(tree, [map_leaves(function, item) for item in tree])


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def to_python(x: Any) -> Any:
    """`x`, with each number whose value is known turned into a literal."""
    if isinstance(x, tuple):
        return map_leaves(to_python, x)
    if type(x) is PythonNumber and is_static(x):
        x = x.exact
    elif type(x) is Range and is_static(x):
        return range(*to_python((x.start, x.stop, x.step)))
    return x.number if isinstance(x, Const) else x


def describe(x: object) -> str:
    """`x` in words, for messages."""
    if isinstance(x, Const):
        return f"{x.dtype}({x.number})"
    if isinstance(x, Value):
        return f"a run-time {x.dtype}"
    if isinstance(x, PythonNumber | Range) and is_static(x):
        return describe(to_python(x))
    if isinstance(x, PythonNumber):
        return "a run-time float" if x.type.storage.is_float else "a run-time integer"
    if isinstance(x, Array):
        return f"the array `{x.name}`" if x.name else f"a {x.space} array"
    if isinstance(x, Range):
        return "a run-time range"
    if isinstance(x, tuple):
        return f"a tuple of {len(x)}"
    if isinstance(x, int) and x.bit_length() > 128:  # Python refuses to print a very long one
        return f"an integer of {x.bit_length()} bits"
    text = repr(x)
    return text if len(text) <= 60 else f"{text[:57]}..."


def static_value(x: Any, what: str) -> Any:
    """`x` as plain Python, for a use that needs it at compile time."""
    for leaf in leaves(x):
        if not is_static(leaf):
            raise CompileError(
                f"{what} must be known at compile time, but is {describe(leaf)}",
                "use a literal, a `lw.Const` parameter or the variable of a `lw.static` loop",
            )
    return to_python(x)


def static_int(x: Any, what: str) -> int:
    number = static_value(x, what)
    if not isinstance(number, int) or isinstance(number, bool):
        raise CompileError(f"{what} must be an integer, not {describe(x)}", "pass an integer")
    return number
