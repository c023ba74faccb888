"""Lending host arrays to a GPU for one launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from lanewise._core.targets import VECTOR_BYTES
from lanewise._dtypes import u8
from lanewise._runtime.copies.changes import store_changes
from lanewise._runtime.fault_channel import NOT_WRITTEN_BACK
from lanewise._runtime.interface import Device
from lanewise._runtime.views import View


@dataclass
class OverlapGroup:
    """Memory that is copied as one piece, so that arrays which overlap in it still do."""

    start: int
    end: int
    members: list[int]  # positions in the list of views


def overlap_groups(views: Sequence[View], gpu: str | None = None) -> list[OverlapGroup]:
    """Group the views on `gpu`, or by default those on the host, where their extents overlap."""
    found: list[OverlapGroup] = []
    extents = [(view.extent(), i) for i, view in enumerate(views) if view.gpu == gpu]
    for (start, end), index in sorted(extents):
        if found and start < found[-1].end:
            found[-1].end = max(found[-1].end, end)
            found[-1].members.append(index)
        elif start < end:
            found.append(OverlapGroup(start, end, [index]))
    return found


class _Loan:
    """One piece of host memory, and its copy on a device."""

    def __init__(self, device: Device, group: OverlapGroup, outputs: Sequence[View]) -> None:
        self._device, self._outputs = device, outputs
        self._start, self._size = group.start, group.end - group.start
        self._memory = device._allocate(self._size + VECTOR_BYTES)
        self._address = self._memory.address + group.start % VECTOR_BYTES
        # Another thread may be writing, so what is sent must be what is later compared with.
        whole = View(self._start, (self._size,), (1,), u8, False, None, 0, None).as_numpy()
        self._sent = whole.copy() if outputs else whole

    def send(self, stream: int) -> None:
        self._device._upload(self._address, self._sent.ctypes.data, self._size, stream)

    def address_of(self, view: View) -> int:
        return self._address + view.address - self._start

    def fetch_changes(self) -> None:
        if not self._outputs:
            return
        fetched = np.empty(self._size, np.uint8)
        self._device._download(fetched.ctypes.data, self._address, self._size)
        unit = min(view.dtype.itemsize for view in self._outputs)
        for view in self._outputs:
            before, after = (
                view._replace(address=x.ctypes.data + view.address - self._start).as_numpy()
                for x in (self._sent, fetched)
            )
            store_changes(view.as_numpy(), before, after, unit)


@contextmanager
def staged(
    device: Device,
    arrays: Sequence[tuple[int, bool]],
    views: Sequence[View],
    slots: list[object],
    stream: int,
) -> Iterator[None]:
    """Copy the host arrays over, and point `slots` at the copies. Then fetch what was written."""
    loans, faults = [], device._faults
    earlier = faults.last_collected if faults else None
    try:
        for group in overlap_groups(views):
            loan = _Loan(device, group, [views[i] for i in group.members if arrays[i][1]])
            loans.append(loan)
            loan.send(stream)
            for index in group.members:
                slots[arrays[index][0]] = loan.address_of(views[index])
        yield
    finally:
        device._wait_for_stream(stream)  # before the memory can have another owner
    if faults:
        faults.raise_any_since(earlier, NOT_WRITTEN_BACK)
    for loan in loans:
        loan.fetch_changes()
