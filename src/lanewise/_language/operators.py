"""The operators of reductions and scans: a name, or a `@lw.func` of two values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._dtypes import DType, f32, i32
from lanewise._errors import CompileError
from lanewise._frontend import Inlined, arithmetic, func, intrinsic
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.values import describe, map_leaves
from lanewise._ir import Const, Value
from lanewise._language.toolkit import Scalar, require

Operator = str | Callable[[Any, Any], Any]

_NAMED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def _zip_leaves(function: Callable[[Any, Any], Any], a: Any, b: Any, what: str) -> Any:
    if not isinstance(a, tuple) and not isinstance(b, tuple):
        return function(a, b)
    require(
        isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b),
        f"{what} is {describe(a)}, but the operand is {describe(b)}",
        "give it one number for each number in the operand",
    )
    return tuple(_zip_leaves(function, x, y, what) for x, y in zip(a, b, strict=True))


@intrinsic
def is_named(op: Operator) -> bool:
    """Whether `op` is built in. Those commute."""
    return isinstance(op, str)


@intrinsic
def accumulator(x: Scalar, op: Operator) -> Scalar:
    """`x` in the types that `op` accumulates in."""
    require(
        isinstance(op, Inlined) or (isinstance(op, str) and op in _NAMED),
        f"{describe(op)} is not an operator",
        f"use a `@lw.func`, or one of {', '.join(map(repr, _NAMED))}",
    )

    def widen(leaf: Scalar) -> Value:
        dtype = rules.type_of(leaf)
        require(
            not (dtype.is_float and op in ("and", "or", "xor")),
            f'"{op}" needs integers or bools, not {dtype}',
            "use `lw.bitcast` to combine the bits of floats",
        )
        if dtype is dtypes.bool and op in ("add", "mul"):
            dtype = i32
        return rules.as_type(leaf, f32 if dtype in dtypes.HALVES else dtype)

    return map_leaves(widen, x)


@intrinsic
def finish(total: Scalar, x: Scalar) -> Scalar:
    """An accumulator of `x`, rounded back where `x` is a 16-bit float."""

    def narrow(leaf: Value, original: Scalar) -> Value:
        dtype = rules.type_of(original)
        return rules.cast(leaf, dtype) if dtype in dtypes.HALVES else leaf

    return _zip_leaves(narrow, total, x, "the result")


@intrinsic
def _conform(x: Scalar, like: Scalar, what: str) -> Scalar:
    return _zip_leaves(lambda leaf, model: rules.assign(leaf, model.dtype), x, like, what)


@intrinsic
def _apply_named(op: str, earlier: Scalar, later: Scalar) -> Scalar:
    return _zip_leaves(lambda a, b: arithmetic.binary(_NAMED[op], a, b), earlier, later, "a value")


@func
def combine(op: Any, earlier: Scalar, later: Scalar) -> Scalar:
    if is_named(op):
        return _apply_named(op, earlier, later)
    return _conform(op(earlier, later), earlier, "the operator's result")


def _named_identity(op: Operator, dtype: DType) -> Const:
    if op == "min":
        return Const(dtype, math.inf if dtype.is_float else dtype.max)
    if op == "max":
        return Const(dtype, -math.inf if dtype.is_float else dtype.min)
    return Const(dtype, -1 if op == "and" else int(op == "mul"))


@intrinsic
def identity_of(op: Operator, given: Scalar, like: Scalar) -> Scalar:
    """What an exclusive scan of values such as `like` starts from."""
    if given is not None:
        return _conform(given, like, "`identity`")
    if not is_named(op):
        raise CompileError(
            "an exclusive scan with your own operator needs its identity", "pass `identity=`"
        )
    return map_leaves(lambda leaf: _named_identity(op, leaf.dtype), like)
