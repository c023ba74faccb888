"""How reductions and scans combine two values: by a name such as "add", or by a `@lw.func`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise._compiler.frontend import arithmetic, elementwise, func, intrinsic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.flattening import copied, leaves, map_leaves, parts, zip_leaves
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.values import Complex, KernelValue, Operator
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError
from lanewise._core.targets import MAX_BLOCK_THREADS
from lanewise._dtypes import DType, f32, i32, i64
from lanewise._language.hints import Alike, Numbers, Scalars
from lanewise._language.toolkit import V, flatten, held, in_form_of, like_number, require, select

# A user's function may name any types for its operands, since the operand decides them.
Combiner = str | Callable[[Any, Any], Numbers]

_NAMED: dict[str, Operator] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def named(op: Combiner) -> Combiner:
    """`op`, or its name if it is a function of Python's that has one, such as `operator.add`."""
    return next((name for name, function in _NAMED.items() if function is op), op)


def _zip_numbers(
    function: Callable[[KernelValue, KernelValue], KernelValue],
    operand: V,
    other: KernelValue,
    what: str,
) -> V:
    """`function` on each number of a collective's `operand` and its match in `other`."""

    def checked(own: KernelValue, theirs: KernelValue) -> KernelValue:
        if parts(own) is not None or parts(theirs) is not None:
            raise CompileError(
                f"{what} is {describe(theirs)}, but the operand is {describe(own)}",
                "give it one number for each number in the operand",
            )
        return function(own, theirs)

    return in_form_of(operand, zip_leaves(checked, operand, other))


@intrinsic
def _compares_tuples(op: Combiner, x: KernelValue) -> bool:
    """Whether `op` chooses one of two whole values, and does not work number by number."""
    return named(op) in ("min", "max") and isinstance(x, tuple)


@intrinsic
def commutes(op: Combiner, x: KernelValue) -> bool:
    """Whether `op` gives the same for two values like `x` in either order.

    Tuples that compare equal may yet differ, in a zero's sign, and then the first one wins.
    """
    has_floats = any(map(rules.is_float, leaves(x)))
    return isinstance(named(op), str) and not (_compares_tuples(op, x) and has_floats)


def _stays_narrow(x: KernelValue, op: Combiner) -> bool:
    """Whether any total of a block's Python integers like `x` fits where one does."""
    low, high = python.bounds(python.type_of(rules.require_number(x)))
    if op == "add":
        return python.fits(max(-low, high) * MAX_BLOCK_THREADS, i32)
    return isinstance(op, str) and op != "mul"


def _has_complex(x: KernelValue) -> bool:
    return isinstance(x, Complex) or any(map(_has_complex, parts(x) or ()))


@intrinsic
def accumulator(x: V, op: Combiner) -> V:
    """`x` in the types that `op` accumulates in."""
    op = named(op)
    if not (op in _NAMED if isinstance(op, str) else callable(op)):
        raise CompileError(
            f"{describe(op)} is not an operator",
            f"use a function, or one of {', '.join(map(repr, _NAMED))}",
        )
    require(
        op == "add" or not isinstance(op, str) or not _has_complex(x),
        f'"{op}" does not apply to complex numbers',
        "pass a function, such as `lambda a, b: a * b`",
    )

    def widen(leaf: KernelValue) -> Value:
        dtype = held(leaf).dtype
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

    return in_form_of(x, map_leaves(widen, x))


@intrinsic
def finish(total: KernelValue, x: V, op: Combiner) -> V:
    """The result of a collective on `x`, from its accumulator. Sums and products stay wide."""

    def narrow(original: KernelValue, leaf: KernelValue) -> KernelValue:
        if isinstance(original, Value) and original.dtype._is_narrow_float:
            stays_wide = named(op) in ("add", "mul") or original.dtype._is_fp8
            return leaf if stays_wide else rules.cast(leaf, original.dtype)
        return like_number(original, leaf)

    return _zip_numbers(narrow, x, total, "the result")


@intrinsic
def _conform(x: KernelValue, like: V, what: str) -> V:
    """`x` in the form and the types of `like`."""

    def assign(model: KernelValue, leaf: KernelValue) -> Value:
        return rules.assign(leaf, rules.type_of(model))

    return _zip_numbers(assign, like, elementwise.detached(x), what)


@func
def _beats(a: Scalars, b: Scalars, largest: bool) -> bool:
    """Whether the tuple `a` is strictly beyond `b`, from the left. NaN loses, as among numbers."""
    wins = False
    for x, y in zip(a[::-1], b[::-1], strict=True):
        ahead, behind = (x > y, y > x) if largest else (x < y, y < x)
        if x.dtype.is_float:
            ahead, behind = ahead | ((y != y) & (x == x)), behind | ((x != x) & (y == y))
        wins = ahead | (wins & (not behind))
    return wins


def _number_by_number(op: Operator) -> Callable[[Numbers, Numbers], Numbers]:
    @intrinsic
    def apply(earlier: Numbers, later: Numbers) -> Numbers:
        return _zip_numbers(partial(arithmetic.binary, op), earlier, later, "a value")

    return apply


_FUNCTIONS = {name: _number_by_number(op) for name, op in _NAMED.items()}


@intrinsic
def _as_function(op: Combiner) -> Callable[[Numbers, Numbers], Numbers]:
    op = named(op)
    return _FUNCTIONS[op] if isinstance(op, str) else op


@intrinsic
def _own(x: V) -> V:
    """`x`, for a function that may change its operands in place."""
    return in_form_of(x, copied(x))


@func
def combine(op: Combiner, earlier: Alike, later: Alike) -> Alike:
    """`op(earlier, later)`, for two accumulators."""
    if _compares_tuples(op, earlier):
        return select(_beats(flatten(later), flatten(earlier), op == "max"), later, earlier)
    return _conform(_as_function(op)(_own(earlier), _own(later)), earlier, "the operator's result")


def _named_identity(op: str, dtype: DType) -> Const:
    if op == "min":
        return Const(dtype, math.inf if dtype.is_float else dtype.max)
    if op == "max":
        return Const(dtype, -math.inf if dtype.is_float else dtype.min)
    return Const(dtype, -1 if op == "and" else int(op == "mul"))


@intrinsic
def identity_of(op: Combiner, given: KernelValue, total: V, x: KernelValue) -> V:
    """What an exclusive scan of `x` starts from, in the types of its accumulator `total`."""
    if given is not None:
        return _conform(given, total, "`identity`")
    name = named(op)
    if not isinstance(name, str):
        raise CompileError(
            "an exclusive scan with your own operator needs its identity", "pass `identity=`"
        )

    def identity(leaf: KernelValue, original: KernelValue) -> Value:
        # A Python number's `.dtype` may be narrower than its accumulator, and then sets the limit.
        dtype, reported = rules.type_of(leaf), rules.type_of(original)
        follows_reported = reported.kind == dtype.kind and reported.bits == 32
        return rules.cast(_named_identity(name, reported if follows_reported else dtype), dtype)

    return _zip_numbers(identity, total, x, "the result")
