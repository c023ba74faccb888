"""The atomic operations, and the checks on their arguments."""

from __future__ import annotations

import builtins
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import arrays, func, intrinsic
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import describe
from lanewise._compiler.ir import Attributes, Kind, ops
from lanewise._language import bitcast
from lanewise._language.toolkit import Scalar, primitive, require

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


def _access(kind: Kind, a: Any, index: Scalar, *data: Scalar, order: str, op: str = "") -> Scalar:
    array = arrays.require_array(a)
    require(array.space != "local", "a local array is private to its thread", "update it directly")
    require(
        array.dtype.bits >= 32,
        f"atomics need 32- or 64-bit elements, but {describe(array)} holds {array.dtype}",
        "accumulate in a wider array",
    )
    operands = [*arrays.indices(array, index), *(rules.assign(x, array.dtype) for x in data)]
    attrs: Attributes = {"array": array, "order": _checked_order(kind, order)}
    if op:
        attrs["op"] = op
    return primitive(kind, *operands, **attrs)


@intrinsic
def _holds_floats(array: Any) -> bool:
    return arrays.require_array(array).dtype.is_float


@intrinsic
def _integer_update(op: str, array: Any, index: Scalar, value: Scalar, order: str) -> Scalar:
    require(
        not _holds_floats(array),
        f"an atomic `{op}` needs integers, but {describe(array)} holds floats",
        "use an integer array",
    )
    return _access(ops.ATOMIC, array, index, value, order=order, op=op)


@func
def _extreme(pick: Any, array: Any, index: Scalar, value: Scalar, order: str) -> Scalar:
    """No GPU has a float minimum that skips NaN, so compare and exchange until it sticks."""
    word = dtypes.u32 if array.dtype.bits == 32 else dtypes.u64
    old = load(array, index)
    while True:
        seen = compare_exchange(array, index, old, pick(old, array.dtype(value)), order)
        if bitcast(seen, word) == bitcast(old, word):
            return old
        old = seen


@intrinsic
def add(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """Add `value` to `array[index]`, and return the old value."""
    return _access(ops.ATOMIC, array, index, value, order=order, op="add")


@func
def min(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """Lower `array[index]` to `value`, skipping NaN, and return the old value."""
    if _holds_floats(array):
        return _extreme(builtins.min, array, index, value, order)
    return _integer_update("min", array, index, value, order)


@func
def max(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """Raise `array[index]` to `value`, skipping NaN, and return the old value."""
    if _holds_floats(array):
        return _extreme(builtins.max, array, index, value, order)
    return _integer_update("max", array, index, value, order)


@intrinsic
def and_(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """AND `value` into `array[index]`, and return the old value."""
    return _integer_update("and", array, index, value, order)


@intrinsic
def or_(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """OR `value` into `array[index]`, and return the old value."""
    return _integer_update("or", array, index, value, order)


@intrinsic
def xor(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """XOR `value` into `array[index]`, and return the old value."""
    return _integer_update("xor", array, index, value, order)


@intrinsic
def exchange(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> Scalar:
    """Replace `array[index]` with `value`, and return the old value."""
    return _access(ops.ATOMIC, array, index, value, order=order, op="exchange")


@intrinsic
def compare_exchange(
    array: Any, index: Scalar, expected: Scalar, value: Scalar, order: str = "relaxed"
) -> Scalar:
    """Store `value` if `array[index]` has the bits of `expected`. Return the old value."""
    return _access(ops.COMPARE_EXCHANGE, array, index, expected, value, order=order)


@intrinsic
def load(array: Any, index: Scalar, order: str = "relaxed") -> Scalar:
    """Read `array[index]`, which another thread may be writing atomically."""
    return _access(ops.ATOMIC_LOAD, array, index, order=order)


@intrinsic
def store(array: Any, index: Scalar, value: Scalar, order: str = "relaxed") -> None:
    """Write `array[index]`, which another thread may be accessing atomically."""
    _access(ops.ATOMIC_STORE, array, index, value, order=order)


@intrinsic
def fence(order: str = "seq_cst") -> None:
    """A memory fence at device scope."""
    if _checked_order(ops.FENCE, order) != "relaxed":
        primitive(ops.FENCE, order=order)
