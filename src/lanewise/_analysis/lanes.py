"""The `Form` of every value in a function."""

from __future__ import annotations

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._analysis import forms
from lanewise._analysis.forms import Form, Table, either, exact, opaque
from lanewise._analysis.liveness import deciders
from lanewise._analysis.ranges import Ranges
from lanewise._ir import Array, Const, Function, Level, Op, Param, Region, Undef, Value, ops


def thread_table(function: Function, op: Op) -> Table | None:
    """The value on each thread of an operation that gives a thread's place in its block."""
    if op.kind not in (ops.THREAD_ID, ops.LANE_ID, ops.SUBGROUP_ID):
        return None
    lanes = function.target.subgroup_size
    rank = np.arange(function.subgroups * lanes, dtype=np.int32).reshape(-1, lanes)
    if op.kind is not ops.THREAD_ID:
        return rank % lanes if op.kind is ops.LANE_ID else rank // lanes
    for size in function.block[: op.attrs["axis"]]:
        rank //= size
    # Lanes past the end of a partial subgroup never run. They count on along the last axis in use.
    if (
        max(function.block[op.attrs["axis"] + 1 :], default=1)
        == 1
        < function.block[op.attrs["axis"]]
    ):
        return rank
    return rank % function.block[op.attrs["axis"]]


class Lanes:
    """`lanes[value]` holds among the threads that compute `value` together.

    With `specialised` false it ignores what is known about this launch's arguments, so that a
    kernel's validity never depends on their values.
    """

    def __init__(self, function: Function, specialised: bool = True) -> None:
        self._function = function
        self._specialised = specialised
        self.ranges = Ranges(function)
        self._forms: dict[Value, Form] = {}
        self._locals: dict[Array, Level] = {}
        with np.errstate(all="ignore"):
            while True:
                before = dict(self._locals)
                self._visit(function.body, Level.BLOCK)
                if self._locals == before:
                    break

    def __getitem__(self, value: Value) -> Form:
        form = self._forms.get(value)
        if form is None:
            form = self._forms[value] = self._given(value)
        return form

    def branch_level(self, op: Op) -> Level:
        """Among which threads an `if` takes the same arm, or a loop runs equally often."""
        return max(self[value].level for value in deciders(op))

    def possible_bits(self, value: Value) -> int:
        """A mask of the bits of an integer that may be set."""
        form, (low, high) = self[value], self.ranges[value]
        if form.exact:
            return int(np.bitwise_or.reduce(form.offsets, axis=None))
        return ((1 << high.bit_length()) - 1 if low >= 0 else -1) & -1 << form.trailing_zeros

    def _given(self, value: Value) -> Form:
        if isinstance(value, Const) and not value.dtype.is_float:
            return exact(value.scalar)
        multiple = value.multiple_of if isinstance(value, Param) and self._specialised else 1
        return opaque(value.dtype, Level.BLOCK, multiple.bit_length() - 1)

    def _visit(self, region: Region, control: Level) -> None:
        for op in region.ops:
            if op.kind is ops.IF:
                self._visit_if(op, control)
            elif op.kind is ops.LOOP:
                self._visit_loop(op, control)
            elif op.kind is ops.STORE and op.array.space == "local":
                levels = (self[operand].level for operand in op.operands)
                self._locals[op.array] = max(self._locals.get(op.array, control), control, *levels)
            else:
                for result in op.results:
                    self._forms[result] = self._form(op, result)

    def _visit_if(self, op: Op, control: Level) -> None:
        condition = self[op.operands[0]]
        for region in op.regions:
            self._visit(region, max(control, condition.level))
        for result, a, b in zip(op.results, *(arm.yields for arm in op.regions), strict=True):
            if isinstance(a, Undef) or isinstance(b, Undef):
                self._forms[result] = self[b if isinstance(a, Undef) else a]
            else:
                self._forms[result] = self._select(result, condition, self[a], self[b])

    def _select(self, result: Value, condition: Form, a: Form, b: Form) -> Form:
        if condition.exact and a.exact and b.exact:
            return exact(np.where(condition.offsets, a.offsets, b.offsets))
        return either(result.dtype, a, b, condition.level)

    def _visit_loop(self, op: Op, control: Level) -> None:
        body = op.regions[0]
        if op.bounds:
            start, step, counter = self[op.bounds[0]], self[op.bounds[2]], body.params[0]
            second = forms.RULES[ops.ADD](counter.dtype, start, step)
            assert second is not None
            self._forms[counter] = either(counter.dtype, start, second, Level.BLOCK)
        entering = [self[value] for value in op.initial]
        level = Level.BLOCK
        while True:
            # Going on from an earlier visit's answer keeps nested loops from exponential time.
            for param, form in zip(op.carried, entering, strict=True):
                known = self._forms.get(param)
                self._forms[param] = (
                    either(param.dtype, known, form, Level.BLOCK) if known else form
                )
            self._visit(body, max(control, level))
            entering = [self[value] for value in body.yields[1:]]
            assumed, level = level, self.branch_level(op)
            if level <= max(assumed, control) and all(
                self[param].matches(either(param.dtype, self[param], form, Level.BLOCK))
                for param, form in zip(op.carried, entering, strict=True)
            ):
                break
        for result, param in zip(op.results, op.carried, strict=True):
            self._forms[result] = either(result.dtype, self[param], self[param], level)

    def _form(self, op: Op, result: Value) -> Form:
        kind, dtype = op.kind, result.dtype
        operands = [self[operand] for operand in op.operands]
        if kind.level is not None:
            moved = operands[0].trailing_zeros if kind in ops.SHUFFLES else 0
            return opaque(dtype, kind.level, moved)
        if not operands and (table := thread_table(self._function, op)) is not None:
            return exact(table)
        level = max((form.level for form in operands), default=Level.BLOCK)
        if kind is ops.ASSUME_UNIFORM:
            return opaque(dtype, min(level, op.attrs["level"]), operands[0].trailing_zeros)
        if kind is ops.LOAD:
            return opaque(dtype, max(level, self._locals.get(op.array, Level.BLOCK)))
        if kind is ops.SELECT:
            return self._select(result, *operands)
        if kind.evaluate is None or dtype.is_float:
            return opaque(dtype, level)
        if all(form.exact for form in operands) and not self._is_unspecified(op, operands):
            return exact(ops.evaluate(kind, [form.offsets for form in operands], op.attrs))
        source = op.operands[0].dtype
        form = None
        if kind in (ops.CAST, ops.BITCAST) and source.is_integer and dtype.is_integer:
            form = forms.resize(dtype, operands[0], source, self.may_wrap(op.operands[0]))
        elif kind in forms.RULES and source.is_integer:
            form = forms.RULES[kind](dtype, *operands)
        return form or opaque(dtype, level)

    def _is_unspecified(self, op: Op, operands: list[Form]) -> bool:
        return op.kind in (ops.FLOORDIV, ops.MOD) and not operands[1].offsets.all()

    def may_wrap(self, value: Value) -> bool:
        """Whether base plus offsets might leave the type's range, on any lane, active or not."""
        offsets = self[value].offsets
        if not self._specialised or value.dtype is dtypes.bool:
            return True
        with_sign = offsets.view(f"i{offsets.dtype.itemsize}")
        reach = 2 * max(int(with_sign.max()), -int(with_sign.min()))
        return not self.ranges[value].fits(value.dtype, margin=reach)
