"""The identity of lists and small arrays, which is what makes two of them aliases.

Such a value carries its own elements, like a tuple, and names the `Cell` that they belong to. A
change to a cell is made in every variable that names it (`mutation`). Where paths meet, a variable
may have come from either of two cells, so it gets a new one that remembers both:

    b = a                  `a` and `b` name one cell, so `b += 1` changes both
    c = a if x else d      `c` may be `a` or `d`. After `c += 1`, reading either is refused
"""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self, TypeAlias

from lanewise._compiler.frontend.values import KernelValue, Values
from lanewise._compiler.ir.nodes import next_serial

# What a change leaves in a cell: all of a list's items, or some of an array's elements by offset.
Contents: TypeAlias = Values | Mapping[int, KernelValue]


class Doubt(NamedTuple):
    """Why a change to an array cannot be followed to another, and what to write instead."""

    problem: str
    fix: str


class Cell:
    """The storage that Python would allocate for one list or array."""

    __slots__ = ("born", "doubt", "row_major", "sources")

    def __init__(self, row_major: bool = True, born: int | None = None) -> None:
        self.born = next_serial() if born is None else born  # those of one meeting are born at once
        self.row_major = row_major  # whether NumPy is known to lay it out so
        self.doubt: Doubt | None = None  # if `perhaps` made it
        self.sources: dict[int, Cell] = {}  # what it stands for, on each path into its meeting

    def may_predate(self, serial: int) -> bool:
        """Whether it may stand for storage that was there before this serial number."""
        pending, seen = [self], {self}
        while pending:
            cell = pending.pop()
            if cell.born < serial:
                return True
            pending += [source for source in cell.sources.values() if source not in seen]
            seen.update(cell.sources.values())
        return False


def may_alias(a: Cell, b: Cell) -> bool:
    """Whether there is a path on which the two cells stand for the same storage."""
    pending, seen = [(a, b)], set()
    while pending:
        pair = x, y = pending.pop()
        if x is y:
            return True
        if pair in seen:
            continue
        seen.add(pair)
        if x.born == y.born:  # both came along the same path, so a swap keeps them apart
            pending += [(x.sources[path], y.sources[path]) for path in x.sources.keys() & y.sources]
        else:
            older, younger = pair if x.born < y.born else (y, x)
            pending += [(older, source) for source in younger.sources.values()]
    return False


def perhaps(original: Cell, doubt: Doubt) -> Cell:
    """A cell for a copy of elements of `original`, where NumPy might have made a view."""
    cell = Cell(row_major=False)
    cell.sources[0], cell.doubt = original, doubt
    return cell


class Meeting:
    """One place where paths meet, which makes the cells for what differs between them."""

    def __init__(self, parted: int | None = None) -> None:
        """A branch gives the serial number at which its paths `parted`. A loop gives none."""
        self.born = next_serial()
        self.parted, self.is_loop = self.born if parted is None else parted, parted is None
        self._alike: dict[tuple[Cell, Cell], Cell] = {}

    def cell(self, *sources: Cell | None) -> Cell:
        """A new cell, which stands for one of these on each path."""
        cell = Cell(row_major=False, born=self.born)
        cell.sources = {path: source for path, source in enumerate(sources) if source}
        return cell

    def shared_cell(self, a: Cell, b: Cell) -> Cell:
        """The cell for all that have the same offsets in `a` on one path, and `b` on the other."""
        if a is b:
            return a
        if (a, b) not in self._alike:
            cell = self._alike[a, b] = self.cell(a, b)
            cell.row_major = a.row_major and b.row_major
        return self._alike[a, b]


class Mutable:
    """A value that names a cell: a `List`, or a small array."""

    cell: Cell

    @abstractmethod
    def in_cell(self, cell: Cell) -> Self:
        """The same elements, as the whole of another cell."""

    @abstractmethod
    def placed_like(self, other: Self) -> Self:
        """The same elements, in the place of those of `other`."""

    @abstractmethod
    def is_placed_like(self, other: Self) -> bool:
        """Whether the two are the same part of their cells."""

    @abstractmethod
    def contents(self) -> Contents:
        """What it holds, as a change to its cell."""

    @abstractmethod
    def changed(self, contents: Contents) -> Self:
        """What it is after a change to its cell."""

    def covering(self, other: Self) -> Self:
        """This value, with no promise that `other` does not make too."""
        return self

    def met(self, other: Self, meeting: Meeting) -> Self:
        """A value to rebuild in place of this one on the first path, and `other` on the second."""
        if not self.is_placed_like(other):
            return self.covering(other).in_cell(meeting.cell(self.cell, other.cell))
        cell = meeting.shared_cell(self.cell, other.cell)
        return self.covering(other).moved_to(cell)

    def moved_to(self, cell: Cell) -> Self:
        """The same elements, at the same offsets of another cell."""
        return self if cell is self.cell else self.in_cell(cell)


class List(Mutable, tuple[KernelValue, ...]):
    """A list, as it stands at one point of the kernel."""

    @classmethod
    def of(cls, items: Iterable[KernelValue], cell: Cell | None = None) -> Self:
        made = cls(items)
        made.cell = cell or Cell()
        return made

    def in_cell(self, cell: Cell) -> Self:
        return self.of(self, cell)

    def placed_like(self, other: Self) -> Self:
        return self.moved_to(other.cell)

    def is_placed_like(self, other: Self) -> bool:
        return True

    def contents(self) -> Contents:
        return tuple(self)

    def changed(self, contents: Contents) -> Self:
        assert isinstance(contents, tuple)
        if len(contents) == len(self) and all(map(operator.is_, contents, self)):
            return self
        return self.of(contents, self.cell)


class ListOrTuple(List):
    """What is a list on one path and a tuple on another. It cannot be changed in place."""


class ArrayOrTuple(ListOrTuple):
    """What is an array on one path and a sequence on another, so that `+` might add or join."""
