"""What Python's own functions mean on run-time values."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Hashable
from functools import reduce
from typing import Any

from lanewise._compiler.frontend import (
    arithmetic,
    arrays,
    counters,
    current,
    func,
    generators,
    intrinsic,
    static,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.expressions import Text
from lanewise._compiler.frontend.values import (
    Range,
    describe,
    is_literal,
    is_number,
    is_static,
    static_int,
    static_value,
    to_python,
)
from lanewise._compiler.ir import Array, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import f32
from lanewise._language.toolkit import Scalar, accumulate, primitive, require, rounded

_MAX_PRINTED = 32  # what CUDA's `vprintf` takes


def _extreme(pick: Callable[..., Any], operands: tuple[Any, ...]) -> Scalar:
    items = counters.unroll(operands[0]) if len(operands) == 1 else operands
    require(items != (), f"`{pick.__name__}` of nothing has no value", "pass at least one number")

    def pair(a: Scalar, b: Scalar) -> Scalar:
        if is_literal(a) and is_literal(b):
            return b if a != a else pick(a, b)
        return arithmetic.binary(pick, a, b)

    return reduce(pair, items)


@intrinsic
def min(*numbers: Scalar) -> Scalar:
    return _extreme(builtins.min, numbers)


@intrinsic
def max(*numbers: Scalar) -> Scalar:
    return _extreme(builtins.max, numbers)


@intrinsic
def abs(x: Scalar) -> Scalar:
    return arithmetic.unary(builtins.abs, x)


@intrinsic
def len(x: Any) -> Scalar:
    if isinstance(x, Array):
        require(x.ndim > 0, f"{describe(x)} has no axes", "read it as `a[()]`")
        return arrays.attribute(x, "shape")[0]
    return builtins.len(static.unroll(x))


@intrinsic
def range(*bounds: Scalar) -> Any:
    require(1 <= builtins.len(bounds) <= 3, "`range` takes one to three bounds", "check the call")
    for bound in bounds:
        rules.require_integer(bound, "a bound of `range`")
    start, stop, step = (*((0, *bounds) if builtins.len(bounds) == 1 else bounds), 1)[:3]
    require(to_python(step) != 0, "the step of a range cannot be zero", "change the step")
    return Range(start, stop, step)


@intrinsic
def bool(x: Scalar) -> Scalar:
    return rules.truth(x)


@intrinsic
def int(x: Scalar) -> Scalar:
    rules.require_number(x)
    return python.as_integer(python.of(x))


@intrinsic
def float(x: Scalar) -> Scalar:
    rules.require_number(x)
    return python.as_float(python.of(x))


@intrinsic
def round(x: Scalar, ndigits: Scalar = None) -> Scalar:
    if ndigits is None:
        return rounded(ops.RINT, x)
    operands = static_value((x, ndigits), "a number that is rounded to digits")
    return python.evaluated_from((x, ndigits), static.evaluate(builtins.round, *operands))


@func
def divmod(a: Scalar, b: Scalar) -> Scalar:
    return a // b, a % b


@intrinsic
def _modular_power(*operands: Scalar) -> Scalar:
    known = static_value(operands, "an operand of `pow` with a modulus")
    return python.evaluated_from(operands, static.evaluate(builtins.pow, *known))


@func
def pow(base: Scalar, exp: Scalar, mod: Scalar = None) -> Scalar:
    return base**exp if mod is None else _modular_power(base, exp, mod)


@intrinsic
def sum(iterable: Any, start: Any = 0) -> Any:
    return accumulate(operator.add, iterable, start)


def _fold_truths(kind: Any, iterable: Any, start: builtins.bool) -> Scalar:
    truths = map(rules.truth, static.unroll(iterable))
    return reduce(lambda a, b: primitive(kind, a, b), truths, rules.truth(start))


@intrinsic
def all(iterable: Any) -> Scalar:
    return _fold_truths(ops.AND, iterable, True)


@intrinsic
def any(iterable: Any) -> Scalar:
    return _fold_truths(ops.OR, iterable, False)


@intrinsic
def to_tuple(iterable: Any = ()) -> Any:
    return counters.unroll(iterable)


@intrinsic
def enumerate(iterable: Any, start: Any = 0) -> Any:
    items, first = counters.unroll(iterable), static_int(start, "`start`")
    numbers = counters.unroll(builtins.range(first, first + builtins.len(items)))
    return generators.iterator(builtins.zip(numbers, items, strict=True))


@intrinsic
def zip(*iterables: Any, strict: Any = False) -> Any:
    columns = [*map(counters.unroll, iterables)]
    return generators.iterator(static.evaluate(lambda: (*builtins.zip(*columns, strict=strict),)))


@intrinsic
def reversed(iterable: Any) -> Any:
    iterable = to_python(iterable) if isinstance(iterable, Range) else iterable
    if isinstance(iterable, Range):
        raise CompileError("a run-time range cannot be reversed", "give it a negative step")
    return (iterable if isinstance(iterable, builtins.range) else static.unroll(iterable))[::-1]


@intrinsic
def print(*items: Any, sep: str = " ", end: str = "\n") -> None:
    pieces: list[str] = [""]
    operands: list[Value] = []

    def write(item: Any) -> None:
        if isinstance(item, Text):
            join(item, "")
        elif is_static(item):
            pieces[-1] += static.evaluate(str, to_python(item))
        elif isinstance(item, tuple):
            write("(")
            join(item, ", ")
            write(")" if item[1:] else ",)")
        else:
            require(is_number(item), f"{describe(item)} cannot be printed", "print its elements")
            value = rules.concrete(item)
            operands.append(rules.cast(value, f32) if value.dtype._is_narrow_float else value)
            pieces.append("")

    def join(parts: tuple[Any, ...], separator: str) -> None:
        for position, part in builtins.enumerate(parts):
            write(separator if position else "")
            write(part)

    join(items, static_value(sep, "`sep`"))
    write(static_value(end, "`end`"))
    require(
        builtins.len(operands) <= _MAX_PRINTED,
        f"one `print` takes at most {_MAX_PRINTED} run-time numbers",
        "split the call",
    )
    current().builder.effect(ops.PRINT, *operands, pieces=(*pieces,))


_SUBSTITUTES: dict[object, Callable[..., Any]] = {
    builtins.abs: abs,
    builtins.all: all,
    builtins.any: any,
    builtins.bool: bool,
    builtins.divmod: divmod,
    builtins.enumerate: enumerate,
    builtins.float: float,
    builtins.int: int,
    builtins.len: len,
    builtins.list: to_tuple,
    builtins.max: max,
    builtins.min: min,
    builtins.pow: pow,
    builtins.print: print,
    builtins.range: range,
    builtins.reversed: reversed,
    builtins.round: round,
    builtins.sum: sum,
    builtins.tuple: to_tuple,
    builtins.zip: zip,
}


def substitute(callee: Callable[..., Any]) -> Callable[..., Any] | None:
    """What stands in for one of Python's own functions or operators on run-time values."""
    if getattr(callee, "__module__", None) in ("math", "_operator"):
        from lanewise.math._python import SUBSTITUTES  # large, and most kernels need none of it

        return SUBSTITUTES.get(callee)
    return _SUBSTITUTES.get(callee) if isinstance(callee, Hashable) else None
