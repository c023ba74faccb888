"""An AMD GPU as a `Device`, and launching on it."""

from __future__ import annotations

import ctypes
import re
import weakref
from collections.abc import Sequence
from dataclasses import replace

from lanewise._backends.amd.driver import api, comgr
from lanewise._backends.amd.driver.faults import HipFaults
from lanewise._backends.amd.targets import TARGETS
from lanewise._core.errors import DeviceError, LaunchError
from lanewise._core.targets import Dim3, Target
from lanewise._runtime.forks import refuse_forked
from lanewise._runtime.frameworks import dlpack_abi
from lanewise._runtime.interface import Device, Executable, Launcher
from lanewise._runtime.streams.device import StreamDevice
from lanewise._runtime.streams.launcher import StreamLauncher
from lanewise._runtime.streams.lifetimes import GpuMemory, Keeper
from lanewise._runtime.views import View

PROPERTIES_BYTES = 8192  # more than any `hipDeviceProp_t`
NAME_BYTES = 256
_MAX_AXIS_THREADS = (1 << 32) - 1  # a dispatch packet counts threads, in 32 bits for each axis


def count_gpus() -> int:
    api.runtime()  # if it is missing, that is the reason to give
    refuse_forked("HIP")
    api.call("hipInit", 0)
    return api.result_of("hipGetDeviceCount")


def _identify(ordinal: int) -> tuple[str, str]:
    """The model, and the architecture without features such as ":xnack-"."""
    properties = ctypes.create_string_buffer(PROPERTIES_BYTES)
    api.call("hipGetDevicePropertiesR0600", properties, ordinal)
    # The struct starts with the name. `gcnArchName` moves between releases, so it is searched for.
    match = re.search(rb"gfx[0-9a-f]+", properties.raw[NAME_BYTES:])
    return properties.value.decode(errors="replace"), match[0].decode() if match else "unknown"


def open_gpu(ordinal: int) -> Device:
    def attribute(name: str) -> int:
        key = api.CONSTANTS[f"hipDeviceAttribute{name}"]
        return api.result_of("hipDeviceGetAttribute", key, ordinal)

    model, architecture = _identify(ordinal)
    known = {target.name: target for target in TARGETS}
    if architecture not in known:
        raise DeviceError(
            f"{model or 'the GPU'} has the architecture {architecture}; "
            f"the supported ones are {', '.join(known)}"
        )
    comgr.library()  # without it no kernel could be loaded
    target = known[architecture]
    shared_bytes = min(target.max_shared_bytes, attribute("MaxSharedMemoryPerBlock"))
    gpu, units, by_size = api.HipGpu(ordinal), attribute("MultiprocessorCount"), dict[int, Device]()
    keeper, faults, model = Keeper(gpu), HipFaults(gpu), model or architecture
    for lanes in target.subgroup_sizes:
        sized = replace(target, subgroup_size=lanes, max_shared_bytes=shared_bytes)
        by_size[lanes] = HipDevice(gpu, keeper, faults, model, sized, units, by_size)
    return by_size[target.subgroup_size]


class _HipMemory(GpuMemory):
    def __init__(self, gpu: api.HipGpu, size: int) -> None:
        try:
            if size >> 63:  # ctypes would wrap it
                raise DeviceError("that is more than an address can count")
            with gpu.current():
                address = api.result_of("hipMalloc", max(size, 1))
        except DeviceError as error:
            raise DeviceError(f"{size} bytes of GPU memory cannot be allocated: {error}") from None
        super().__init__(address, size)
        # At exit the driver cleans up by itself.
        weakref.finalize(self, gpu.release, "hipFree", address).atexit = False


