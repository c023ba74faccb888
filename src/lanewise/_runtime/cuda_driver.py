"""The CUDA driver, through `cuda-bindings`, with its failures as `DeviceError`s."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from lanewise._errors import DeviceError
from lanewise._runtime.streams import Events

_STRAY_ACCESS = (
    "A kernel indexed out of bounds. Run it on the CPU, which names the line. "
    "CUDA cannot be used again until the process restarts."
)
_ADVICE = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": _STRAY_ACCESS,
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": _STRAY_ACCESS,
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "The driver is too old for this GPU's code; update it.",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive a fork; start processes with `spawn`.",
}


@cache
def driver() -> Any:
    """The initialised driver module."""
    try:
        from cuda.bindings import driver as module
    except ImportError:
        raise DeviceError("the package cuda-bindings is not installed") from None
    try:
        (status,) = module.cuInit(0)
    except (RuntimeError, OSError) as error:  # raised where there is no driver library to load
        raise DeviceError("no NVIDIA driver was found") from error
    if status:
        raise DeviceError(f"the NVIDIA driver cannot start: {status.name}")
    return module


def failure(action: str, status: Any) -> DeviceError:
    text = driver().cuGetErrorString(status)[1] or b"unknown error"
    advice = _ADVICE.get(status.name, "")
    return DeviceError(f"{action} failed: {text.decode()} ({status.name}). {advice}".strip())


def call(name: str, *args: Any) -> Any:
    """Call a driver function, and return its first result, if it has one."""
    status, *results = getattr(driver(), name)(*args)
    if status:
        raise failure(name, status)
    return results[0] if results else None


class Context:
    """A GPU's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, ordinal: int) -> None:
        self.handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))
        self.number = int(self.handle)
        self._process = os.getpid()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make it current for a while, and then put back whatever the caller had."""
        call("cuCtxPushCurrent", self.handle)
        try:
            yield
        finally:
            driver().cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        with self.current():
            return call(name, *args)

    def release_with(self, owner: object, name: str, resource: Any) -> None:
        """Call `name(resource)` once `owner` is gone. At exit the driver cleans up by itself."""
        weakref.finalize(owner, self._release, name, resource).atexit = False

    def _release(self, name: str, resource: Any) -> None:
        if os.getpid() == self._process and not driver().cuCtxPushCurrent(self.handle)[0]:
            driver().cuCtxSynchronize()  # queued work may still use it
            getattr(driver(), name)(resource)
            driver().cuCtxPopCurrent()


class Allocation:
    """Device memory, aligned to at least 256 bytes."""

    def __init__(self, context: Context, size: int) -> None:
        try:
            self.address = int(context.call("cuMemAlloc", max(size, 1)))
        except (DeviceError, OverflowError) as error:
            raise DeviceError(f"{size} bytes of GPU memory cannot be allocated: {error}") from None
        context.release_with(self, "cuMemFree", self.address)


class CudaEvents(Events):
    def record(self, stream: int) -> Any:
        event = call("cuEventCreate", driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        call("cuEventRecord", event, stream)
        return event

    def make_wait(self, stream: int, event: Any) -> None:
        call("cuStreamWaitEvent", stream, event, 0)

    def has_happened(self, event: Any) -> bool:
        return not driver().cuEventQuery(event)[0]

    def destroy(self, event: Any) -> None:
        driver().cuEventDestroy(event)
