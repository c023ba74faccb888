"""Accesses to a tile, and their phases as arrays on which any layout can be priced."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import NamedTuple

import numpy as np

from lanewise._core.bank_models import WORD_BYTES
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise.banks import _count, _models
from lanewise.banks._count import INACTIVE
from lanewise.banks._models import MATRICES, Ints

MAX_WEIGHT = 1e30

_LaneCoords = tuple[tuple[int, ...] | None, ...]


@dataclass(frozen=True, init=False)
class Access:
    """One load or store of a tile by one subgroup.

    `coords` has each lane's coordinate in the tile, or None for an inactive lane. Each lane moves
    `count` consecutive elements of the last axis. `weight` says how often the access runs.
    An `ldmatrix` reads 16 bytes at each of its first 8, 16 or 32 coordinates, and drops the rest.
    """

    __module__ = "lanewise.banks"

    coords: tuple[tuple[int, ...] | None, ...]
    count: int
    op: str
    weight: float

    def __init__(
        self,
        coords: Iterable[Sequence[int] | int | None],
        count: int = 1,
        op: str = "load",
        weight: float = 1,
    ) -> None:
        _count.check_op(op)
        if not _count.is_integer(count) or count not in _models.WIDTHS:
            raise LayoutError(f"count must be 1, 2, 4, 8 or 16, not {reprlib.repr(count)}")
        if not (isinstance(weight, Real) and 0 <= weight <= MAX_WEIGHT):
            raise LayoutError(
                f"weight must be a number from 0 to {MAX_WEIGHT:g}, not {reprlib.repr(weight)}"
            )
        lanes = _count.per_lane(coords, "coords")
        if not _are_plain(lanes):
            lanes = tuple(map(_coordinate, lanes))
        object.__setattr__(self, "coords", _count.lanes_in_use(lanes, op))
        object.__setattr__(self, "count", int(count))
        object.__setattr__(self, "op", op)
        object.__setattr__(self, "weight", (int if _count.is_integer(weight) else float)(weight))


def _are_plain(lanes: tuple[Sequence[int] | int | None, ...]) -> bool:
    """Whether `_coordinate` would change nothing, which is far quicker to find out."""
    if not set(map(type, lanes)) <= {tuple, type(None)}:
        return False
    parts = chain.from_iterable([coord for coord in lanes if type(coord) is tuple])
    return set(map(type, parts)) <= {int}


def _coordinate(coord: Sequence[int] | int | None) -> tuple[int, ...] | None:
    if coord is None:
        return None
    try:
        parts = coord if isinstance(coord, Collection) else (coord,)
        return tuple(map(operator.index, parts))
    except TypeError:
        raise LayoutError(
            f"a lane's coordinate is None or a tuple of integers, not {reprlib.repr(coord)}"
        ) from None


class Phases(NamedTuple):
    """Phases with equally many lanes, over equally many banks. Each array has a row for each."""

    elements: Ints  # each lane's row-major offset, or INACTIVE
    owner: Ints  # the access that each phase belongs to
    banks: int


class Traffic:
    """All the accesses to one tile, checked and cut into phases.

    An access of more than `vector` elements counts as the narrower ones that would replace it.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        itemsize: int,
        accesses: Sequence[Access],
        target: str | None,
        vector: int = VECTOR_BYTES,
    ) -> None:
        self.shape = shape
        self.itemsize = itemsize
        self.weights = np.array([float(access.weight) for access in accesses])
        self.phases: list[Phases] = []
        self.vector = 1  # the most elements that one lane moves
        self.estimated = False
        if target is None:
            return
        kinds: dict[tuple[str, int, int], list[int]] = {}
        for number, access in enumerate(accesses):
            lanes = _count.lanes_for(len(access.coords), access.op, target)
            count = self._elements_per_lane(number, access)
            kinds.setdefault((access.op, count, lanes), []).append(number)
        for (op, count, lanes), numbers in kinds.items():
            coords = [accesses[number].coords for number in numbers]
            elements = self._elements(coords, numbers, count, lanes)
            piece = min(count, vector)
            if piece < count and op in MATRICES:
                raise LayoutError(f"the layout breaks up the rows of 16 bytes that {op} reads")
            self.vector = max(self.vector, piece)
            for start in range(0, count, piece):
                moved = np.where(elements == INACTIVE, INACTIVE, elements + start)
                self._add(moved, np.array(numbers), op, piece * itemsize, target)

    def costs(self, offsets: Ints | None = None) -> Ints:
        """Each access's wavefronts if the element at row-major offset `i` lies at `offsets[i]`."""
        total = np.zeros(len(self.weights), np.int64)
        for group in self.phases:
            placed = group.elements
            if offsets is not None:
                placed = np.where(placed == INACTIVE, INACTIVE, offsets[placed])
            np.add.at(total, group.owner, _count.passes(self._words(placed), group.banks))
        return total

    def ideals(self) -> Ints:
        """Each access's wavefronts without conflicts."""
        owners = np.concatenate([np.zeros(0, np.int64), *(group.owner for group in self.phases)])
        return np.bincount(owners, minlength=len(self.weights))

    def floor(self, vector: int) -> float:
        """A weighted cost that no layout beats while it keeps runs of `vector` elements whole.

        Words at the same place in their vectors can only use every few banks. With vectors of four
        words, a column of 32 words has 8 of the 32 banks to go to, and so takes 4 passes at least.
        """
        places = max(vector * self.itemsize // WORD_BYTES, 1)
        total = 0.0
        for group in self.phases:
            most_at_one_place = _count.passes(self._words(group.elements), places)
            least_passes = -(-most_at_one_place // (group.banks // places))
            total += float(self.weights[group.owner] @ least_passes)
        return total

    def _words(self, offsets: Ints) -> Ints:
        return np.where(offsets == INACTIVE, INACTIVE, offsets * self.itemsize // WORD_BYTES)

    def _add(self, elements: Ints, owners: Ints, op: str, width: int, target: str) -> None:
        for rule, rows in _count.rules(elements, op, width, target):
            lanes = _models.phase_lanes(rule.span, elements.shape[1])
            phases = elements[rows][:, lanes].reshape(-1, lanes.shape[1])
            active = (phases != INACTIVE).any(axis=1)
            if active.any():
                owner = np.repeat(owners[rows], len(lanes))
                self.phases.append(Phases(phases[active], owner[active], rule.banks))
                self.estimated |= rule.estimated

    def _elements_per_lane(self, number: int, access: Access) -> int:
        widest = VECTOR_BYTES // self.itemsize
        if access.count > widest:
            raise LayoutError(
                f"access {number}: {access.count} elements are {access.count * self.itemsize} "
                f"bytes, and a lane moves at most {VECTOR_BYTES}"
            )
        if access.op in MATRICES and access.count not in (1, widest):
            raise LayoutError(f"access {number}: {access.op} reads rows of {widest} elements")
        return widest if access.op in MATRICES else access.count

    def _elements(
        self, accesses: list[_LaneCoords], numbers: list[int], count: int, lanes: int
    ) -> Ints:
        """The row-major offset of each lane of each access."""
        active = np.zeros((len(accesses), lanes), bool)
        for row, coords in enumerate(accesses):
            active[row, : len(coords)] = None not in coords or [c is not None for c in coords]
        listed = [coord for coords in accesses for coord in coords if coord is not None]
        offsets = self._offsets(listed, count)
        if offsets is None:
            raise LayoutError(
                next(
                    f"access {number}, lane {lane}: {fault}"
                    for number, coords in zip(numbers, accesses, strict=True)
                    for lane, coord in enumerate(coords)
                    if coord is not None and (fault := self._fault(coord, count))
                )
            )
        elements = np.full(active.shape, INACTIVE)
        elements[active] = offsets
        return elements

    def _offsets(self, coords: list[tuple[int, ...]], count: int) -> Ints | None:
        """The row-major offsets of `coords`, or None if `_fault` objects to any of them."""
        if set(map(len, coords)) - {len(self.shape)}:
            return None
        try:
            axes = np.fromiter(chain.from_iterable(coords), np.int64).reshape(-1, len(self.shape)).T
            offsets = np.asarray(np.ravel_multi_index(tuple(axes), self.shape))
        except (OverflowError, ValueError):
            return None
        misfit = (offsets % count).any() or (axes[-1] + count > self.shape[-1]).any()
        return None if misfit else offsets

    def _fault(self, coord: tuple[int, ...], count: int) -> str | None:
        """Why a lane cannot move `count` elements at `coord`, or None if it can."""
        shape = self.shape
        if len(coord) != len(shape):
            return f"a tile of shape {shape} takes {len(shape)} coordinates, not {len(coord)}"
        if not all(0 <= at < extent for at, extent in zip(coord, shape, strict=True)):
            return f"{reprlib.repr(coord)} is outside a tile of shape {shape}"
        if coord[-1] + count > shape[-1]:
            return f"{count} elements from {coord} run past the end of a row of {shape[-1]}"
        offset = sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(coord))
        if offset % count:
            return f"{coord} is at offset {offset}, not aligned for a vector of {count} elements"
        return None
