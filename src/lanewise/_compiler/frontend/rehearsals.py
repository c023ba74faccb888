"""Branches that an unrolled loop's counter decides.

Only the arm that is taken is emitted. The other is rehearsed, since in the plain loop it would have
a say in the types: `x[j - 1] if j else 0` has one type for every `j`.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from lanewise._compiler.frontend import meetings
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import Context, current
from lanewise._compiler.frontend.flow import Exit, Flow, Names, Step, meet, same
from lanewise._compiler.frontend.values import (
    PythonNumber,
    Unusable,
    has_record,
    is_number,
    is_static,
    map_leaves,
    rebuilt,
    to_python,
)
from lanewise._compiler.ir import Const, Region, Value
from lanewise._core.errors import CompileError


@dataclass
class Rehearsal:
    """What an arm would give in the plain loop. It holds while the variables keep their types."""

    names: Names
    flow: Flow
    met: dict[tuple[Exit, str], Any] = field(default_factory=dict)  # the latest results


# For each compilation, the latest rehearsal at each branch.
_latest: WeakKeyDictionary[Context, dict[Hashable, Rehearsal]] = WeakKeyDictionary()


def unknown(x: Any) -> Any:
    """`x` as the plain loop would have it, where no counter's value is known."""
    if type(x) is not PythonNumber or not is_static(x) or python.is_bare(x):
        return x
    return Value(x.type.reported) if rules.is_bool(x) else python.placeholder(x.type)


def _are_alike(a: Any, b: Any) -> bool:
    """Whether the two would give the same types to whatever is made from them."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if isinstance(a, PythonNumber):
        return bool(a.type == b.type and rules.is_bool(a) == rules.is_bool(b))
    if isinstance(a, Value) and not isinstance(a, Const):
        return a.dtype is b.dtype
    return isinstance(a, Unusable) or same(a, b)


def _lower_aside(arm: Step, names: Names) -> Flow:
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
    """Without reuse, a costly arm that one iteration takes would be paid for by every other."""
    rehearsals = _latest.setdefault(current(), {})
    last = rehearsals.get(site)
    if last and last.names.keys() == names.keys():
        unchanged = all(_are_alike(last.names[name], value) for name, value in names.items())
        if unchanged:
            last.names = names
            return last
    rehearsal = Rehearsal(names, _lower_aside(arm, names))
    if site is not None:
        rehearsals[site] = rehearsal
    return rehearsal


def as_if_met(taken: Any, other: Any) -> Any:
    """`taken`, in the type that it would have if it might also be `other`."""
    if isinstance(taken, tuple) and not has_record(taken):
        alike = isinstance(other, tuple) and len(other) == len(taken)
        return rebuilt(taken, map(as_if_met, taken, other if alike else (None,) * len(taken)))
    if not (is_number(taken) and is_number(other)) or (
        rules.is_bool(taken) and rules.is_bool(other)
    ):
        return python.counted(taken)
    met = meet(taken, other, lambda a, b, kind: meetings.conform(a, kind))
    return python.counted(taken) if isinstance(met, Unusable) else met


def counted_branch(
    condition: PythonNumber,
    arms: Sequence[Step],
    names: Names,
    assigned: Collection[str],
    site: Hashable | None,
) -> tuple[Flow, Flow]:
    """The flow of the arm that is taken, and the flow that the other would have had.

    `site` stands for the arms. It is None if they depend on more than `names`.
    """
    holds = bool(to_python(condition))
    taken, other = arms if holds else arms[::-1]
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
        flow[way] = path._replace(names=path.names | met)
    return flow, rehearsal.flow
