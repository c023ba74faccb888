"""The type in which a maths function computes, and the type of its result."""

from __future__ import annotations

from collections.abc import Callable

from lanewise._compiler.frontend import (
    func,
    intrinsic_giving,
    literals,
    python_floats,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import (
    to_python,
)
from lanewise._compiler.frontend.values import KernelValue, Number, Values
from lanewise._compiler.ir import Value
from lanewise._dtypes import DType
from lanewise._language.hints import (
    Cast,
    Scalar,
    Scalars,
    f32,
    f64,
)


def _is_python(args: Values) -> bool:
    """Whether the result is a Python float: no argument is a float of a fixed type."""
    return not any(isinstance(x, Value) and x.dtype.is_float for x in args)


def _result_type(args: Values) -> DType:
    numbers = [*map(rules.require_number, args)]
    if _is_python(args):
        return f64
    floats = [x for x in args if isinstance(x, Value) and x.dtype.is_float]
    dtype = rules.joint_type(*floats)
    return rules.joint_type(*(Value(rules.beside(dtype, x) or dtype) for x in numbers))


@intrinsic_giving(Cast)
def result_type(*args: KernelValue) -> DType:
    """The float type of a maths function's result on these arguments."""
    return _result_type(args)


@intrinsic_giving(Scalars)
def widened(*args: KernelValue) -> Values:
    """The arguments, all as f32 or all as f64."""
    dtype = _result_type(args)
    return tuple(rules.as_type(x, f32 if dtype._is_narrow_float else dtype) for x in args)


@intrinsic_giving(Scalar)
def narrowed(result: Number, *args: Number) -> KernelValue:
    """A float computed from `widened(*args)`, in the type that the arguments ask for."""
    if not _is_python(args):
        return rules.cast(result, _result_type(args))
    number = python_floats.computed(result, *map(python.of, args))
    are_literals = all(not isinstance(x, Value) and literals.is_bare(x) for x in args)
    return to_python(number) if are_literals else number


@func
def promoted(function: Callable[..., float], *args: float) -> Scalar:
    """Apply a function that is written for f32 and f64 to numbers of any type."""
    return narrowed(function(*widened(*args)), *args)
