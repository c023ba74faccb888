"""Lowering a loop's body until the types of its variables and the body agree.

A variable's type depends on the body, and the body on that type. So the body is lowered under one
guess after another (`plans`), and all but the last lowering are thrown away.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from typing import Generic, Protocol, TypeVar

from lanewise._compiler.frontend import plans, syntax
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import leaves, map_leaves, same, zip_leaves
from lanewise._compiler.frontend.known import is_static
from lanewise._compiler.frontend.plans import Carried
from lanewise._compiler.frontend.precedents import Change, Precedent, Precedents, change
from lanewise._compiler.frontend.values import KernelValue, Names, Planned, Unusable, is_number
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType


class Attempt(Protocol):
    """One lowering of a loop's body."""

    @property
    def revised(self) -> Names | None:
        """Better plans than those that it was lowered under, or None if those hold."""


A = TypeVar("A", bound=Attempt)


def _is_known_number(x: KernelValue) -> bool:
    return is_number(x) and is_static(x)


def _guess_unless_known(leaf: KernelValue) -> KernelValue:
    return leaf if _is_known_number(leaf) else plans.first_guess(leaf)


def _has_fixed_types(plan: KernelValue) -> bool:
    return all(isinstance(x, Carried) and isinstance(x.type, DType) for x in leaves(plan))


def _plans_that_stand(precedent: Precedent, most: Change, starts: Names) -> Names:
    """The plans of a precedent that beginning afresh would only arrive at again.

    The loops around this one only widen their types from one lowering to the next, so a plan is at
    worst too narrow, which lowering shows. The exception is a Python number that becomes a fixed
    one. A variable that was made from it may now have a fixed type too, so it has to begin afresh.
    """

    def renewed(plan: KernelValue, start: KernelValue) -> KernelValue:
        return plan if isinstance(plan, Planned | Unusable) else start

    standing = {}
    for name, start in starts.items():
        if name not in precedent.plans:
            continue
        plan = precedent.plans[name]
        starts_alike = change(precedent.inputs[name], start) is Change.NONE
        if starts_alike and (most < Change.TYPE or _has_fixed_types(plan)):
            standing[name] = zip_leaves(renewed, plan, start)
    return standing


class _Search(Generic[A]):
    """The attempts at one loop. The loops inside each one take their precedents from the last."""

    def __init__(self, lower: Callable[[Names], A], precedent: Precedent | None) -> None:
        self._lower = lower
        self.plans = precedent.plans if precedent else {}
        self.inner = precedent.inner if precedent else Precedents()

    def attempt(self, planned: Names) -> A:
        # A variable that turns out never to change may be a literal again, which narrows types.
        narrows = any(
            plans.count_numbers(planned.get(name, plan)) < plans.count_numbers(plan)
            for name, plan in self.plans.items()
        )
        self.plans = planned
        self.inner = Precedents(self.inner, Change.NONE if narrows else Change.TYPE)
        context = current()
        outer, context.precedents = context.precedents, self.inner
        try:
            return self._lower(planned)
        finally:
            context.precedents = outer

    def resume(self, guesses: Names, standing: Names) -> A | None:
        """The last attempt of a search that has some plans already, or None if they do not hold."""
        try:
            attempt = self.attempt(guesses | standing)
            while revised := attempt.revised:
                if not all(same(plan, revised[name]) for name, plan in standing.items()):
                    return None
                attempt = self.attempt(revised)
        except CompileError:
            if current().growth.hopeless:
                raise
            return None
        return attempt

    def keep_known(self, loop: ast.stmt, starts: Names) -> A | None:
        """An attempt that keeps known numbers as they are, or None if that does not work either.

        The body may need one at compile time, which is fine if it never changes it.
        """
        growth = current().growth
        if not any(map(_is_known_number, leaves((*starts.values(),)))) or not growth.may_retry(
            loop
        ):
            return None
        kept = {name: map_leaves(_guess_unless_known, start) for name, start in starts.items()}
        attempt: A | None
        try:
            attempt = self.attempt(kept)
        except CompileError:
            attempt = None
        succeeded = attempt is not None and not attempt.revised
        growth.count_retry(loop, succeeded)
        return attempt if succeeded else None


def settle(
    loop: ast.stmt,
    names: Names,
    changing: Collection[str],
    lower: Callable[[Names], A],
    hides_values: bool,
) -> A:
    """The attempt at `loop` whose plans hold. `lower` makes one, given plans for `changing`.

    If the loop `hides_values`, as a plain one does, a planned number is unknown at compile time.
    """
    precedents = current().precedents
    site = precedents.reach(loop)
    starts = {name: names[name] for name in changing}
    inputs = {name: names[name] for name in syntax.mentioned_names(loop) if name in names} | starts
    guesses = {name: plans.first_guess(start) for name, start in starts.items()}

    found = precedents.find(site, inputs)
    search = _Search(lower, found[0] if found else None)
    attempt = search.resume(guesses, _plans_that_stand(*found, starts)) if found else None
    if attempt is None:
        try:
            attempt = search.attempt(guesses)
        except CompileError:
            attempt = search.keep_known(loop, starts) if hides_values else None
            if attempt is None:
                raise
        while attempt.revised:
            attempt = search.attempt(attempt.revised)
    precedents.record(site, Precedent(inputs, search.plans, search.inner))
    return attempt
