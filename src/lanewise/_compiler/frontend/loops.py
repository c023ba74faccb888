"""Run-time loops.

    total = 0.0                   %total = loop 0, %n, 1, 0.0
    for j in range(n):                with %j, %before
        total += a[j]                 %after = add %before, (load %j @a)
                                      yield True, %after

The body yields whether to go on, and then each carried value. Beside the variables that the loop
changes, it carries a flag for each early exit, and the variables that the exit takes along.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress

from lanewise._compiler.frontend import ir_values, plans, syntax
from lanewise._compiler.frontend.carrying import BeginAgain, Carrying, placed_like
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import require_one_choice
from lanewise._compiler.frontend.flattening import has_mutables, leaves, map_leaves
from lanewise._compiler.frontend.flow import (
    Exit,
    Flow,
    Path,
    carried_out,
    normalise,
    redirect,
    unset,
)
from lanewise._compiler.frontend.plans import Carried
from lanewise._compiler.frontend.settling import settle
from lanewise._compiler.frontend.values import KernelValue, Names, Planned, PythonNumber, Unusable
from lanewise._compiler.ir import FALSE, TRUE, Const, Region, Undef, Value
from lanewise._compiler.ir.nodes import next_serial
from lanewise._dtypes import DType

# Lowers one iteration, given the variables and the counter. A `while` loop has no counter.
Iteration = Callable[[Names, Value | None], Flow]


def _enter(leaf: KernelValue) -> KernelValue:
    return plans.placeholder(leaf.type) if isinstance(leaf, Planned) else leaf


class _Body:
    """A loop's body, lowered under one set of plans."""

    def __init__(
        self, carrying: Carrying, planned: Names, counter: DType | None, iteration: Iteration
    ) -> None:
        self.since = next_serial()
        self.plans = planned
        names = carrying.names
        self.entered = {
            name: placed_like(map_leaves(_enter, plan), names[name])
            for name, plan in planned.items()
        }
        self.region = Region([Value(counter)] if counter else [])
        with current().builder.inside(self.region):
            flow = iteration(names | self.entered, self.region.params[0] if counter else None)
            self.flow = redirect(flow, Exit.CONTINUE, Exit.NEXT)
            self.repeating = self.flow.get(Exit.NEXT)
            self.ended = carrying.ended(self.repeating.names) if self.repeating else self.entered
            for name, value in self.entered.items():
                require_one_choice(value, self.ended[name])
            self.revised = plans.revise(planned, self.entered, self.ended)


class _Loop:
    """A `loop` operation under construction around its body."""

    def __init__(self, body: _Body, before: Names) -> None:
        self.body, self.before = body, before
        self.initial: list[Value] = []
        self.results: list[Value] = []
        self._exported: dict[Value, Value] = {}

    def carry(self, start: Value, following: Value, param: Value | None = None) -> Value:
        """Add a carried value, and give the loop's result for it."""
        self.initial.append(start)
        self.body.region.params.append(param or Value(start.dtype))
        self.body.region.yields.append(following)
        self.results.append(Value(start.dtype))
        return self.results[-1]

    def carry_variable(self, name: str) -> KernelValue:
        """Carry each number that the variable's plan lists. Gives the variable after the loop."""
        body, finals = self.body, {}
        plan, entered = body.plans[name], body.entered[name]
        if isinstance(plan, Unusable):
            return plan
        stages = plan, self.before[name], entered, body.ended[name]
        for leaf, start, param, following in zip(*map(leaves, stages), strict=True):
            if isinstance(leaf, Carried):
                assert isinstance(param, Value | PythonNumber)
                kind = leaf.type
                with current().builder.inside(body.region):
                    lasts = ir_values.holders(plans.conform(following, kind), kind)
                firsts = ir_values.holders(plans.conform(start, kind), kind)
                for first, last, held in zip(
                    firsts, lasts, ir_values.holders(param, kind), strict=True
                ):
                    finals[held] = self.carry(first, last, held)
        return ir_values.carried_out(entered, body.since, finals.__getitem__)

    def export(self, inner: Names) -> Names:
        """Variables of the last iteration, as seen after the loop."""

        def result(value: Value) -> Value:
            if value not in self._exported:
                self._exported[value] = self.carry(Undef(value.dtype), value)
            return self._exported[value]

        return carried_out(inner, self.before, self.body.since, result)


def _settled(node: ast.stmt, carrying: Carrying, lower: Callable[[Names], _Body]) -> _Body:
    while True:
        with suppress(BeginAgain):
            return settle(node, carrying.names, carrying.changing, lower, hides_values=True)


def lower_loop(node: ast.stmt, names: Names, bounds: Sequence[Value], iteration: Iteration) -> Flow:
    """A loop over `range(*bounds)`, or with no bounds one that ends only by an exit."""
    context, assigned = current(), syntax.assigned_names(node)
    counter = bounds[0].dtype if bounds else None
    carrying = Carrying(node, names)
    context.growth.check_loop_depth(context.loop_depth + 1)
    context.loop_depth += 1
    try:
        body = _settled(
            node, carrying, lambda planned: _Body(carrying, planned, counter, iteration)
        )
    finally:
        context.loop_depth -= 1

    loop, repeating = _Loop(body, carrying.names), body.repeating
    proceed = repeating.taken if repeating else FALSE
    body.region.yields.append(proceed)
    exhausted = names | {name: loop.carry_variable(name) for name in carrying.changing}
    flow: Flow = {
        way: Path(loop.carry(FALSE, path.taken), loop.export(path.names))
        for way, path in body.flow.items()
        if way is not Exit.NEXT
    }
    runs = certainly_runs(bounds)
    if bounds and (repeating or not runs):
        # These get their only meaning inside the loop, so they have one after it only if it ran.
        fresh = [name for name in assigned if isinstance(exhausted.get(name, unset()), Unusable)]
        if runs and repeating:
            last = repeating.names
            if any(has_mutables(last.get(name)) for name in fresh):  # which may have aliases
                fresh += [name for name in carrying.changing if has_mutables(last[name])]
            exhausted |= loop.export({name: last[name] for name in fresh if name in last})
        else:
            exhausted |= {name: unset() for name in fresh if name not in exhausted}
        flow[Exit.NEXT] = Path(loop.carry(TRUE, proceed), exhausted)
    context.builder.add_loop(bounds, loop.initial, body.region, loop.results)
    return redirect(normalise(flow), Exit.BREAK, Exit.NEXT)


def certainly_runs(bounds: Sequence[Value]) -> bool:
    """Whether a loop over `range(*bounds)` is known to have an iteration."""
    numbers = [bound.number for bound in bounds if isinstance(bound, Const)]
    return len(numbers) == 3 and bool(range(*numbers))
