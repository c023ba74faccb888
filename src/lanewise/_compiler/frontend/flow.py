"""Branches, and the early exits that the IR does not have.

Lowering a statement gives a `Flow`: for each way of leaving it, the threads that leave that way
and the variables that they take along. Later statements run under an `if` on the threads that
are left, so `break`, `continue` and `return` become data.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from lanewise._compiler.frontend import meetings
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.captures import fingerprint
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.meetings import NumberType
from lanewise._compiler.frontend.values import (
    PythonNumber,
    Unusable,
    describe,
    is_number,
    map_leaves,
    rebuilt,
)
from lanewise._compiler.ir import FALSE, TRUE, Const, Region, Undef, Value
from lanewise._compiler.ir.nodes import next_serial
from lanewise._core.errors import CompileError

Names = dict[str, Any]
RESULT = "<result>"  # where a return value, or a conditional expression's, travels in `Names`


class Exit(enum.IntEnum):  # a plain enum hashes slowly
    NEXT = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()


class Path(NamedTuple):
    taken: Value
    names: Names


Flow = dict[Exit, Path]
Step = Callable[[Names], Flow]


def leave(way: Exit, names: Names) -> Flow:
    """Every thread leaves the same way."""
    return {way: Path(TRUE, names)}


def normalise(flow: Flow) -> Flow:
    if len(flow) != 1:
        return flow
    ((way, path),) = flow.items()
    return leave(way, path.names)


def unset() -> Unusable:
    return Unusable("may be unset here", "give it a value on every path", current().builder.span)


def same(a: Any, b: Any) -> bool:
    return a is b or fingerprint(a) == fingerprint(b)


def meet(a: Any, b: Any, combine: Callable[[Any, Any, NumberType], Any]) -> Any:
    """A variable that is `a` on one path and `b` on another. `combine` joins two numbers."""
    if same(a, b):
        return a
    for side in (a, b):
        if isinstance(side, Unusable):
            return side
    problem = f"is {describe(a)} on one path and {describe(b)} on another"
    fix = "only numbers, and tuples of them, can depend on a run-time condition"
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        met = (meet(x, y, combine) for x, y in zip(a, b, strict=True))
        items = rebuilt(b if type(a) is tuple else a, met)
        return next((item for item in items if isinstance(item, Unusable)), items)
    if is_number(a) and is_number(b):
        try:
            return combine(a, b, meetings.meeting_type(a, b))
        except CompileError as error:
            problem, fix = f"{problem}: {error._cause}", error._fix or fix
    return Unusable(problem, fix, current().builder.span)


def carry_out(tree: Any, since: int, export: Callable[[Value], Value]) -> Any:
    """`tree` as seen from outside a region that was begun at serial number `since`."""

    def carry(leaf: Any) -> Any:
        if type(leaf) is PythonNumber and isinstance(leaf.exact, Value):
            carried = python.map_parts(carry, leaf)
            return leaf if carried == leaf else carried
        return export(leaf) if isinstance(leaf, Value) and leaf.serial > since else leaf

    return map_leaves(carry, tree)


class _Arms:
    """The two regions of an `if` under construction, and the results that they agree on."""

    def __init__(self) -> None:
        self.since = next_serial()
        self.regions = Region(), Region()
        self.results: dict[tuple[Value, Value], Value] = {}

    def result(self, then: Value, otherwise: Value) -> Value:
        if then == otherwise:
            return then
        return self.results.setdefault((then, otherwise), Value(then.dtype))

    def combine(self, a: Any, b: Any, kind: NumberType) -> Any:
        converted = []
        for region, number in zip(self.regions, (a, b), strict=True):
            with current().builder.inside(region):
                converted.append(meetings.parts(meetings.conform(number, kind)))
        return meetings.assembled(kind, [*map(self.result, *converted)])

    def merge(self, then: Path | None, otherwise: Path | None) -> Path:
        if then and otherwise:
            absent, names = unset(), then.names | otherwise.names
            for name in names:
                a, b = then.names.get(name, absent), otherwise.names.get(name, absent)
                if a is not b:
                    names[name] = meet(a, b, self.combine)
            return Path(self.result(then.taken, otherwise.taken), names)
        path, order = (then, 1) if then else (otherwise, -1)
        assert path is not None

        def export(value: Value) -> Value:
            return self.result(*(value, Undef(value.dtype))[::order])

        names = {name: carry_out(x, self.since, export) for name, x in path.names.items()}
        return Path(self.result(*(path.taken, FALSE)[::order]), names)


def branch(
    condition: Value,
    then: Callable[[], Flow],
    otherwise: Callable[[], Flow],
    implicit: bool = False,
) -> Flow:
    """An `if`. A constant condition lowers only the arm that it picks."""
    if isinstance(condition, Const):
        return then() if condition.number else otherwise()
    builder, arms = current().builder, _Arms()
    with builder.inside(arms.regions[0]):
        first = then()
    with builder.inside(arms.regions[1]):
        second = otherwise()
    flow = {way: arms.merge(first.get(way), second.get(way)) for way in first | second}
    for side, region in enumerate(arms.regions):
        region.yields = [pair[side] for pair in arms.results]
    builder.add_if(condition, *arms.regions, implicit, list(arms.results.values()))
    return flow


def choose(condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`."""
    if isinstance(condition, Const):
        return then() if condition.number else otherwise()
    flow = branch(
        condition,
        lambda: leave(Exit.NEXT, {RESULT: then()}),
        lambda: leave(Exit.NEXT, {RESULT: otherwise()}),
    )
    result = flow[Exit.NEXT].names[RESULT]
    if isinstance(result, Unusable):
        raise replace(result, origin=None).error("this expression")
    return result


def sequence(steps: Iterable[Step], names: Names) -> Flow:
    """Run `steps` in order. Their guards follow one another, so many exits nest no deeper."""
    remaining = iter(steps)
    upcoming = next(remaining, None)

    def run_to_next_exit(names: Names) -> Flow:
        nonlocal upcoming
        flow = leave(Exit.NEXT, names)
        while upcoming is not None and len(flow) == 1 and Exit.NEXT in flow:
            flow = upcoming(flow[Exit.NEXT].names)
            upcoming = next(remaining, None)
        return flow

    flow = run_to_next_exit(names)
    while upcoming is not None and Exit.NEXT in flow:
        flow = _guard(flow, run_to_next_exit)
    return flow


def _guard(flow: Flow, step: Step) -> Flow:
    """Run `step` for the threads that have not left yet."""
    left = dict(flow)
    running = left.pop(Exit.NEXT)
    inner: Flow = {}

    def run() -> Flow:
        inner.update(step(running.names))
        return inner

    # Exits that `step` does not add to stay out of the merge, which keeps their flags uniform.
    merged = branch(
        running.taken, run, lambda: {way: left[way] for way in inner if way in left}, implicit=True
    )
    return normalise(left | merged)


def redirect(flow: Flow, source: Exit, target: Exit) -> Flow:
    """Send the threads that left by `source` on by `target`."""
    if source not in flow:
        return flow
    rest = dict(flow)
    moved, joined = rest.pop(source), rest.pop(target, None)
    if joined is None:
        return rest | {target: moved}
    merged = branch(
        moved.taken, lambda: leave(target, moved.names), lambda: {target: joined}, implicit=True
    )
    return normalise(rest | merged)
