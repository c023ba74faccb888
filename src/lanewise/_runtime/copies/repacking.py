"""Copying host arrays that a kernel cannot use as they lie.

A field of a packed record has elements that are not aligned, which no machine can be trusted to
access. A column of a large matrix is mostly gaps, which are not worth moving to a GPU. Such arrays
are copied into a better layout before the kernel is specialised on them.

Arrays that share bytes must share them in the copy too. Where all their bytes lie in a window that
repeats, the gaps between windows are cut out, which leaves every array with regular strides:

    a[:, 1:3] and a[1:, 2]      . a a . .   . a A . .   . a A . .      period 5, window 2
    their copy                  a a   a A   a A
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._core.targets import VECTOR_BYTES
from lanewise._runtime.copies.changes import store_changes
from lanewise._runtime.views import NumPyArray, View

_LEAST_SAVING = 1 << 20  # in bytes; smaller gaps cost less to move than to cut out
# Past this, two arrays are taken to share bytes. NumPy takes any int, though its stubs do not.
_OVERLAP_EFFORT: Any = 10_000


class _Placement(NamedTuple):
    """Where an array's elements lie. Everything counts bytes."""

    start: int  # of the element at index zero
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # zero along an axis that never moves
    itemsize: int

    @classmethod
    def of(cls, a: NumPyArray) -> _Placement:
        strides = tuple(step * (size > 1) for size, step in zip(a.shape, a.strides, strict=True))
        return cls(a.ctypes.data, a.shape, strides, a.itemsize)

    def axes(self) -> Iterator[tuple[int, int]]:
        return zip(self.shape, self.strides, strict=True)

    def low(self) -> int:
        return self.start + sum((size - 1) * step for size, step in self.axes() if step < 0)

    def span(self, below: float = math.inf) -> int:
        """The bytes that the array covers along the axes whose steps are shorter than `below`."""
        lengths = ((size - 1) * abs(step) for size, step in self.axes() if abs(step) < below)
        return self.itemsize + sum(lengths)

    def may_overlap_itself(self) -> bool:
        steps = [abs(step) for step in self.strides if step]
        return len({*steps}) < len(steps) or any(step < self.span(below=step) for step in steps)

    def is_aligned(self) -> bool:
        return math.gcd(self.start, *self.strides) % self.itemsize == 0

    def without_gaps(self) -> _Placement:
        """The same array, made dense. Its axes keep their order, so neighbours stay neighbours."""
        strides, step = [0] * len(self.shape), self.itemsize
        for axis in sorted(range(len(strides)), key=lambda axis: abs(self.strides[axis])):
            if self.strides[axis]:
                strides[axis], step = step, step * self.shape[axis]
        return self._replace(start=0, strides=tuple(strides))


def _size(places: Sequence[_Placement]) -> int:
    return max(x.low() + x.span() for x in places) - min(x.low() for x in places)


def _cut_gaps(places: Sequence[_Placement], shortest: int, origin: int) -> list[_Placement] | None:
    """The arrays with the gaps between windows cut out, or None if there are no such gaps.

    Windows start at `origin`, and steps of at least `shortest` lead from one to another.
    """
    period = math.gcd(*(step for x in places for step in x.strides if abs(step) >= shortest))
    window = max((x.low() - origin) % period + x.span(below=shortest) for x in places)
    if window > period:
        return None
    window += -window % max(x.itemsize for x in places)

    def moved(place: _Placement) -> _Placement:
        turn, offset = divmod(place.start - origin, period)
        strides = (s // period * window if abs(s) >= shortest else s for s in place.strides)
        return place._replace(start=turn * window + offset, strides=tuple(strides))

    return [*map(moved, places)]


def _from_boundary(places: Sequence[_Placement]) -> list[_Placement]:
    """Shift the arrays to the start of a buffer, with the widest on a boundary."""
    widest, low = max(places, key=lambda x: x.itemsize), min(x.low() for x in places)
    shift = (low - widest.start) % widest.itemsize - low
    return [x._replace(start=x.start + shift) for x in places]


def _joint_layout(places: Sequence[_Placement]) -> list[_Placement] | None:
    """The smallest aligned layout that we can find in which the same bytes are shared."""
    if len({*places}) == 1 and not places[0].may_overlap_itself():
        return [x.without_gaps() for x in places]
    steps = sorted({abs(step) for x in places for step in x.strides} - {0})
    cut = (_cut_gaps(places, step, x.low()) for step in steps for x in places)
    layouts = map(_from_boundary, [places, *filter(None, cut)])
    return min((x for x in layouts if all(map(_Placement.is_aligned, x))), key=_size, default=None)


def _share_bytes(a: NumPyArray, b: NumPyArray) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True


def _sharing_groups(arrays: Mapping[int, NumPyArray]) -> list[list[int]]:
    """The positions of the arrays, grouped so that no two groups share a byte."""
    groups: list[list[int]] = []
    for position, array in arrays.items():
        joined = [g for g in groups if any(_share_bytes(array, arrays[other]) for other in g)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), position])
    return groups


