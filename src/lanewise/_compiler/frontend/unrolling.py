"""Unrolled loops, whose numbers get the types that the plain loop would give them.

total = 0.0
for j in lw.static(range(4)):       j is known, but widens a u8 as any counter does
    total += x[j] * j               total is carried in the type that a plain loop finds
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import plans
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import Exit, Flow, Names, redirect, sequence
from lanewise._compiler.frontend.plans import Carried, Undecided
from lanewise._compiler.frontend.rehearsals import as_if_met, unknown
from lanewise._compiler.frontend.values import PythonNumber, has_record, map_leaves, rebuilt

Body = Callable[[Names, Any], Flow]


class _Replan(Exception):
    def __init__(self, planned: Names) -> None:
        self.planned = planned


def _enter(plan: Any, x: Any) -> Any:
    if isinstance(plan, tuple):
        return rebuilt(plan, map(_enter, plan, x))
    if not isinstance(plan, Carried | Undecided):
        return x
    return x if plan.type is dtypes.bool else plans.conform(x, plan.type)


def _has_numbers(plan: Any) -> bool:
    if isinstance(plan, tuple):
        return any(map(_has_numbers, plan))
    return isinstance(plan, Carried | Undecided)


def unrolled_loop(names: Names, carried: Collection[str], items: Sequence[Any], body: Body) -> Flow:
    """Lower `body` for each item. It may pass the variables in `carried` from one to the next."""
    context = current()
    carried = [x for x in carried if x in names and not has_record(names[x])]
    if context.in_library or not carried:
        return _unroll(names, items, body)
    if not items or not isinstance(items[0], PythonNumber):  # no plain loop could run over these
        return _unroll(names, items, partial(_from_literals, carried, body))
    planned = {name: map_leaves(plans.first_guess, names[name]) for name in carried}
    undo = context.builder.checkpoint(), context.growth.checkpoint()
    while True:
        # What a plain loop could not carry, such as a growing tuple, goes as it comes.
        planned = {name: plan for name, plan in planned.items() if _has_numbers(plan)}
        try:
            return _unroll(names, items, partial(_as_planned, planned, body))
        except _Replan as replan:
            planned = replan.planned
            for roll_back in undo:
                roll_back()


def _unroll(names: Names, items: Sequence[Any], body: Body) -> Flow:
    with current().growth.unrolling(len(items)) as begin_iteration:

        def step(item: Any, names: Names) -> Flow:
            begin_iteration()
            return body(names, item)

        flow = sequence((partial(step, item) for item in items), names)
    return redirect(flow, Exit.BREAK, Exit.NEXT)


def _changed(
    flow: Flow, way: Exit, change: Callable[[str, Any], Any], names: Iterable[str]
) -> None:
    if path := flow.get(way):
        flow[way] = path._replace(names=path.names | {x: change(x, path.names[x]) for x in names})


def _from_literals(carried: Collection[str], body: Body, names: Names, item: Any) -> Flow:
    """One iteration, in which a literal that it carries may be the start of a sum."""
    carried = [name for name in carried if not has_record(names[name])]
    flow = body(names | {x: map_leaves(python.starting, names[x]) for x in carried}, item)
    for way in (Exit.NEXT, Exit.BREAK):
        _changed(flow, way, lambda _, value: map_leaves(python.settled, value), carried)
    return flow


def _as_planned(planned: Names, body: Body, names: Names, item: Any) -> Flow:
    """One iteration, which begins and ends with the variables in their planned types."""
    entered = {name: _enter(plan, names[name]) for name, plan in planned.items()}
    flow = body(names | entered, item)
    ended = flow[Exit.NEXT].names if Exit.NEXT in flow else entered
    if revised := plans.revise(planned, entered, ended):
        raise _Replan(revised)
    _changed(flow, Exit.NEXT, lambda name, x: _enter(planned[name], x), planned)
    _changed(
        flow, Exit.BREAK, lambda name, x: as_if_met(x, map_leaves(unknown, entered[name])), planned
    )
    return flow
