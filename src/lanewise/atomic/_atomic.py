"""The atomic operations, and the checks on their arguments.

An element is `Any` to mypy here, for the reason that `_language/hints.py` gives.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    arrays,
    current,
    elements,
    func,
    intrinsic,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import (
    describe,
)
from lanewise._compiler.frontend.shaped import Shaped
from lanewise._compiler.frontend.values import Complex, KernelValue
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Attributes, Kind, ops
from lanewise._language import bitcast
from lanewise._language.hints import (
    Elements,
    Index,
    KernelArray,
    Scalar,
)
from lanewise._language.places import at_each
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
    kind: Kind, a: KernelArray, index: Index, *data: Elements, order: str, op: str = ""
) -> Any:
    attrs: Attributes = {"order": _checked_order(kind, order)}
    if op:
        attrs["op"] = op

    def on_element(view: View, *numbers: KernelValue) -> KernelValue:
        if view.dtype._is_complex and op == "add":
            halves = zip((False, True), elements.as_complex(*numbers).parts(), strict=True)
            return Complex(*(on_element(view.component(half), x) for half, x in halves))
        origin, dtype, builder = view.origin, view.dtype, current().builder
        root = origin.root
        require(
            root.space != "local", "a local array is private to its thread", "update it directly"
        )
        require(
            dtype.bits >= (16 if dtype.is_float else 32) and not dtype._is_complex,
            f"atomics need f16, bf16, or 32- or 64-bit elements, but {describe(root)} "
            f"holds {dtype}",
            "accumulate in a wider array",
        )
        only_moves = op in ("", "exchange") or (
            op not in ("min", "max") and dtype.is_integer and root.dtype.is_integer
        )
        require(
            dtype is root.dtype or (dtype.bits == root.dtype.bits >= 32 and only_moves),
            f"this atomic cannot take {describe(root)}, which holds {root.dtype}, as {dtype}",
            "make that view on the host",
        )
        given = (builder.bitcast(rules.assign(x, dtype), root.dtype) for x in numbers)
        results = origin.emit(kind, origin.indices(), *given, **attrs)
        return builder.bitcast(results[0], dtype) if results else None

    return at_each(on_element, cast(KernelValue, a), index, *data)


def _dtype_of(array: KernelArray) -> dtypes.DType:
    given = cast(KernelValue, array)
    return given.dtype if isinstance(given, Shaped) else arrays.require_array(given).dtype


@intrinsic
def _word_of(array: KernelArray) -> dtypes.DType:
    return dtypes.unsigned(builtins.max(_dtype_of(array).bits, 8))


def _integer_update(op: str, array: KernelArray, index: Index, value: Elements, order: str) -> Any:
    require(
        not _dtype_of(array).is_float,
        f"an atomic `{op}` needs integers, but {describe(array)} holds floats",
        "use an integer array",
    )
    return _access(ops.ATOMIC, array, index, value, order=order, op=op)


@func
def _extreme(
    pick: Callable[[Scalar, Scalar], Scalar], order: str, element: KernelArray, value: float
) -> Scalar:
    """An atomic minimum or maximum of floats. No GPU has one that skips NaN, so this is a loop."""
    word = _word_of(element)
    old: Scalar = load(element, ())
    while True:
        seen = compare_exchange(element, (), old, pick(old, element.dtype(value)), order)
        if bitcast(seen, word) == bitcast(old, word):
            return old
        old = seen


def _bound(op: str, array: KernelArray, index: Index, value: Elements, order: str) -> Any:
    if not _dtype_of(array).is_float:
        return _integer_update(op, array, index, value, order)
    update = partial(current().frame.call, _extreme, getattr(builtins, op), order)
    return at_each(update, cast(KernelValue, array), index, value)


@intrinsic
def add(array: KernelArray, index: Index, value: Elements, order: str = "relaxed") -> Any:
    """Add `value` to `array[index]`, and return the old value.

    Several values go to consecutive elements along the last axis. Each addition is atomic.
    """
    return _access(ops.ATOMIC, array, index, value, order=order, op="add")


@intrinsic
def min(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """Lower `array[index]` to `value`, skipping NaN, and return the old value."""
    return _bound("min", array, index, value, order)


@intrinsic
def max(array: KernelArray, index: Index, value: float, order: str = "relaxed") -> Any:
    """Raise `array[index]` to `value`, skipping NaN, and return the old value."""
    return _bound("max", array, index, value, order)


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
