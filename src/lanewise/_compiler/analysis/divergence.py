"""Refusing collectives that some threads of a group, subgroup or block might not reach.

A branch on a broadcast is refused too, unless the lanes are known to name the same source.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache

from lanewise._compiler.analysis.lanes import Lanes
from lanewise._compiler.analysis.liveness import deciders, sources
from lanewise._compiler.ir import Function, Level, Op, Region, Value, ops
from lanewise._core.errors import CompileError, Span


def check_convergence(function: Function) -> None:
    """Raise a `CompileError` at the first collective that may not be reached by all its threads."""
    if any(op.kind.convergence is not None for op in function.body.walk()):
        check = _ConvergenceCheck(function)
        check.check_broadcasts()
        check.check(function.body, ())


def _is_users(op: Op) -> bool:
    return op.span is not None and not op.span.in_library


def _needs(collective: Op) -> Level:
    assert collective.convergence is not None
    return collective.convergence


def _called_name(span: Span | None) -> str:
    """The library function that the user called to get to `span`."""
    while span is not None and span.in_library and span.caller and span.caller.in_library:
        span = span.caller
    return f"`{span.function}`" if span is not None and span.in_library else "this call"


class _ConvergenceCheck:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.lanes = Lanes(function, specialised=False)
        self.branch_level = cache(self.lanes.branch_level)

    def check_broadcasts(self) -> None:
        """Refuse a branch of the user's that depends on a broadcast from a lane that may vary."""
        operations = list(self.function.body.walk())
        doubtful = {
            op
            for op in operations
            if op.kind is ops.BROADCAST and self.lanes[op.operands[1]].level > _needs(op)
        }
        if not doubtful:
            return
        seen: set[Value] = set()
        for branch in (op for op in operations if op.regions and _is_users(op)):
            for op in self._causes(branch, Level.SUBGROUP, seen):
                if op in doubtful:
                    assert branch.span is not None
                    raise CompileError(
                        f"`broadcast` needs the same lane across the {_needs(op).noun}, but this "
                        "one may differ between threads",
                        "use `subgroup.shuffle`, which takes a different lane for each; or, if "
                        "they all agree, wrap the lane in `lw.assume_uniform(...)`",
                        op.span,
                        [("Its result decides which way threads go here:", branch.span)],
                    )

    def check(self, region: Region, enclosing: tuple[Op, ...]) -> None:
        for op in region.ops:
            for nested in op.regions:
                self.check(nested, (*enclosing, op))
            needed = op.convergence
            if needed is None:
                continue
            if needed is not Level.BLOCK:
                self._require_whole_subgroups(op)
            for construct in enclosing:
                if self.branch_level(construct) > needed:
                    together = max(map(self.branch_level, enclosing))
                    raise self._divergence(op, construct, together)
            if op.kind is ops.TOGETHER:
                self._require_agreement(op, needed)

    def _require_agreement(self, op: Op, needed: Level) -> None:
        if any(self.lanes[operand].level > needed for operand in op.operands):
            raise CompileError(
                f"{op.attrs['message']} must be the same across the {needed.noun}, but may differ "
                "between threads",
                "compute it from uniform values; or, if the threads do agree, wrap what it depends "
                "on in `lw.assume_uniform(...)`",
                op.span,
            )

    def _require_whole_subgroups(self, op: Op) -> None:
        threads, lanes = self.function.threads, self.function.target.subgroup_size
        if threads % lanes:
            raise CompileError(
                f"{_called_name(op.span)} needs whole subgroups, but a block of {threads} threads "
                f"is not a multiple of the subgroup size, {lanes}",
                f"launch {self.function.subgroups * lanes} threads per block, and give the spare "
                "ones a neutral value",
                op.span,
            )

    def _divergence(self, op: Op, construct: Op, together: Level) -> CompileError:
        needed = _needs(op)
        branch, source = self._blame(construct, needed)
        group, module = needed.noun, "block" if needed is Level.BLOCK else "subgroup"
        notes = []
        if branch.span is not None:
            notes.append((f"Threads of a {group} may part ways here:", branch.span))
            if source.span and source.span.user_frame().line != branch.span.user_frame().line:
                notes.append(("because this differs between them:", source.span))
        fix = "move it out of the branch and give idle threads a neutral value"
        if self._is_users_shuffle(source):
            fix = (
                f"a shuffle's result is taken to differ between lanes, so use `{module}.reduce` or "
                f"`{module}.broadcast`, whose results do not"
            )
        elif needed is not Level.BLOCK and together is not Level.VARYING:
            width = together.width
            fix = f"groups of {width} lanes stay together here, so pass `width={width}`; or {fix}"
        return CompileError(
            f"every thread of a {group} must reach {_called_name(op.span)} together, but it is "
            "under control flow that may diverge",
            f"{fix}; or, if the condition is the same across the {group}, wrap it in "
            "`lw.assume_uniform(...)`",
            op.span,
            notes,
        )

    def _causes(self, construct: Op, needed: Level, seen: set[Value]) -> Iterator[Op]:
        """The operations through which threads come to disagree at `construct`, nearest first."""
        pending = deque(self._deciders(construct, needed))
        while pending:
            value = pending.popleft()
            if value.op is None or value in seen or self.lanes[value].level <= needed:
                continue
            seen.add(value)
            yield value.op
            if value.op.regions:
                pending += self._deciders(value.op, needed)
            if value.op.kind.level is None:
                pending += sources(value)

    def _deciders(self, construct: Op, needed: Level) -> Sequence[Value]:
        """Bounds that differ between threads are not to blame if their ranges are equally long."""
        if construct.kind is ops.LOOP and self.lanes.trips_level(construct) <= needed:
            return construct.regions[0].yields[:1]
        return deciders(construct)

    def _blame(self, construct: Op, needed: Level) -> tuple[Op, Op]:
        """The branch that the user wrote, and the operation where its condition first varies."""
        candidates = construct, *self._causes(construct, needed, set())
        branch = next((op for op in candidates if self._splits_threads(op, needed)), construct)
        causes = list(self._causes(branch, needed, set()))
        # A butterfly's input varies too, but it is the shuffles that the user expects to mend that.
        origins = *filter(self._is_users_shuffle, causes), *filter(self._is_origin, causes)
        return branch, (*origins, *causes[-1:], branch)[0]

    def _is_users_shuffle(self, op: Op) -> bool:
        return op.kind in ops.SHUFFLES and op.kind is not ops.BROADCAST and _is_users(op)

    def _is_origin(self, op: Op) -> bool:
        """Whether threads get different results from `op`, whatever its operands are."""
        return not op.regions and (op.kind.level is not None or not op.operands)

    def _splits_threads(self, op: Op, needed: Level) -> bool:
        """Whether `op` is an `if` or a `for` of the user's at which those threads may part."""
        if op.kind is ops.IF and not op.attrs["implicit"]:
            return self.branch_level(op) > needed
        return op.kind is ops.LOOP and self.lanes.trips_level(op) > needed
