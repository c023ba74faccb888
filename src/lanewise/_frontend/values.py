"""What an expression can evaluate to during compilation.

Run-time scalars are `ir.Value`s, and arrays are `ir.Array`s. Python numbers are literals, tuples
hold any of these, and every other Python object is itself, known at compile time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise._errors import CompileError, Span
from lanewise._ir import Array, Const, Value


@dataclass(frozen=True, eq=False)
class Untyped:
    """A run-time number whose type is still open, like a literal's. Floats are held as f64.

    It is a choice between literals, a plain float argument, or a variable that enters a loop as a
    literal. Where values meet, it takes the other one's type; in arithmetic only if it `adapts`.
    """

    value: Value
    adapts: bool
    literals: tuple[int | float, ...] = ()  # what the final type must be able to hold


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
    """A `range` with a run-time bound."""

    start: Any
    stop: Any
    step: Any


# Tuples, because a union would be built anew at every test.
RUN_TIME = (Value, Untyped, Range, Array)
_NUMBERS = (Value, Untyped, int, float)


def is_literal(x: object) -> bool:
    return isinstance(x, (int, float))


def is_number(x: object) -> bool:
    return isinstance(x, _NUMBERS)


def is_static(x: object) -> bool:
    """Whether `x` is wholly known at compile time."""
    if isinstance(x, tuple):
        return all(map(is_static, x))
    return isinstance(x, Const) or not isinstance(x, RUN_TIME)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to everything in nested tuples."""
    if not isinstance(tree, tuple):
        return function(tree)
    mapped = [map_leaves(function, item) for item in tree]
    return tree if all(map(operator.is_, mapped, tree)) else tuple(mapped)


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def to_python(x: Any) -> Any:
    """`x` with its typed constants turned into Python numbers."""
    if isinstance(x, tuple):
        return map_leaves(to_python, x)
    return x.number if isinstance(x, Const) else x


def describe(x: object) -> str:
    """`x` in words, for messages."""
    if isinstance(x, Const):
        return f"{x.dtype}({x.number})"
    if isinstance(x, Value):
        return f"a run-time {x.dtype}"
    if isinstance(x, Untyped):
        return "a run-time float" if x.value.dtype.is_float else "a run-time integer"
    if isinstance(x, Array):
        return f"the array `{x.name}`" if x.name else f"a {x.space} array"
    if isinstance(x, Range):
        return "a run-time range"
    if isinstance(x, tuple):
        return f"a tuple of {len(x)}"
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
