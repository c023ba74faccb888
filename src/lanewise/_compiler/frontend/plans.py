"""Finding the types of the variables that a loop changes.

A variable's type depends on the body, and the body on that type, so the body is lowered until the
two agree. Plain and unrolled loops make the same plans, which is why they give the same results.

A plan mirrors a variable's value. Each leaf is `Carried`, `Undecided`, or else never changes.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import meetings
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.flow import Names, meet, same
from lanewise._compiler.frontend.meetings import NumberType
from lanewise._compiler.frontend.values import (
    Open,
    PythonNumber,
    PythonType,
    Unusable,
    is_number,
    rebuilt,
)
from lanewise._compiler.ir import Value
from lanewise._dtypes import i32


@dataclass(frozen=True)
class Carried:
    type: NumberType


@dataclass(frozen=True, eq=False)
class Undecided:
    """A Python number, which the body may yet give a fixed type, or leave alone."""

    initial: Any

    @property
    def type(self) -> PythonType:
        kind = python.type_of(self.initial)
        if kind.literals or kind.open:
            return python.unbounded(kind)._replace(literals=kind.literals, open=Open.TRIAL)
        if kind.storage.is_float:
            return python.ANY_FLOAT
        return kind._replace(per_launch=False)


def first_guess(leaf: Any) -> Any:
    if not is_number(leaf):
        return leaf
    if rules.is_bool(leaf):
        return Carried(dtypes.bool)
    if isinstance(leaf, Value):
        return Carried(leaf.dtype)
    kind = python.type_of(leaf)
    is_decided = not (kind.literals or kind.open or kind.storage is i32 or kind.storage.is_float)
    return Carried(python.unbounded(kind)) if is_decided else Undecided(leaf)


def placeholder(kind: NumberType) -> Value | PythonNumber:
    return python.placeholder(kind) if isinstance(kind, PythonType) else Value(kind)


def conform(x: Any, kind: NumberType) -> Any:
    """`x` as it passes between iterations: in f64 alone, so that roundings cannot add up."""
    held = meetings.conform(python.without_single(x), kind)
    return PythonNumber(held.type, held.exact) if isinstance(held, PythonNumber) else held


def _revise(plan: Any, entered: Any, ended: Any, patient: bool) -> Any:
    """The plan for a variable that began an iteration as `entered` and ended it as `ended`.

    If `patient`, one that has met no fixed type yet stays undecided.
    """
    if isinstance(plan, tuple) and isinstance(ended, tuple) and len(plan) == len(ended):
        revised = map(partial(_revise, patient=patient), plan, entered, ended)
        items = rebuilt(ended if type(plan) is tuple else plan, revised)
        return next((item for item in items if isinstance(item, Unusable)), items)
    before = plan.initial if isinstance(plan, Undecided) else entered
    if ended is entered or same(ended, before):
        return before if isinstance(plan, Undecided) else plan
    if isinstance(plan, Carried):
        before = placeholder(plan.type)
    elif isinstance(plan, Undecided) and rules.is_float(before) and rules.is_fixed(ended):
        before = before if python.type_of(before).literals else 0.0  # it starts a sum, as one would
    met = meet(before, ended, lambda a, b, kind: Carried(kind))
    if not isinstance(met, Carried) or not isinstance(met.type, PythonType):
        return met
    return plan if patient and isinstance(plan, Undecided) else Carried(python.unbounded(met.type))


def revise(plans: Names, entered: Names, ended: Names) -> Names | None:
    """Better plans after one iteration, or None if these hold."""
    for patient in (True, False):
        revised = {
            name: _revise(plan, entered[name], ended[name], patient) for name, plan in plans.items()
        }
        if not all(same(plan, revised[name]) for name, plan in plans.items()):
            return revised
    return None
