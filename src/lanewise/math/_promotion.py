"""The type in which a maths function computes, and the type of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise._compiler.frontend import func, intrinsic, python_floats
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import to_python
from lanewise._compiler.ir import Value
from lanewise._dtypes import DType, f32, f64
from lanewise._language.toolkit import Scalar


def _is_python(args: tuple[Scalar, ...]) -> bool:
    """Whether the result is a Python float: no argument is a float of a fixed type."""
    return not any(isinstance(x, Value) and x.dtype.is_float for x in args)


@intrinsic
def result_type(*args: Scalar) -> DType:
    """The arguments' common float type."""
    for x in args:
        rules.require_number(x)
    if _is_python(args):
        return f64
    floats = [x for x in args if isinstance(x, Value) and x.dtype.is_float]
    dtype = rules.joint_type(*floats)
    return rules.joint_type(*(Value(rules.beside(dtype, x) or dtype) for x in args))


@intrinsic
def widened(*args: Scalar) -> tuple[Scalar, ...]:
    """The arguments, all as f32 or all as f64."""
    dtype = result_type(*args)
    return tuple(rules.as_type(x, f32 if dtype._is_narrow_float else dtype) for x in args)


@intrinsic
def narrowed(result: Scalar, *args: Scalar) -> Scalar:
    """A float computed from `widened(*args)`, in the type that the arguments ask for."""
    if not _is_python(args):
        return rules.cast(result, result_type(*args))
    number = python_floats.computed(result, *map(python.of, args))
    literals = all(not isinstance(x, Value) and python.is_bare(x) for x in args)
    return to_python(number) if literals else number


@func
def promoted(function: Callable[..., Any], *args: Scalar) -> Scalar:
    """Apply a function that is written for f32 and f64 to numbers of any type."""
    return narrowed(function(*widened(*args)), *args)
