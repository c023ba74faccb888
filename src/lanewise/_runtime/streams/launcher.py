"""A kernel that is loaded on a device with streams."""

from __future__ import annotations

import ctypes
import itertools
import struct
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack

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
        sizes = [struct.calcsize(f"={code}") for code in executable.slots]
        self.has_only_words = all(size == 8 for size in sizes[len(executable.tensor_maps) :])
        self.arguments = (ctypes.c_uint64 * (sum(sizes) // 8))()
        *starts, _ = itertools.accumulate(sizes, initial=ctypes.addressof(self.arguments))
        self.pointers = (ctypes.c_void_p * len(starts))(*starts)
        self.pack_into = struct.Struct(executable.slot_format).pack_into
        self.lock = threading.Lock()  # held from packing the arguments until the driver has them
        self.faults = device._faults
        self.fault_slots: tuple[int, ...] = ()
        # What to do once this object is gone, last first. At exit the driver cleans up by itself.
        self.cleanup = ExitStack()
        weakref.finalize(self, self.cleanup.close).atexit = False
        if executable.has_fault_slots:
            self.fault_slots = self.faults.enrol(executable.entry, executable.sites)
            # Unloading the code comes before this, and waits for its launches.
            self.cleanup.callback(self.faults.forget, self.fault_slots[-1])

    @abstractmethod
    def enqueue(self, grid: Dim3, slots: list[object], stream: int) -> None:
        """Give the launch to the driver, with no regard to other streams."""

    def launch(
        self, grid: Dim3, slots: list[object], views: Sequence[View], given: int | None
    ) -> None:
        """Launch in order with other work on `views`. The device must be the current one."""
        if given == LEGACY_STREAM:
            given = 0
        if self.faults.record[0]:
            self.device._raise_fault(streams=[given, *(view.stream for view in views)])
        only_stream = self.device._only_stream(views, given)
        if only_stream is None:
            self._launch_in_order(grid, slots, views, given)
        else:
            self.enqueue(grid, slots, only_stream)

    def _launch_in_order(
        self, grid: Dim3, slots: list[object], views: Sequence[View], given: int | None
    ) -> None:
        def enqueue(stream: int) -> None:
            if all(view.gpu for view in views):
                self.enqueue(grid, slots, stream)
                return
            with staged(self.device, self.executable.arrays, views, slots, stream):
                self.enqueue(grid, slots, stream)

        arrays = [*zip(views, self.written, strict=True)]
        signals = tuple([views[n].extent() for n in self.signals if views[n].gpu])
        self.device._submit(enqueue, arrays, given, self, signals)
