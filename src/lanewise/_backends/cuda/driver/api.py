"""The CUDA driver, through `cuda-bindings`, with its failures as `DeviceError`s."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p
from functools import cache, cached_property, partial
from types import ModuleType
from typing import Any, Protocol, SupportsInt

from lanewise._core.errors import DeviceError

_OLDEST_DRIVER = 12000  # 1000 * major + 10 * minor
_LEGACY_SYMBOL = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM
_STICKY = "CUDA cannot be used again until the process restarts."
_STRAY_ACCESS = (
    "A kernel with `unchecked=True`, or another library's, went out of bounds, or an array's "
    f"memory was freed while in use. Remove `unchecked=True` to learn the line. {_STICKY}"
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
    "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT": "A stream is capturing a graph; launch on that one.",
}
FORKED = "CUDA does not survive a fork; start processes with `spawn`"
_ADVICE["CUDA_ERROR_NOT_INITIALIZED"] = f"{FORKED}."

DriverResult = Any  # a handle, a number or a text from `cuda-bindings`, which has no types


class _Status(Protocol):
    """A `CUresult`, which is false for a success."""

    name: str


@cache
def driver() -> ModuleType:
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
    initialised: ModuleType = module
    return initialised


def failure(action: str, status: _Status) -> DeviceError:
    text = driver().cuGetErrorString(status)[1] or b"unknown error"
    advice = _ADVICE.get(status.name, "")
    return DeviceError(f"{action} failed: {text.decode()} ({status.name}). {advice}".strip())


def call(name: str, *args: object) -> DriverResult:
    """Call a driver function, and return its first result, if it has one."""
    status, *results = (_FIRST_VERSIONS.get(name) or getattr(driver(), name))(*args)
    if status:
        raise failure(name, status)
    return results[0] if results else None


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


@cache
def address_of(name: str) -> int:
    """A driver function as CUDA 12.0 declares it, in which stream 0 is the legacy stream."""
    address, flags = c_void_p(), c_uint64(_LEGACY_SYMBOL)
    _library().cuGetProcAddress_v2(name.encode(), byref(address), _OLDEST_DRIVER, flags, None)
    if not address.value:
        raise DeviceError(f"the NVIDIA driver has no function {name}; update it")
    return address.value


def _call_c(name: str, *args: object) -> _Status:
    """The status of a call with `ctypes` arguments."""
    status: _Status = driver().CUresult(ctypes.CFUNCTYPE(c_int)(address_of(name))(*args))
    return status


def _elapsed_time(start: SupportsInt, end: SupportsInt) -> tuple[_Status, float]:
    milliseconds, events = ctypes.c_float(), (c_void_p(int(start)), c_void_p(int(end)))
    return _call_c("cuEventElapsedTime", byref(milliseconds), *events), milliseconds.value


def _capture_state(stream: int) -> tuple[_Status, int]:
    state = c_int()
    return _call_c("cuStreamIsCapturing", c_void_p(stream), byref(state)), state.value


def _capture_info(stream: int) -> tuple[_Status, tuple[int, int]]:
    state, number, graph = c_int(), c_uint64(), c_void_p()
    results = byref(state), byref(number), byref(graph), None, None
    status = _call_c("cuStreamGetCaptureInfo", c_void_p(stream), *results)
    return status, (number.value, graph.value or 0)


def _create_user_object(pointer: int, destructor: int) -> tuple[_Status, int]:
    created, references, no_destructor_sync = c_void_p(), c_uint(1), c_uint(1)
    arguments = c_void_p(pointer), c_void_p(destructor), references, no_destructor_sync
    return _call_c("cuUserObjectCreate", byref(created), *arguments), created.value or 0


# `cuda-bindings` asks for the newest version of each function, which an older driver lacks, and
# takes a destructor in different forms. Its release 12.8 raises `ValueError` if a call fails and
# leaves an enum unset. So these are called directly, in the form that CUDA 12.0 has.
_FIRST_VERSIONS: dict[str, Callable[..., tuple[_Status, object]]] = {
    "cuEventElapsedTime": _elapsed_time,
    "cuStreamIsCapturing": _capture_state,
    "cuStreamGetCaptureInfo": _capture_info,
    "cuUserObjectCreate": _create_user_object,
}


def current_gpu() -> int:
    """The GPU that any library has made current in this thread, or else the first."""
    status, handle = driver().cuCtxGetDevice()
    ordinals = () if status else range(call("cuDeviceGetCount"))
    return next((n for n in ordinals if int(call("cuDeviceGet", n)) == int(handle)), 0)


def gpu_holding(address: int) -> int:
    key = driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", key, address))


@contextmanager
def relaxed() -> Iterator[None]:
    """Set the mode in which loading, allocating, freeing and querying do not spoil a capture."""
    exchange = driver().cuThreadExchangeStreamCaptureMode
    _, before = exchange(driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if before is not None:
            exchange(before)


class PrimaryContext:
    """A GPU's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self.started = False
        self.inherited = False  # by a forked child
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(setattr, self, "inherited", True))

    @cached_property
    def handle(self) -> DriverResult:
        """The driver's handle, retained on first use because a context takes time and memory."""
        handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", self._ordinal))
        self.started = True
        return handle

    @cached_property
    def number(self) -> int:
        return int(self.handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this context current for a while, and then put back whatever the caller had."""
        if self.inherited:
            raise DeviceError(FORKED)
        call("cuCtxPushCurrent", self.handle)
        try:
            with relaxed():
                yield
        finally:
            driver().cuCtxPopCurrent()

    def call(self, name: str, *args: object) -> DriverResult:
        with self.current():
            return call(name, *args)

    def release(self, name: str, resource: object) -> None:
        """Free memory or code. After a fault or a fork, it is gone already.

        `cuMemFree` and `cuModuleUnload` wait for queued work. Waiting here instead, with
        `cuCtxSynchronize`, would spoil any capture.
        """
        with suppress(DeviceError):
            self.call(name, resource)
