"""What Python's own functions, and `lw.cdiv`, mean on run-time values."""

from __future__ import annotations

import builtins
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from lanewise import _runtime
from lanewise._compiler.frontend import (
    arithmetic,
    counters,
    current,
    elementwise,
    func,
    generators,
    intrinsic,
    iteration,
    literals,
    picking,
    python_integers,
    sizes,
    static,
    stream_loops,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import List
from lanewise._compiler.frontend.iteration import Lockstep
from lanewise._compiler.frontend.known import (
    describe,
    is_static,
    static_int,
    static_value,
    static_values,
    to_python,
)
from lanewise._compiler.frontend.values import (
    Complex,
    FormattedText,
    KernelValue,
    Operator,
    Range,
    Values,
    is_literal,
    is_number,
)
from lanewise._compiler.ir import Kind, Value, ops
from lanewise._core import rounding
from lanewise._core.errors import CompileError
from lanewise._dtypes import f32, i32, i64
from lanewise._language import memory
from lanewise._language.hints import (
    Scalar,
)
from lanewise._language.toolkit import (
    accumulate,
    emit,
    require,
    rounded,
)

_MAX_PRINTED = 32  # what CUDA's `vprintf` takes


def _extreme(pick: Operator, operands: Values, key: KernelValue) -> KernelValue:
    items = counters.unroll(operands[0]) if len(operands) == 1 else operands
    require(items != (), f"`{pick.__name__}` of nothing has no value", "pass at least one number")
    if key is not None:
        return _extreme_by(operator.lt if pick is builtins.min else operator.gt, items, key)

    def pair(a: KernelValue, b: KernelValue) -> KernelValue:
        if is_literal(a) and is_literal(b):
            picked: KernelValue = b if a != a else pick(a, b)  # a NaN loses, as in the IR
            return picked
        return arithmetic.binary(pick, a, b)

    return reduce(pair, items)


def _extreme_by(beats: Operator, items: Values, key: KernelValue) -> KernelValue:
    """The first item whose key no later one beats."""
    frame = current().frame
    best, record = items[0], frame.call(key, items[0])
    for item in items[1:]:
        score = frame.call(key, item)
        wins = rules.truth(frame.operate(beats, score, record))
        best, record = picking.either(wins, item, best), picking.either(wins, score, record)
    return best


@intrinsic
def min(*numbers: KernelValue, key: KernelValue = None) -> KernelValue:
    return _extreme(builtins.min, numbers, key)


@intrinsic
def max(*numbers: KernelValue, key: KernelValue = None) -> KernelValue:
    return _extreme(builtins.max, numbers, key)


@intrinsic
def abs(x: KernelValue) -> KernelValue:
    return arithmetic.unary(builtins.abs, x)


@intrinsic
def len(x: KernelValue) -> KernelValue:
    return iteration.length(x)


@intrinsic
def range(*bounds: KernelValue) -> KernelValue:
    require(1 <= builtins.len(bounds) <= 3, "`range` takes one to three bounds", "check the call")
    given = [rules.require_integer(bound, "a bound of `range`") for bound in bounds]
    start, stop = (0, given[0]) if builtins.len(given) == 1 else given[:2]
    step = given[2] if builtins.len(given) == 3 else 1
    require(to_python(step) != 0, "the step of a range cannot be zero", "change the step")
    return Range(start, stop, step)


@intrinsic
def bool(x: KernelValue) -> KernelValue:
    return rules.truth(x)


@intrinsic
def int(x: KernelValue) -> KernelValue:
    return python_integers.as_integer(python.of(rules.require_number(x)))


@intrinsic
def float(x: KernelValue) -> KernelValue:
    return python.as_float(python.of(rules.require_number(x)))


@intrinsic
def round(x: KernelValue, ndigits: KernelValue = None) -> KernelValue:
    if ndigits is None:
        return rounded(ops.RINT, x)
    operands = static_values((x, ndigits), "a number that is rounded to digits")
    return literals.evaluated_from((x, ndigits), static.evaluate(builtins.round, *operands))


@func
def divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return a // b, a % b


@intrinsic
def cdiv(a: KernelValue, b: KernelValue) -> KernelValue:
    operands = [rules.require_integer(x, "an operand of `lw.cdiv`") for x in (a, b)]
    if builtins.all(map(is_literal, operands)):
        return static.evaluate(rounding.cdiv, a, b)
    a, b = (python_integers.as_integer(python.of(x)) for x in operands)
    dividend, divisor = python.bounds(a.type), python.bounds(b.type)
    held_in = i32 if dividend.fits(i32) and divisor.fits(i32) else i64
    has_room = held_in.min < dividend.low and dividend.high + divisor.high <= held_in.max
    apply = arithmetic.binary
    if divisor.low >= 0 and has_room:  # this form is shorter, and proofs can follow it
        return apply(operator.floordiv, apply(operator.add, a, apply(operator.sub, b, 1)), b)
    has_remainder = rules.truth(apply(operator.mod, a, b))
    return apply(operator.add, apply(operator.floordiv, a, b), int(has_remainder))


@intrinsic
def _modular_power(*operands: KernelValue) -> KernelValue:
    known = static_values(operands, "an operand of `pow` with a modulus")
    return literals.evaluated_from(operands, static.evaluate(builtins.pow, *known))


@func
def pow(base: Scalar, exp: Scalar, mod: Scalar | None = None) -> KernelValue:
    return base**exp if mod is None else _modular_power(base, exp, mod)


@intrinsic
def sum(iterable: KernelValue, start: KernelValue = 0) -> KernelValue:
    return accumulate(operator.add, iterable, start)


def _fold_truths(kind: Kind, iterable: KernelValue, start: builtins.bool) -> KernelValue:
    truths = map(rules.truth, static.unroll(iterable))
    return reduce(lambda a, b: emit(kind, a, b), truths, rules.truth(start))


@intrinsic
def all(iterable: KernelValue) -> KernelValue:
    return _fold_truths(ops.AND, iterable, True)


@intrinsic
def any(iterable: KernelValue) -> KernelValue:
    return _fold_truths(ops.OR, iterable, False)


@intrinsic
def to_tuple(iterable: KernelValue = ()) -> KernelValue:
    return counters.unroll(iterable)


@intrinsic
def to_list(iterable: KernelValue = ()) -> KernelValue:
    return List.of(counters.unroll(iterable))


@intrinsic
def product(*iterables: KernelValue, repeat: KernelValue = 1) -> KernelValue:
    columns, times = [*map(counters.unroll, iterables)], static_int(repeat, "`repeat`")
    count = math.prod(map(builtins.len, columns))
    if not 0 <= times <= 64 or count**times > static.MAX_UNROLL:
        raise sizes.too_large()
    return generators.iterator(lambda: itertools.product(*columns, repeat=times))


def _are_live(*iterables: KernelValue) -> builtins.bool:
    return not current().in_library and builtins.any(map(iteration.is_live, iterables))


@intrinsic
def enumerate(iterable: KernelValue, start: KernelValue = 0) -> KernelValue:
    first = static_int(start, "`start`")
    if _are_live(iterable):
        return replace(Lockstep.over(iterable), first=first)
    items = counters.unroll(iterable)
    numbers = counters.unroll(builtins.range(first, first + builtins.len(items)))
    return generators.iterator(lambda: builtins.zip(numbers, items, strict=True))


@intrinsic
def zip(*iterables: KernelValue, strict: KernelValue = False) -> KernelValue:
    if _are_live(*iterables):
        together = Lockstep.over(*iterables)
        if strict:
            together.require_equal_lengths()
        return together
    columns = [*map(counters.unroll, iterables)]
    rows = static.evaluate(lambda: (*builtins.zip(*columns, strict=builtins.bool(strict)),))
    return generators.iterator(lambda: static.unroll(rows))


@intrinsic
def reversed(iterable: KernelValue) -> KernelValue:
    if _are_live(iterable):
        return replace(Lockstep.over(iterable), bare=True, backwards=True)
    iterable = to_python(iterable) if isinstance(iterable, Range) else iterable
    if isinstance(iterable, Range):
        raise CompileError("a run-time range cannot be reversed", "give it a negative step")
    return (iterable if isinstance(iterable, builtins.range) else static.unroll(iterable))[::-1]


@intrinsic
def next(iterator: KernelValue) -> KernelValue:
    if not isinstance(iterator, iteration.Stream):
        raise CompileError(
            f"`next` takes only what `block.tiles` gives, not {describe(iterator)}",
            "make a tuple, and index it",
        )
    stream_loops.note_taking(iterator)
    return iterator.take()


@intrinsic
def print(*items: KernelValue, sep: KernelValue = " ", end: KernelValue = "\n") -> None:
    pieces: list[str] = [""]
    operands: list[Value] = []

    def write(item: KernelValue) -> None:
        if isinstance(item, FormattedText):
            join(item.pieces, "")
        elif elementwise.is_array(item):
            array = elementwise.read(item)
            enclose(
                "[]" * builtins.bool(array.shape),
                array.items() if array.shape else array.values,
                " ",
            )
        elif isinstance(item, Complex):
            enclose("()", (item.real, " + ", item.imag, "j"), "")
        elif isinstance(item, List):
            enclose("[]", item, ", ")
        elif is_static(item):
            pieces[-1] += str(static.evaluate(str, to_python(item)))
        elif isinstance(item, tuple):
            write("(")
            join(item, ", ")
            write(")" if item[1:] else ",)")
        else:
            require(is_number(item), f"{describe(item)} cannot be printed", "print its elements")
            value = rules.concrete(item)
            operands.append(rules.cast(value, f32) if value.dtype._is_narrow_float else value)
            pieces.append("")

    def enclose(brackets: str, items: Values, separator: str) -> None:
        write(brackets[:1])
        join(items, separator)
        write(brackets[1:])

    def join(items: Values, separator: KernelValue) -> None:
        for position, part in builtins.enumerate(items):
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


_SUBSTITUTES: dict[object, Callable[..., object]] = {
    builtins.abs: abs,
    builtins.all: all,
    builtins.any: any,
    builtins.bool: bool,
    builtins.divmod: divmod,
    builtins.enumerate: enumerate,
    builtins.float: float,
    builtins.int: int,
    builtins.len: len,
    builtins.list: to_list,
    builtins.max: max,
    builtins.min: min,
    builtins.next: next,
    builtins.pow: pow,
    builtins.print: print,
    builtins.range: range,
    builtins.reversed: reversed,
    builtins.round: round,
    builtins.sum: sum,
    builtins.tuple: to_tuple,
    builtins.zip: zip,
    itertools.product: product,
    _runtime.empty: memory.empty,
    _runtime.zeros: memory.zeros,
    rounding.cdiv: cdiv,
}


def substitute(callee: object) -> Callable[..., object] | None:
    """What stands in for a function of Python or NumPy, or an operator, on run-time values.

    The key `(complex, f)` asks for the form of `f` that takes complex numbers. The larger tables
    are imported only when they are needed.
    """
    try:
        if found := _SUBSTITUTES.get(callee):
            return found
    except TypeError:  # what a kernel calls need not be hashable
        return None
    owners = callee, type(callee), getattr(callee, "__objclass__", None)
    homes = {str(getattr(owner, "__module__", None)).partition(".")[0] for owner in owners}
    if isinstance(callee, tuple) or callee is complex or "cmath" in homes:
        from lanewise.math import _complex

        if isinstance(callee, tuple):
            return _complex.OVERLOADS.get(callee[1])
        return _complex.SUBSTITUTES.get(callee)
    if homes & {"math", "_operator"}:
        from lanewise.math import _python

        return _python.SUBSTITUTES.get(callee)
    if "numpy" in homes:
        from lanewise import _numpy

        return _numpy.SUBSTITUTES.get(callee)
    return None