def _is_saving(size: int, original: int) -> bool:
    """Whether moving `size` bytes instead of `original` is worth a copy."""
    return original - size >= max(_LEAST_SAVING, original // 3)


class _Copy:
    """One buffer, which stands for some arrays."""

    def __init__(self, originals: Mapping[int, NumPyArray], places: Sequence[_Placement]) -> None:
        self._originals = originals
        self._places = dict(zip(originals, places, strict=True))
        size = max(x.low() + x.span() for x in places)
        memory = np.zeros(size + VECTOR_BYTES, np.uint8)
        self._memory = memory[-memory.ctypes.data % VECTOR_BYTES :]
        for position, original in originals.items():
            # Along a broadcast axis, one element is enough.
            once = tuple(slice(None if step else 1) for step in self._places[position].strides)
            self._array(self._memory, position)[(*once, ...)] = original[(*once, ...)]
        self._before = self._memory.copy()

    def _array(self, memory: NumPyArray, position: int) -> NumPyArray:
        place, dtype = self._places[position], self._originals[position].dtype
        return np.ndarray(place.shape, dtype, memory, place.start, place.strides)

    def moved(self, position: int, view: View) -> View:
        place = self._places[position]
        strides = tuple(step // place.itemsize for step in place.strides)
        return view._replace(address=self._memory.ctypes.data + place.start, strides=strides)

    def write_back(self, written: Sequence[bool]) -> None:
        outputs = {position: a for position, a in self._originals.items() if written[position]}
        for position, original in outputs.items():
            before, after = (self._array(x, position) for x in (self._before, self._memory))
            store_changes(original, before, after, min(a.itemsize for a in outputs.values()))


def _bits(a: NumPyArray) -> NumPyArray:
    return np.asarray(a).view(f"u{a.itemsize}")


class Repacked:
    """The copies for one launch. Arrays are known by their positions in `views`.

    `misaligned` has the arrays that a `View` cannot describe. With `gather`, arrays that are mostly
    gaps are copied as well. `outputs` are the arrays that the kernel is already known to write.
    """

    def __init__(
        self,
        views: Sequence[View],
        misaligned: Mapping[int, NumPyArray],
        gather: bool,
        outputs: Collection[int] = (),
    ) -> None:
        self._outputs = {*outputs}
        self.views: dict[int, View] = {}
        """The copies, to be passed instead. They last as long as this object."""
        self._copies: list[_Copy] = []
        self._separated: list[list[int]] = []
        arrays = {
            position: _bits(misaligned[position] if position in misaligned else view.as_numpy())
            for position, view in enumerate(views)
            if view.gpu is None and 0 not in view.shape
        }
        if not misaligned and all(_Placement.of(a).span() < _LEAST_SAVING for a in arrays.values()):
            return
        for group in _sharing_groups(arrays):
            places = [_Placement.of(arrays[position]) for position in group]
            forced = any(position in misaligned for position in group)
            for members, layout in self._plan(group, places, forced) if forced or gather else ():
                copy = _Copy({position: arrays[position] for position in members}, layout)
                self._copies.append(copy)
                self.views |= {x: copy.moved(x, views[x]) for x in members}

    def _plan(
        self, group: list[int], places: Sequence[_Placement], forced: bool
    ) -> list[tuple[list[int], list[_Placement]]]:
        """The members and the layout of each copy that a group needs."""
        joint, apart = _joint_layout(places), [x.without_gaps() for x in places]
        may_part = not forced and self._outputs.isdisjoint(group)
        size_apart = sum(placement.span() for placement in apart)
        if joint is None or (may_part and _is_saving(size_apart, _size(joint))):
            self._separated.append(group)
            return [([position], [x]) for position, x in zip(group, apart, strict=True)]
        return [(group, joint)] if forced or _is_saving(_size(joint), _size(places)) else []

    def separated(self, written: Sequence[bool]) -> list[int]:
        """Some arrays that share bytes, of which one is written, and whose copies share none.

        Separate copies serve a kernel that only reads them. No other kernel may run on these.
        """
        return next((group for group in self._separated if any(written[x] for x in group)), [])

    def write_back(self, written: Sequence[bool]) -> None:
        for copy in self._copies:
            copy.write_back(written)
