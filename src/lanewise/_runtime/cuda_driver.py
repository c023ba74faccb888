"""The CUDA driver, through `cuda-bindings`, with its failures as `DeviceError`s."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from lanewise._errors import DeviceError
from lanewise._runtime.streams import Events

_OLDEST_DRIVER = 12000  # 1000 * major + 10 * minor
_STICKY = "CUDA cannot be used again until the process restarts."
_STRAY_ACCESS = (
    f"A kernel indexed out of bounds. Run it on the CPU, which names the line. {_STICKY}"
)
_ADVICE = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": _STRAY_ACCESS,
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": _STRAY_ACCESS,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _STICKY,
    "CUDA_ERROR_LAUNCH_FAILED": _STICKY,
    "CUDA_ERROR_LAUNCH_TIMEOUT": f"A GPU that drives a display stops long kernels. {_STICKY}",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "The driver is too old for this GPU's code; update it.",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "The driver has been updated; restart the machine.",
    "CUDA_ERROR_NO_DEVICE": "Check that there is an NVIDIA GPU, and CUDA_VISIBLE_DEVICES.",
}
FORKED = "CUDA does not survive a fork; start processes with `spawn`"
_ADVICE["CUDA_ERROR_NOT_INITIALIZED"] = f"{FORKED}."


@cache
def driver() -> Any:
    """The initialised driver module."""
    try:
        from cuda.bindings import driver as module
    except ImportError:
        raise DeviceError("the package cuda-bindings is not installed") from None
    try:
        _, version = module.cuDriverGetVersion()
        (status,) = module.cuInit(0)
    except (RuntimeError, OSError) as error:  # there is no library, or it lacks what came with 12
        raise DeviceError("no NVIDIA driver for CUDA 12 or later was found") from error
    if version and version < _OLDEST_DRIVER:
        raise DeviceError(
            f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, "
            "and 12.0 is needed; update it"
        )
    if status:
        advice = _ADVICE.get(status.name, "")
        raise DeviceError(f"the NVIDIA driver cannot start ({status.name}). {advice}".strip())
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


@cache
def address_of(name: str) -> int:
    """A driver function as CUDA 12.0 declares it, for machine code to call."""
    flags = driver().CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_DEFAULT
    return int(call("cuGetProcAddress", name.encode(), _OLDEST_DRIVER, flags) or 0)


@contextmanager
def _relaxed() -> Iterator[None]:
    """Meanwhile, loading, allocating, freeing and querying do not spoil a graph's capture."""
    exchange = driver().cuThreadExchangeStreamCaptureMode
    _, before = exchange(driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if before is not None:
            exchange(before)


class Context:
    """A GPU's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, ordinal: int) -> None:
        self.handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))
        self.number = int(self.handle)
        self.inherited = False  # by a forked child
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(setattr, self, "inherited", True))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make it current for a while, and then put back whatever the caller had."""
        if self.inherited:
            raise DeviceError(FORKED)
        call("cuCtxPushCurrent", self.handle)
        try:
            with _relaxed():
                yield
        finally:
            driver().cuCtxPopCurrent()

    def call(self, name: str, *args: Any) -> Any:
        with self.current():
            return call(name, *args)

    def release(self, name: str, resource: Any) -> None:
        """Free memory or code. After a fault or a fork, it is gone already.

        `cuMemFree` and `cuModuleUnload` wait for queued work. Waiting here instead, with
        `cuCtxSynchronize`, would spoil any capture.
        """
        with suppress(DeviceError):
            self.call(name, resource)


class CudaEvents(Events):
    def record(self, stream: int) -> Any:
        event = call("cuEventCreate", driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            call("cuEventRecord", event, stream)
        except DeviceError:
            self.destroy(event)
            raise
        return event

    def make_wait(self, stream: int, event: Any) -> None:
        call("cuStreamWaitEvent", stream, event, 0)

    def has_happened(self, event: Any) -> bool:
        with _relaxed():
            return not driver().cuEventQuery(event)[0]

    def destroy(self, event: Any) -> None:
        driver().cuEventDestroy(event)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and call("cuStreamIsCapturing", stream))
