"""Run-time loops, and finding the types of the variables that they carry.

A carried variable's type depends on the body, and the body on that type, so the body is lowered
until the two agree. On the first pass a variable that enters as a literal is an `Untyped`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lanewise._dtypes import DType, f64
from lanewise._errors import CompileError
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.context import current
from lanewise._frontend.flow import (
    Exit,
    Flow,
    Names,
    Path,
    carry_out,
    meet,
    normalise,
    redirect,
    same,
    unset,
)
from lanewise._frontend.values import Untyped, Unusable, is_number, leaves, map_leaves
from lanewise._ir import FALSE, TRUE, Const, Region, Undef, Value
from lanewise._ir.nodes import next_serial

Body = Callable[[Names, Value | None], Flow]

# A plan mirrors a variable's value. Each leaf is one of these two, or a value that never changes.


@dataclass(frozen=True)
class _Carried:
    dtype: DType


@dataclass(frozen=True, eq=False)
class _Undecided:
    initial: Any


def _first_guess(leaf: Any) -> Any:
    if isinstance(leaf, Value | bool):
        return _Carried(rules.type_of(leaf))
    return _Undecided(leaf) if is_number(leaf) else leaf


def _enter(plan: Any) -> Any:
    if isinstance(plan, _Undecided):
        dtype = f64 if rules.is_float(plan.initial) else rules.type_of(plan.initial)
        held = plan.initial.literals if isinstance(plan.initial, Untyped) else (plan.initial,)
        return Untyped(Value(dtype), adapts=True, literals=held)
    return Value(plan.dtype) if isinstance(plan, _Carried) else plan


def _revise(plan: Any, entered: Any, ended: Any, patient: bool) -> Any:
    """The plan for a variable that began an iteration as `entered` and ended it as `ended`.

    If `patient`, one that has met no typed value yet stays undecided.
    """
    if isinstance(plan, tuple) and isinstance(ended, tuple) and len(plan) == len(ended):
        items = tuple(map(partial(_revise, patient=patient), plan, entered, ended))
        return next((item for item in items if isinstance(item, Unusable)), items)
    before = plan.initial if isinstance(plan, _Undecided) else entered
    if ended is entered or same(ended, before):
        return before if isinstance(plan, _Undecided) else plan
    met = meet(before, ended, lambda a, b, dtype: Value(dtype))
    if patient and isinstance(plan, _Undecided) and isinstance(met, Untyped):
        return plan
    return met if isinstance(met, Unusable) else _Carried(rules.type_of(met))


class _Attempt:
    """One lowering of a loop's body under one plan."""

    def __init__(self, names: Names, plans: Names, counter: DType | None, body: Body) -> None:
        self.since = next_serial()
        self.plans = plans
        self.entered = {name: map_leaves(_enter, plan) for name, plan in plans.items()}
        self.region = Region([Value(counter)] if counter else [])
        with current().builder.inside(self.region):
            flow = body(names | self.entered, self.region.params[0] if counter else None)
            self.flow = redirect(flow, Exit.CONTINUE, Exit.NEXT)
        repeating = self.flow.get(Exit.NEXT)
        self.ended = repeating.names if repeating else self.entered
        for patient in (True, False):
            self.revised = {
                name: _revise(plan, self.entered[name], self.ended[name], patient)
                for name, plan in plans.items()
            }
            self.settled = all(same(plan, self.revised[name]) for name, plan in plans.items())
            if not self.settled:
                break


def _settle(names: Names, changing: Names, counter: DType | None, body: Body) -> _Attempt:
    plans = {name: map_leaves(_first_guess, value) for name, value in changing.items()}
    try:
        attempt = _Attempt(names, plans, counter, body)
    except CompileError as error:
        # The body may need a literal at compile time, which is fine if it never changes it.
        kept = {
            name: map_leaves(lambda x: x.initial if isinstance(x, _Undecided) else x, plan)
            for name, plan in plans.items()
        }
        if same(kept, plans) or current().growth.hopeless:
            raise
        try:
            attempt = _Attempt(names, kept, counter, body)
        except CompileError:
            raise error from None
        if not attempt.settled:
            raise
    while not attempt.settled:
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
                if isinstance(leaf, _Carried):
                    with builder.inside(region):
                        following = rules.as_type(following, leaf.dtype)
                    finals[param] = carry(rules.as_type(start, leaf.dtype), following, param)
        exhausted[name] = carry_out(attempt.entered[name], attempt.since, finals.__getitem__)

    flow: Flow = {
        way: Path(carry(FALSE, path.taken), exported(path.names))
        for way, path in attempt.flow.items()
        if way is not Exit.NEXT
    }
    runs = _certainly_runs(bounds)
    if bounds and (repeating or not runs):
        fresh = [name for name in assigned if isinstance(exhausted.get(name, unset()), Unusable)]
        if runs and repeating:
            exhausted |= exported({n: repeating.names[n] for n in fresh if n in repeating.names})
        else:
            exhausted |= {name: unset() for name in fresh if name not in exhausted}
        flow[Exit.NEXT] = Path(carry(TRUE, proceed), exhausted)
    builder.add_loop(bounds, initial, region, results)
    return redirect(normalise(flow), Exit.BREAK, Exit.NEXT)


def _certainly_runs(bounds: Sequence[Value]) -> bool:
    numbers = [bound.number for bound in bounds if isinstance(bound, Const)]
    return len(numbers) == 3 and bool(range(*numbers))
