"""The types that a loop gives to the variables that it changes, and how a guess at them improves.

A variable's *plan* has the form of its value. Each leaf is `Carried`, `Undecided`, or else a value
that the loop never changes. For `total = 0` and a body of `total += a[j]` on f32:

    first guess     Undecided(0)     the body ends with an f32
    revised         Carried(f32)     the body ends with an f32 again, so this plan holds

Plain and unrolled loops make the same plans, which is why they give the same results.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import meetings
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.flattening import (
    leaves,
    parts,
    rebuilt,
    same,
    zip_parts,
)
from lanewise._compiler.frontend.values import (
    Composite,
    KernelValue,
    Names,
    Number,
    NumberType,
    Open,
    Planned,
    PythonNumber,
    PythonType,
    is_number,
)
from lanewise._compiler.ir import Value
from lanewise._dtypes import i32


@dataclass(frozen=True)
class Carried(Planned):
    """A number that passes from one iteration to the next in this type."""

    type: NumberType


@dataclass(frozen=True, eq=False)
class Undecided(Planned):
    """A Python number, which the body may yet give a fixed type, or leave alone."""

    type: PythonType
    initial: Number


def _undecided(initial: Number) -> Undecided:
    kind = python.type_of(initial)
    if kind.literals or kind.open:
        kind = python.unbounded(kind)._replace(literals=kind.literals, open=Open.TRIAL)
    else:
        kind = python.ANY_FLOAT if kind.storage.is_float else kind._replace(per_launch=False)
    return Undecided(kind, initial)


def _guess(leaf: KernelValue) -> KernelValue:
    if not is_number(leaf):
        return leaf
    if rules.is_bool(leaf):
        return Carried(dtypes.bool)
    if isinstance(leaf, Value):
        return Carried(leaf.dtype)
    kind = python.type_of(leaf)
    may_change_type = kind.literals or kind.open or kind.storage is i32 or kind.storage.is_float
    return _undecided(leaf) if may_change_type else Carried(python.unbounded(kind))


def first_guess(start: KernelValue) -> KernelValue:
    """The first plan for a variable that enters the loop as `start`."""
    items = parts(start)
    if items is None:
        return _guess(start)
    if isinstance(start, Composite) and start.holds_indices:
        return rebuilt(
            start, (_undecided(x) if type(x) is PythonNumber else _guess(x) for x in items)
        )
    return rebuilt(start, map(first_guess, items))


def count_numbers(plan: KernelValue) -> int:
    """How many numbers the loop may change, by this plan."""
    return sum(isinstance(leaf, Planned) for leaf in leaves(plan))


def placeholder(kind: NumberType) -> Value | PythonNumber:
    """A number of this type that nothing computes yet."""
    return python.placeholder(kind) if isinstance(kind, PythonType) else Value(kind)


def conform(x: KernelValue, kind: NumberType) -> Value | PythonNumber:
    """The number `x` as it passes between iterations.

    A Python float passes in f64 alone, so that roundings cannot add up.
    """
    number = python.without_single(x) if isinstance(x, PythonNumber) else rules.require_number(x)
    held = meetings.conform(number, kind)
    return replace(held, single=None) if isinstance(held, PythonNumber) else held


def _revise(
    plan: KernelValue, entered: KernelValue, ended: KernelValue, patient: bool
) -> KernelValue:
    """The plan for a variable that began an iteration as `entered` and ended it as `ended`.

    If `patient`, one that has met no fixed type yet stays undecided.
    """
    if isinstance(plan, Carried) and type(ended) is Value and ended.dtype is plan.type:
        return plan
    if (pairs := zip_parts(plan, ended)) is not None:
        stages = zip(pairs, parts(entered) or (), strict=True)
        revised = [_revise(own, first, last, patient) for (own, last), first in stages]
        return meetings.joined(plan, ended, revised)
    before = plan.initial if isinstance(plan, Undecided) else entered
    if ended is entered or same(ended, before):
        return before if isinstance(plan, Undecided) else plan
    if isinstance(plan, Carried):
        before = placeholder(plan.type)
    elif isinstance(plan, Undecided) and rules.is_float(before) and rules.is_fixed(ended):
        # Any Python float starts a sum of fixed floats, just as a literal would.
        before = before if python.type_of(plan.initial).literals else 0.0
    met = meetings.meet(before, ended, lambda a, b, kind: Carried(kind))
    if not isinstance(met, Carried) or not isinstance(met.type, PythonType):
        return met
    return plan if patient and isinstance(plan, Undecided) else Carried(python.unbounded(met.type))


def revise(plans: Names, entered: Names, ended: Names) -> Names | None:
    """Better plans after one iteration, or None if these hold.

    A variable is taken for a Python number only once no other plan changes, since until then a
    fixed type may still reach it through another variable.
    """
    for patient in (True, False):
        revised = {
            name: _revise(plan, entered[name], ended[name], patient) for name, plan in plans.items()
        }
        if not all(same(plan, revised[name]) for name, plan in plans.items()):
            return revised
    return None
