"""The atomic operations, and the checks on their arguments.

An element is `Any` to mypy here, for the reason that `_language/hints.py` gives.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    arithmetic,
    arrays,
    func,
    intrinsic,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import (
    describe,
)
from lanewise._compiler.ir import Attributes, Kind, ops
from lanewise._language import bitcast
from lanewise._language.hints import (
    Index,
    KernelArray,
    Scalar,
)
from lanewise._language.toolkit import (
    primitive,
    require,
)

_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
_ALLOWED_ORDERS = {
    ops.ATOMIC_LOAD: ("relaxed", "acquire", "seq_cst"),
    ops.ATOMIC_STORE: ("relaxed", "release", "seq_cst"),
}


def _checked_order(kind: Kind, order: str) -> str:
    allowed = _ALLOWED_ORDERS.get(kind, _ORDERS)
    require(
        isinstance(order, str) and order in allowed,
        f"{describe(order)} is not a memory order for this operation",
        f"use one of {', '.join(map(repr, allowed))}",
    )
    return order


def _access(
    kind: Kind, a: KernelArray, index: Index, *data: float, order: str, op: str = ""
) -> Scalar:
    array = arrays.require_array(a)
    require(array.space != "local", "a local array is private to its thread", "update it directly")
    require(
        array.dtype.bits >= (16 if array.dtype.is_float else 32),
        f"atomics need f16, bf16, or 32- or 64-bit elements, but {describe(array)} holds "
        f"{array.dtype}",
        "accumulate in a wider array",
    )
    operands = [*arrays.indices(array, index), *(rules.assign(x, array.dtype) for x in data)]
    attrs: Attributes = {"array": array, "order": _checked_order(kind, order)}
    if op:
        attrs["op"] = op
    return primitive(kind, *operands, **attrs)


@intrinsic
def _holds_floats(array: KernelArray) -> bool:
    return arrays.require_array(array).dtype.is_float


@intrinsic
def _word_of(array: KernelArray) -> dtypes.DType:
    return dtypes.unsigned(builtins.max(arrays.require_array(array).dtype.bits, 8))


@intrinsic
def _integer_update(op: str, array: KernelArray, index: Index, value: float, order: str) -> Scalar:
    require(
        not _holds_floats(array),
        f"an atomic `{op}` needs integers, but {describe(array)} holds floats",
        "use an integer array",
    )
    return _access(ops.ATOMIC, array, index, value, order=order, op=op)


@func
def _extreme(
    pick: Callable[[Scalar, Scalar], Scalar],
    array: KernelArray,
    index: Index,
    value: float,
    order: str,
) -> Scalar:
    """An atomic minimum or maximum of floats. No GPU has one that skips NaN, so this is a loop."""
    word = _word_of(array)
    old: Scalar = load(array, index)
    while True:
        seen = compare_exchange(array, index, old, pick(old, array.dtype(value)), order)
        if bitcast(seen, word) == bitcast(old, word):
            return old
        old = seen


@intrinsic
def add(
    array: KernelArray, index: Index, value: float | Sequence[float], order: str = "relaxed"
) -> Any:
    """Add `value` to `array[index]`, and return the old value.

    Several values go to consecutive elements along the last axis. Each addition is atomic.
    """
    if not isinstance(value, Sequence) or isinstance(value, str):
        return _access(ops.ATOMIC, array, index, value, order=order, op="add")
    *leading, last = index if isinstance(index, tuple) and index else (index,)
    start = python.of(rules.require_integer(last, "an index"))
    places = ((*leading, arithmetic.binary(operator.add, start, k)) for k in range(len(value)))
    return tuple(
        _access(ops.ATOMIC, array, cast(Index, place), x, order=order, op="add")
        for place, x in zip(places, value, strict=True)
    )


@func
def min(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """Lower `array[index]` to `value`, skipping NaN, and return the old value."""
    if _holds_floats(array):
        return _extreme(builtins.min, array, index, value, order)
    return _integer_update("min", array, index, value, order)


@func
def max(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """Raise `array[index]` to `value`, skipping NaN, and return the old value."""
    if _holds_floats(array):
        return _extreme(builtins.max, array, index, value, order)
    return _integer_update("max", array, index, value, order)


@intrinsic
def and_(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """AND `value` into `array[index]`, and return the old value."""
    return _integer_update("and", array, index, value, order)


@intrinsic
def or_(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """OR `value` into `array[index]`, and return the old value."""
    return _integer_update("or", array, index, value, order)


@intrinsic
def xor(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """XOR `value` into `array[index]`, and return the old value."""
    return _integer_update("xor", array, index, value, order)


@intrinsic
def exchange(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """Replace `array[index]` with `value`, and return the old value."""
    return _access(ops.ATOMIC, array, index, value, order=order, op="exchange")


@intrinsic
def compare_exchange(
    array: KernelArray, index: Index, expected: float, value: float, order: str = "relaxed"
) -> Any:
    """Store `value` if `array[index]` has the bits of `expected`. Return the old value."""
    return _access(ops.COMPARE_EXCHANGE, array, index, expected, value, order=order)


@intrinsic
def load(array: KernelArray, index: Index, order: str = "relaxed") -> Any:
    """Read `array[index]`, which another thread may be writing atomically."""
    return _access(ops.ATOMIC_LOAD, array, index, order=order)


@intrinsic
def store(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> None:
    """Write `array[index]`, which another thread may be accessing atomically."""
    _access(ops.ATOMIC_STORE, array, index, value, order=order)


@intrinsic
def fence(order: str = "seq_cst") -> None:
    """A memory fence at device scope."""
    if _checked_order(ops.FENCE, order) != "relaxed":
        primitive(ops.FENCE, order=order)
