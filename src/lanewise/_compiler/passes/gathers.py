"""Making one test for a batch of checked loads, and issuing them together when it passes.

Noting a fault takes several instructions for each check. Besides, in a long body with no branch,
NVIDIA's assembler puts loads off until others have been used, and the thread waits for memory again
and again. One branch mends both: the notes are on its cold side, and no load moves past its end.

    before                                        after
    %0: bool = check_index %i, %n                 %0: bool = lt %unsigned_i, %unsigned_n
    %1: f32 = load %i, %0 @x guarded=True         %1: bool = lt %unsigned_j, %unsigned_n
    %2: bool = check_index %j, %n                 %2: bool = and %0, %1
    %3: f32 = load %j, %2 @x guarded=True         %3: f32, %4: f32 = if %2
    ...                                             %5: f32 = load %i @x
                                                    %6: f32 = load %j @x
                                                    yield %5, %6
                                                  else
                                                    %7: bool = check_index %i, %n
                                                    %8: bool = check_index %j, %n
                                                    yield 0.0, 0.0

Lanes part at the branch only when one has a fault, so it needs no vote. That lane gets zeros for
the whole batch: loading the others would keep each index in a register beside the loaded values.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial, reduce

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Const, Effect, Function, Level, Op, Region, Value, ops
from lanewise._compiler.passes.reports.notes import is_within
from lanewise._compiler.passes.rewriter import Rewriter

_FEWEST_WORDS = 17  # with fewer, a branch would only keep a short loop from being unrolled
_MOST_WORDS = 64
_REGISTERS_PER_BLOCK = 1 << 16
_CONVERSIONS = (ops.CAST, ops.BITCAST)


def batch_checked_loads(function: Function) -> Function:
    if _words([*filter(_is_checked_load, function.body.walk())]) < _FEWEST_WORDS:
        return function
    return _Batcher(function).run()


def _fails_only_by_a_fault(guard: Value) -> bool:
    if both := guard.made_by(ops.AND):
        return all(map(_fails_only_by_a_fault, both.operands))
    return guard.made_by(ops.CHECK_INDEX) is not None


def _is_checked_load(op: Op) -> bool:
    """The loads of a loop's backup copy do not count, since it seldom runs."""
    if op.kind is not ops.LOAD or op.guard is None or op.attrs.get("backup"):
        return False
    return op.access.array.space == "global" and _fails_only_by_a_fault(op.guard)


def _words(loads: Sequence[Op]) -> int:
    """The registers that these loads fill."""
    return sum(max(op.access.count * op.access.array.dtype.itemsize // 4, 1) for op in loads)


def _can_precede_loads(op: Op) -> bool:
    is_pure = op.kind.effect is Effect.NONE and not op.regions and op.convergence is None
    return is_pure or op.kind in (ops.LOAD, ops.CHECK_INDEX)


class _Batcher(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        # A batch's values are all live at once, so they may take half of a thread's registers.
        fitting = _REGISTERS_PER_BLOCK // function.threads
        self.most_words = min(_MOST_WORDS, fitting // 2, (function.max_registers or fitting) // 2)

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.function)

    def can_join(self, op: Op) -> bool:
        """A value that threads share would no longer be known to be shared after the branch."""
        return _is_checked_load(op) and self.lanes[op.results[0]].level is Level.VARYING

    def runs(self, region: Region) -> Iterator[tuple[list[Op], list[Op]]]:
        """The region in runs, each with its batch: loads that the run at most converts."""
        run: list[Op] = []
        loads: list[Op] = []
        loaded: set[Value] = set()
        for op in region.ops:
            joins, is_late = self.can_join(op), not loaded.isdisjoint(op.operands)
            is_full = joins and _words([*loads, op]) > self.most_words
            if is_full or not _can_precede_loads(op) or (is_late and op.kind not in _CONVERSIONS):
                yield run, loads
                run, loads, loaded, is_late = [], [], set(), False
            if not _can_precede_loads(op):
                yield [op], []
                continue
            run.append(op)
            if joins:
                loads.append(op)
            if joins or is_late:
                loaded.update(op.results)
        yield run, loads

    def inline(self, region: Region) -> list[Value]:
        for run, loads in self.runs(region):
            end = run.index(loads[-1]) + 1 if _words(loads) >= _FEWEST_WORDS else 0
            if end:
                self.batch(run[:end], loads)
            super().inline(Region(ops=run[end:]))
        return self.new(region.yields)

    def batch(self, run: Sequence[Op], loads: Sequence[Op]) -> None:
        """Emit what the loads need, then the branch, and then the conversions of their values."""
        builder, checks, conversions = self.builder, [], []
        results = [result for op in loads for result in op.results]
        loaded = set(results)
        for op in run:
            if op.kind is ops.CHECK_INDEX:
                checks.append(op)
                passed = is_within(builder, op, *map(builder.term, self.new(op.operands)))
                self.replacements[op.results[0]] = passed.value
            elif not loaded.isdisjoint(op.operands):
                conversions.append(op)
                loaded.update(op.results)
            elif op not in loads:
                super().inline(Region(ops=[op]))

        def load_all() -> Sequence[Value]:
            values: list[Value] = []
            for op in loads:
                attrs = op.attrs.copy()
                del attrs["guarded"]
                values += builder.emit(ops.LOAD, self.new(op.operands[:-1]), attrs)
            return values

        def note_fault() -> Sequence[Value]:
            for op in checks:
                builder.span = op.span
                builder.emit(op.kind, self.new(op.operands), op.attrs)
            return [Const(x.dtype, 0) for x in results]

        tests = self.new([*(op.results[0] for op in checks), *(op.operands[-1] for op in loads)])
        all_pass = reduce(partial(builder.value, ops.AND), dict.fromkeys(tests))
        values = self.branch(all_pass, load_all, note_fault)
        self.replacements.update(zip(results, values, strict=True))
        super().inline(Region(ops=conversions))
