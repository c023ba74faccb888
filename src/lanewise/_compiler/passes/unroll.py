"""Unrolling short loops around shared and local accesses.

LLVM would unroll them too, but too late: constant indices are what let a local live in registers,
and what show which shared accesses are neighbours before their layout is chosen.

    before                        after
    loop 0, 2, 1 counted=True     store %row, 0, %x @tile
      with %0: i64                store %row, 1, %x @tile
      store %row, %0, %x @tile
      yield True

If the bounds are not constants, but allow only a few iterations, each copy stands under an `if`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import TRUE, Const, Function, Op, Value, ops
from lanewise._compiler.passes.locals import promote_locals
from lanewise._compiler.passes.rewriter import Rewriter

_MAX_TRIPS = 64
_MAX_GUARDED_TRIPS = 8  # where a bound differs between threads, as in `range(thread, 324, 256)`
_MAX_OPERATIONS = 2048  # in one loop, once it and those inside it are unrolled


def unroll_short_loops(function: Function) -> Function:
    spaces = ("local", "shared") if function.target.banks else ("local",)
    candidates = {
        op
        for op in function.body.walk()
        if op.kind is ops.LOOP
        and any(access.array.space in spaces for access in op.regions[0].accesses())
    }
    if not candidates:
        return function
    ranges = Ranges(function)
    chosen: dict[Op, int] = {}  # with the number of copies to make

    def size(op: Op) -> int:
        """How many operations `op` becomes. Loops are chosen on the way, innermost first."""
        inner = sum(size(nested) for region in op.regions for nested in region.ops)
        trips = _most_trips(op, ranges) if op in candidates else None
        if trips is None or trips * inner > _MAX_OPERATIONS:
            return 1 + inner
        chosen[op] = trips
        return trips * inner

    for op in function.body.ops:
        size(op)
    return promote_locals(_Unroller(function, chosen).run()) if chosen else function


def _most_trips(loop: Op, ranges: Ranges) -> int | None:
    """How often a loop can run, if that is few and its counter stays in range throughout."""
    if not loop.bounds or loop.regions[0].yields[0] != TRUE:
        return None
    start, stop, step = (ranges[bound] for bound in loop.bounds)
    if not isinstance(loop.bounds[2], Const) or not step.low:
        return None
    first, last = (start.low, stop.high) if step.low > 0 else (start.high, stop.low)
    trips = len(range(first, last, step.low)[: _MAX_TRIPS + 1])
    if all(isinstance(bound, Const) for bound in loop.bounds):
        return trips if trips <= _MAX_TRIPS else None
    # The unrolled counter goes on past the loop's end, where it must not wrap.
    cannot_wrap = start.fits(loop.bounds[0].dtype, margin=trips * abs(step.low))
    return trips if trips <= _MAX_GUARDED_TRIPS and cannot_wrap else None


class _Unroller(Rewriter):
    def __init__(self, function: Function, chosen: dict[Op, int]) -> None:
        super().__init__(function)
        self.chosen = chosen

    def iteration(self, loop: Op, counter: Value, carried: Sequence[Value]) -> Sequence[Value]:
        body = loop.regions[0]
        self.replacements.update(zip(body.params, [counter, *carried], strict=True))
        return self.inline(body)[1:]

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.chosen:
            return super().rewrite(op, operands)
        counter, stop, step = map(self.builder.term, operands[:3])
        upwards = (step > 0).value == TRUE
        carried: Sequence[Value] = operands[3:]
        for _ in range(self.chosen[op]):
            runs = counter < stop if upwards else counter > stop
            once = partial(self.iteration, op, counter.value, carried)
            carried = self.branch(runs.value, once, partial(list, carried))
            counter += step
        return carried
