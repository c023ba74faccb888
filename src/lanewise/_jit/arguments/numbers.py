"""Numbers as arguments: Python's, NumPy's, and any for a parameter that has a dtype. One slot each.

The native launcher is compiled from the source of `integer_flags` and `float_flags` too, so they
keep to the subset of `native/translation.py`.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import python_numbers
from lanewise._compiler.frontend.annotations import Annotation
from lanewise._compiler.frontend.values import KernelValue
from lanewise._dtypes import DType, f64, i64
from lanewise._jit.arguments.interface import (
    DIVISOR,
    SMALL,
    ArgumentKind,
    Binder,
    Glance,
    Reading,
    is_multiple,
    of_no_kind,
)
from lanewise._runtime.views import Unsupported

# A float from 2**-40 to 2**40 is moderate: it is far from the ends of f32's range.
MODERATE_EXPONENT = 40

# The flags among a number's facts.
_IS_SMALL = 1  # an integer from 0 to `SMALL`
_IS_MULTIPLE = 2  # an integer that `DIVISOR` divides
_IS_MODERATE = 4  # a Python float that is zero or moderate

_pack_float, _unpack_word = struct.Struct("d").pack, struct.Struct("Q").unpack
_WITHOUT_SIGN = (1 << 63) - 1


def _bits_of(number: float) -> int:
    bits: int = _unpack_word(_pack_float(number))[0]
    return bits


# The bits of positive floats are in the same order as their values.
_LEAST_MODERATE = _bits_of(2.0**-MODERATE_EXPONENT)
_LEAST_IMMODERATE = _bits_of(2.0**MODERATE_EXPONENT)


def integer_flags(number: int) -> int:
    """What code may assume of an integer."""
    small = _IS_SMALL if number >= 0 and number < SMALL else 0
    return small | (_IS_MULTIPLE if is_multiple(number, DIVISOR) else 0)


def float_flags(bits: int) -> int:
    """What code may assume of the Python float with these bits."""
    magnitude = bits & _WITHOUT_SIGN
    is_moderate = magnitude >= _LEAST_MODERATE and magnitude < _LEAST_IMMODERATE
    return _IS_MODERATE if is_moderate or magnitude == 0 else 0


class NumberFacts(NamedTuple):
    dtype: DType
    flags: int = 0
    is_python: bool = False  # an int or a float, for a parameter with no annotation


_facts = cache(NumberFacts)  # there are few, and finding one is quicker than making it


class NumberKind(ArgumentKind[NumberFacts]):
    def takes(self, cls: type, annotation: Annotation) -> bool:
        if annotation is None:
            return issubclass(cls, int | float | np.generic)
        return isinstance(annotation, DType)

    def read(self, value: object, name: str, annotation: Annotation, into: Reading) -> NumberFacts:
        if annotation is None and type(value) is int and i64.min <= value <= i64.max:
            into.slots.append(value)  # this commonest case skips the tests below
            return _facts(i64, integer_flags(value), True)
        dtype = annotation if isinstance(annotation, DType) else None
        if isinstance(value, np.generic) and (own := dtypes.from_numpy(value.dtype)):
            dtype, value = dtype or own, float(value) if own.is_float else value.item()
        if not isinstance(value, (int, float)):
            if annotation is None:
                raise of_no_kind(value)
            raise Unsupported(f"must be a number, not a {type(value).__name__}")
        if dtype is None and isinstance(value, float):
            into.slots.append(value)
            return _facts(f64, float_flags(_bits_of(value)), True)
        is_python = dtype is None and not isinstance(value, bool)  # an `IntEnum`, for example
        dtype = dtype or (i64 if is_python else dtypes.bool)
        if dtype.is_float:
            into.slots.append(_float_slot(value, dtype))
            return _facts(dtype)
        if isinstance(value, float):
            raise Unsupported(f"must be {dtype}, but is the float {value}; convert it with `int()`")
        if not dtype.min <= value <= dtype.max:
            raise Unsupported(
                f"does not fit in {dtype}; annotate the parameter with a type that holds it"
            )
        into.slots.append(value)
        return _facts(dtype, integer_flags(value) if dtype.is_integer else 0, is_python)

    def bind(self, facts: NumberFacts, name: str, binder: Binder) -> KernelValue:
        dtype, flags, is_python = facts
        bounds = (0, min(SMALL - 1, dtype.max)) if flags & _IS_SMALL else None
        param = binder.slot(name, dtype, DIVISOR if flags & _IS_MULTIPLE else 1, bounds)
        if not is_python:
            return param
        return python_numbers.argument(param, MODERATE_EXPONENT if flags & _IS_MODERATE else None)

    def without_multiples(self, facts: NumberFacts) -> NumberFacts:
        return facts._replace(flags=facts.flags & ~_IS_MULTIPLE)

    def sizes(self, value: int, facts: NumberFacts) -> Iterable[int]:
        return [int(value)] if facts.dtype.is_integer else []

    def glance_at(self, cls: type) -> Glance:
        if issubclass(cls, int | np.integer):
            return _glance_at_integer
        if issubclass(cls, float):
            return lambda number: float_flags(_bits_of(number))
        return lambda number: None  # its class says all that there is


def _glance_at_integer(value: int) -> Hashable:
    number = int(value)
    return number.bit_length(), integer_flags(number)


def _float_slot(number: float, dtype: DType) -> float:
    """`number`, rounded to `dtype`. Floats narrower than f64 are passed as their bits."""
    if isinstance(number, int) and abs(number) > f64.max:
        raise Unsupported(f"does not fit in {dtype}")
    rounded = dtype(number)
    return float(rounded) if dtype is f64 else int(rounded.view(f"u{dtype.itemsize}"))


NUMBER = NumberKind()
