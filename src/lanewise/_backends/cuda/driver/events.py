"""CUDA's events and captures."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from ctypes import PYFUNCTYPE, c_int, c_void_p

from lanewise._backends.cuda.driver.api import PrimaryContext, call, driver, relaxed
from lanewise._core.errors import DeviceError
from lanewise._runtime.interface import LEGACY_STREAM
from lanewise._runtime.streams.events import Event, Events

_MOVE = 1  # CU_GRAPH_USER_OBJECT_MOVE

# The driver signals a graph's end by calling a C function with one pointer. Releasing one of
# Python's own locks has that form, and does not need the GIL.
_new_lock = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = PYFUNCTYPE(None, c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE_LOCK = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, c_void_p).value


class CudaEvents(Events):
    def __init__(self, context: PrimaryContext) -> None:
        self._context = context

    def current(self) -> AbstractContextManager[None]:
        return self._context.current()

    def record(self, stream: int) -> Event:
        event: Event = call("cuEventCreate", driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            call("cuEventRecord", event, stream or LEGACY_STREAM)
        except DeviceError:
            self.destroy(event)
            raise
        return event

    def make_wait(self, stream: int, event: Event) -> None:
        call("cuStreamWaitEvent", stream or LEGACY_STREAM, event, 0)

    def has_happened(self, event: Event) -> bool:
        with relaxed():
            return bool(driver().cuEventQuery(event)[0] != driver().CUresult.CUDA_ERROR_NOT_READY)

    def wait_for(self, event: Event) -> None:
        with relaxed():
            call("cuEventSynchronize", event)

    def destroy(self, event: Event) -> None:
        driver().cuEventDestroy(event)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and call("cuStreamIsCapturing", stream))

    def capture_number(self, stream: int) -> int:
        return int(call("cuStreamGetCaptureInfo", stream)[0])

    def watch_graph(self, stream: int) -> Callable[[], bool]:
        """Attach a user object to the graph, which the driver destroys with its last copy.

        The graph, its clones and its executable forms all share that object.
        """
        _, graph = call("cuStreamGetCaptureInfo", stream)
        if not graph:
            raise DeviceError("an earlier error has spoiled the capture on this stream")
        lock = _new_lock()
        _acquire_lock(lock, False)
        with relaxed():
            user_object = call("cuUserObjectCreate", lock, _RELEASE_LOCK)
            call("cuGraphRetainUserObject", graph, user_object, 1, _MOVE)

        def is_gone() -> bool:
            if gone := bool(_acquire_lock(lock, False)):
                _free_lock(lock)
            return gone

        return is_gone

    def finish_default_stream(self) -> None:
        try:
            call("cuStreamIsCapturing", LEGACY_STREAM)
        except DeviceError:  # the capturing stream is one that waits for the default one anyway
            return
        with relaxed():
            call("cuStreamSynchronize", LEGACY_STREAM)
