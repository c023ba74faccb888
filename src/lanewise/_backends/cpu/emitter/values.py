"""How the CPU back end holds a value: as one scalar where it can, else as a vector.

A scalar is lane 0's value. That is enough when every lane is a known step from it, as in a uniform
value or a consecutive index. So most address arithmetic, and most bounds tests, cost no vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from lanewise._backends.llvm.writer import (
    LlvmWriter,
    Reg,
    constant,
    element_type,
    integer,
    integers,
)
from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Const, Function, Level, Value, ops


class Values(LlvmWriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.width = function.target.subgroup_size
        self.lanes = Lanes(function)
        self.values: dict[Value, Reg] = {}
        self.mask: Reg | None = None  # None while every lane is active
        self.steps = cache(self._steps)
        self.pattern = cache(self._pattern)
        # Stack space that one operation needs only while it runs, so all of them share it.
        self.temporary = cache(lambda purpose, type: self.slot(type))

    def _steps(self, value: Value) -> Any:
        """Each lane's distance from lane 0, or None if `value` needs a vector."""
        form = self.lanes[value]
        return np.zeros(self.width, np.int64) if form.level < Level.VARYING else form.steps

    def _pattern(self, value: Value) -> Any:
        """The value on each lane, if that is the same constant in every subgroup."""
        form = self.lanes[value]
        table = np.broadcast_to(form.offsets, (self.function.subgroups, self.width))
        return table[0] if form.exact and (table == table[0]).all() else None

    def is_uniform(self, value: Value) -> bool:
        return self.lanes[value].level < Level.VARYING

    def held_lanes(self, value: Value) -> int:
        return self.width if self.steps(value) is None else 0

    def held(self, value: Value) -> Reg:
        return constant(value) if isinstance(value, Const) else self.values[value]

    def splat(self, scalar: Reg) -> Reg:
        return self.permute(self.gather([scalar]), [0] * self.width)

    def permute(self, a: Reg, order: Any, b: Reg | None = None) -> Reg:
        indices = integers(order)
        instruction = f"shufflevector {a}, {b or a._replace(name='poison')}, {indices}"
        return self.compute(instruction, a.element, indices.lanes)

    def vector(self, value: Value) -> Reg:
        if self.pattern(value) is not None:
            return integers(self.pattern(value), element_type(value.dtype))
        held = self.held(value)
        if held.lanes:
            return held
        if self.is_uniform(value):
            return self.splat(held)
        return self.binary("add", self.splat(held), integers(self.steps(value), held.element))

    def like(self, source: Value, destination: Value) -> Reg:
        """`source`, held as `destination` is."""
        if self.held_lanes(destination):
            return self.vector(source)
        return self.fit(self.held(source), destination)

    def fit(self, computed: Reg, value: Value) -> Reg:
        """`computed`, which need be right only on the active lanes, held as `value` is."""
        if self.held_lanes(value):
            return computed if computed.lanes else self.splat(computed)
        if not computed.lanes:
            return computed
        if not self.is_uniform(value):
            computed = self.binary("sub", computed, integers(self.steps(value), computed.element))
        return self.extract(computed, self.first_lane())

    def define_value(self, value: Value, computed: Reg) -> None:
        self.values[value] = self.fit(computed, value)

    # Masks

    @contextmanager
    def under(self, mask: Reg | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def active(self, condition: Reg) -> Reg:
        """`condition`, on the active lanes only."""
        return condition if self.mask is None else self.binary("and", condition, self.mask)

    def full_mask(self) -> Reg:
        return integer(1, "i1", self.width)

    def bits(self, mask: Reg) -> Reg:
        return self.compute(f"bitcast {mask} to i{self.width}", f"i{self.width}")

    def any_of(self, mask: Reg) -> Reg:
        return self.binary("icmp ne", self.bits(mask), 0)

    def lowest_lane(self, bits: Reg) -> Reg:
        return self.convert(
            "trunc", self.intrinsic("cttz", self.convert("zext", bits, "i64")), "i32"
        )

    def first_lane(self) -> Reg:
        return integer(0) if self.mask is None else self.lowest_lane(self.bits(self.mask))

    def on_all_lanes(self, condition: Value) -> Reg:
        """Whether `condition` holds on every lane, by scalar arithmetic where that can tell."""
        if self.is_uniform(condition):
            return self.held(condition)
        op = condition.made_by(ops.AND, ops.LT, ops.LE)
        if op is not None and all(isinstance(x, Const) or x in self.values for x in op.operands):
            if op.kind is ops.AND:
                return self.binary("and", *map(self.on_all_lanes, op.operands))
            if all(map(self.is_linear, op.operands)):
                worst = np.argmax(self.steps(op.operands[0]) - self.steps(op.operands[1]))
                args = [self.on_lane(operand, worst) for operand in op.operands]
                return self.arithmetic(op.kind, op.operands[0].dtype, condition.dtype, args)
        return self.binary("icmp eq", self.bits(self.vector(condition)), -1)

    def is_linear(self, value: Value) -> bool:
        """Whether lanes differ by their steps as true integers, with no wrapping between them."""
        if self.steps(value) is None or not value.dtype.is_integer:
            return False
        return self.is_uniform(value) or not self.lanes.may_wrap(value)

    def on_lane(self, value: Value, lane: Any) -> Reg:
        """One lane of an integer that is held as a scalar."""
        return self.binary("add", self.held(value), int(self.steps(value)[lane]))

    def lane_by_lane(
        self, args: Sequence[Reg], results: Sequence[str], body: Callable[..., Sequence[Reg]]
    ) -> list[Reg]:
        """Run `body` on each active lane's `args` in turn, and collect what it returns."""
        inputs = [self.temporary(("in", i), arg.type) for i, arg in enumerate(args)]
        outputs = [
            self.temporary(("out", i), f"<{self.width} x {element}>")
            for i, element in enumerate(results)
        ]
        for slot, arg in zip(inputs, args, strict=True):
            self.store(slot, arg)
        for slot, element in zip(outputs, results, strict=True):
            self.store(slot, Reg("zeroinitializer", element, self.width))
        remaining = self.slot(f"i{self.width}")
        self.store(remaining, self.bits(self.mask or self.full_mask()))
        head = self.enter(self.fresh("lane"))  # code runs only under a mask that is not empty
        bits = self.load(remaining, f"i{self.width}")
        lane = self.lowest_lane(bits)
        scalars = [
            self.load(self.offset(slot, arg.element, lane), arg.element) if arg.lanes else arg
            for slot, arg in zip(inputs, args, strict=True)
        ]
        for slot, result in zip(outputs, body(*scalars), strict=True):
            self.store(self.offset(slot, result.element, lane), result)
        rest = self.binary("and", bits, self.binary("sub", bits, 1))
        self.store(remaining, rest)
        self.jump_if(self.binary("icmp ne", rest, 0), head)
        return [
            self.load(s, element, self.width) for s, element in zip(outputs, results, strict=True)
        ]
