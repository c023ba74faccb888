"""Branches, and the early exits that the IR does not have.

Lowering a statement gives a `Flow`: for each way of leaving it, the threads that leave that way
and the variables that they take along. Later statements run under an `if` on the threads that
are left, so `break`, `continue` and `return` become data:

    if x < 0:              %left, %staying = if %negative: yield True, False
        return                               else:         yield False, True
    a[i] = x               if %staying: store %i, %x @a
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress, repeat
from typing import NamedTuple

from lanewise._compiler.frontend import ir_values, meetings
from lanewise._compiler.frontend.captures import MISSING
from lanewise._compiler.frontend.cells import Meeting
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import require_one_choice
from lanewise._compiler.frontend.values import KernelValue, Names, Number, NumberType, Unusable
from lanewise._compiler.ir import FALSE, TRUE, Const, Region, Undef, Value
from lanewise._compiler.ir.nodes import next_serial

RESULT = "<result>"  # where a return value, or a conditional expression's, travels in `Names`


class Exit(enum.IntEnum):  # a plain enum hashes slowly
    """A way of leaving a statement."""

    NEXT = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()


class Path(NamedTuple):
    """The threads that leave a statement in one way, and their variables."""

    taken: Value
    names: Names


Flow = dict[Exit, Path]
Step = Callable[[Names], Flow]


def leave(way: Exit, names: Names) -> Flow:
    """The flow in which every thread leaves the same way."""
    return {way: Path(TRUE, names)}


def normalise(flow: Flow) -> Flow:
    """`flow`, with no flag if there is only one way out."""
    if len(flow) != 1:
        return flow
    ((way, path),) = flow.items()
    return leave(way, path.names)


def unset() -> Unusable:
    return Unusable("may be unset here", "give it a value on every path", current().builder.span)


def _differing(names: Names, others: Names) -> list[str]:
    """The variables in `names` that `others` lacks, or has as another object.

    Most are the same in both, and may be many, so Python compares them with no loop of ours.
    """
    theirs = map(others.get, names, repeat(MISSING))
    return [*compress(names, map(operator.is_not, names.values(), theirs))]


def carried_out(names: Names, before: Names, since: int, export: ir_values.Change) -> Names:
    """The variables as seen from outside a region, which began with those in `before`."""
    changed = _differing(names, before)
    return names | {name: ir_values.carried_out(names[name], since, export) for name in changed}


class _Arms:
    """The two regions of an `if` under construction, and the results that they agree on."""

    def __init__(self, condition: Value) -> None:
        self.condition, self.since = condition, next_serial()
        self.regions = Region(), Region()
        self.results: dict[tuple[Value, Value], Value] = {}

    def result(self, then: Value, otherwise: Value) -> Value:
        if then == otherwise:
            return then
        return self.results.setdefault((then, otherwise), Value(then.dtype))

    def combine(self, a: Number, b: Number, kind: NumberType) -> KernelValue:
        """The result of the `if` for a number that is `a` in one arm and `b` in the other."""
        if isinstance(a, Value) and isinstance(b, Value) and a.dtype is b.dtype is kind:
            return self.result(a, b)
        converted = []
        for region, number in zip(self.regions, (a, b), strict=True):
            with current().builder.inside(region):
                converted.append(ir_values.holders(meetings.conform(number, kind), kind))
        return ir_values.assembled(kind, [*map(self.result, *converted)])

    def merge(self, then: Path, otherwise: Path) -> Path:
        """The path out of the `if`, for an exit that both arms have."""
        absent, names, meeting = unset(), then.names | otherwise.names, Meeting(self.since)
        for name in _differing(then.names, otherwise.names):
            other = otherwise.names.get(name, absent)
            require_one_choice(then.names[name], other, self.condition)
            names[name] = meetings.meet(then.names[name], other, self.combine, meeting)
        if len(names) > len(then.names):
            for name in otherwise.names.keys() - then.names.keys():
                names[name] = absent
        return Path(self.result(then.taken, otherwise.taken), names)

    def extend(self, path: Path, in_then: bool, before: Names) -> Path:
        """The path out of the `if`, for an exit that only one arm has."""

        def result(value: Value, elsewhere: Value) -> Value:
            return self.result(value, elsewhere) if in_then else self.result(elsewhere, value)

        names = carried_out(path.names, before, self.since, lambda x: result(x, Undef(x.dtype)))
        return Path(result(path.taken, FALSE), names)


def branch(
    condition: Value,
    then: Callable[[], Flow],
    otherwise: Callable[[], Flow],
    before: Names,
    implicit: bool = False,
) -> Flow:
    """An `if`. A constant condition lowers only the arm that it picks.

    `before` has variables as they were ahead of it. Those that stay so cost nothing.
    """
    if isinstance(condition, Const):
        return then() if condition.number else otherwise()
    builder, arms = current().builder, _Arms(condition)
    with builder.inside(arms.regions[0]):
        first = then()
    with builder.inside(arms.regions[1]):
        second = otherwise()
    flow = {}
    for way, path in (first | second).items():
        if way in first and way in second:
            flow[way] = arms.merge(first[way], second[way])
        else:
            flow[way] = arms.extend(path, way in first, before)
    for side, region in enumerate(arms.regions):
        region.yields = [pair[side] for pair in arms.results]
    builder.add_if(condition, *arms.regions, implicit, list(arms.results.values()))
    return flow


def choose(
    condition: Value, then: Callable[[], KernelValue], otherwise: Callable[[], KernelValue]
) -> KernelValue:
    """`then() if condition else otherwise()`."""
    if isinstance(condition, Const):
        return then() if condition.number else otherwise()
    flow = branch(
        condition,
        lambda: leave(Exit.NEXT, {RESULT: then()}),
        lambda: leave(Exit.NEXT, {RESULT: otherwise()}),
        {},
    )
    result = flow[Exit.NEXT].names[RESULT]
    if isinstance(result, Unusable):
        raise replace(result, origin=None).error("this expression")
    return result


def only_if(condition: Value, make: Callable[[], KernelValue]) -> KernelValue:
    """What `make` gives, lowered for the threads where `condition` holds. Only they may use it."""
    flow = branch(
        condition, lambda: leave(Exit.NEXT, {RESULT: make()}), lambda: leave(Exit.BREAK, {}), {}
    )
    return flow[Exit.NEXT].names[RESULT]


def sequence(flow: Flow, steps: Iterable[Step]) -> Flow:
    """Run `steps` in order, for the threads that go on after `flow`.

    The guards follow one another, so that many exits nest no deeper than one.
    """
    remaining = iter(steps)
    upcoming = next(remaining, None)

    def run_to_next_exit(flow: Flow) -> Flow:
        nonlocal upcoming
        while upcoming is not None and len(flow) == 1 and Exit.NEXT in flow:
            flow = upcoming(flow[Exit.NEXT].names)
            upcoming = next(remaining, None)
        return flow

    flow = run_to_next_exit(flow)
    while upcoming is not None and Exit.NEXT in flow:
        flow = _guard(flow, run_to_next_exit)
    return flow


def _guard(flow: Flow, go_on: Callable[[Flow], Flow]) -> Flow:
    """Call `go_on` under an `if`, for the threads that have not left yet."""
    left = dict(flow)
    running = left.pop(Exit.NEXT)
    inner: Flow = {}

    def run() -> Flow:
        inner.update(go_on(leave(Exit.NEXT, dict(running.names))))
        return inner

    def skip() -> Flow:
        # Exits that `run` does not add to stay out of the merge, which keeps their flags uniform.
        return {way: left[way] for way in inner if way in left}

    return normalise(left | branch(running.taken, run, skip, running.names, implicit=True))


def redirect(flow: Flow, source: Exit, target: Exit) -> Flow:
    """Send the threads that left by `source` on by `target`."""
    if source not in flow:
        return flow
    rest = dict(flow)
    moved, joined = rest.pop(source), rest.pop(target, None)
    if joined is None:
        return rest | {target: moved}
    merged = branch(
        moved.taken, lambda: leave(target, moved.names), lambda: {target: joined}, {}, implicit=True
    )
    return normalise(rest | merged)
