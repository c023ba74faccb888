"""What CUDA and HIP launches share: the argument buffer, and keeping streams in order."""

from __future__ import annotations

import ctypes
import struct
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any

from lanewise._errors import LaunchError
from lanewise._runtime.base import Device, Program
from lanewise._runtime.staging import staged
from lanewise._runtime.views import View
from lanewise._targets import Dim3


class Events(ABC):
    """One GPU's events. That GPU must be the thread's current one."""

    def __init__(self) -> None:
        self._borrowed: deque[tuple[Any, Sequence[View]]] = deque()
        self._lock = threading.Lock()

    @abstractmethod
    def record(self, stream: int) -> Any:
        """A new event, which happens after all that is now queued on `stream`."""

    @abstractmethod
    def make_wait(self, stream: int, event: Any) -> None: ...

    @abstractmethod
    def has_happened(self, event: Any) -> bool: ...

    @abstractmethod
    def destroy(self, event: Any) -> None: ...

    def is_capturing(self, stream: int) -> bool:
        """Whether work queued on `stream` goes into a graph, instead of running."""
        return False

    def order(self, first: int, then: int) -> None:
        """Make stream `then` wait for what is queued on stream `first`."""
        event = self.record(first)
        try:
            self.make_wait(then, event)
        finally:
            self.destroy(event)

    def hold(self, views: Sequence[View], stream: int) -> None:
        """Keep borrowed arrays alive until the work now queued on `stream` is done."""
        self.release_finished()
        self._borrowed.append((self.record(stream), views))

    def release_finished(self) -> None:
        with self._lock:
            while self._borrowed and self.has_happened(self._borrowed[0][0]):
                self.destroy(self._borrowed.popleft()[0])


# A graph refers to its kernels' code, and nothing tells us when the graph is gone.
_in_graphs: set[StreamLauncher] = set()


class StreamLauncher(ABC):
    def __init__(self, device: Device, events: Events, program: Program) -> None:
        self.device, self.events, self.program = device, events, program
        # The driver takes a pointer to each argument, and copies them all before it returns.
        count = struct.calcsize(f"={program.slots}") // 8
        self.arguments = (ctypes.c_uint64 * count)()
        first = ctypes.addressof(self.arguments)
        self.pointers = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        self.pack_into = struct.Struct(f"={program.slots}").pack_into
        self.lock = threading.Lock()  # held from packing the arguments until the driver has them

    @abstractmethod
    def enqueue(self, grid: Dim3, slots: list[object], stream: int) -> None: ...

    def leave_order(self, views: Sequence[View], stream: int) -> None:  # noqa: B027
        """These arrays are about to be used where their own streams will not wait for it."""

    def launch(
        self, grid: Dim3, slots: list[object], views: Sequence[View], stream: int | None
    ) -> None:
        """The device must be the thread's current one."""
        resident = [view for view in views if view.gpu is not None]
        # Without a stream given, use the first array's, in order with the work on the others'.
        chosen = stream
        if chosen is None:
            chosen = next((view.stream for view in resident if view.stream), 0)
        others = {
            v.stream for v in resident if v.stream != chosen and (stream is None or v.borrowed)
        }
        capturing = self.events.is_capturing(chosen)
        if capturing:
            if len(resident) != len(views):
                raise LaunchError(
                    "a graph cannot capture a launch on host arrays; move them to the GPU first"
                )
            _in_graphs.add(self)
            others = set(filter(self.events.is_capturing, others))  # a graph can wait for no other
        if capturing or stream:
            self.leave_order(resident, chosen)
        for other in others:
            self.events.order(other, chosen)
        if len(resident) == len(views):
            self.enqueue(grid, slots, chosen)
        else:
            with staged(self.device, self.program.arrays, views, slots, chosen):
                self.enqueue(grid, slots, chosen)
        for other in others:
            self.events.order(chosen, other)
        if not capturing and any(view.borrowed for view in resident):
            self.events.hold(resident, chosen)
