"""The type in which a maths function computes, and the type of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise._dtypes import HALVES, DType, f32, f64
from lanewise._frontend import func, intrinsic
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.values import Untyped
from lanewise._ir import Const, Value
from lanewise._language.toolkit import Scalar


def _is_open(args: tuple[Scalar, ...]) -> bool:
    return not any(isinstance(rules.settle(x), Value) for x in args)


@intrinsic
def result_type(*args: Scalar) -> DType:
    """The arguments' common float type. Literals and plain floats alone are held as f64."""
    if _is_open(args):
        return f64
    floats = [x for x in map(rules.settle, args) if isinstance(x, Value) and x.dtype.is_float]
    if not floats:
        return f32
    return rules.joint_type(*floats, *(x for x in args if rules.is_float(x)))


@intrinsic
def widened(*args: Scalar) -> tuple[Scalar, ...]:
    """The arguments, all as f32 or all as f64."""
    dtype = result_type(*args)
    return tuple(rules.as_type(x, f32 if dtype in HALVES else dtype) for x in args)


@intrinsic
def narrowed(result: Scalar, *args: Scalar) -> Scalar:
    """A float computed from `widened(*args)`, in the type that the arguments ask for."""
    if not _is_open(args):
        return rules.cast(result, result_type(*args))
    return result.number if isinstance(result, Const) else Untyped(result, adapts=True)


@func
def promoted(function: Callable[..., Any], *args: Scalar) -> Scalar:
    """Apply a function that is written for f32 and f64 to numbers of any type."""
    return narrowed(function(*widened(*args)), *args)