class HipDevice(StreamDevice):
    _platform = "hip"

    def __init__(
        self,
        gpu: api.HipGpu,
        keeper: Keeper,
        faults: HipFaults,
        model: str,
        target: Target,
        units: int,
        by_size: dict[int, Device],
    ) -> None:
        super().__init__(f"hip:{gpu.ordinal}", model, target, units)
        self.forward_progress = False
        self._dlpack_device = dlpack_abi.ROCM, gpu.ordinal
        self._hip = self._events = gpu
        self._ordinal, self._keeper, self._faults = gpu.ordinal, keeper, faults
        self._by_size = by_size

    def _with_subgroup_size(self, lanes: int) -> Device:
        if lanes not in self._by_size:
            sizes = " or ".join(map(str, self._by_size))
            raise DeviceError(f"{self} has subgroups of {sizes}, not {lanes}")
        return self._by_size[lanes]

    def _load(self, executable: Executable) -> Launcher:
        return _HipLauncher(self, executable)

    def _new_memory(self, size: int) -> GpuMemory:
        return _HipMemory(self._hip, size)

    def _upload(self, target: int, source: int, size: int, stream: int | None = None) -> None:
        self._refuse_capturing()
        if stream is not None:
            self._hip.call("hipMemcpyHtoDAsync", target, source, size, stream)
            return
        self._hip.call("hipMemcpyHtoD", target, source, size)
        self._wait_for_stream(0)  # a copy from pageable memory may still be in flight

    def _download(self, target: int, source: int, size: int) -> None:
        self._hip.call("hipMemcpyDtoH", target, source, size)

    def _zero(self, target: int, size: int, stream: int = 0) -> None:
        self._hip.call("hipMemsetD8Async", target, 0, size, stream)

    def _wait_for_stream(self, stream: int | None) -> None:
        with self._hip.current():
            if stream is None:
                api.call("hipDeviceSynchronize")
                self._keeper.release_finished()
            else:
                api.call("hipStreamSynchronize", stream)

    def _synchronize(self) -> None:
        if self._hip.used:
            self._wait()


class _HipLauncher(StreamLauncher):
    def __init__(self, device: HipDevice, executable: Executable) -> None:
        super().__init__(device, executable)
        self.gpu = device._hip
        # It is kept, because the runtime may read it again for as long as the module is loaded.
        self.code = comgr.link(executable.binary, device._target.name)
        with self.gpu.current():
            module = api.result_of("hipModuleLoadData", self.code)
            self.cleanup.callback(self.gpu.release, "hipModuleUnload", module)
            self.function = api.result_of("hipModuleGetFunction", module, executable.entry.encode())

    def __call__(
        self, grid: Dim3, slots: list[object], views: Sequence[View], stream: int | None
    ) -> None:
        block = self.executable.block
        if max(grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]) > _MAX_AXIS_THREADS:
            raise LaunchError(
                f"the grid {grid} of blocks {block} is too large: HIP allows fewer than 2**32 "
                "threads along each axis; use another axis, or loop inside the kernel"
            )
        with self.gpu.current():
            self._refuse_managed_atomics(views)
            self.launch(grid, slots, views, stream)

    def _refuse_managed_atomics(self, views: Sequence[View]) -> None:
        """Refuse atomics on managed memory. They are compiled for the GPU's own memory."""
        for view in (views[position] for position in self.executable.atomics):
            is_foreign = view.gpu and not isinstance(view.owner, GpuMemory)
            if is_foreign and 0 not in view.shape and api.is_managed(view.address):
                raise LaunchError(
                    f"`{self.executable.entry}` has atomics on an array in managed memory, where "
                    "an AMD GPU may lose them; copy it with `lw.to_device`"
                )

    def enqueue(self, grid: Dim3, slots: list[object], stream: int) -> None:
        executable, pointers = self.executable, self.pointers if self.executable.slots else None
        with self.lock:
            self.pack_into(self.arguments, 0, *slots, *self.faults.for_launch(self.fault_slots))
            status = api.runtime().hipModuleLaunchKernel(
                self.function, *grid, *executable.block, 0, stream, pointers, None
            )
        if status:
            raise api.failure(f"launching `{executable.entry}`", status)
