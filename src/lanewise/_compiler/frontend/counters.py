"""The counters of `range`, which have one type whether or not their loop is unrolled."""

from __future__ import annotations

from lanewise._compiler.frontend import python_integers, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.values import KernelValue, PythonNumber, PythonType, Range, Values
from lanewise._compiler.ir import Value, intervals
from lanewise._dtypes import i32, i64, u32, u64


def _bounds(numbers: range | Range) -> list[PythonNumber]:
    return [python.of(bound) for bound in (numbers.start, numbers.stop, numbers.step)]


def counter_type(numbers: range | Range) -> PythonType:
    """The type of the variable of a loop over `numbers`."""
    kinds = [bound.type for bound in _bounds(numbers)]
    # A computed bound decides `.dtype`, where there is one.
    named = [kind for kind in kinds if len(kind.literals) != 1] or kinds
    reported = python_integers.reported_together(named[0], named[-1])
    reported = python_integers.reported_together(named[0]._replace(reported=reported), kinds[1])
    exact = intervals.counter(*map(python.bounds, kinds))
    return python_integers.holding(exact, rules.at_least_32_bits(reported), *kinds)


def loop_bounds(numbers: range | Range) -> list[Value]:
    """The start, stop and step, in a type that holds all three."""
    bounds = _bounds(numbers)
    kinds = [bound.type for bound in bounds]
    extent = intervals.hull(*(edge for kind in kinds for edge in python.bounds(kind)))
    storages = {kind.storage for kind in kinds}
    if storages == {i32}:
        dtype = i32
    elif extent.fits(u32) and all(kind.reported.bits <= 32 for kind in kinds):
        dtype = u32
    else:
        dtype = u64 if u64 in storages and extent.low >= 0 else i64
    return [rules.assign(bound, dtype) for bound in bounds]


def counter(kind: PythonType, value: Value) -> PythonNumber:
    """The counter of a run-time loop, given the value that the loop holds it in."""
    return PythonNumber(kind, current().builder.cast(value, kind.storage))


def unroll(iterable: KernelValue) -> Values:
    """The items of something whose length is known. The library's own counters are literals."""
    items = static.unroll(iterable)
    if not isinstance(iterable, range | Range) or current().in_library:
        return items
    kind = counter_type(iterable)
    return tuple(python.make(kind, number) for number in items if isinstance(number, int))
