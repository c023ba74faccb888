"""Nested tuples of integers: the stuff of shapes, strides and coordinates."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from lanewise._core.errors import LayoutError

IntTuple: TypeAlias = "int | tuple[IntTuple, ...]"

MAX_DEPTH = 16
MAX_BITS = 63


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


def index(value: Any) -> Any:
    """`value` ready for offset arithmetic: an int, an int64 array, or a symbolic term as it is."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return value.astype(np.int64, copy=False)
    if isinstance(value, int | np.integer):
        if integer(int(value), "an index") < 0:
            raise LayoutError(f"index {value} is negative")
        return int(value)
    if isinstance(value, np.ndarray | np.generic | numbers.Number) or not hasattr(
        value, "__rshift__"
    ):
        raise LayoutError(f"an index must be an integer or an array of them: {reprlib.repr(value)}")
    return value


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
    if isinstance(value, int):
        return str(value)
    return f"({','.join(map(notation, value))})"
