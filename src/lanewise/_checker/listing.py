"""A function as a flat list of steps, with what the interpreter needs to know of its loops."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from lanewise._checker.faults import span_of
from lanewise._compiler.analysis.liveness import backward_slice, operands_of_effects
from lanewise._compiler.analysis.per_launch import per_launch_ops
from lanewise._compiler.ir import Function, Op, Region, ops
from lanewise._dtypes import f64

Action = Literal["run", "enter_if", "leave_then", "leave_else", "enter_loop", "test", "repeat"]

_BATCH_THREADS = 1 << 15
_BATCH_BYTES = 1 << 27
_SHADOW_BYTES = 48  # for an element of shared memory
_ONLY_MOVE = (ops.CAST, ops.BITCAST, ops.SELECT)


class Step(NamedTuple):
    """One line of a listing. The interpreter carries it out with its method `on_<action>`."""

    action: Action
    op: Op
    region: Region  # the one that holds `op`
    jump: int = 0  # where to go if no thread enters the next region; for `repeat`, the loop's test


class Loop(NamedTuple):
    """What is known of a loop before it runs."""

    outer: Op | None
    steps: int  # what an iteration counts towards the limit: itself, and each access in its body
    may_wait: bool  # an atomic in it decides when it ends


class Listing:
    """A function as a flat list of steps, so that a run can pause at any of them."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.ops = list(function.body.walk())
        self.steps: list[Step] = []
        self._flatten(function.body)
        self.loops: dict[Op, Loop] = {}
        self._survey_loops(function.body, None)
        # The library's own loops retry an update, and wait for nobody.
        waits = any(x.may_wait and not span_of(op).in_library for op, x in self.loops.items())
        self.runs_in_turn = waits and function.target.subgroups_may_run_in_turn
        self.f64_arithmetic = _unexpected_f64(function, self.ops)

    def _flatten(self, region: Region) -> None:
        steps = self.steps

        def guarded(action: Action, op: Op, inner: Region, beyond: int) -> None:
            """Add a step and then `inner`. The step may jump to `beyond` steps past its end."""
            position = len(steps)
            steps.append(Step(action, op, region))
            self._flatten(inner)
            steps[position] = Step(action, op, region, len(steps) + beyond)

        for op in region.ops:
            if op.kind is ops.IF:
                guarded("enter_if", op, op.regions[0], beyond=0)
                guarded("leave_then", op, op.regions[1], beyond=0)
                steps.append(Step("leave_else", op, region))
            elif op.kind is ops.LOOP:
                steps.append(Step("enter_loop", op, region))
                test = len(steps)
                guarded("test", op, op.regions[0], beyond=1)
                steps.append(Step("repeat", op, region, test))
            else:
                steps.append(Step("run", op, region))

    def _survey_loops(self, region: Region, outer: Op | None) -> int:
        """Describe the loops in `region`, and count its accesses outside them."""
        accesses = 0
        for op in region.ops:
            if op.kind is ops.LOOP:
                steps = 1 + self._survey_loops(op.regions[0], op)
                self.loops[op] = Loop(outer, steps, _may_wait(op))
            else:
                accesses += len(op.accesses)
                accesses += sum(self._survey_loops(arm, outer) for arm in op.regions)
        return accesses

    def batch_blocks(self) -> int:
        """How many blocks run at once: enough to hide NumPy's overhead, if memory allows."""
        if any(loop.may_wait for loop in self.loops.values()):
            return 1  # a block may wait only for earlier ones, and then finds them finished
        function = self.function
        shared, local = (
            sum(math.prod(array.static_shape) for array in function.arrays(space))
            for space in ("shared", "local")
        )
        values = sum(len(op.results) + sum(x.count for x in op.accesses) for op in self.ops)
        threads = function.subgroups * function.target.subgroup_size
        block_bytes = 8 * (1 + values + local) * threads + _SHADOW_BYTES * shared
        return max(1, min(_BATCH_THREADS // threads, _BATCH_BYTES // block_bytes))


def _may_wait(loop: Op) -> bool:
    """Whether an atomic in a loop decides when it ends, so that it may wait for other threads."""
    atomics = {access.op for access in loop.regions[0].accesses() if access.rule.atomic}
    if not atomics:
        return False
    deciding, _ = backward_slice(Region(ops=[loop]), lambda op: () if op is loop else None)
    return not atomics.isdisjoint(deciding)


def _unexpected_f64(function: Function, all_ops: list[Op]) -> set[Op]:
    """The f64 arithmetic that threads need, unless the kernel has an array of f64."""
    found = {
        op
        for op in all_ops
        if op.kind.evaluate is not None
        and op.kind not in _ONLY_MOVE
        and op.operands[0].dtype is f64
    }
    if not found or any(
        array.dtype is f64 and not array.is_librarys for op in all_ops for array in op.arrays
    ):
        return set()
    live, _ = backward_slice(function.body, operands_of_effects)
    on_host = Region(ops=per_launch_ops(function)).walk()
    return (found & live).difference(on_host)
