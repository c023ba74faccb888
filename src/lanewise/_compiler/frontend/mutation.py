"""Changing lists and small arrays in place, so that every alias sees it.

A change is first written in its frame's log. It is then made in each of the frame's variables, and
in any operand that was evaluated before it. A function is *lent* the cells that its arguments
name: hidden variables follow them through its branches and loops, and tell the caller what changed.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

from lanewise._compiler.frontend import literals
from lanewise._compiler.frontend.cells import Cell, Contents, Doubt, Mutable, may_alias
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import (
    USUAL_LEAVES,
    mutables,
    parts,
    rebuilt,
)
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.values import Composite, KernelValue, Names, Unusable
from lanewise._compiler.ir.nodes import next_serial
from lanewise._core.errors import CompileError, Span


class Change(NamedTuple):
    """What has happened to a cell."""

    cell: Cell
    contents: Contents | Unusable | None  # for what names that cell; None leaves those as they are
    time: int  # what may be an alias is lost, if it was born before this serial number
    span: Span | None


class _Lost(Exception):
    def __init__(self, reason: Unusable) -> None:
        self.reason = reason


_BY_PATH = Doubt(
    "may share its elements with a list or an array that has since been changed in place, and "
    "only the running kernel could tell whether it does",
    "take a `.copy()` where one is assigned to the other, or make a new array, as in `a = a + b`",
)


def _ambiguity(cell: Cell, change: Change) -> Unusable:
    younger = max(cell, change.cell, key=lambda x: x.born)
    return Unusable(*(younger.doubt or _BY_PATH), change.span, "The change is made here:")


def _after(change: Change, x: KernelValue) -> KernelValue:
    items = parts(x)
    if items is None:
        return x
    if isinstance(x, Mutable):
        if x.cell is change.cell:
            if isinstance(change.contents, Unusable):
                raise _Lost(change.contents)
            return x if change.contents is None else x.changed(change.contents)
        if x.cell.born < change.time and (x.cell.sources or change.cell.sources):
            if may_alias(x.cell, change.cell):
                raise _Lost(_ambiguity(x.cell, change))
            current().taken_apart[x.cell, change.cell] = None
    if USUAL_LEAVES.issuperset(map(type, items)):
        return x
    return rebuilt(x, [_after(change, item) for item in items])


def after(changes: Sequence[Change], x: KernelValue) -> KernelValue:
    """What `x` is once these changes are made. It is `Unusable` if that cannot be known."""
    if type(x) is Generated:
        watched = (*x, *x.read.values(), *x.sources)
        if after(changes, watched) is watched:
            return x
        fix = "wrap it in `tuple(...)`, which evaluates it where it stands"
        return Unusable("is an iterator whose items have been changed in place", fix, None)
    try:
        for change in changes:
            x = _after(change, x)
    except _Lost as lost:
        return lost.reason
    return x


class Log:
    """The changes that one inlined call makes. Most make none, and so set none of these."""

    pending: Sequence[Change] = ()  # since the present statement began
    written: dict[Cell, Change] | None = None  # the last change to each cell
    # Cells from before this serial number must not change, and the place to name if one does.
    sealed: tuple[int, str] | None = None
    enclosing: Sequence[
        tuple[ast.expr, Names]
    ] = ()  # each open comprehension, and what is around it
    _made = 0  # how many of `pending` the variables have seen

    def change(self, cell: Cell, contents: Contents | None) -> None:
        """Change a cell. With no `contents`, only what may be an alias of it is affected."""
        self._record(Change(cell, contents, next_serial(), current().builder.span))

    def _record(self, change: Change) -> None:
        if self.sealed and change.cell.may_predate(self.sealed[0]):
            raise CompileError(
                f"a list or a small array cannot be changed in place {self.sealed[1]}",
                "change it in a statement of its own",
            )
        self.pending = (*self.pending, change)
        if change.time:
            self.written = self.written or {}
            self.written[change.cell] = change

    @contextmanager
    def sealing(self, place: str) -> Iterator[None]:
        """Refuse changes to what exists now, within a part of an expression that may be skipped."""
        outer, self.sealed = self.sealed, (next_serial(), place)
        try:
            yield
        finally:
            self.sealed = outer

    @contextmanager
    def inside(self, comprehension: ast.expr, names: Names) -> Iterator[Names]:
        """Give the variables of a comprehension, which begin as a copy of those around it."""
        outer, self.enclosing = self.enclosing, (*self.enclosing, (comprehension, names))
        try:
            yield dict(names)
        finally:
            self.enclosing = outer

    def begin_statement(self) -> None:
        self.pending, self._made = (), 0

    def update(self, names: Names) -> None:
        """Make the latest changes in the variables."""
        changes, self._made = self.pending[self._made :], len(self.pending)
        for scope in (names, *(outer for _, outer in self.enclosing)) if changes else ():
            for name, value in scope.items():
                if type(value) not in USUAL_LEAVES:
                    scope[name] = after(changes, value)

    def fresh(self, x: KernelValue) -> KernelValue:
        """An operand as it is now, though it was evaluated earlier in this statement."""
        if not self.pending or type(x) in USUAL_LEAVES:
            return x
        x = after(self.pending, x)
        if isinstance(x, Unusable):
            raise x.error("an operand")
        return x

    def take_back(self, callee: Log, since: int, lent: Names, returned: Names) -> None:
        """Repeat here what a call, begun at the serial number `since`, did to what it was lent."""
        written = callee.written or {}
        for change in written.values():
            if change.cell.may_predate(since):
                self._record(change._replace(contents=None))
        for name, original in lent.items():
            final = returned[name]
            assert isinstance(original, Mutable)
            if isinstance(final, Unusable):
                self._record(Change(original.cell, final, 0, None))
            elif original.cell in written:
                final = literals.settled(final)
                assert isinstance(final, Mutable)
                self._record(Change(original.cell, final.contents(), 0, None))


def lend(arguments: Names) -> Names:
    """A hidden variable for each list and small array that a function can reach."""
    found = {
        id(x): x
        for value in arguments.values()
        if isinstance(value, (tuple, Composite))
        for x in mutables(value)
    }
    return (
        {f"<lent {k}>": cast(KernelValue, x) for k, x in enumerate(found.values())} if found else {}
    )
