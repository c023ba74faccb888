"""Run-time loops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from lanewise._compiler.frontend import meetings, plans
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import (
    Exit,
    Flow,
    Names,
    Path,
    carry_out,
    normalise,
    redirect,
    unset,
)
from lanewise._compiler.frontend.plans import Carried, Undecided
from lanewise._compiler.frontend.values import Unusable, is_number, is_static, leaves, map_leaves
from lanewise._compiler.ir import FALSE, TRUE, Const, Region, Undef, Value
from lanewise._compiler.ir.nodes import next_serial
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType

Body = Callable[[Names, Value | None], Flow]


def _enter(plan: Any) -> Any:
    return plans.placeholder(plan.type) if isinstance(plan, Carried | Undecided) else plan


def _is_known(x: Any) -> bool:
    return is_number(x) and is_static(x)


def _unless_known(x: Any) -> Any:
    return x if _is_known(x) else plans.first_guess(x)


class _Attempt:
    """One lowering of a loop's body under one plan."""

    def __init__(self, names: Names, planned: Names, counter: DType | None, body: Body) -> None:
        self.since = next_serial()
        self.plans = planned
        self.entered = {name: map_leaves(_enter, plan) for name, plan in planned.items()}
        self.region = Region([Value(counter)] if counter else [])
        with current().builder.inside(self.region):
            flow = body(names | self.entered, self.region.params[0] if counter else None)
            self.flow = redirect(flow, Exit.CONTINUE, Exit.NEXT)
            repeating = self.flow.get(Exit.NEXT)
            self.ended = repeating.names if repeating else self.entered
            self.revised = plans.revise(planned, self.entered, self.ended)


def _settle(names: Names, changing: Names, counter: DType | None, body: Body) -> _Attempt:
    guessed = {name: map_leaves(plans.first_guess, value) for name, value in changing.items()}
    try:
        attempt = _Attempt(names, guessed, counter, body)
    except CompileError as error:
        # The body may need a number at compile time, which is fine if it never changes it.
        kept = {name: map_leaves(_unless_known, value) for name, value in changing.items()}
        if not any(map(_is_known, leaves((*changing.values(),)))) or current().growth.hopeless:
            raise
        try:
            attempt = _Attempt(names, kept, counter, body)
        except CompileError:
            raise error from None
        if attempt.revised:
            raise
    while attempt.revised:
        attempt = _Attempt(names, attempt.revised, counter, body)
    return attempt


def lower_loop(
    names: Names, assigned: Collection[str], bounds: Sequence[Value], body: Body
) -> Flow:
    """A loop over `range(*bounds)`, or with no bounds one that ends only by an exit."""
    builder = current().builder
    changing = {name: value for name, value in names.items() if name in assigned}
    current().growth.check_loop_depth(current().loop_depth + 1)
    current().loop_depth += 1
    try:
        attempt = _settle(names, changing, bounds[0].dtype if bounds else None, body)
    finally:
        current().loop_depth -= 1
    region, repeating = attempt.region, attempt.flow.get(Exit.NEXT)
    proceed = repeating.taken if repeating else FALSE
    region.yields.append(proceed)
    initial: list[Value] = []
    results: list[Value] = []
    outside: dict[Value, Value] = {}

    def carry(start: Value, following: Value, param: Value | None = None) -> Value:
        initial.append(start)
        region.params.append(param or Value(start.dtype))
        region.yields.append(following)
        results.append(Value(start.dtype))
        return results[-1]

    def export(value: Value) -> Value:
        if value not in outside:
            outside[value] = carry(Undef(value.dtype), value)
        return outside[value]

    def exported(inner: Names) -> Names:
        return {name: carry_out(x, attempt.since, export) for name, x in inner.items()}

    exhausted = dict(names)
    for name, plan in attempt.plans.items():
        finals = {}
        if not isinstance(plan, Unusable):
            stages = (plan, names[name], attempt.entered[name], attempt.ended[name])
            for leaf, start, param, following in zip(*map(leaves, stages), strict=True):
                if isinstance(leaf, Carried):
                    with builder.inside(region):
                        (last,) = meetings.parts(plans.conform(following, leaf.type))
                    (first,) = meetings.parts(plans.conform(start, leaf.type))
                    (held,) = meetings.parts(param)
                    finals[held] = carry(first, last, held)
        exhausted[name] = carry_out(attempt.entered[name], attempt.since, finals.__getitem__)

    flow: Flow = {
        way: Path(carry(FALSE, path.taken), exported(path.names))
        for way, path in attempt.flow.items()
        if way is not Exit.NEXT
    }
    runs = certainly_runs(bounds)
    if bounds and (repeating or not runs):
        fresh = [name for name in assigned if isinstance(exhausted.get(name, unset()), Unusable)]
        if runs and repeating:
            exhausted |= exported({n: repeating.names[n] for n in fresh if n in repeating.names})
        else:
            exhausted |= {name: unset() for name in fresh if name not in exhausted}
        flow[Exit.NEXT] = Path(carry(TRUE, proceed), exhausted)
    builder.add_loop(bounds, initial, region, results)
    return redirect(normalise(flow), Exit.BREAK, Exit.NEXT)


def certainly_runs(bounds: Sequence[Value]) -> bool:
    numbers = [bound.number for bound in bounds if isinstance(bound, Const)]
    return len(numbers) == 3 and bool(range(*numbers))
