"""Calling a layout or a swizzle on integers that the kernel computes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lanewise._compiler.frontend import arithmetic, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import is_literal, map_leaves


def _operator(op: Callable[..., Any], swapped: bool = False) -> Callable[..., Any]:
    def apply(self: _Coordinate, other: _Coordinate | int) -> _Coordinate:
        operands = self.number, other.number if isinstance(other, _Coordinate) else other
        return _Coordinate(arithmetic.binary(op, *(operands[::-1] if swapped else operands)))

    return apply


class _Coordinate:
    """A Python integer of the kernel, with the operators that a layout applies to it."""

    def __init__(self, number: Any) -> None:
        self.number = number

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __floordiv__, __mod__ = _operator(operator.floordiv), _operator(operator.mod)
    __lshift__, __rshift__ = _operator(operator.lshift), _operator(operator.rshift)


def _coordinate(x: Any) -> _Coordinate | int:
    rules.require_integer(x, "a coordinate")
    return x if is_literal(x) else _Coordinate(python.of(x))


def call(layout: Any, args: tuple[Any, ...]) -> Any:
    """The offset, as a Python integer."""

    def offset() -> Any:
        found = layout(*map_leaves(_coordinate, args))
        return found.number if isinstance(found, _Coordinate) else found

    return static.evaluate(offset)
