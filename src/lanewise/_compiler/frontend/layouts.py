"""Calling a layout or a swizzle on integers that the kernel computes."""

from __future__ import annotations

import operator
from collections.abc import Callable

from lanewise._compiler.frontend import arithmetic, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import KernelValue, Operator, Values, is_literal


def _operator(
    op: Operator, swapped: bool = False
) -> Callable[[_Coordinate, _Coordinate | int], _Coordinate]:
    def apply(self: _Coordinate, other: _Coordinate | int) -> _Coordinate:
        a, b = self.number, other.number if isinstance(other, _Coordinate) else other
        return _Coordinate(arithmetic.binary(op, b, a) if swapped else arithmetic.binary(op, a, b))

    return apply


class _Coordinate:
    """A Python integer of the kernel, with the operators that a layout applies to it."""

    def __init__(self, number: KernelValue) -> None:
        self.number = number

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, swapped=True)
    __floordiv__, __mod__ = _operator(operator.floordiv), _operator(operator.mod)
    __lshift__, __rshift__ = _operator(operator.lshift), _operator(operator.rshift)


def _coordinate(x: KernelValue) -> object:
    """`x` as a layout takes it: an integer, or nested tuples of them."""
    if isinstance(x, tuple):
        return tuple(map(_coordinate, x))
    number = rules.require_integer(x, "a coordinate")
    return number if is_literal(number) else _Coordinate(python.of(number))


def call(layout: Callable[..., object], args: Values) -> KernelValue:
    """The offset that `layout(*args)` gives, as a Python integer."""

    def offset() -> object:
        found = layout(*map(_coordinate, args))
        return found.number if isinstance(found, _Coordinate) else found

    return static.evaluate(offset)
