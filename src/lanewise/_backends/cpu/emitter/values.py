"""How the CPU back end holds a value: as one scalar where it can, else as a vector.

A scalar is lane 0's value. That is enough when every lane is a known step from it, as in a uniform
value or a consecutive index. So most address arithmetic, and most bounds tests, cost no vectors.
For example, `2 * grid.thread_id()` is one scalar, and its steps are 0, 2, 4, ..., 62.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lanewise._backends.cpu.emitter.hoisting import HoistingWriter
from lanewise._backends.llvm.writer import Reg, constant, element_type, integer, integers
from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Const, Function, Level, Value, ops

Steps = NDArray[np.int64]  # each lane's distance from lane 0


class ValueEmitter(HoistingWriter):
    """Tracks which register holds each value, and which lanes are active."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.width = function.target.subgroup_size
        self.lane_numbers: Steps = np.arange(self.width, dtype=np.int64)
        self.lanes = Lanes(function)
        self.values: dict[Value, Reg] = {}
        self.mask: Reg | None = None  # None while every lane is active, and never empty
        self.temporaries: dict[tuple[str, str], Reg] = {}
        self.steps = cache(self._steps)
        self.pattern = cache(self._pattern)

    def _steps(self, value: Value) -> Steps | None:
        """Each lane's distance from lane 0, or None if `value` needs a vector."""
        form = self.lanes[value]
        return np.zeros(self.width, np.int64) if form.level <= Level.SUBGROUP else form.steps

    def _pattern(self, value: Value) -> NDArray[np.integer] | None:
        """The value on each lane, if that is the same constant in every subgroup."""
        form = self.lanes[value]
        if not form.exact:
            return None
        table = np.broadcast_to(form.offsets, (self.function.subgroups, self.width))
        return table[0] if (table == table[0]).all() else None

    def is_uniform(self, value: Value) -> bool:
        return self.lanes[value].level <= Level.SUBGROUP

    def held_lanes(self, value: Value) -> int:
        """The length of the vector that holds `value`, or 0 for a scalar."""
        return self.width if self.steps(value) is None else 0

    def held(self, value: Value) -> Reg:
        """The scalar or vector that holds `value`."""
        return constant(value) if isinstance(value, Const) else self.values[value]

    def temporary(self, purpose: str, type: str) -> Reg:
        """Stack space that an operation needs only while it runs, so that all of them share it."""
        if (purpose, type) not in self.temporaries:
            self.temporaries[purpose, type] = self.slot(type)
        return self.temporaries[purpose, type]

    # Between scalars and vectors

    def splat(self, scalar: Reg) -> Reg:
        """A vector with `scalar` on every lane."""
        if scalar.is_constant:
            return Reg(f"splat ({scalar})", scalar.element, self.width)
        single = self.gather([scalar])
        lane_zero = Reg("zeroinitializer", "i32", self.width)
        instruction = f"shufflevector {single}, {single.type} poison, {lane_zero}"
        return self.compute(instruction, scalar.element, self.width)

    def permute(self, a: Reg, order: Iterable[int], b: Reg | None = None) -> Reg:
        """The lanes that `order` names, counting through `a` and then through `b`."""
        order = list(order)
        if order == list(range(a.lanes)):
            return a
        instruction = f"shufflevector {a}, {b or a._replace(name='poison')}, {integers(order)}"
        return self.compute(instruction, a.element, len(order))

    def vector(self, value: Value) -> Reg:
        """`value` with each lane spelt out, however it is held."""
        if isinstance(value, Const):
            return self.splat(constant(value))
        if (pattern := self.pattern(value)) is not None:
            return integers(pattern, element_type(value.dtype))
        held, steps = self.held(value), self.steps(value)
        if steps is None:
            return held
        if self.is_uniform(value):
            return self.splat(held)
        return self.binary("add", self.splat(held), integers(steps, held.element))

    def like(self, source: Value, destination: Value) -> Reg:
        """`source`, held as `destination` is."""
        if self.held_lanes(destination):
            return self.vector(source)
        return self.fit(self.held(source), destination)

    def fit(self, computed: Reg, value: Value) -> Reg:
        """`computed`, which need be right only on the active lanes, held as `value` is."""
        steps = self.steps(value)
        if steps is None:
            return computed if computed.lanes else self.splat(computed)
        if not computed.lanes:
            return computed
        if not self.is_uniform(value):
            computed = self.binary("sub", computed, integers(steps, computed.element))
        return self.extract(computed, self.first_lane())

    def define_value(self, value: Value, computed: Reg) -> None:
        self.values[value] = self.fit(computed, value)

    def on_lane(self, value: Value, lane: int) -> Reg:
        """One lane of an integer that is held as a scalar."""
        steps = self.steps(value)
        assert steps is not None
        step = int(steps[lane])
        return self.binary("add", self.held(value), step) if step else self.held(value)

    # Masks

    @contextmanager
    def under(self, mask: Reg | None) -> Iterator[None]:
        """Make what is written inside apply to the lanes of `mask` only."""
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def active(self, condition: Reg) -> Reg:
        """`condition`, on the active lanes only."""
        return condition if self.mask is None else self.binary("and", condition, self.mask)

    def full_mask(self) -> Reg:
        return integer(1, "i1", self.width)

    def bits(self, mask: Reg) -> Reg:
        """A mask as one integer, whose lowest bit is lane 0's."""
        return self.compute(f"bitcast {mask} to i{self.width}", f"i{self.width}")

    def any_of(self, mask: Reg) -> Reg:
        return self.binary("icmp ne", self.bits(mask), 0)

    def lowest_lane(self, bits: Reg) -> Reg:
        zeros = self.intrinsic("cttz", self.convert("zext", bits, "i64"))
        return self.convert("trunc", zeros, "i32")

    def first_lane(self) -> Reg:
        """The number of the lowest active lane."""
        return integer(0) if self.mask is None else self.lowest_lane(self.bits(self.mask))

    def outermost_lanes(self) -> tuple[Reg, Reg]:
        """The numbers of the lowest and the highest active lane."""
        bits = self.bits(self.mask or self.full_mask())
        zeros_above = self.intrinsic("ctlz", self.convert("zext", bits, "i64"))
        highest = self.binary("sub", integer(63), self.convert("trunc", zeros_above, "i32"))
        return self.lowest_lane(bits), highest

    def on_all_lanes(self, condition: Value) -> Reg:
        """Whether `condition` holds on every lane, by scalar arithmetic where that can tell.

        For a consecutive `i`, `i < n` holds on every lane if it does on the last.
        """
        if self.is_uniform(condition):
            return self.held(condition)
        op = condition.made_by(ops.AND, ops.LT, ops.LE)
        if op is not None and all(isinstance(x, Const) or x in self.values for x in op.operands):
            if op.kind is ops.AND:
                return self.binary("and", *map(self.on_all_lanes, op.operands))
            left_steps, right_steps = map(self.exact_steps, op.operands)
            if left_steps is not None and right_steps is not None:
                first_to_fail = int(np.argmax(left_steps - right_steps))
                args = [self.on_lane(operand, first_to_fail) for operand in op.operands]
                return self.arithmetic(op.kind, op.operands[0].dtype, condition.dtype, args)
        return self.binary("icmp eq", self.bits(self.vector(condition)), -1)

    def exact_steps(self, value: Value) -> Steps | None:
        """The steps of an integer, if nothing wraps between one lane and another."""
        steps = self.steps(value)
        if steps is None or not value.dtype.is_integer:
            return None
        return steps if self.is_uniform(value) or not self.lanes.may_wrap(value) else None

    def lane_by_lane(
        self, args: Sequence[Reg], results: Sequence[str], body: Callable[..., Sequence[Reg]]
    ) -> list[Reg]:
        """Run `body` on each active lane's `args` in turn, and collect what it returns.

        `args` are vectors, and `results` are the types of the scalars that `body` returns.
        """
        zeros = [Reg("zeroinitializer", element, self.width) for element in results]
        inputs = [self.temporary(f"input {k}", arg.type) for k, arg in enumerate(args)]
        outputs = [self.temporary(f"output {k}", zero.type) for k, zero in enumerate(zeros)]
        self.fill(inputs, args)
        self.fill(outputs, zeros)
        remaining = self.slot(f"i{self.width}")
        self.store(remaining, self.bits(self.mask or self.full_mask()))

        head = self.enter(self.fresh("lane"))
        bits = self.load(remaining, f"i{self.width}")
        lane = self.lowest_lane(bits)
        scalars = [
            self.load(self.offset(slot, arg.element, lane), arg.element)
            for slot, arg in zip(inputs, args, strict=True)
        ]
        for slot, result in zip(outputs, body(*scalars), strict=True):
            self.store(self.offset(slot, result.element, lane), result)
        without_lowest = self.binary("and", bits, self.binary("sub", bits, 1))
        self.store(remaining, without_lowest)
        self.jump_if(self.binary("icmp ne", without_lowest, 0), head)

        filled = zip(outputs, results, strict=True)
        return [self.load(slot, element, self.width) for slot, element in filled]
