"""Which variables a run-time loop carries, and in what form.

The text of a loop does not show all that it changes: a list may have an alias, or be passed to a
function. Nor does a variable's start show every form that it takes: `src, dst = dst, src` makes
each a choice of two arrays. Both are found by lowering the body, which then begins again.
"""

from __future__ import annotations

import ast
from collections.abc import Collection

from lanewise._compiler.frontend import syntax
from lanewise._compiler.frontend.cells import Cell, Meeting, Mutable, may_alias
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import (
    USUAL_LEAVES,
    common_form,
    has_mutables,
    mutables,
    parts,
    rebuilt,
    zip_parts,
)
from lanewise._compiler.frontend.values import KernelValue, Names, Unusable


class BeginAgain(Exception):
    """What a loop carries has been revised, so its body must be lowered again."""


def changed_names(node: ast.stmt, names: Names) -> Collection[str]:
    """The variables that a statement assigns, and those that its text shows it to change."""
    assigned = syntax.assigned_names(node)
    if not any(map(has_mutables, names.values())):
        return assigned
    targets = [names.get(name) for name in syntax.modified_names(node)]
    cells = {x.cell for target in targets for x in mutables(target)}
    if not cells:
        return assigned
    aliases = [
        name for name, value in names.items() if any(x.cell in cells for x in mutables(value))
    ]
    return dict.fromkeys([*assigned, *aliases])


def placed_like(x: KernelValue, start: KernelValue) -> KernelValue:
    """`x`, with each list and small array in the cell of its match in `start`."""
    pairs = zip_parts(x, start)
    if pairs is None:
        return x
    if isinstance(x, Mutable) and type(start) is type(x):
        x = x.placed_like(start)
    if USUAL_LEAVES.issuperset(map(type, parts(x) or ())):
        return x
    return rebuilt(x, [placed_like(*pair) for pair in pairs])


class Carrying:
    """The variables of one loop as it begins, and those among them that it changes."""

    def __init__(self, node: ast.stmt, names: Names) -> None:
        changed = changed_names(node, names)
        self.changing = [name for name in names if name in changed]
        self.names = dict(names)
        self._meeting = Meeting()
        self._path = 0  # each lowering of the body is one more path into the meeting
        self._asked = len(current().taken_apart)
        for name in self.changing:
            if has_mutables(names[name]) and name in syntax.rebound_names(node):
                self.names[name] = self._renewed(names[name])

    def _renewed(self, x: KernelValue) -> KernelValue:
        """`x` in cells of the loop's own, since each iteration may find it in other ones."""
        if isinstance(x, Mutable):
            x = x.in_cell(self._meeting.cell(x.cell))
        items = parts(x)
        if items is None or USUAL_LEAVES.issuperset(map(type, items)):
            return x
        return rebuilt(x, map(self._renewed, items))

    def ended(self, names: Names) -> Names:
        """The variables at the end of an iteration, each in the form in which it began."""
        self._path += 1
        starts, ends, holds = self.names, dict(names), True
        if current().frame.written:
            unforeseen = [name for name in starts if names.get(name) is not starts[name]]
            holds = set(self.changing).issuperset(unforeseen)
            self.changing = [*dict.fromkeys(self.changing + unforeseen)]
        for name in self.changing:
            start = starts[name]
            if type(start) not in USUAL_LEAVES or type(ends[name]) not in USUAL_LEAVES:
                starts[name], ends[name] = self._reconciled(start, ends[name])
                holds &= starts[name] is start
        if not (self._were_apart() and holds):
            raise BeginAgain
        return ends

    def _were_apart(self) -> bool:
        """Whether no cells that the body took to be apart turn out to meet in a later iteration."""
        taken_apart = current().taken_apart
        mistaken = [pair for pair in [*taken_apart][self._asked :] if may_alias(*pair)]
        for pair in mistaken:
            del taken_apart[pair]
        return not mistaken

    def _reconciled(self, start: KernelValue, end: KernelValue) -> tuple[KernelValue, KernelValue]:
        """The two in one form. `start` comes back as it is if its own form will do."""
        if start is end and not has_mutables(start):
            return start, end
        if zip_parts(start, end) is None and not isinstance(end, Unusable):
            start, end = current().frame.unified(start, end, self._meeting)
        pairs = zip_parts(start, end)
        if pairs is None:
            return start, end
        form = start
        if isinstance(start, Mutable) or isinstance(end, Mutable):
            form = self._form(start, end)
        if USUAL_LEAVES.issuperset(map(type, (*(parts(start) or ()), *(parts(end) or ())))):
            return form, end
        starts, ends = zip(*[self._reconciled(*pair) for pair in pairs], strict=True)
        return rebuilt(form, starts), rebuilt(end, ends)

    def _form(self, start: KernelValue, end: KernelValue) -> KernelValue:
        """What to carry for a list or a small array."""
        first, last = (x.cell if isinstance(x, Mutable) else None for x in (start, end))
        if isinstance(start, Mutable) and type(end) is type(start):
            form = start.covering(end)
            if first is last and start.is_placed_like(end) and not self._is_own(first):
                return form
        else:
            form = common_form(start, end, Meeting())
            form = start if type(form) is type(start) else form
        assert isinstance(form, Mutable)
        cell = first if first and self._is_own(first) else self._meeting.cell(first)
        if last:
            cell.sources[self._path] = last
        return form if form.cell is cell else form.in_cell(cell)

    def _is_own(self, cell: Cell | None) -> bool:
        return cell is not None and cell.born == self._meeting.born
