"""Bringing a GPU's arrays to the host for one run of the checker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lanewise._core.targets import VECTOR_BYTES
from lanewise._runtime import registry
from lanewise._runtime.copies.changes import store_changes
from lanewise._runtime.copies.staging import OverlapGroup, overlap_groups
from lanewise._runtime.interface import Device
from lanewise._runtime.views import NumPyArray, View


def _download(device: Device, group: OverlapGroup) -> NumPyArray:
    """A group's bytes, as far from a boundary as they are on the device."""
    size = group.end - group.start
    memory = np.empty(size + VECTOR_BYTES, np.uint8)
    skipped = (group.start - memory.ctypes.data) % VECTOR_BYTES
    copy = memory[skipped : skipped + size]
    device._download(copy.ctypes.data, group.start, size)
    return copy


@contextmanager
def fetched(views: Sequence[View], written: Sequence[bool]) -> Iterator[list[View]]:
    """The views, with those on a GPU copied to the host. Afterwards, what changed is sent back."""
    on_host, outputs = list(views), []
    for gpu in {view.gpu for view in views if view.gpu is not None}:
        device = registry.gpu(gpu)
        device._wait()
        for group in overlap_groups(views, gpu):
            copy = _download(device, group)
            for position in group.members:
                address = copy.ctypes.data + views[position].address - group.start
                on_host[position] = views[position]._replace(address=address, gpu=None, owner=copy)
            if any(written[position] for position in group.members):
                outputs.append((device, group, copy.copy(), copy))
    yield on_host
    for device, group, before, after in outputs:
        # Other work may have written the rest meanwhile, so the changes join what is there now.
        device._wait_for_stream(None)
        now = _download(device, group)
        store_changes(now, before, after, unit=1)
        device._upload(group.start, now.ctypes.data, now.size)
