"""The operators of reductions and scans: a name, or a `@lw.func` of two values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from lanewise._compiler.frontend import Inlined, arithmetic, func, intrinsic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import describe, leaves, map_leaves, rebuilt
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError
from lanewise._core.targets import MAX_BLOCK_THREADS
from lanewise._dtypes import DType, f32, i32, i64
from lanewise._language.toolkit import Scalar, flatten, require, select, typed, untyped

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
    return rebuilt(b, (_zip_leaves(function, x, y, what) for x, y in zip(a, b, strict=True)))


@intrinsic
def is_named(op: Operator) -> bool:
    """Whether `op` is built in."""
    return isinstance(op, str)


@intrinsic
def _compares_tuples(op: Operator, x: Scalar) -> bool:
    return op in ("min", "max") and isinstance(x, tuple)


@intrinsic
def commutes(op: Operator, x: Scalar) -> bool:
    """Tuples that compare equal may yet differ, in a zero's sign, and then the first one wins."""
    has_floats = any(leaf.dtype.is_float for leaf in leaves(x))
    return is_named(op) and not (_compares_tuples(op, x) and has_floats)


def _stays_narrow(x: Scalar, op: Operator) -> bool:
    """Whether any total of a block's Python integers like `x` fits where one does."""
    low, high = python.bounds(python.type_of(x))
    if op == "add":
        return python.fits(max(-low, high) * MAX_BLOCK_THREADS, i32)
    return is_named(op) and op != "mul"


@intrinsic
def accumulator(x: Scalar, op: Operator) -> Scalar:
    """`x` in the types that `op` accumulates in."""
    require(
        isinstance(op, Inlined) or (isinstance(op, str) and op in _NAMED),
        f"{describe(op)} is not an operator",
        f"use a `@lw.func`, or one of {', '.join(map(repr, _NAMED))}",
    )

    def widen(leaf: Scalar) -> Value:
        dtype = typed(leaf).dtype
        require(
            not (dtype.is_float and op in ("and", "or", "xor")),
            f'"{op}" needs integers or bools, not {dtype}',
            "use `lw.bitcast` to combine the bits of floats",
        )
        if dtype._is_narrow_float:
            dtype = f32
        elif dtype.bits < 32 and op in ("add", "mul"):
            dtype = i32
        elif dtype is i32 and not isinstance(leaf, Value) and not _stays_narrow(leaf, op):
            dtype = i64
        return rules.as_type(leaf, dtype)

    return map_leaves(widen, x)


@intrinsic
def finish(total: Scalar, x: Scalar, op: Operator) -> Scalar:
    """The result from an accumulator of `x`. Sums and products keep their width."""

    def narrow(leaf: Value, original: Scalar) -> Scalar:
        is_half = isinstance(original, Value) and original.dtype._is_narrow_float
        if is_half and op not in ("add", "mul"):
            return rules.cast(leaf, original.dtype)
        return untyped(leaf, original)

    return _zip_leaves(narrow, total, x, "the result")


@intrinsic
def _conform(x: Scalar, like: Scalar, what: str) -> Scalar:
    return _zip_leaves(lambda leaf, model: rules.assign(leaf, model.dtype), x, like, what)


@func
def _beats(a: Scalar, b: Scalar, largest: bool) -> Scalar:
    """Whether the tuple `a` is strictly beyond `b`, from the left. NaN loses, as among numbers."""
    wins = False
    for x, y in reversed(zip(a, b, strict=True)):  # type: ignore[call-overload]
        ahead, behind = (x > y, y > x) if largest else (x < y, y < x)
        if x.dtype.is_float:
            ahead, behind = ahead | ((y != y) & (x == x)), behind | ((x != x) & (y == y))
        wins = ahead | (wins & (not behind))
    return wins


@intrinsic
def _apply_named(op: str, earlier: Scalar, later: Scalar) -> Scalar:
    return _zip_leaves(lambda a, b: arithmetic.binary(_NAMED[op], a, b), earlier, later, "a value")


@func
def combine(op: Any, earlier: Scalar, later: Scalar) -> Scalar:
    if _compares_tuples(op, earlier):
        return select(_beats(flatten(later), flatten(earlier), op == "max"), later, earlier)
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
def identity_of(op: Operator, given: Scalar, total: Scalar, x: Scalar) -> Scalar:
    """What an exclusive scan of `x` starts from, in the types of its accumulator `total`."""
    if given is not None:
        return _conform(given, total, "`identity`")
    if not is_named(op):
        raise CompileError(
            "an exclusive scan with your own operator needs its identity", "pass `identity=`"
        )

    def identity(leaf: Value, original: Scalar) -> Value:
        named = rules.type_of(original)  # which for a Python number may be narrower
        fits = named.kind == leaf.dtype.kind and named.bits == 32
        return rules.cast(_named_identity(op, named if fits else leaf.dtype), leaf.dtype)

    return _zip_leaves(identity, total, x, "the result")
