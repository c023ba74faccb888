"""Copies of a launch's arrays, for trials to write in place of the caller's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._dtypes import u8
from lanewise._jit import bulk
from lanewise._runtime import Device
from lanewise._runtime.copies.staging import OverlapGroup, overlap_groups
from lanewise._runtime.frameworks.own import Window
from lanewise._runtime.views import View

_LINE_BYTES = 128  # a copy keeps its original's place in a cache line, and so its speed


class _Pair(NamedTuple):
    original: View  # of bytes
    copy: View
    written: bool


class StandIns:
    """A view for each of a launch's arrays, which trials may use as they like.

    Arrays that overlap do so in the copies too. One that is on the device, and only read, is not
    copied.
    """

    def __init__(self, device: Device, views: Sequence[View], written: Sequence[bool]) -> None:
        self._device = device
        self._copies: list[_Pair] = []
        # Trials then need not follow the arrays' streams, and meet no earlier launch's fault.
        device._wait()
        self.views = [view._replace(stream=0, borrowed=False) for view in views]
        for place in {None, device._gpu}:
            for group in overlap_groups(views, place):
                is_written = any(written[index] for index in group.members)
                if is_written or place != device._gpu:
                    self._move(group, place, is_written)

    def _move(self, group: OverlapGroup, place: str | None, is_written: bool) -> None:
        size = group.end - group.start
        memory = self._device._allocate(size + _LINE_BYTES)
        start = memory.address + (group.start - memory.address) % _LINE_BYTES

        def moved(view: View) -> View:
            address = start + view.address - group.start
            return view._replace(address=address, gpu=self._device._gpu, owner=memory)

        whole = View(group.start, (size,), (1,), u8, True, place, 0, None)
        self._copies.append(_Pair(whole, moved(whole), is_written))
        self._fill(self._copies[-1])
        for position in group.members:
            self.views[position] = moved(self.views[position])

    def reset(self) -> None:
        """Undo a trial, so that each sees what the real launch will."""
        for copy in self._copies:
            if copy.written:
                self._fill(copy)

    def _fill(self, pair: _Pair) -> None:
        (size,) = pair.copy.shape
        if pair.original.gpu is None:
            self._device._upload(pair.copy.address, pair.original.address, size)
        else:
            launch = bulk.copy.on(self._device)[bulk.covering(size)]
            launch(Window(pair.original), Window(pair.copy))
