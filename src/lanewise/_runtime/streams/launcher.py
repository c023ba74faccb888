"""A kernel that is loaded on a device with streams."""

from __future__ import annotations

import ctypes
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence

from lanewise._core.targets import Dim3
from lanewise._runtime.copies.staging import staged
from lanewise._runtime.interface import LEGACY_STREAM, Executable
from lanewise._runtime.streams.device import StreamDevice
from lanewise._runtime.views import View


class StreamLauncher(ABC):
    def __init__(self, device: StreamDevice, executable: Executable) -> None:
        self.device, self.executable = device, executable
        self.written = [written for _, written in executable.arrays]
        self.signals = executable.atomics if executable.orders_memory else ()
        # The driver takes a pointer to each argument, and copies them all before it returns.
        count = struct.calcsize(f"={executable.slots}") // 8
        self.arguments = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self.arguments)
        self.pointers = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        self.pack_into = struct.Struct(f"={executable.slots}").pack_into
        self.lock = threading.Lock()  # held from packing the arguments until the driver has them

    @abstractmethod
    def enqueue(self, grid: Dim3, slots: list[object], stream: int) -> None: ...

    def launch(
        self, grid: Dim3, slots: list[object], views: Sequence[View], given: int | None
    ) -> None:
        """The device must be the thread's current one."""
        if given == LEGACY_STREAM:
            given = 0

        def enqueue(stream: int) -> None:
            if all([view.gpu for view in views]):  # noqa: C419, since a list is quicker
                self.enqueue(grid, slots, stream)
                return
            with staged(self.device, self.executable.arrays, views, slots, stream):
                self.enqueue(grid, slots, stream)

        arrays = [*zip(views, self.written, strict=True)]
        signals = tuple([views[n].extent() for n in self.signals if views[n].gpu])
        self.device._submit(enqueue, arrays, given, self, signals)
