"""Running one batch of blocks.

All its threads move through the program together, under masks. That would hang if some of them
waited in a loop for others, so a waiting loop splits the subgroups inside it off as a *strand* with
its own position. Strands take turns, and join again at a block's barrier.

A CPU runs each subgroup as far as the next barrier before it starts another, and so may a Vulkan
device. For those, each subgroup of a kernel that may wait is a strand, and none gives up its turn.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from lanewise._checker.batch import EVERYBODY, NOBODY, Batch, Selection
from lanewise._checker.contracts import Contracts
from lanewise._checker.faults import span_of
from lanewise._checker.listing import Listing, Step
from lanewise._checker.memory import WatchedMemory
from lanewise._checker.operations import Operations
from lanewise._checker.wraps import Marks, Wraps
from lanewise._compiler.ir import Const, Level, Op, Region, Table, Undef, Value, ops
from lanewise._core.errors import LaunchError

# A loop is tested for having stalled once in so many iterations.
_STALL_INTERVAL = 16


@dataclass
class _Strand:
    """Some subgroups that are at one place in the listing, and the values that they hold."""

    position: int
    members: Table  # whole subgroups
    # A counted loop is a key too, for the number of iterations that each thread has left.
    values: dict[Value | Op, Table]
    masks: dict[Region, Table]  # who is in each region
    # For each loop: the iterations begun, and `WatchedMemory.changes` when the last began.
    rounds: dict[Op, tuple[int, int]]
    marks: Marks = field(default_factory=Marks)

    def get(self, value: Value) -> Table:
        return value.scalar if isinstance(value, Const) else self.values[value]

    def part(self, members: Table) -> _Strand:
        """A copy of this strand that has only these of its members."""
        masks = {region: mask & members for region, mask in self.masks.items()}
        members = self.members & members
        values, rounds = dict(self.values), dict(self.rounds)
        return _Strand(self.position, members, values, masks, rounds, Marks(self.marks))

    def absorb(self, other: _Strand) -> None:
        """Take in the members of a strand that has reached the same place."""
        for key, theirs in other.values.items():
            ours = self.values.setdefault(key, theirs)
            if ours is not theirs:
                self.values[key] = np.where(other.members, theirs, ours)
        for region, mask in other.masks.items():
            self.masks[region] = self.masks.get(region, NOBODY) | mask
        self.marks.absorb(other.marks, other.members)
        self.members = self.members | other.members


def _narrow(mask: Table, condition: Table) -> Table:
    """`mask & condition`: `mask` itself if no thread drops out, and `NOBODY` if all do."""
    if not (mask.ndim or condition.ndim):
        return mask if mask and condition else NOBODY
    kept = mask & condition
    if not np.count_nonzero(kept):
        return NOBODY
    return kept if np.count_nonzero(mask != kept) else mask


def _trips(start: Table, stop: Table, step: Table) -> Table:
    """`len(range(start, stop, step))`, without overflow; 0 for a step of zero."""
    unsigned = f"u{start.dtype.itemsize}"
    distance = np.where(step > 0, stop - start, start - stop).astype(unsigned)
    runs = np.where(step > 0, start < stop, (step < 0) & (start > stop))
    return np.where(runs, (distance - 1) // np.abs(step).astype(unsigned) + 1, 0)


class Interpreter:
    """Runs a listing for one batch. A method `on_<action>` returns true if its strand pauses."""

    def __init__(
        self,
        listing: Listing,
        batch: Batch,
        memory: WatchedMemory,
        max_steps: int,
        pulse: Callable[[], None],
    ) -> None:
        self.listing, self.batch, self.memory = listing, batch, memory
        self.operations = Operations(listing.function, batch, memory)
        self.contracts = Contracts(batch, memory.faults)
        self.max_steps, self.pulse = max_steps, pulse
        counters = batch.shape[0], batch.shape[1] if listing.runs_in_turn else 1, 1
        self.steps_taken = np.zeros(counters, np.int64)
        self.open_ended: dict[Op | None, bool] = {None: False}  # which loops count their steps
        self.f64_counts = Counter[Op]()  # how many threads have run each
        self.ready: deque[_Strand] = deque()
        self.at_barriers: dict[int, _Strand] = {}

    @np.errstate(all="ignore")
    def run(self, arguments: Mapping[Value | Op, Table]) -> None:
        self.memory.begin(self.batch)
        masks = {self.listing.function.body: self.batch.everyone}
        self.ready.append(_Strand(0, EVERYBODY, dict(arguments), masks, {}))
        self.wraps = Wraps(self.batch, self.memory.faults, self.ready[0].get)
        steps = self.listing.steps
        while self.ready or self.at_barriers:
            # With nothing else left to run, those at a barrier wait for threads that never come.
            strand = self.ready.popleft() if self.ready else self.pass_barrier()
            strand = self.first_in_turn(strand) if self.listing.runs_in_turn else strand
            paused = False
            while not paused and strand.position < len(steps):
                step = steps[strand.position]
                strand.position += 1
                paused = bool(getattr(self, f"on_{step.action}")(strand, step))

    # Operations

    def on_run(self, strand: _Strand, step: Step) -> bool:
        op, mask = step.op, strand.masks[step.region]
        if op.kind is ops.BLOCK_SYNC and strand.members is not EVERYBODY:
            return self.wait_at_barrier(strand)
        operands = [*map(strand.get, op.operands)]
        if watched := not self.memory.is_rehearsal:
            self.contracts.check(op, operands, mask)
        results = self.operations.run(op, operands, mask)
        strand.values.update(zip(op.results, results, strict=True))
        if watched:
            self.wraps.observe(op, operands, results, mask, strand.marks)
            if op in self.listing.f64_arithmetic:
                self.f64_counts[op] += int(np.count_nonzero(self.batch.spread(mask)))
        return False

    # Branches

    def enter(self, strand: _Strand, step: Step, region: Region, mask: Table) -> None:
        strand.masks[region] = mask
        if mask is NOBODY:
            strand.position = step.jump

    def on_enter_if(self, strand: _Strand, step: Step) -> None:
        mask = _narrow(strand.masks[step.region], strand.get(step.op.operands[0]))
        self.enter(strand, step, step.op.regions[0], mask)

    def on_leave_then(self, strand: _Strand, step: Step) -> None:
        mask = _narrow(strand.masks[step.region], ~strand.get(step.op.operands[0]))
        self.enter(strand, step, step.op.regions[1], mask)

    def on_leave_else(self, strand: _Strand, step: Step) -> None:
        op = step.op
        entered = [arm for arm in op.regions if strand.masks[arm].any()] if op.results else []
        for slot, result in enumerate(op.results):
            yielded = [arm.yields[slot] for arm in entered]
            tables = [strand.get(value) for value in yielded if not isinstance(value, Undef)]
            if len(tables) == 2:
                tables = [np.where(strand.get(op.operands[0]), *tables)]
            strand.values[result] = tables[0] if tables else result.dtype.numpy.type(0)
        strand.marks.choose(op.results, strand.get(op.operands[0]), *(x.yields for x in op.regions))

    # Loops

    def on_enter_loop(self, strand: _Strand, step: Step) -> None:
        op, body = step.op, step.op.regions[0]
        strand.masks[body], strand.rounds[op] = strand.masks[step.region], (0, 0)
        strand.values.update(zip(op.carried, [*map(strand.get, op.initial)], strict=True))
        strand.marks.move(op.carried, op.initial)
        for bound in op.bounds:
            self.wraps.use(bound, strand.masks[body], strand.marks)
        self.open_ended[op] = not op.bounds or self.open_ended[self.listing.loops[op].outer]
        if op.bounds:
            start, stop, stride = map(strand.get, op.bounds)
            self.contracts.zero_step(op, stride, strand.masks[body])
            strand.values[body.params[0]], strand.values[op] = start, _trips(start, stop, stride)
            too_long = strand.masks[body] & (strand.values[op] > self.max_steps)
            self.open_ended[op] |= bool(too_long.any())

    def on_test(self, strand: _Strand, step: Step) -> None:
        op, body = step.op, step.op.regions[0]
        running = _narrow(strand.masks[body], strand.values[op] != 0 if op.bounds else EVERYBODY)
        self.enter(strand, step, body, running)
        if running is NOBODY:
            strand.values.update(zip(op.results, [*map(strand.get, op.carried)], strict=True))
            strand.marks.move(op.results, op.carried)
            return
        strand.rounds[op] = strand.rounds[op][0] + 1, self.memory.changes
        if not self.open_ended[op]:
            return
        together = 2 if self.listing.runs_in_turn else (1, 2)
        counted = running.any(axis=together, keepdims=True) if running.ndim else 1
        self.steps_taken += counted * self.listing.loops[op].steps
        if self.steps_taken.max() > self.max_steps:
            raise self.endless(
                op,
                running & (self.steps_taken > self.max_steps),
                f"is still in this loop after its block has taken {self.max_steps:,} steps",
                "if the kernel does end, raise `max_steps` or check a smaller input",
            )

    def on_repeat(self, strand: _Strand, step: Step) -> bool:
        op, body = step.op, step.op.regions[0]
        running, before = strand.masks[body], [*map(strand.get, op.carried)]
        proceed, *after = map(strand.get, body.yields)
        if running is not strand.masks[step.region]:  # those that have left keep their values
            pairs = zip(after, before, strict=True)
            after = [new if new is old else np.where(running, new, old) for new, old in pairs]
        strand.values.update(zip(op.carried, after, strict=True))
        strand.marks.choose(op.carried, running, body.yields[1:], op.carried)
        if op.bounds:
            strand.values[body.params[0]] = strand.get(body.params[0]) + strand.get(op.bounds[2])
            strand.values[op] = strand.values[op] - 1
        strand.masks[body] = staying = _narrow(running, proceed)
        strand.position = step.jump
        rounds, changes = strand.rounds[op]
        self.pulse()
        stalled = (
            rounds % _STALL_INTERVAL == 0
            and not op.bounds
            and staying is running
            and changes == self.memory.changes
            and all(map(_same, before, after))
        )
        waits = stalled or (self.listing.loops[op].may_wait and staying is not NOBODY)
        return waits and self.let_others_run(strand, op, staying, stalled)

    # Scheduling

    def first_in_turn(self, strand: _Strand) -> _Strand:
        """The first subgroup of `strand`. The others are to run next."""
        subgroups = np.arange(self.batch.shape[1]).reshape(1, -1, 1)
        members = self.batch.spread(strand.members).any(axis=(0, 2))
        first = subgroups == members.argmax()
        if members.sum() > 1:
            self.ready.appendleft(strand.part(~first))
        return strand.part(first) if subgroups.size > 1 else strand

    def let_others_run(self, strand: _Strand, loop: Op, waiting: Table, stalled: bool) -> bool:
        """Pause the subgroups that are `waiting` in a loop, if any other can run instead."""
        inside = self.batch.any_in_group(waiting, Level.SUBGROUP)
        if (strand.members & ~inside).any():
            self.ready += strand.part(~inside), strand.part(inside)
        elif self.ready and not self.listing.runs_in_turn:
            self.ready.append(strand)
        elif stalled:
            raise self.endless(
                loop, waiting, "can never leave this loop: its iterations change nothing"
            )
        else:
            return False
        return True

    def wait_at_barrier(self, strand: _Strand) -> bool:
        """Hold `strand` until the rest of its blocks arrive."""
        position = strand.position
        if position in self.at_barriers:
            strand.absorb(self.at_barriers.pop(position))
        region = self.listing.steps[position - 1].region
        reached = self.batch.any_in_group(strand.masks[region], Level.BLOCK)
        held = reached & self.batch.any_in_group(~strand.members, Level.BLOCK)
        if held.any():
            self.at_barriers[position] = strand.part(held)
            strand = strand.part(~held)
        if strand.members.all():
            strand.members = EVERYBODY
        if strand.members.any():
            self.ready.appendleft(self.pass_barrier(strand))
        return True

    def pass_barrier(self, strand: _Strand | None = None) -> _Strand:
        """Let a strand through its barrier. With none given, take one that is held at any."""
        strand = strand or self.at_barriers.popitem()[1]
        step = self.listing.steps[strand.position - 1]
        self.contracts.check(step.op, (), strand.masks[step.region])
        self.operations.run(step.op, (), strand.masks[step.region])
        return strand

    def endless(self, loop: Op, stuck: Table, cause: str, fix: str = "") -> LaunchError:
        """The error for threads that are `stuck` in a loop."""
        target = self.listing.function.target
        if self.listing.runs_in_turn:
            fix += "; " * bool(fix) + (
                f"on {target.name}, a subgroup may not start until the one before it has reached a "
                "barrier, so use `block.sync()` to wait for a thread of the same block"
            )
        fix = fix or (
            "a thread may wait for an earlier block or for another subgroup, but not for a later "
            "block or for a lane of its own subgroup"
        )
        thread = self.batch.name(Selection(self.batch, stuck).threads[0])
        earlier = "".join(f"\n\nFound before that, {x}" for x in self.memory.faults.findings)
        return LaunchError(
            f"`{self.listing.function.name}` does not end: {thread} {cause}\n"
            f"{span_of(loop).render()}\nFix: make sure that the loop's condition changes; {fix}"
            f"{earlier}"
        )


def _same(a: Table, b: Table) -> bool:
    """Whether two tables are equal on every thread, counting two NaNs as equal."""
    return a is b or bool(((a == b) | ((a != a) & (b != b))).all())
