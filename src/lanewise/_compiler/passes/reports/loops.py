"""Ending the loops that a fault could make endless.

Where loops run on nothing but a thread's own values, a thread leaves them at its own fault. Where
one may run on what another thread gives it, they look now and then whether the launch has faulted.
That is done in an outer loop, so that the inner one gains no branch:

    while more():          while True:
        work()                 for _ in range(1024):
                                   if not more(): break
                                   work()
                               report this thread's fault
                               if it has ended, or the launch has faulted: break

A `for` with no early exit is left as it is, but is skipped if a fault may have made its range.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import (
    FALSE,
    TRUE,
    Array,
    Const,
    Function,
    Level,
    Op,
    Region,
    Term,
    Value,
    ops,
)
from lanewise._compiler.ir.footprint import unchanging_arrays
from lanewise._compiler.passes.reports.notes import Reporter, convergences, one_element, publishes
from lanewise._compiler.proofs.termination import MOST_TRIPS, Termination
from lanewise._core.faults import TICKETS
from lanewise._dtypes import i32, u32, u64

_PATIENCE = 1024  # iterations between two looks at the latch
_LONG_RANGE = 1 << 20


def _nests(region: Region, around: tuple[Op, ...] = ()) -> Iterator[tuple[Op, ...]]:
    """Each of the user's loops, after the branches and loops around it."""
    for op in region.ops:
        # The library's own loops end for any values.
        if op.kind is ops.LOOP and not (op.span and op.span.in_library):
            yield (*around, op)
        for inner in op.regions:
            yield from _nests(inner, (*around, op))


def long_ranges(function: Function) -> list[Op]:
    """The user's counted loops whose bounds may be so far apart that they would never end."""
    loops = [x for *_, x in _nests(function.body) if x.bounds and x.bounds[0].dtype.bits == 64]
    if not loops:
        return []
    ranges = Ranges(function)
    spans = (ranges[loop.regions[0].params[0]] for loop in loops)
    return [loop for loop, x in zip(loops, spans, strict=True) if x.high - x.low > MOST_TRIPS]


def _depend_on_other_threads(nests: Sequence[Sequence[Op]], function: Function) -> bool:
    """Whether threads exchange anything before the last of these loops has ended for good."""
    outermost = next(op for op in nests[-1] if op.kind is ops.LOOP)
    every = [*function.body.walk()]
    end = every.index(outermost) + sum(1 for _ in outermost.regions[0].walk()) + 1
    private = {*unchanging_arrays(function), *function.arrays("local")}
    return any(
        op.convergence is not None
        or publishes(op)
        or (op.results and not private.issuperset(op.arrays))
        for op in every[:end]
    )


