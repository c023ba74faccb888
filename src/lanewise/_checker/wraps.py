"""Finding integers that wrap, in arithmetic or as they are stored.

A wrap is no fault until its result is used. A scan computes sums on lanes that then drop them, and
`lw.i32(h * 31)` says that the wrap is meant. So a wrapped value only gets a *mark*, which names the
operation. Marks follow values through selects, branches, loops and shuffles, and through arithmetic
that is right modulo the type's range. A cast that does not widen removes them. Any other use, such
as a store, an index or a comparison, makes a finding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from lanewise._checker import collectives
from lanewise._checker.batch import EVERYBODY, Batch, Selection
from lanewise._checker.faults import Faults, span_of
from lanewise._compiler.ir import Kind, Op, Table, Value, ops
from lanewise._core.errors import Span
from lanewise._dtypes import DType

_UNMARKED = cast(Table, np.int32(0))
_LONGEST_SHIFT = 128  # moves any bit out of any type, and stays within a float's range

# How an operation is written, and its result in floats. Those round, but by far less than a wrap.
_ARITHMETIC: dict[Kind, tuple[str, Callable[..., Table]]] = {
    ops.ADD: ("{} + {}", np.add),
    ops.SUB: ("{} - {}", np.subtract),
    ops.MUL: ("{} * {}", np.multiply),
    ops.NEG: ("-({})", np.negative),
    ops.ABS: ("abs({})", np.abs),
    ops.SHL: ("{} << {}", lambda x, count: x * np.exp2(np.minimum(count, _LONGEST_SHIFT))),
    ops.FLOORDIV: ("{} // {}", lambda x, y: np.where(y == 0, np.nan, x / y)),
}
_MODULAR = {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.AND, ops.OR, ops.XOR, ops.NOT}
_IDENTITIES = {ops.BOUNDED, ops.ASSUME_UNIFORM}
# These library functions do the user's own arithmetic. The others wrap on purpose.
_ON_BEHALF = {"sumprod", "divmod", "combine", "_multiply_out", "_integer_power"}


class Marks(dict[Value, Table]):
    """For each value that has wrapped on some thread: the number of the operation, or else 0."""

    def of(self, value: Value) -> Table:
        return self.get(value, _UNMARKED)

    def put(self, value: Value, table: Table) -> None:
        if table.any():
            self[value] = table
        else:
            self.pop(value, None)

    def choose(
        self, targets: Sequence[Value], first: Table, a: Sequence[Value], b: Sequence[Value]
    ) -> None:
        """The `targets` become the values `a` where `first` holds, and the values `b` elsewhere."""
        if self:
            tables = [np.where(first, self.of(x), self.of(y)) for x, y in zip(a, b, strict=True)]
            for target, table in zip(targets, tables, strict=True):
                self.put(target, table)

    def move(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        self.choose(targets, EVERYBODY, sources, sources)

    def absorb(self, other: Marks, threads: Table) -> None:
        for value in {*self, *other}:
            self.put(value, np.where(threads, other.of(value), self.of(value)))


class _Wrap(NamedTuple):
    """The latest run of an operation in which it wrapped."""

    op: Op
    threads: Table
    tables: Sequence[Table]  # the operands, and then the result


def _is_watched(dtype: DType) -> bool:
    """Hashes and bit tricks live in u32 and u64, so those wrap in silence."""
    return dtype.kind == "signed" or (dtype.kind == "unsigned" and dtype.bits < 32)


def _is_implicit(op: Op) -> bool:
    return op.kind is ops.CAST and op.attrs.get("implicit") is True


def _differs(estimate: Table, result: Table) -> Table:
    """On which threads an integer result is too far from its estimate in floats: it has wrapped."""
    quarter_of_range = 2.0 ** (8 * result.dtype.itemsize - 2)
    is_far: Table = np.abs(estimate - result) > quarter_of_range
    return is_far


def _floats(tables: Sequence[Table]) -> list[Table]:
    return [table.astype(np.float64) for table in tables]


class Wraps:
    """Marks the values that wrap in one batch, and reports those that are then used."""

    def __init__(self, batch: Batch, faults: Faults, read: Callable[[Value], Table]) -> None:
        """`read` gives the value of a constant or an argument."""
        self.batch, self.faults, self.read = batch, faults, read
        self._numbers: dict[Op, int] = {}
        self._latest: dict[int, _Wrap] = {}
        # By call of the library: the threads whose arguments it refused, as a negative exponent.
        self._refused: dict[Span | None, Table] = {}

    def observe(
        self, op: Op, operands: Sequence[Table], results: Sequence[Table], mask: Table, marks: Marks
    ) -> None:
        """Follow the marks through an operation that has just run, and add its own."""
        mark = self._inherited(op, operands, mask, marks) if marks else _UNMARKED
        if op.attrs.get("fault") == "assert" and span_of(op).in_library:
            self._refused[span_of(op).caller] = ~operands[0]
        wrapped = self._wrapped(op, operands, results)
        if wrapped is not None and (wrapped := wrapped & mask).any():
            number = self._numbers.setdefault(op, len(self._numbers) + 1)
            self._latest[number] = _Wrap(op, wrapped, [*operands, *results])
            if op.kind is ops.ATOMIC:  # the sum is in memory already
                self._report(number, wrapped)
            else:
                mark = np.where(wrapped & (mark == 0), np.int32(number), mark)
        if op.results and (marks or mark is not _UNMARKED):
            marks.put(op.results[0], mark)

    def use(self, value: Value, mask: Table, marks: Marks) -> None:
        """These threads depend on all of `value`, so a wrap in it is a fault."""
        if value in marks:
            used = np.where(mask, marks[value], _UNMARKED)
            for number in np.unique(used[used != 0]).tolist():
                self._report(number, used == number)
            marks.put(value, marks[value] - used)

    def _wrapped(self, op: Op, operands: Sequence[Table], results: Sequence[Table]) -> Table | None:
        """On which threads `op` wrapped, if it is one whose wraps count."""
        if not results or not op.results[0].dtype.is_integer:
            return None
        if _is_implicit(op) and op.operands[0].dtype.is_integer:
            return _differs(operands[0].astype(np.float64), results[0])
        if not _is_watched(op.results[0].dtype):
            return None
        if op.kind in _ARITHMETIC:
            span = span_of(op)
            if not span.in_library or span.function in _ON_BEHALF:
                wrapped = _differs(_ARITHMETIC[op.kind][1](*_floats(operands)), results[0])
                refused = self._refused.get(span.caller) if span.in_library else None
                return wrapped if refused is None else wrapped & ~refused
        elif op.kind is ops.REDUCE and op.attrs["op"] == "add":
            total = collectives.evaluate(op, _floats(operands), self.batch.lanes)
            return _differs(total, results[0])
        elif op.kind is ops.ATOMIC and op.attrs["op"] == "add":
            old, addend = results[0], operands[-1]
            return _differs(np.add(*_floats([old, addend])), old + addend)
        return None

    def _inherited(self, op: Op, operands: Sequence[Table], mask: Table, marks: Marks) -> Table:
        """The marks that pass to the result. Those of the other operands are reported."""
        kind, values = op.kind, op.operands
        if not any(value in marks for value in values):
            return _UNMARKED
        if kind in _MODULAR or kind in _IDENTITIES:
            first, last = marks.of(values[0]), marks.of(values[-1])
            return np.where(first != 0, first, last)
        if kind is ops.SELECT:
            shift = values[1].made_by(ops.SHL)
            if shift is not None and shift.span == op.span:  # it gives 0 past the width
                return marks.of(values[1])
            return np.where(operands[0], marks.of(values[1]), marks.of(values[2]))
        if kind is ops.SHL or kind in ops.SHUFFLES:
            self.use(values[1], mask, marks)
            moved = [marks.of(values[0]), operands[1]]
            return (
                moved[0] if kind is ops.SHL else collectives.evaluate(op, moved, self.batch.lanes)
            )
        if kind in (ops.CAST, ops.BITCAST) and not _is_implicit(op):
            dtype = op.results[0].dtype
            if kind is ops.BITCAST or (dtype.is_integer and dtype.bits <= values[0].dtype.bits):
                return _UNMARKED
        for value, users in zip(values, self._users(op, operands, mask), strict=True):
            self.use(value, users, marks)
        return _UNMARKED

    def _users(self, op: Op, operands: Sequence[Table], mask: Table) -> list[Table]:
        """The threads that use each operand. `lw.store` skips elements that are out of range."""
        users = [mask] * len(operands)
        for access in op.accesses:
            if access.rule.out_of_bounds == "skip" and access.rule.takes == "count":
                *leading, last = operands[access.index_operands]
                *sizes, length = map(self.read, access.array.shape)
                inside = mask
                for index, size in zip(leading, sizes, strict=True):
                    inside = inside & (index >= 0) & (index < size)
                columns = (last + offset for offset in range(access.count))
                users[access.data_operands] = [inside & (x >= 0) & (x < length) for x in columns]
        return users

    def _report(self, number: int, users: Table) -> None:
        wrap = self._latest[number]
        op, dtype = wrap.op, wrap.op.results[0].dtype
        both = wrap.threads & users
        shown = Selection(self.batch, both if both.any() else wrap.threads)
        thread, *operands, result = shown.at(0, [self.batch.threads, *wrap.tables])
        fix = "widen an operand first, as `int(...)` does" if dtype.bits < 64 else "use floats"
        fix += f"; or put the result in `lw.{dtype}(...)`"
        if op.kind is ops.CAST:
            deed = f"stores {operands[0]} as {dtype}, which makes it {result}"
            fix = f"use a wider array; or write `lw.{dtype}(...)` around the value"
        elif op.kind is ops.ATOMIC:
            deed = f"atomically adds {operands[-1]} to {result}, which wraps in {dtype}"
            fix = f"use a wider array; or use one of u{dtype.bits}"
        elif span_of(op).in_library:
            deed = f"gets a result that wraps in {dtype}"
        else:
            formula = _ARITHMETIC[op.kind][0].format(*operands)
            deed = f"computes {formula}, which wraps in {dtype}"
        count = int(np.count_nonzero(self.batch.spread(users)))
        cause, topic = f"{self.batch.name(thread)} {deed}", (op.kind is ops.CAST, dtype)
        self.faults.add("arithmetic", [op], cause, f"{fix}, if that is meant", count, topic)
