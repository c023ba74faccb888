"""Running ordinary Python at compile time: only what is pure, and within limits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from lanewise._dtypes import DType
from lanewise._errors import CompileError, LayoutError
from lanewise._frontend.captures import adopt
from lanewise._frontend.values import Range, describe, is_static, static_value, to_python
from lanewise._ir import Array

MAX_UNROLL = 1 << 16
_MAX_INTEGER_BITS = 1 << 16

# About how many bits each result has.
_GROWING: dict[Callable[..., Any], Callable[[int, int], int]] = {
    operator.lshift: lambda a, b: b,
    operator.pow: lambda a, b: b * (abs(a) - 1).bit_length() * (a != 0),
    operator.mul: lambda a, b: a.bit_length() + b.bit_length(),
}

_PURE_BUILTINS = (
    abs,
    all,
    any,
    bool,
    divmod,
    float,
    int,
    len,
    pow,
    range,
    repr,
    round,
    sorted,
    str,
)
_PURE_IDS = {*map(id, _PURE_BUILTINS)}  # what a kernel calls need not be hashable


def _in_layout_module(x: object) -> bool:
    return str(getattr(x, "__module__", "")).startswith("lanewise.layout")


def is_immutable(x: object) -> bool:
    simple = (int, float, str, tuple, range, DType, MappingProxyType)
    return isinstance(x, simple) or _in_layout_module(x)


def is_layout(x: object) -> bool:
    """Whether `x` is a layout or a swizzle, which a kernel may call on run-time integers."""
    return _in_layout_module(type(x)) and callable(x)


def is_pure(function: object) -> bool:
    """Whether `function` gives the same for the same arguments, so that it cannot go stale."""
    return (
        id(function) in _PURE_IDS
        or getattr(function, "__self__", None) is math
        or is_immutable(getattr(function, "__self__", None))
        or _in_layout_module(function)
    )


def evaluate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        result = function(*args, **kwargs)
    except ZeroDivisionError:
        raise CompileError("division by zero", "the divisor is a constant; change it") from None
    except (ArithmeticError, LookupError, TypeError, ValueError, LayoutError) as error:
        raise CompileError(
            f"this fails at compile time, with {type(error).__name__}: {error}",
            "correct the constant operands",
        ) from None
    if isinstance(result, complex):
        raise CompileError("the result is a complex number", "keep the operands real")
    return adopt(result)


def _length(x: object) -> int:
    return len(x) if isinstance(x, tuple | str) else 0


def binary(op: Callable[..., Any], a: Any, b: Any) -> Any:
    too_big = False
    if isinstance(a, int) and isinstance(b, int):
        too_big = op in _GROWING and _GROWING[op](a, b) > _MAX_INTEGER_BITS
    elif op is operator.mul and (isinstance(a, tuple | str) or isinstance(b, tuple | str)):
        sizes = [x if isinstance(x, int) else _length(x) for x in (a, b)]
        too_big = max(*sizes, sizes[0] * sizes[1]) > MAX_UNROLL
    elif op is operator.add:
        too_big = _length(a) + _length(b) > MAX_UNROLL
    if too_big:
        raise CompileError(
            "this constant is too large to compute",
            f"keep integers within {_MAX_INTEGER_BITS} bits, and tuples within {MAX_UNROLL} items",
        )
    return evaluate(op, a, b)


def subscript(container: Any, index: Any) -> Any:
    if type(container) is tuple and type(index) is int and 0 <= index < len(container):
        return container[index]
    if not is_immutable(container):
        raise CompileError(
            f"{describe(container)} cannot be indexed", "index an array, a tuple or a dict"
        )
    parts = (index.start, index.stop, index.step) if isinstance(index, slice) else index
    if not is_static(parts):
        raise CompileError(
            "a tuple's index must be known at compile time",
            "loop with `lw.static(range(...))`, or keep the values in a `lw.local` array",
        )
    return evaluate(operator.getitem, container, to_python(index))


def unroll(iterable: Any) -> tuple[Any, ...]:
    """The items of something whose length is known at compile time."""
    if isinstance(iterable, Range):
        bounds = iterable.start, iterable.stop, iterable.step
        iterable = range(*static_value(bounds, "the bound of this range"))
    if isinstance(iterable, Array):
        raise CompileError(
            f"{describe(iterable)} cannot be iterated over", "loop over `range(len(a))`"
        )
    if not isinstance(iterable, tuple | range | str):
        raise CompileError(
            f"{describe(iterable)} cannot be iterated over", "use a range or a tuple"
        )
    if iterable[MAX_UNROLL:]:
        raise CompileError(
            f"this would unroll more than {MAX_UNROLL} iterations",
            "use a plain `for ... in range(...)`, which stays a loop",
        )
    return tuple(iterable)
