"""Turning checks into code that tells the host of a fault, since a GPU cannot just stop.

A branch at each check would keep loads from overlapping. So a thread notes its first fault in
registers, and reports it only at a barrier, at the end, or around a loop that may be endless:

    before                              after
    %0: bool = check_index %i, %n       %0: bool = lt %unsigned_i, %unsigned_n
                                        %1: i32 = select %first_and_stray, 1, %site
                                        %2: i32 = select %first_and_stray, %i, %index
    ...                                 ...
    block_sync                          if %site_is_not_zero
                                          ... claim the latch, and write the record
                                        block_sync

`_core/faults.py` describes the latch and the record.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import (
    FALSE,
    TRUE,
    Array,
    Const,
    Function,
    Level,
    Op,
    Param,
    Region,
    Term,
    Value,
    ops,
)
from lanewise._compiler.ir.nodes import Space
from lanewise._compiler.passes.locals import promote_locals
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._compiler.proofs.termination import Termination
from lanewise._core.faults import TICKETS, FaultWord
from lanewise._core.targets import VECTOR_BYTES
from lanewise._dtypes import DType, i32, i64, u32, u64

_PATIENCE = 1024  # iterations of endless loops between two looks at the latch
_FIRST = Const(i32, 0)


def report_faults(function: Function) -> Function:
    if not function.target.is_gpu:
        return function
    checks = [op for op in function.body.walk() if op.kind in ops.CHECKS]
    return _Reporter(function, checks).finish() if checks else function


def _array(name: str, dtype: DType, space: Space) -> Array:
    address = Param(name, u64, VECTOR_BYTES) if space == "global" else None
    return Array(name, dtype, space, (Const(i64, int(address is None)),), address=address)


def _fixed_size(check: Op) -> Value | None:
    """The size in a check, if it is the same everywhere in the kernel."""
    size = check.operands[1]
    if (cast := size.made_by(ops.CAST)) and cast.operands[0].dtype is i64:
        size = cast.operands[0]
    return size if size.op is None else None


def _site_key(check: Op) -> Hashable:
    """Unrolled copies of a check share a site."""
    size = _fixed_size(check) if check.kind is ops.CHECK_INDEX else None
    return check.span, size, *check.attrs.items()


def _publishes(op: Op) -> bool:
    """Whether other subgroups may go on from here with what this thread has computed."""
    is_ordered = bool(op.accesses) and op.attrs.get("order", "relaxed") != "relaxed"
    return op.kind in (ops.BLOCK_SYNC, ops.FENCE) or (is_ordered and op.accesses[0].rule.writes)


def _convergences(region: Region) -> set[Level]:
    return {op.convergence for op in region.walk() if op.convergence is not None}


class _Reporter(Rewriter):
    def __init__(self, function: Function, checks: Sequence[Op]) -> None:
        super().__init__(function)
        firsts: dict[Hashable, tuple[int, Op]] = {}
        # Sites count from one, and zero means that a thread has nothing to report.
        self.numbers = {
            op: firsts.setdefault(_site_key(op), (len(firsts) + 1, op))[0] for op in checks
        }
        self.sites = [op for _, op in firsts.values()]
        self.unreported: set[int] = set()  # the sites that the notes may name at this point
        is_wide = any(op.operands[0].dtype is i64 for op in checks)
        self.site = _array("site", i32, "local")
        self.index, self.size = (_array(x, i64 if is_wide else i32, "local") for x in "in")
        self.patience = {level: _array("patience", i32, "local") for level in Level}
        self.latch = _array("faults.latch", u32, "global")
        self.record = _array("faults.record", i64, "global")
        self.launch = Param("faults.launch", i64)
        self.enclosing: list[Op] = []

    def finish(self) -> Function:
        for patience in self.patience.values():
            self.write(patience, Const(i32, _PATIENCE))
        self.inline(self.function.body)
        self.report(together=True)
        addresses = [x.address for x in (self.latch, self.record) if x.address]
        params = [*self.function.params, *addresses, self.launch]
        body = self.builder.region
        return promote_locals(replace(self.function, body=body, params=params, checks=self.sites))

    @cached_property
    def levels_in_use(self) -> set[Level]:
        return _convergences(self.function.body)

    def read(self, array: Array) -> Term:
        return self.builder.term(self.builder.value(ops.LOAD, _FIRST, array=array, count=1))

    def write(self, array: Array, value: Term | Value, position: int = 0) -> None:
        stored = self.builder.cast(value.value if isinstance(value, Term) else value, array.dtype)
        self.builder.effect(ops.STORE, Const(i32, position), stored, array=array, count=1)

    def when(self, condition: Term, body: Callable[[], object]) -> None:
        def then() -> Sequence[Value]:
            body()
            return ()

        self.branch(condition.value, then, tuple)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind in ops.CHECKS:
            return self.note(op, [*map(self.builder.term, operands)])
        if not op.regions:
            if _publishes(op):
                self.report(together=op.kind is ops.BLOCK_SYNC)
            return super().rewrite(op, operands)
        inside = [*Region(ops=[op]).walk()] if op.kind is ops.LOOP else []
        if op in self.waiting or any(map(_publishes, inside)):
            self.report(together=False)
        if op not in self.waiting:
            self.unreported |= {self.numbers[x] for x in inside if x in self.numbers}
        self.enclosing.append(op)
        results = super().rewrite(op, operands)
        self.enclosing.pop()
        return results

    def inline(self, region: Region) -> list[Value]:
        """A region may be skipped, so what was unreported before it may be so after it."""
        before = set(self.unreported)
        yields = super().inline(region)
        owner = self.enclosing[-1] if self.enclosing else None
        if owner in self.waiting:
            self.report(together=False)
        self.unreported |= before
        if owner in self.watched_loops:
            goes_on = self.builder.value(ops.NOT, self.gives_up(self.agreement()))
            yields[0] = self.builder.value(ops.AND, yields[0], goes_on)
        return yields

    def note(self, check: Op, operands: Sequence[Term]) -> Sequence[Value]:
        """Keep a failed check's site and index, unless an earlier one has failed."""
        builder, number = self.builder, self.numbers[check]
        notes = {self.site: builder.term(Const(i32, number))}
        if check.kind is ops.ASSERT:
            (passed,) = operands
        else:
            index, size = operands
            notes[self.index] = index
            if _fixed_size(check) is None:
                notes[self.size] = size
            if spare := check.attrs.get("count", 1) - 1:
                size = builder.term(builder.value(ops.MAX, size.value, size.operand(spare))) - spare
            magnitude = dtypes.unsigned(index.value.dtype.bits)  # a negative index becomes huge
            passed = index.cast(magnitude) < size.cast(magnitude)
        is_first = self.read(self.site).equals(0) & builder.value(ops.NOT, passed.value)
        for array, value in notes.items():
            self.write(array, is_first.select(value.cast(array.dtype), self.read(array)))
        self.unreported.add(number)
        return [passed.value] * len(check.results)

    def report(self, together: bool) -> None:
        """Report a noted fault, and forget it. With `together`, whole subgroups are here."""
        if not self.unreported:
            return
        builder, site = self.builder, self.read(self.site)
        if together and self.levels_in_use - {Level.BLOCK} and len(self.unreported) > 1:
            # A shuffle may have spread a stray read's zero, so the earliest site goes first.
            def in_turn() -> None:
                body = Region([Value(i32)])
                with builder.inside(body):
                    self.when(site.equals(body.params[0]), lambda: self.claim(site))
                    builder.effect(ops.SUBGROUP_SYNC)
                    body.yields = [TRUE]
                turns = (min(self.unreported), len(self.sites) + 1, 1)
                builder.add_loop([Const(i32, x) for x in turns], [], body)

            self.when(builder.term(builder.value(ops.VOTE_ANY, site.differs(0).value)), in_turn)
        else:
            self.when(site.differs(0), lambda: self.claim(site))
        for array in (self.site, self.index, self.size):
            self.write(array, Const(array.dtype, 0))
        self.unreported = set()

    def ticket(self) -> tuple[Value, Value]:
        """Where in the latch this launch is marked as faulty, and with what."""
        ticket = (self.builder.term(self.launch) >> 32).cast(u32)
        return ((ticket % TICKETS).cast(i32) + 1).value, (ticket * 2 + 1).value

    def claim(self, site: Term) -> None:
        builder, latch = self.builder, self.latch
        if self.watched_loops:
            builder.effect(ops.ATOMIC_STORE, *self.ticket(), array=latch, order="relaxed")
        one = Const(u32, 1)
        earlier = builder.value(
            ops.ATOMIC, _FIRST, one, array=latch, op="exchange", order="relaxed"
        )

        def write_record() -> None:
            size = self.read(self.size).cast(i64)
            for number in sorted(self.unreported):
                check = self.sites[number - 1]
                if check.kind is ops.CHECK_INDEX and (fixed := _fixed_size(check)):
                    size = site.equals(number).select(builder.term(fixed).cast(i64), size)
            self.write(self.record, builder.term(self.launch) & 0xFFFFFFFF, FaultWord.KERNEL)
            self.write(self.record, site - 1, FaultWord.SITE)
            self.write(self.record, self.read(self.index), FaultWord.INDEX)
            self.write(self.record, size, FaultWord.SIZE)
            for axis in range(3):
                block = builder.value(ops.BLOCK_ID, axis=axis)
                self.write(self.record, block, FaultWord.BLOCK_X + axis)

        self.when(builder.term(earlier).equals(0), write_record)

    # Loops that a fault could make endless

    @cached_property
    def watched_loops(self) -> set[Op]:
        """The library's own loops end for any values, and so do those that are proved to."""
        loops = [
            op
            for op in self.function.body.walk()
            if op.kind is ops.LOOP and not op.bounds and not (op.span and op.span.in_library)
        ]
        termination = Termination(self.function) if loops else None
        return {loop for loop in loops if termination and not termination.ends(loop)}

    @cached_property
    def waiting(self) -> set[Op]:
        """Those loops and all around them. A lane must not sit one out with a fault unreported."""
        found = set(self.watched_loops)
        for op in reversed([*self.function.body.walk()]) if found else ():
            if any(not found.isdisjoint(region.ops) for region in op.regions):
                found.add(op)
        return found

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.function)

    def agreement(self) -> Level:
        """Which threads must leave the present loop together, lest a collective miss some."""
        uniform = max(map(self.lanes.branch_level, self.enclosing))
        # A collective in the loop was proved uniform, even if the passes have since hidden why.
        uniform = min([uniform, *_convergences(self.enclosing[-1].regions[0])])
        if not any(level >= uniform for level in self.levels_in_use):
            return Level.VARYING
        return uniform if Level.BLOCK in self.levels_in_use else max(uniform, Level.SUBGROUP)

    def gives_up(self, level: Level) -> Value:
        """Count an iteration, and now and then look whether this launch has faulted."""
        builder, patience = self.builder, self.patience[level]
        left = self.read(patience) - 1
        self.write(patience, left)

        def look() -> Sequence[Value]:
            position, mark = self.ticket()
            found = builder.value(ops.ATOMIC_LOAD, position, array=self.latch, order="relaxed")
            faulted = self.agreed(builder.term(found).equals(mark), level)
            # After a fault, every later iteration of any such loop looks again at once.
            self.write(patience, faulted.select(builder.term(Const(i32, 1)), _PATIENCE))
            return [faulted.value]

        return self.branch(left.equals(0).value, look, lambda: [FALSE])[0]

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
        return next(iter(self.function.arrays("shared")), None) or _array("word", u32, "shared")
