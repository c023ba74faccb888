"""Branches that an unrolled loop's counter decides.

Only the arm that is taken is emitted. The other is rehearsed, since in the plain loop it would have
a say in the types: `x[j - 1] if j else 0` has one type for every `j`.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from itertools import starmap
from weakref import WeakKeyDictionary

from lanewise._compiler.frontend import literals, meetings
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import Context, current
from lanewise._compiler.frontend.flattening import map_leaves, same, zip_leaves, zip_parts
from lanewise._compiler.frontend.flow import Exit, Flow, Path, Step
from lanewise._compiler.frontend.known import is_counted
from lanewise._compiler.frontend.values import KernelValue, Names, PythonNumber, Unusable, is_number
from lanewise._compiler.ir import Const, Region, Value
from lanewise._core.errors import CompileError


@dataclass
class Rehearsal:
    """What an arm would give in the plain loop. It holds while the variables keep their types."""

    names: Names
    flow: Flow
    met: dict[tuple[Exit, str], KernelValue] = field(default_factory=dict)  # the latest results


# For each compilation, the latest rehearsal at each branch.
_latest: WeakKeyDictionary[Context, dict[Hashable, Rehearsal]] = WeakKeyDictionary()


def unknown(x: KernelValue) -> KernelValue:
    """`x` as the plain loop would have it, where no counter's value is known."""
    if not isinstance(x, PythonNumber) or not is_counted(x) or literals.is_bare(x):
        return x
    return Value(x.type.reported) if rules.is_bool(x) else python.placeholder(x.type)


def _are_alike(a: KernelValue, b: KernelValue) -> bool:
    """Whether the two would give the same types to whatever is made from them."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if (pairs := zip_parts(a, b)) is not None:
        return all(starmap(_are_alike, pairs))
    if isinstance(a, PythonNumber) and isinstance(b, PythonNumber):
        return a.type == b.type and rules.is_bool(a) == rules.is_bool(b)
    if isinstance(a, Value) and isinstance(b, Value) and not isinstance(a, Const):
        return a.dtype is b.dtype
    return isinstance(a, Unusable) or same(a, b)


def lower_aside(arm: Step, names: Names) -> Flow:
    """The arm's flow, if it can be lowered at all. It emits nothing."""
    context = current()
    forget, writes = context.growth.checkpoint(), context.builder.writes
    context.growth.rehearsing = True
    try:
        with context.builder.inside(Region()):
            return arm({name: map_leaves(unknown, value) for name, value in names.items()})
    except CompileError:
        return {}
    finally:
        forget()
        context.builder.writes = writes


def _rehearse(arm: Step, names: Names, site: Hashable | None) -> Rehearsal:
    """A rehearsal of `arm`, which is the last one at this site if the variables are alike.

    Without that, a costly arm that one iteration takes would be paid for by every other.
    """
    rehearsals = _latest.setdefault(current(), {})
    last = rehearsals.get(site)
    if last and last.names.keys() == names.keys():
        unchanged = all(_are_alike(last.names[name], value) for name, value in names.items())
        if unchanged:
            last.names = names
            return last
    rehearsal = Rehearsal(names, lower_aside(arm, names))
    if site is not None:
        rehearsals[site] = rehearsal
    return rehearsal


def _leaf_as_if_met(taken: KernelValue, other: KernelValue) -> KernelValue:
    are_numbers = is_number(taken) and is_number(other)
    if are_numbers and not (rules.is_bool(taken) and rules.is_bool(other)):
        met = meetings.meet(taken, other, lambda a, b, kind: meetings.conform(a, kind))
        if not isinstance(met, Unusable):
            return met
    return map_leaves(literals.counted, taken)


def as_if_met(taken: KernelValue, other: KernelValue) -> KernelValue:
    """`taken`, in the types that it would have if it might also be `other`."""
    return zip_leaves(_leaf_as_if_met, taken, other)


def counted_branch(
    holds: bool,
    then: Step,
    otherwise: Step,
    names: Names,
    assigned: Collection[str],
    site: Hashable | None,
) -> tuple[Flow, Flow]:
    """The flow of the arm that is taken, and the flow that the other would have had.

    `assigned` has the variables that either arm assigns. `site` stands for the two arms, or is None
    if they depend on more than `names`.
    """
    taken, other = (then, otherwise) if holds else (otherwise, then)
    before = dict(names)
    flow = taken(names)
    if current().in_library or not assigned:
        return flow, {}
    rehearsal = _rehearse(other, before, site and (site, holds, current().builder.span))
    for way, path in flow.items():
        theirs = rehearsal.flow[way].names if way in rehearsal.flow else {}
        met = {}
        for name in filter(path.names.__contains__, assigned):
            value = path.names[name]
            if value is not rehearsal.met.get((way, name)):
                met[name] = rehearsal.met[way, name] = as_if_met(value, theirs.get(name))
        flow[way] = Path(path.taken, path.names | met)
    return flow, rehearsal.flow
