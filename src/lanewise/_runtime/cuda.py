"""Running kernels on NVIDIA GPUs."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lanewise import _targets
from lanewise._errors import DeviceError
from lanewise._runtime import dlpack
from lanewise._runtime.base import Device, DirectLaunch, Launcher, Memory, Program
from lanewise._runtime.cuda_driver import (
    Context,
    CudaEvents,
    address_of,
    call,
    driver,
    failure,
)
from lanewise._runtime.cuda_memory import Allocation, Pool
from lanewise._runtime.streams import StreamLauncher
from lanewise._runtime.views import View
from lanewise._targets import Dim3

_LOG_BYTES = 8192
_DIRECT_FUNCTIONS = (
    "cuLaunchKernel",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuStreamIsCapturing",
)


def count_gpus() -> int:
    return int(call("cuDeviceGetCount"))


def current_gpu() -> int:
    """The GPU that any library has made current in this thread, or else the first."""
    status, handle = driver().cuCtxGetDevice()
    ordinals = () if status else range(count_gpus())
    return next((n for n in ordinals if int(call("cuDeviceGet", n)) == int(handle)), 0)


def open_gpu(ordinal: int) -> Device:
    return CudaDevice(ordinal)


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        handle = call("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            key = getattr(driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call("cuDeviceGetAttribute", key, handle))

        model = call("cuDeviceGetName", 256, handle).split(b"\0")[0].decode()
        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        target = _targets.for_gpu(
            10 * major + minor, attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        )
        if target is None:
            raise DeviceError(f"{model} has compute capability {major}.{minor}; 7.5 is needed")
        super().__init__(f"cuda:{ordinal}", model, target, attribute("MULTIPROCESSOR_COUNT"))
        self._ordinal = ordinal
        self._bytes = int(call("cuDeviceTotalMem", handle))
        self._dlpack_device = dlpack.CUDA, ordinal
        self._events = CudaEvents()

    @cached_property
    def _context(self) -> Context:
        """Made on first use, because a context takes time and memory."""
        return Context(self._ordinal)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._context, self._bytes)

    def _load(self, program: Program) -> Launcher:
        return _CudaLauncher(self, program)

    def _allocate(self, size: int) -> Memory:
        return self._pool.allocate(size)

    def _upload(self, target: int, source: int, size: int, stream: int | None = None) -> None:
        if stream is not None:
            with self._context.current():
                if stream:  # the block's last owner may still have work on the default stream
                    self._events.order(0, stream)
                call("cuMemcpyHtoDAsync", target, source, size, stream)
            return
        self._context.call("cuMemcpyHtoD", target, source, size)
        self._wait(0)  # a copy from pageable memory may still be in flight

    def _download(self, target: int, source: int, size: int) -> None:
        self._context.call("cuMemcpyDtoH", target, source, size)

    def _zero(self, target: int, size: int) -> None:
        self._context.call("cuMemsetD8", target, 0, size)

    def _wait(self, stream: int | None = None) -> None:
        if stream is None:
            self._context.call("cuCtxSynchronize")
        else:
            self._context.call("cuStreamSynchronize", stream)

    def _is_capturing(self, stream: int) -> bool:
        with self._context.current():
            return self._events.is_capturing(stream)

    def _synchronize(self) -> None:
        if "_context" in self.__dict__ and not self._context.inherited:
            with self._context.current():
                call("cuCtxSynchronize")
                self._events.release_finished()
            _flush_c_stdout()

    def _export(self, memory: object, stream: int | None) -> None:
        assert isinstance(memory, Allocation)
        memory.block.exported = True
        if stream is not None and memory.block.on_other_streams:
            self._wait()
        elif stream:
            with self._context.current():
                self._follow_default_stream(stream)

    def _follow_default_stream(self, stream: int) -> None:
        """Our own memory is ordered on the default stream, for which a graph cannot wait."""
        if not self._events.is_capturing(stream):
            self._events.order(0, stream)


def _flush_c_stdout() -> None:
    """The driver writes what kernels print to C's buffer, which Python does not flush."""
    if hasattr(ctypes.pythonapi, "fflush"):
        ctypes.pythonapi.fflush(None)


def _load_module(ptx: bytes) -> Any:
    options, log = driver().CUjit_option, bytearray(_LOG_BYTES)
    settings = {
        options.CU_JIT_ERROR_LOG_BUFFER: log,
        options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES,
    }
    if b"\n\t.file" in ptx:
        settings[options.CU_JIT_GENERATE_LINE_INFO] = 1
    try:
        return call(
            "cuModuleLoadDataEx", ptx + b"\0", len(settings), [*settings], [*settings.values()]
        )
    except DeviceError as error:
        details = log.split(b"\0")[0].decode(errors="replace")
        raise DeviceError(f"{error}\n{details}".strip()) from None


class _CudaLauncher(StreamLauncher):
    device: CudaDevice

    def __init__(self, device: CudaDevice, program: Program) -> None:
        super().__init__(device, device._events, program)
        self.context = device._context
        with self.context.current():
            module = _load_module(program.binary)
            unload = weakref.finalize(self, self.context.release, "cuModuleUnload", module)
            unload.atexit = False  # the driver then cleans up by itself
            self.function = call("cuModuleGetFunction", module, program.entry.encode())
            if program.scratch_bytes:
                key = driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                call("cuFuncSetAttribute", self.function, key, program.scratch_bytes)
        self.driver = driver()

    @cached_property
    def direct(self) -> DirectLaunch | None:
        program, context, function = self.program, self.context.number, int(self.function)
        addresses = [*map(address_of, _DIRECT_FUNCTIONS)]
        if not all(addresses):
            return None
        return DirectLaunch._make(
            [*addresses, context, function, *program.block, program.scratch_bytes]
        )

    def __call__(
        self, grid: Dim3, slots: list[object], views: Sequence[View], stream: int | None
    ) -> None:
        if int(self.driver.cuCtxGetCurrent()[1] or 0) == self.context.number:
            self.launch(grid, slots, views, stream)
        else:
            with self.context.current():
                self.launch(grid, slots, views, stream)

    def leave_order(self, views: Sequence[View], stream: int) -> None:
        own = [view.owner.block for view in views if isinstance(view.owner, Allocation)]
        for block in own:
            block.on_other_streams = True
        if own:
            self.device._follow_default_stream(stream)

    def enqueue(self, grid: Dim3, slots: list[object], stream: int) -> None:
        program, pointers = self.program, ctypes.addressof(self.pointers) if slots else 0
        with self.lock:
            self.pack_into(self.arguments, 0, *slots)
            (status,) = self.driver.cuLaunchKernel(
                self.function, *grid, *program.block, program.scratch_bytes, stream, pointers, 0
            )
        if status:
            raise failure(f"launching `{program.entry}`", status)
