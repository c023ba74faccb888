"""The IR's values that hold a front-end value, and rebuilding it from others.

`flattening` takes a value apart as far as its numbers. A number of a fixed type is then one IR
value. A Python number is its exact value, and may also have an f32 beside that, or an escape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lanewise._compiler.frontend import escapes
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import map_leaves
from lanewise._compiler.frontend.values import (
    Escape,
    KernelValue,
    NumberType,
    Open,
    PythonNumber,
    PythonType,
)
from lanewise._compiler.ir import FALSE, Const, Value
from lanewise._dtypes import DType, f32, f64

Change = Callable[[Value], Value]


def holders(x: Value | PythonNumber, kind: NumberType) -> list[Value]:
    """The IR's values that hold a number, which has been conformed to this type."""
    if isinstance(x, Value):
        return [x]
    exact = python.stored(escapes.without_escape(x))
    if isinstance(kind, PythonType) and kind.escapes:
        happened, real, _ = x.escape or Escape(FALSE, Const(f64, 0.0))
        return [exact, happened, real]
    return [exact, x.single] if x.single else [exact]


def assembled(kind: NumberType, values: Sequence[Value]) -> Value | PythonNumber:
    """The number of this type whose `holders` are `values`."""
    if isinstance(kind, DType):
        return values[0]
    if kind.escapes:
        exact, happened, real = values
        return escapes.escaping(python.make(kind, exact), *Escape(happened, real))
    return python.make(kind, *values)


def _map_holders(change: Change, x: PythonNumber) -> PythonNumber:
    exact = change(python.stored(escapes.without_escape(x)))
    mapped = python.make(x.type, exact, x.single and change(x.single))
    if not x.escape:
        return mapped
    happened, real, reason = x.escape
    return escapes.escaping(mapped, change(happened), change(real), reason)


def carried_out(x: KernelValue, since: int, export: Change) -> KernelValue:
    """`x` as seen from outside a region that was begun at the serial number `since`.

    `export` gives the result of the region that stands for a value which was made inside it.
    """

    def outside(value: Value) -> Value:
        return export(value) if value.serial > since else value

    def carry(leaf: KernelValue) -> KernelValue:
        if type(leaf) is PythonNumber and isinstance(leaf.exact, Value):
            carried = _map_holders(outside, leaf)
            return leaf if carried == leaf else carried
        return outside(leaf) if isinstance(leaf, Value) else leaf

    return map_leaves(carry, x)


def moved(move: Change, x: KernelValue) -> KernelValue:
    """`x` as another thread holds it, where `move` fetches one of that thread's IR values.

    Each number keeps its type. A Python float that is exactly an f32 travels as one.
    """

    def move_number(leaf: KernelValue) -> KernelValue:
        number = rules.require_number(leaf)
        if isinstance(number, Value) or rules.is_bool(number):
            return move(rules.concrete(number))
        number = python.of(number)
        kind = number.type._replace(per_launch=False, open=Open.NO)
        if not kind.storage.is_float:
            return _map_holders(move, replace(number, type=kind))
        single = move(python.convert(number, f32))
        if kind.roundings:
            return PythonNumber(kind, move(python.stored(number)), single)
        return PythonNumber(kind, current().builder.cast(single, f64), single)

    return map_leaves(move_number, x)
