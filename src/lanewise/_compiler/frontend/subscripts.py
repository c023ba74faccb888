"""Taking NumPy's subscripts apart: integers, slices, `None` and `...`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._compiler.frontend import extents
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import List, ListOrTuple
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.known import describe, known_number
from lanewise._compiler.frontend.values import KernelValue, Number, Values, is_number
from lanewise._compiler.ir import TRUE, Value
from lanewise._core.errors import CompileError

WHOLE = slice(None)
_LONGEST_SUBJECT = 40  # characters


class FromEnd(int):
    """A negative literal that is written in a subscript. Only such an index counts from the end."""


def subject(otherwise: str) -> str:
    """What a fault calls the value that is being indexed: the user's own words, if they are few."""
    context = current()
    node = None if context.in_library else context.frame.subscripted
    text = ast.unparse(node) if node else ""
    return text if 0 < len(text) <= _LONGEST_SUBJECT else otherwise


def entries(index: KernelValue) -> Values:
    """The entries of a subscript, as they are written."""
    if isinstance(index, ListOrTuple):
        raise CompileError(
            "this index is a tuple on one path and a list or an array on another",
            "write `tuple(...)` around it, to index one axis with each item",
        )
    return index if isinstance(index, tuple) and not isinstance(index, List) else (index,)


def wrong_count(array: KernelValue, rank: int, count: int) -> CompileError:
    return CompileError(
        f"{describe(array)} has rank {rank}, but is given {count} "
        + ("index" if count == 1 else "indices"),
        "give one index per axis, as in `a[row, col]`",
    )


def expanded(index: KernelValue, array: KernelValue, rank: int) -> list[KernelValue]:
    """A subscript with no `...`, and with one entry for each axis beside any `None`."""
    given = entries(index)
    gaps = [position for position, entry in enumerate(given) if entry is ...]
    count = sum(entry is not None for entry in given) - len(gaps)
    if len(gaps) > 1:
        raise CompileError("a subscript can have only one `...`", "write `:` for each other axis")
    if count > rank:
        raise wrong_count(array, rank, count)
    gap = gaps[0] if gaps else len(given)
    return [*given[:gap], *[WHOLE] * (rank - count), *given[gap + 1 :]]


def names_element(index: KernelValue, rank: int) -> bool:
    """Whether a subscript gives a number, and not an array."""
    given = entries(index)
    return len(given) == rank and all(map(is_number, given))


def position(index: KernelValue, size: Number, what: str = "index") -> Number:
    """An index or a slice's bound, counted from the start of an axis."""
    if type(index) is FromEnd:
        return extents.plus(size, int(index))
    number = rules.require_integer(index, "an index")
    require_not_negative(known_number(number) or 0, what)
    return number


def require_not_negative(known: float, what: str = "index") -> None:
    if known < 0:
        raise CompileError(
            f"the {what} {known} is negative, and only one that is written in the subscript counts "
            "from the end",
            f"count from the end yourself, as in `a[a.shape[0] - {-known}]`",
        )


class Taken(NamedTuple):
    """The elements of one axis that a slice takes."""

    start: Number
    step: Number
    length: Number
    inside: Value = TRUE  # false where it runs off the axis, which is a fault


def taken(entry: slice, size: Number, name: str, axis: int) -> Taken:
    """What a slice takes of an axis. One of a fixed length must fit; any other is cut to fit."""
    step = 1 if entry.step is None else rules.require_integer(entry.step, "a slice's step")
    if isinstance(step, int) and not step:
        raise CompileError("the step of a slice cannot be zero", "change the step")
    bounds = entry.start, entry.stop
    start, stop = (None if x is None else position(x, size, "bound") for x in bounds)
    if not isinstance(step, int):
        fix = "write a negative one as a literal"
        extents.require(extents.holds(operator.gt, step, 0), "a computed step is not positive", fix)
        return _cut(start, stop, extents.compute(max, step, 1), size, bounds)
    if isinstance(size, int) and all(x is None or isinstance(x, int) for x in bounds):
        numbers = range(size)[entry]
        return Taken(numbers.start if numbers else 0, int(step), len(numbers))
    first = start if start is not None else 0 if step > 0 else extents.minus(size, 1)
    end = stop if stop is not None else size if step > 0 else -1
    if (distance := extents.difference(end, first)) is None:
        return _cut(start, stop, int(step), size, bounds)
    length = len(range(0, distance, step))
    inside: Value = TRUE
    if distance and not length:  # a negative bound would count from the end, and take something
        return _cut(start, stop, int(step), size, bounds)
    if length:
        reach = (length - 1) * step
        lowest = extents.plus(first, min(reach, 0))
        inside = extents.checked(lowest, size, name, axis, abs(reach) + 1)
    if step < 0 and stop is not None and type(entry.stop) is not FromEnd:
        inside = extents.both(inside, _not_negative(stop))
    return Taken(first, int(step), length, inside)


def _not_negative(bound: Number) -> Value:
    if python.type_of(bound).low >= 0:
        return TRUE
    fix = "only a literal in the subscript counts from the end"
    return extents.require(extents.holds(operator.ge, bound, 0), "a slice's bound is negative", fix)


def _cut(
    start: Number | None, stop: Number | None, step: Number, size: Number, bounds: Sequence[object]
) -> Taken:
    """A slice whose length only the running kernel knows. NumPy moves its bounds onto the axis."""
    forwards = not isinstance(step, int) or step > 0
    low, high = (0, size) if forwards else (-1, extents.minus(size, 1))

    def on_axis(bound: Number | None, written: object, default: Number) -> Number:
        if bound is None:
            return default
        if type(written) is FromEnd:
            return extents.compute(max, bound, low)
        if python.type_of(bound).low < 0:
            _not_negative(bound)
            bound = extents.compute(max, bound, 0)
        return 0 if forwards and known_number(bound) == 0 else extents.compute(min, bound, high)

    first = on_axis(start, bounds[0], low if forwards else high)
    end = on_axis(stop, bounds[1], high if forwards else low)
    distance = extents.minus(end, first) if forwards else extents.minus(first, end)
    if python.type_of(distance).low < 0:
        distance = extents.compute(max, distance, 0)
    stride = abs(step) if isinstance(step, int) else step
    if known_number(stride) != 1:
        rounded_up = extents.plus(distance, extents.minus(stride, 1))
        distance = extents.compute(operator.floordiv, rounded_up, stride)
    return Taken(first, step, distance)