class LoopWatcher(Reporter):
    def __init__(self, function: Function, checks: Sequence[Op]) -> None:
        super().__init__(function, checks)
        termination, long = cache(lambda: Termination(function)), long_ranges(function)
        nests = [
            (*around, loop)
            for *around, loop in _nests(function.body)
            if (loop in long if loop.bounds else not termination().ends(loop))
        ]
        self.watched = {nest[-1]: self.agreement(nest) for nest in nests}
        self.polls = bool(nests) and (
            any(level is not Level.VARYING for level in self.watched.values())
            or _depend_on_other_threads(nests, function)
        )
        # A lane must not sit out one of these with a fault unreported: the others may wait for it.
        self.waiting = {op for nest in nests if self.polls and not nest[-1].bounds for op in nest}
        self.waiting_regions = {
            region for op in self.waiting if op not in self.watched for region in op.regions
        }
        self.private_bodies = {x.regions[0] for x in self.watched if not (self.polls or x.bounds)}
        self.patience = {x: one_element("patience", i32, "local") for x in self.watched.values()}
        for patience in self.patience.values():
            self.write(patience, Const(i32, _PATIENCE))

    def agreement(self, nest: Sequence[Op]) -> Level:
        """Which threads must leave a loop together, lest a collective miss some."""
        if not self.levels_in_use:
            return Level.VARYING
        uniform = max(map(self.lanes.branch_level, nest))
        # A collective in the loop was proved uniform, even if the passes have since hidden why.
        uniform = min([uniform, *convergences(nest[-1].regions[0])])
        if not any(level >= uniform for level in self.levels_in_use):
            return Level.VARYING
        return uniform if Level.BLOCK in self.levels_in_use else max(uniform, Level.SUBGROUP)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op in self.waiting:
            self.report(together=False)
        return super().rewrite(op, operands)

    def inline(self, region: Region) -> list[Value]:
        yields = super().inline(region)
        if region in self.waiting_regions:
            self.report(together=False)
        if region in self.private_bodies:
            yields[0] = (self.read(self.is_sound) & yields[0]).value
        return yields

    def copy_loop(self, op: Op, bounds: Sequence[Value]) -> Sequence[Value]:
        if bounds and op in self.watched:
            start, stop, step = map(self.builder.term, bounds)
            stop = self.may_start(start, stop, self.watched[op]).select(stop, start)
            return super().copy_loop(op, [start.value, stop.value, step.value])
        if not (self.polls and op in self.watched):
            return super().copy_loop(op, bounds)
        builder, level = self.builder, self.watched[op]
        outer = Region([Value(x.dtype) for x in op.carried])
        with builder.inside(outer):
            has_more, *carried = self.for_a_while(op, outer.params, self.read(self.patience[level]))
            self.report(together=level <= Level.SUBGROUP)
            (goes_on,) = self.branch(has_more, lambda: [self.is_unharmed(level)], lambda: [FALSE])
            outer.yields = [goes_on, *carried]
        return builder.add_loop([], self.new(op.initial), outer)

    def may_start(self, start: Term, stop: Term, level: Level) -> Term:
        """Whether a counted loop is to run. Only a long one is worth a look at the latch."""
        if not self.polls:
            return self.read(self.is_sound)

        def look() -> Sequence[Value]:
            unreported = self.unreported
            self.report(together=level <= Level.SUBGROUP)
            self.unreported = unreported  # on the path that does not look
            return [self.is_unharmed(level)]

        is_long = (start < stop).select(stop - start, start - stop).cast(u64) > _LONG_RANGE
        return self.builder.term(self.branch(is_long.value, look, lambda: [TRUE])[0])

    def for_a_while(self, loop: Op, initial: Sequence[Value], trips: Term) -> Sequence[Value]:
        """Copy a loop, to run at most so often. Return whether it would go on, and its values."""
        builder = self.builder
        body = Region([Value(i32), Value(dtypes.bool), *(Value(x.dtype) for x in initial)])
        self.replacements.update(zip(loop.carried, body.params[2:], strict=True))
        with builder.inside(body):
            has_more, *following = self.inline(loop.regions[0])
            left = builder.term(body.params[0]) - 1
            body.yields = [(left.differs(0) & has_more).value, left.value, has_more, *following]
        return builder.add_loop([], [trips.value, FALSE, *initial], body)[1:]

    def ticket(self) -> tuple[Value, Value]:
        """Where in the latch this launch is marked as faulty, and with what."""
        ticket = (self.builder.term(self.launch) >> 32).cast(u32)
        return ((ticket % TICKETS).cast(i32) + 1).value, (ticket * 2 + 1).value

    def claim(self, site: Term) -> None:
        super().claim(site)
        if self.polls:
            self.builder.effect(ops.ATOMIC_STORE, *self.ticket(), array=self.latch, order="relaxed")

    def is_unharmed(self, level: Level) -> Value:
        """Look whether this launch is still free of faults."""
        builder, (position, mark) = self.builder, self.ticket()
        found = builder.value(ops.ATOMIC_LOAD, position, array=self.latch, order="relaxed")
        has_faulted = self.agreed(builder.term(found).equals(mark), level)
        # After a fault, any such loop looks again after a single iteration.
        self.write(self.patience[level], has_faulted.select(builder.term(Const(i32, 1)), _PATIENCE))
        return builder.value(ops.NOT, has_faulted.value)

    def agreed(self, seen: Term, level: Level) -> Term:
        """One answer for all the threads that `level` names."""
        builder = self.builder
        if level is Level.VARYING:
            return seen
        if level is Level.SUBGROUP:
            return builder.term(builder.value(ops.VOTE_ANY, seen.value))
        if level is not Level.BLOCK:
            return builder.term(builder.value(ops.BALLOT, seen.value, width=level.width)).differs(0)
        # An element of a shared array is borrowed, since there may be no room for another.
        shared = self.shared_word
        is_leader = builder.term(builder.value(ops.SUBGROUP_ID)).equals(0)
        is_leader &= builder.term(builder.value(ops.LANE_ID)).equals(0)
        builder.effect(ops.BLOCK_SYNC)
        kept, yes = self.read(shared), builder.term(Const(shared.dtype, 1))
        builder.effect(ops.BLOCK_SYNC)
        self.when(is_leader, lambda: self.write(shared, seen.select(yes, 0)))
        builder.effect(ops.BLOCK_SYNC)
        answer = self.read(shared).differs(0)
        builder.effect(ops.BLOCK_SYNC)
        self.when(is_leader, lambda: self.write(shared, kept))
        builder.effect(ops.BLOCK_SYNC)
        return answer

    @cached_property
    def shared_word(self) -> Array:
        # Copies may be arriving at any time in an array whose address has been taken.
        exposed = {op.attrs["array"] for op in self.function.body.walk() if op.kind is ops.ADDRESS}
        quiet = [array for array in self.function.arrays("shared") if array not in exposed]
        return quiet[0] if quiet else one_element("word", u32, "shared")
