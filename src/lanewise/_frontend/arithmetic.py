"""Python's operators on numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._dtypes import f32, f64, i32
from lanewise._errors import CompileError
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.context import current
from lanewise._frontend.values import Untyped, describe, is_static, to_python
from lanewise._ir import Const, Kind, Value, ops

Operator = Callable[..., Any]

_ARITHMETIC: dict[Operator, Kind] = {
    operator.add: ops.ADD,
    operator.sub: ops.SUB,
    operator.mul: ops.MUL,
    operator.truediv: ops.DIV,
    operator.floordiv: ops.FLOORDIV,
    operator.mod: ops.MOD,
    min: ops.MIN,
    max: ops.MAX,
}
_BITWISE: dict[Operator, Kind] = {
    operator.and_: ops.AND,
    operator.or_: ops.OR,
    operator.xor: ops.XOR,
}
_SHIFTS: dict[Operator, Kind] = {operator.lshift: ops.SHL, operator.rshift: ops.SHR}
_COMPARISONS: dict[Operator, tuple[Kind, bool]] = {
    operator.eq: (ops.EQ, False),
    operator.ne: (ops.NE, False),
    operator.lt: (ops.LT, False),
    operator.le: (ops.LE, False),
    operator.gt: (ops.LT, True),
    operator.ge: (ops.LE, True),
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def _reopen(result: Value, *operands: Any) -> Value | Untyped:
    return Untyped(result, adapts=True) if rules.stays_open(*operands) else result


def _require_integers(*operands: Any) -> None:
    for operand in operands:
        if rules.is_float(operand):
            raise CompileError(
                f"a bitwise operation needs integers, not {describe(operand)}",
                "use `lw.bitcast` to get at a float's bits",
            )


def binary(op: Operator, a: Any, b: Any, call: Callable[..., Any] | None = None) -> Any:
    """`op(a, b)`. `**`, and float `//` and `%`, are library functions that need `call`."""
    a, b = rules.settle(a), rules.settle(b)
    if op in _SHIFTS:
        return _reopen(_shift(_SHIFTS[op], a, b), a, b)
    if op in _DIVISIONS and is_static(b) and to_python(b) == 0:
        raise CompileError("division by zero", "the divisor is a constant; change it")
    builder = current().builder
    if op is operator.truediv and not (rules.is_float(a) or rules.is_float(b)):
        dtype = f64 if rules.stays_open(a, b) else f32
    else:
        dtype = rules.common_type(a, b)
    if op in _BITWISE:
        _require_integers(a, b)
        bits = builder.value(_BITWISE[op], rules.as_type(a, dtype), rules.as_type(b, dtype))
        return _reopen(bits, a, b)
    if dtype is dtypes.bool and op in (min, max):
        return builder.value(ops.AND if op is min else ops.OR, rules.truth(a), rules.truth(b))
    dtype = i32 if dtype is dtypes.bool else dtype
    left, right = rules.as_type(a, dtype), rules.as_type(b, dtype)
    if op is operator.pow or (dtype.is_float and op in (operator.floordiv, operator.mod)):
        assert call is not None
        return _reopen(call(op, left, right), a, b)
    return _reopen(builder.value(_ARITHMETIC[op], left, right), a, b)


def _shift(kind: Kind, a: Any, b: Any) -> Value:
    _require_integers(a, b)
    amount = rules.integer(b, "a shift count")
    if isinstance(a, Value | bool):
        shifted = rules.integer(a, "a shifted value")
    else:
        shifted = rules.as_type(a, rules.common_type(a, b))
    if isinstance(amount, Const) and not 0 <= amount.number < shifted.dtype.bits:
        if isinstance(a, Untyped) and 0 <= amount.number < 64:
            shifted = rules.cast(shifted, dtypes.i64)  # its final type may yet be wide enough
        else:
            raise CompileError(
                f"a {shifted.dtype} cannot be shifted by {amount.number}",
                f"shift by 0 to {shifted.dtype.bits - 1}, or cast to a wider type first",
            )
    return current().builder.value(kind, shifted, amount)


def compare(op: Operator, a: Any, b: Any) -> Value:
    a, b = rules.settle(a), rules.settle(b)
    kind, swapped = _COMPARISONS[op]
    dtype = rules.common_type(a, b)
    dtype = i32 if dtype is dtypes.bool and kind in (ops.LT, ops.LE) else dtype
    operands = rules.as_type(a, dtype), rules.as_type(b, dtype)
    return current().builder.value(kind, *operands[:: -1 if swapped else 1])


def unary(op: Operator, x: Any) -> Any:
    """`-x`, `+x`, `~x` or `abs(x)` on a run-time number."""
    x = rules.settle(x)
    value = x.value if isinstance(x, Untyped) else x
    builder = current().builder
    if op is operator.invert:
        _require_integers(x)
        if value.dtype is dtypes.bool:
            raise CompileError("`~` on a bool is -1 or -2 in Python", "write `not`")
        return _reopen(builder.value(ops.NOT, value), x)
    value = builder.cast(value, i32) if value.dtype is dtypes.bool else value
    if op is operator.pos or (op is abs and value.dtype.kind == "unsigned"):
        return _reopen(value, x)
    return _reopen(builder.value(ops.ABS if op is abs else ops.NEG, value), x)
