"""Checks on the CPU, and stopping a launch when one fails."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise._backends.cpu.abi import State
from lanewise._backends.cpu.emitter.arithmetic import ArithmeticEmitter
from lanewise._backends.llvm.writer import Reg, integer, mangled
from lanewise._compiler.ir import Function, Op, ops

STATE = Reg("%state", "ptr")
STOP = "stop"  # the label, in every function, that ends this worker's share of the launch

# Lanes that are nearer to each other than this cannot wrap round and all land in bounds.
MAX_SPREAD = 1 << 30


class FaultEmitter(ArithmeticEmitter):
    """Adds `check_index` and `assert`."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.block_number = integer(0, "i64")
        self.sites: dict[Op, int] = {}

    def site(self, op: Op) -> Reg:
        """The number by which the launcher knows a check or a print."""
        return integer(self.sites.setdefault(op, len(self.sites)), "i64")

    def state(self, field: State) -> Reg:
        return self.offset(STATE, "i64", field.value)

    def stop_if_failed(self) -> None:
        flag = self.state(State.FAILED)
        failed = self.compute(f"load atomic i64, {flag} monotonic, align 8", "i64")
        self.jump_if(self.binary("icmp ne", failed, 0), STOP)

    def emit_assert(self, op: Op) -> None:
        (holds,) = op.operands
        if self.is_uniform(holds):
            fails = self.binary("xor", self.held(holds), -1)
        else:
            fails = self.any_of(self.active(self.binary("xor", self.vector(holds), -1)))
        with self.when(fails, then_go_to=STOP):
            self.report(op, integer(0))

    def emit_check_index(self, op: Op) -> Sequence[Reg]:
        self.check_index(op)
        return [integer(1, "i1")]

    def check_index(self, op: Op) -> None:
        """Comparisons are unsigned, so that a negative index counts as too large."""
        index, size = op.operands
        # The extent of a view may differ from lane to lane.
        limit = self.held(size) if self.is_uniform(size) else self.vector(size)
        steps = self.steps(index)
        if spare := op.attrs.get("count", 1) - 1:
            limit = self.intrinsic("usub.sat", limit, integer(spare, limit.element, limit.lanes))
        if limit.lanes or steps is None or np.ptp(steps) >= MAX_SPREAD:
            self.check_each_lane(op, self.vector(index), limit)
        elif self.is_uniform(index):
            with self.when(self.binary("icmp uge", self.held(index), limit), then_go_to=STOP):
                self.report(op, self.held(index))
        elif self.mask is None:
            first, last = sorted([int(steps.argmin()), int(steps.argmax())])
            self.check_ends(op, self.on_lane(index, first), self.on_lane(index, last), limit)
        elif np.array_equal(steps, self.lane_numbers):
            start = self.held(index)
            distances = [self.convert("zext", x, start.element) for x in self.outermost_lanes()]
            low, high = (self.binary("add", start, distance) for distance in distances)
            self.check_ends(op, low, high, limit)
        else:
            self.check_each_lane(op, self.vector(index), limit)

    def check_each_lane(self, op: Op, indices: Reg, limit: Reg) -> None:
        def stray_lanes() -> Reg:
            limits = limit if limit.lanes else self.splat(limit)
            return self.bits(self.active(self.binary("icmp uge", indices, limits)))

        if (
            self.mask is None and not limit.lanes
        ):  # the largest index is cheaper to find than a mask
            name = f"llvm.vector.reduce.umax.{mangled(indices.element, indices.lanes)}"
            fails = self.binary("icmp uge", self.call(name, [indices], indices.element), limit)
        else:
            fails = self.binary("icmp ne", stray_lanes(), 0)
        with self.when(fails, then_go_to=STOP):
            lane = self.lowest_lane(stray_lanes())
            self.report(op, self.extract(indices, lane), lane)

    def check_ends(self, op: Op, first: Reg, last: Reg, limit: Reg) -> None:
        """Check two lanes' indices, between which all the others lie, with a single branch."""
        worst = self.intrinsic("umax", first, last)
        with self.when(self.binary("icmp uge", worst, limit), then_go_to=STOP):
            first_is_stray = self.binary("icmp uge", first, limit)
            self.report(op, self.select(first_is_stray, first, last))

    def report(self, op: Op, index: Reg, lane: Reg | int = 0) -> None:
        size = integer(0)
        if op.kind is ops.CHECK_INDEX:
            extent = op.operands[1]
            size = (
                self.held(extent)
                if self.is_uniform(extent)
                else self.extract(self.vector(extent), lane)
            )
        words = [self.convert("sext", x, "i64") for x in (index, size)]
        args = ", ".join(map(str, [STATE, self.site(op), *words, self.block_number]))
        self.do(f"call void @lanewise.report({args})")


# Records the first failure of a launch.
REPORT = f"""
define internal void @lanewise.report(ptr %state, i64 %site, i64 %index, i64 %size, i64 %block)
    cold noinline nounwind {{
  %flag = getelementptr i64, ptr %state, i64 {State.FAILED.value}
  %earlier = atomicrmw xchg ptr %flag, i64 1 monotonic
  %first = icmp eq i64 %earlier, 0
  br i1 %first, label %record, label %done
record:
  %details = getelementptr i64, ptr %state, i64 {State.SITE.value}
  %a = insertvalue [4 x i64] poison, i64 %site, 0
  %b = insertvalue [4 x i64] %a, i64 %index, 1
  %c = insertvalue [4 x i64] %b, i64 %size, 2
  %d = insertvalue [4 x i64] %c, i64 %block, 3
  store [4 x i64] %d, ptr %details
  br label %done
done:
  ret void
}}
"""
