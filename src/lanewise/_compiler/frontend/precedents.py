"""Remembering how inner loops were settled, for when the loop around them is lowered again.

A loop's body is lowered about twice before its types settle. If each inner loop then began afresh,
a nest of 12 would lower its innermost body 4,096 times. So a loop starts from its *precedent*: the
plans that it settled on in the previous lowering of the body around it.
"""

from __future__ import annotations

import ast
import enum
from collections import Counter
from itertools import starmap
from typing import NamedTuple

from lanewise._compiler.frontend.flattening import same, same_class, zip_parts
from lanewise._compiler.frontend.known import known_number
from lanewise._compiler.frontend.values import KernelValue, Names, PythonNumber, Unusable
from lanewise._compiler.ir import Array, Value

# A loop, and how many times the body around it had reached it before, by unrolling or by calls.
Site = tuple[ast.stmt, int]


class Change(enum.IntEnum):
    """How a value differs from what it was in the previous lowering, from least to most."""

    NONE = 0  # whatever is made from it has the same type
    BOUNDS = 1  # a Python number is still one, with the same `.dtype`
    TYPE = 2  # a number has another type, as when a sum that starts at 0 turns out to be an f32
    UNRELATED = 3  # it is another value at compile time, so the body may do anything else


def change(old: KernelValue, new: KernelValue) -> Change:
    if old is new:
        return Change.NONE
    if (pairs := zip_parts(old, new)) is not None:
        if not same_class(old, new):
            return Change.UNRELATED
        return max(starmap(change, pairs), default=Change.NONE)
    if isinstance(old, Value | PythonNumber) and isinstance(new, Value | PythonNumber):
        return _change_of_number(old, new)
    if isinstance(old, Array) and isinstance(new, Array) and old.space != "global":
        # Each lowering of a body declares its arrays anew.
        is_alike = (old.space, old.dtype, old.shape) == (new.space, new.dtype, new.shape)
    else:
        is_alike = (isinstance(old, Unusable) and isinstance(new, Unusable)) or same(old, new)
    return Change.NONE if is_alike else Change.UNRELATED


def _change_of_number(old: Value | PythonNumber, new: Value | PythonNumber) -> Change:
    if known_number(old) != known_number(new):
        return Change.UNRELATED
    if isinstance(old, Value) and isinstance(new, Value):
        return Change.NONE if old.dtype is new.dtype else Change.TYPE
    if isinstance(old, Value) or isinstance(new, Value):
        return Change.TYPE
    if old.type == new.type:
        return Change.NONE
    return Change.BOUNDS if old.type.reported is new.type.reported else Change.TYPE


class Precedent(NamedTuple):
    """How one loop was settled."""

    inputs: Names  # the variables that it mentions, as they were ahead of it
    plans: Names
    inner: Precedents


class Precedents:
    """The loops that one lowering of a body settles, and those that the previous lowering did."""

    def __init__(self, previous: Precedents | None = None, tolerated: Change = Change.TYPE) -> None:
        self._previous = previous._settled if previous else {}
        self._tolerated = tolerated
        self._settled: dict[Site, Precedent] = {}
        self._reached: Counter[ast.stmt] = Counter()

    def reach(self, loop: ast.stmt) -> Site:
        self._reached[loop] += 1
        return loop, self._reached[loop] - 1

    def find(self, site: Site, inputs: Names) -> tuple[Precedent, Change] | None:
        """The precedent of a loop, and the most that its inputs have changed, if that is little."""
        precedent = self._previous.get(site)
        if precedent is None or precedent.inputs.keys() != inputs.keys():
            return None
        changes = (change(precedent.inputs[name], value) for name, value in inputs.items())
        most = max(changes, default=Change.NONE)
        return (precedent, most) if most <= self._tolerated else None

    def record(self, site: Site, precedent: Precedent) -> None:
        self._settled[site] = precedent
