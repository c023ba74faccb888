"""Unrolled loops, whose numbers get the types that the plain loop would give them.

total = 0.0
for j in lw.static(range(4)):       j is known, but widens a u8 as any counter does
    total += x[j] * j               total is carried in the type that a plain loop finds
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import NamedTuple

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import closures, literals, plans, syntax
from lanewise._compiler.frontend.carrying import changed_names
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import map_leaves, zip_leaves
from lanewise._compiler.frontend.flow import Exit, Flow, Path, leave, redirect, sequence
from lanewise._compiler.frontend.rehearsals import as_if_met, lower_aside, unknown
from lanewise._compiler.frontend.settling import settle
from lanewise._compiler.frontend.values import KernelValue, Names, Planned, PythonNumber

# Lowers one iteration, given the variables and the item.
Iteration = Callable[[Names, KernelValue], Flow]


class Items(NamedTuple):
    """What a loop runs over. An item is taken only when its turn comes, as it may change."""

    size: int
    first: KernelValue  # as far as it is known ahead of the loop
    take: Callable[[Names, int], KernelValue]


class _Replan(Exception):
    """An iteration has shown that the plans do not hold."""

    def __init__(self, revised: Names) -> None:
        self.revised = revised


class _Unrolled(NamedTuple):
    """All the iterations under one set of plans, or else the better plans that one has found."""

    flow: Flow
    revised: Names | None = None


def unrolled_loop(node: ast.For, names: Names, items: Items, iteration: Iteration) -> Flow:
    """Lower the body of `node` once for each item."""
    context, renewed = current(), closures.renewed_names(node, names)
    changed = () if context.in_library else changed_names(node, names)
    carried = [name for name in changed if name in names and name not in renewed]
    if not carried:
        return _unroll(names, items, iteration)
    if not isinstance(items.first, PythonNumber):  # no plain loop could run over these
        return _unroll(names, items, partial(_from_literals, carried, iteration))
    undo = context.builder.checkpoint(), context.growth.checkpoint()

    def attempt(planned: Names) -> _Unrolled:
        for roll_back in undo:
            roll_back()
        # What a plain loop could not carry, such as a growing tuple, goes as it comes.
        followed = {name: plan for name, plan in planned.items() if plans.count_numbers(plan)}
        try:
            if syntax.has_jump(node):
                _rehearse_whole(followed, iteration, names, items.first)
            return _Unrolled(_unroll(names, items, partial(_as_planned, followed, iteration)))
        except _Replan as replan:
            return _Unrolled({}, planned | replan.revised)

    return settle(node, names, carried, attempt, hides_values=False).flow


def _unroll(names: Names, items: Items, iteration: Iteration) -> Flow:
    with current().growth.unrolling(items.size) as begin_iteration:

        def step(position: int, names: Names) -> Flow:
            begin_iteration()
            return iteration(names, items.take(names, position))

        flow = sequence(leave(Exit.NEXT, names), (partial(step, k) for k in range(items.size)))
    return redirect(flow, Exit.BREAK, Exit.NEXT)


def _change(
    flow: Flow, way: Exit, names: Iterable[str], change: Callable[[str, KernelValue], KernelValue]
) -> None:
    """Replace each of these variables on one path out of an iteration."""
    if path := flow.get(way):
        changed = {name: change(name, path.names[name]) for name in names}
        flow[way] = Path(path.taken, path.names | changed)


def _from_literals(
    carried: Collection[str], iteration: Iteration, names: Names, item: KernelValue
) -> Flow:
    """One iteration, in which a literal that it carries may be the start of a sum."""
    flow = iteration(names | {name: literals.starting(names[name]) for name in carried}, item)
    for way in (Exit.NEXT, Exit.BREAK):
        _change(flow, way, carried, lambda _, value: literals.settled(value))
    return flow


def _in_planned_type(x: KernelValue, plan: KernelValue) -> KernelValue:
    if not isinstance(plan, Planned) or plan.type is dtypes.bool:
        return x
    return plans.conform(x, plan.type)


def _rehearse_whole(planned: Names, iteration: Iteration, names: Names, item: KernelValue) -> None:
    """Test the plans on statements that the counter may skip, by a jump, in every iteration."""
    entered = {
        name: map_leaves(unknown, zip_leaves(_in_planned_type, names[name], plan))
        for name, plan in planned.items()
    }
    flow = lower_aside(lambda names: iteration(names, unknown(item)), names | entered)
    path = flow.get(Exit.NEXT)
    if path and (revised := plans.revise(planned, entered, path.names)):
        raise _Replan(revised)


def _as_planned(planned: Names, iteration: Iteration, names: Names, item: KernelValue) -> Flow:
    """One iteration, which begins and ends with the variables in their planned types."""

    def conform(name: str, value: KernelValue) -> KernelValue:
        return zip_leaves(_in_planned_type, value, planned[name])

    def conform_at_break(name: str, value: KernelValue) -> KernelValue:
        return as_if_met(value, map_leaves(unknown, entered[name]))

    entered = {name: conform(name, names[name]) for name in planned}
    flow = iteration(names | entered, item)
    ended = flow[Exit.NEXT].names if Exit.NEXT in flow else entered
    if revised := plans.revise(planned, entered, ended):
        raise _Replan(revised)
    _change(flow, Exit.NEXT, planned, conform)
    _change(flow, Exit.BREAK, planned, conform_at_break)
    return flow
