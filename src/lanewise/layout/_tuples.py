"""Nested tuples of integers, of which shapes, strides and coordinates are made."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from lanewise._core.errors import LayoutError

IntTuple: TypeAlias = "int | tuple[IntTuple, ...]"

MAX_DEPTH = 16
MAX_BITS = 63


class IntegerLike(Protocol):
    """What an offset can be computed from: an int, an array of them, or a kernel's integer.

    Each kind has its own rule for what it may be added to or XORed with.
    """

    def __add__(self, other: Any, /) -> IntegerLike: ...
    def __xor__(self, other: Any, /) -> IntegerLike: ...
    def __mul__(self, other: int, /) -> IntegerLike: ...
    def __floordiv__(self, other: int, /) -> IntegerLike: ...
    def __mod__(self, other: int, /) -> IntegerLike: ...
    def __and__(self, other: int, /) -> IntegerLike: ...
    def __lshift__(self, other: int, /) -> IntegerLike: ...
    def __rshift__(self, other: int, /) -> IntegerLike: ...


IntegerT = TypeVar("IntegerT", bound=IntegerLike)
# One index, or one coordinate for each mode. Plain ints may stand among the others.
Coordinate: TypeAlias = "IntegerT | int | Sequence[Coordinate[IntegerT]]"


def integer(value: object, what: str) -> int:
    """`value` as a Python int. Bools and floats are mistakes, not integers."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise LayoutError(f"{what} must be an integer, not {reprlib.repr(value)}")
    if int(value).bit_length() > MAX_BITS:
        raise LayoutError(f"{what} does not fit in {MAX_BITS} bits")
    return int(value)


def nested(value: object, what: str, depth: int = 0) -> IntTuple:
    """`value` with its lists made tuples and its leaves Python ints."""
    if not isinstance(value, tuple | list):
        return integer(value, f"each entry of a {what}")
    if not value:
        raise LayoutError(f"a {what} cannot hold an empty tuple")
    if depth == MAX_DEPTH:
        raise LayoutError(f"a {what} may nest at most {MAX_DEPTH} deep")
    return tuple(nested(item, what, depth + 1) for item in value)


def index(value: Coordinate[IntegerLike]) -> IntegerLike:
    """`value` ready for offset arithmetic: an int, an int64 array, or a symbolic term as it is."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return value.astype(np.int64, copy=False)
    if isinstance(value, int | np.integer):
        if integer(int(value), "an index") < 0:
            raise LayoutError(f"index {value} is negative")
        return int(value)
    is_other_number = isinstance(value, np.ndarray | np.generic | numbers.Number)
    if is_other_number or isinstance(value, Sequence) or not hasattr(value, "__rshift__"):
        raise LayoutError(f"an index must be an integer or an array of them: {reprlib.repr(value)}")
    return value


def shifted(value: IntegerLike, right: int) -> IntegerLike:
    """`value` shifted right by so many bits, or left if the number is negative."""
    if right == 0:
        return value
    return value >> right if right > 0 else value << -right


def leaves(value: IntTuple) -> list[int]:
    if isinstance(value, int):
        return [value]
    return [leaf for item in value for leaf in leaves(item)]


def product(value: IntTuple) -> int:
    return math.prod(leaves(value))


def congruent(a: IntTuple, b: IntTuple) -> bool:
    """Whether `a` and `b` nest alike."""
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and isinstance(b, int)
    return len(a) == len(b) and all(map(congruent, a, b))


def refill(template: IntTuple, values: Iterator[IntTuple]) -> IntTuple:
    """`template` with each leaf replaced by the next of `values`."""
    if isinstance(template, int):
        return next(values)
    return tuple(refill(item, values) for item in template)


def notation(value: IntTuple) -> str:
    """The text that CuTe prints for a tuple, such as `(4,(2,3))`."""
    if isinstance(value, int):
        return str(value)
    return f"({','.join(map(notation, value))})"
