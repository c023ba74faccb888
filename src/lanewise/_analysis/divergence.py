"""Refusing collectives that some threads of a subgroup or block might not reach."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise._analysis.lanes import Lanes
from lanewise._analysis.liveness import deciders, sources
from lanewise._errors import CompileError, Span
from lanewise._ir import Function, Level, Op, Region, Value, ops


def check_convergence(function: Function) -> None:
    if any(op.kind.convergence is not None for op in function.body.walk()):
        _Checker(function).check(function.body, ())


def _called_name(span: Span | None) -> str:
    """The library function that the user called to get to `span`."""
    while span is not None and span.in_library and span.caller and span.caller.in_library:
        span = span.caller
    return f"`{span.function}`" if span is not None and span.in_library else "this call"


class _Checker:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.lanes = Lanes(function, specialised=False)

    def check(self, region: Region, enclosing: tuple[Op, ...]) -> None:
        for op in region.ops:
            for nested in op.regions:
                self.check(nested, (*enclosing, op))
            needed = op.kind.convergence
            if needed is None:
                continue
            if needed is Level.SUBGROUP:
                self._require_whole_subgroups(op)
            for construct in enclosing:
                if self._too_weak(deciders(construct), needed) is not None:
                    raise self._divergence(op, construct, needed)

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

    def _too_weak(self, values: Iterable[Value], needed: Level) -> Value | None:
        return next((value for value in values if self.lanes[value].level > needed), None)

    def _divergence(self, op: Op, construct: Op, needed: Level) -> CompileError:
        branch, source = self._blame(construct, needed)
        group = "subgroup" if needed is Level.SUBGROUP else "block"
        notes = []
        if branch.span is not None:
            notes.append((f"Threads of a {group} may part ways here:", branch.span))
            if source.span and source.span.user_frame().line != branch.span.user_frame().line:
                notes.append(("because this differs between them:", source.span))
        return CompileError(
            f"every thread of a {group} must reach {_called_name(op.span)} together, but it is "
            "under control flow that may diverge",
            "move it out of the branch and give idle threads a neutral value; or, if the condition "
            f"is the same across the {group}, wrap it in `lw.assume_uniform(...)`",
            op.span,
            notes,
        )

    def _blame(self, construct: Op, needed: Level) -> tuple[Op, Op]:
        """The branch that the user wrote, and the operation where its condition first varies."""
        branch = construct if self._splits_threads(construct, needed) else None
        source, seen = construct, set()
        value = self._too_weak(deciders(construct), needed)
        while value is not None and value.op is not None and value not in seen:
            seen.add(value)
            source = value.op
            decider = self._too_weak(deciders(source), needed) if source.regions else None
            if branch is None and self._splits_threads(source, needed):
                branch = source
            inputs = () if source.kind.level is not None else sources(value)
            value = decider or self._too_weak(inputs, needed)
        return branch or construct, source

    def _splits_threads(self, op: Op, needed: Level) -> bool:
        """Whether `op` is an `if` or a `for` of the user's, and too weak a one."""
        if op.kind is ops.IF and not op.attrs["implicit"]:
            return self._too_weak(op.operands, needed) is not None
        return op.kind is ops.LOOP and self._too_weak(op.bounds, needed) is not None
