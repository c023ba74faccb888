"""The latch and the record of an AMD GPU. As on CUDA, nothing here spoils any thread's capture."""

from __future__ import annotations

from lanewise._backends.amd.driver import api
from lanewise._runtime.fault_channel import (
    LATCH_BYTES,
    RECORD_BYTES,
    ChannelAddresses,
    FaultChannel,
)


class HipFaults(FaultChannel):
    def __init__(self, gpu: api.HipGpu) -> None:
        super().__init__(f"hip:{gpu.ordinal}")
        self._gpu = gpu

    def _another(self) -> FaultChannel:
        return HipFaults(self._gpu)

    def _allocate(self) -> ChannelAddresses:
        # The GPU does not cache coherent memory, so the host sees a record while kernels still run.
        flags = api.CONSTANTS["hipHostMallocMapped"] | api.CONSTANTS["hipHostMallocCoherent"]
        with self._gpu.current():
            on_host = api.result_of("hipHostMalloc", RECORD_BYTES, flags)
            record = api.result_of("hipHostGetDevicePointer", on_host, 0)
            return ChannelAddresses(api.result_of("hipMalloc", LATCH_BYTES), record, on_host)

    def _wait_until_idle(self) -> None:
        with self._gpu.current():
            api.wait_until_idle()

    def _clear_latch(self, address: int) -> None:
        with self._gpu.current():
            flags = api.CONSTANTS["hipStreamNonBlocking"]
            stream = api.result_of("hipStreamCreateWithFlags", flags)
            try:
                api.call("hipMemsetD8Async", address, 0, LATCH_BYTES, stream)
                api.call("hipStreamSynchronize", stream)
            finally:
                api.runtime().hipStreamDestroy(stream)
