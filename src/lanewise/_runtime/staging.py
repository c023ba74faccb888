"""Lending host arrays to a GPU for one launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from lanewise._runtime.base import Device
from lanewise._runtime.views import View

_ALIGNMENT = 16  # the kernel was specialised on host addresses modulo this


@dataclass
class Stretch:
    """Memory that is copied as one piece, so that arrays which overlap in it still do."""

    start: int
    end: int
    members: list[int]


def stretches(views: Sequence[View], gpu: str | None = None) -> list[Stretch]:
    """Of the views on `gpu`, or by default on the host."""
    found: list[Stretch] = []
    extents = [(view.extent(), i) for i, view in enumerate(views) if view.gpu == gpu]
    for (start, end), index in sorted(extents):
        if found and start < found[-1].end:
            found[-1].end = max(found[-1].end, end)
            found[-1].members.append(index)
        elif start < end:
            found.append(Stretch(start, end, [index]))
    return found


@contextmanager
def staged(
    device: Device,
    arrays: Sequence[tuple[int, bool]],
    views: Sequence[View],
    slots: list[object],
    stream: int,
) -> Iterator[None]:
    """Copy the host arrays over, and point `slots` at the copies. Then fetch those written."""
    copies = []
    try:
        for stretch in stretches(views):
            size = stretch.end - stretch.start
            memory = device._allocate(size + _ALIGNMENT)
            start = memory.address + stretch.start % _ALIGNMENT
            copies.append((stretch, start, memory))
            device._upload(start, stretch.start, size, stream)
            for index in stretch.members:
                slots[arrays[index][0]] = start + views[index].address - stretch.start
        yield
    finally:
        device._wait(stream)  # before the memory can have another owner
    for stretch, start, _ in copies:
        for view in (views[index] for index in stretch.members if arrays[index][1]):
            low, high = view.extent()
            source, target = start + low - stretch.start, view.as_numpy()
            if target.flags.c_contiguous or target.flags.f_contiguous:
                device._download(low, source, high - low)
                continue
            # The gaps between its elements belong to someone else, and must be left alone.
            fetched = np.empty(high - low, np.uint8)
            device._download(fetched.ctypes.data, source, high - low)
            moved = view._replace(address=fetched.ctypes.data + view.address - low, owner=fetched)
            target[...] = moved.as_numpy()
