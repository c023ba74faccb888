"""What is worked out once for a kernel, before any launch is checked."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Literal, NamedTuple

from lanewise._checker.faults import span_of
from lanewise._compiler import passes
from lanewise._compiler.analysis.liveness import backward_slice
from lanewise._compiler.analysis.per_launch import per_launch_ops
from lanewise._compiler.ir import Array, Effect, Function, Level, Op, Region, ops
from lanewise._core.errors import CompileError, Span
from lanewise._dtypes import f64

Action = Literal["run", "enter_if", "leave_then", "leave_else", "enter_loop", "test", "repeat"]

_BATCH_THREADS = 1 << 15
_BATCH_BYTES = 1 << 27
_SHADOW_BYTES = 48  # for an element of shared memory
_ONLY_MOVE = (ops.CAST, ops.BITCAST, ops.SELECT)


class Step(NamedTuple):
    action: Action
    op: Op
    region: Region  # the one that holds `op`
    jump: int = 0  # where to go if no thread enters the next region; for `repeat`, the loop's test


class Loop(NamedTuple):
    outer: Op | None
    steps: int  # what an iteration counts towards the limit: itself, and each access in its body
    may_wait: bool  # an atomic in it decides when it ends


class Program:
    """A kernel, ready to be checked and priced."""

    def __init__(self, function: Function) -> None:
        lowered = passes.lower(function)
        self.function, self.layouts = function, lowered.layouts
        self.checked = self.priced = Code(function)
        _weaken_claims(function, self.checked.ops)
        # The compiler splits vectors and merges neighbours. Only its own code knows the widths.
        both = function.body.accesses() + lowered.laid_out.body.accesses()
        if function.target.is_gpu and any(access.count > 1 for access in both):
            self.priced = Code(lowered.laid_out)
        self.batch_blocks = min(self.checked.batch_blocks(), self.priced.batch_blocks())


class Code:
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
        """Enough blocks to hide NumPy's overhead, within a budget of memory."""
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
        array.dtype is f64 and not _is_scratch(array) for op in all_ops for array in op.arrays
    ):
        return set()
    live, _ = backward_slice(
        function.body, lambda op: op.operands if op.kind.effect is Effect.WRITE else None
    )
    on_host = Region(ops=per_launch_ops(function)).walk()
    return (found & live).difference(on_host)


def _is_scratch(array: Array) -> bool:
    return array.span is not None and array.span.in_library


def _weaken_claims(function: Function, all_ops: list[Op]) -> None:
    """Lower each `lw.assume_uniform` to the subgroup, unless a block's collective needs more."""
    claims: dict[Span | None, list[Op]] = defaultdict(list)
    for op in all_ops:
        if op.kind is ops.ASSUME_UNIFORM and not (op.span and op.span.in_library):
            claims[op.span].append(op)
    has_barriers = any(op.kind.convergence is Level.BLOCK for op in all_ops)

    def weaken(group: list[Op]) -> bool:
        before = [op.attrs for op in group]
        for op in group:
            op.attrs = {**op.attrs, "level": Level.SUBGROUP}
        try:
            if has_barriers:
                passes.validate(function)
        except CompileError:
            for op, attrs in zip(group, before, strict=True):
                op.attrs = attrs
            return False
        return True

    for group in claims.values():
        # One call makes several claims if it is unrolled or given a tuple.
        if not weaken(group) and len(group) > 1:
            for op in group:
                weaken([op])
