"""Choosing among values by a run-time condition or index, with no memory of the thread's own."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import bits, extents, flow, ir_values, meetings
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import (
    has_mutables,
    parts,
    rebuilt,
    same_class,
    zip_parts,
)
from lanewise._compiler.frontend.known import describe, is_static, known_number
from lanewise._compiler.frontend.values import KernelValue, Number, NumberType, is_number
from lanewise._compiler.ir import Const, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, i32, u32

MOST_COMPARED = 256  # values that only the running kernel knows, among which an index chooses
_FEWEST_IN_TABLE = 5  # fewer constants take no more instructions to choose among


def either(condition: Value, a: KernelValue, b: KernelValue) -> KernelValue:
    """`a if condition else b`."""
    if isinstance(condition, Const):
        return a if condition.number else b
    if isinstance(a, Value) and isinstance(b, Value) and a.dtype is b.dtype:
        return current().builder.value(ops.SELECT, condition, a, b)
    return flow.choose(condition, lambda: a, lambda: b)


def pick(items: Sequence[KernelValue], index: Number) -> KernelValue:
    """`items[index]`. An index out of range gives some value of the right type."""
    first = items[0]
    if all(item is first for item in items):
        return first
    if len(items) >= _FEWEST_IN_TABLE and _make_a_table(items):
        return _from_table([*map(rules.require_number, items)], index)
    if parts(first) and not has_mutables(tuple(items)):
        rows = [parts(x) or () for x in items if zip_parts(first, x) and same_class(first, x)]
        if len(rows) == len(items):
            return rebuilt(first, [pick(column, index) for column in zip(*rows, strict=True)])
    if len(items) > MOST_COMPARED:
        raise CompileError(
            f"a run-time index chooses among at most {MOST_COMPARED} values that are no "
            f"constants, not {len(items)}",
            "keep them in a `lw.local` array",
        )
    chosen = first
    for position, item in enumerate(items[1:], 1):
        chosen = either(extents.holds(operator.eq, index, position), item, chosen)
    return chosen


def _make_a_table(items: Sequence[KernelValue]) -> bool:
    """Whether these are constants, and all of them or none have a fixed type."""
    are_known = all(is_number(x) and is_static(x) for x in items)
    return are_known and len({isinstance(x, Value) for x in items}) == 1


def _common_type(numbers: Sequence[Number]) -> NumberType:
    """The type in which the numbers would meet after a branch."""
    if all(map(rules.is_bool, numbers)):
        return dtypes.bool
    if any(map(rules.is_fixed, numbers)):
        types = {x.dtype if isinstance(x, Value) else None for x in numbers}
        return (len(types) == 1 and types.pop()) or rules.joint_type(*numbers)
    return reduce(meetings.python_type, map(python.type_of, numbers))


def _from_table(numbers: Sequence[Number], index: Number) -> KernelValue:
    builder, kind = current().builder, _common_type(numbers)
    values = [known if known is not None else 0 for known in map(known_number, numbers)]
    place = builder.value(ops.MIN, rules.cast(index, u32), Const(u32, len(numbers) - 1))

    def column(dtype: DType) -> Value:
        if dtype.is_integer and not dtype.min <= min(values) <= max(values) <= dtype.max:
            raise CompileError(
                f"this table holds {describe(max(values, key=abs))}, which does not fit in {dtype}",
                "use smaller numbers, or floats",
            )
        # A narrow number takes a word, so that no instruction is spent on cutting it out.
        is_short = dtype.is_integer and i32.min <= min(values) <= max(values) <= i32.max
        held = i32 if is_short or dtype is dtypes.bool else f32 if dtype.bits < 32 else dtype
        with np.errstate(over="ignore"):
            words = np.array(values, held.numpy).view("<u4").reshape(len(values), -1)
        halves = [builder.value(ops.LOOKUP, place, table=x.tobytes()) for x in words.T]
        (found,) = bits.as_words(halves, held)
        if held.is_integer:
            found = builder.value(ops.BOUNDED, found, low=int(min(values)), high=int(max(values)))
        return builder.cast(found, dtype)

    if isinstance(kind, DType):
        return column(kind)
    single = [column(f32)] if kind.storage.is_float else []
    return ir_values.assembled(kind, [column(kind.storage), *single])
