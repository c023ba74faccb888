"""The latch and the record of a CUDA device.

Any thread may be capturing a graph, and CUDA cannot be asked whether one is. So nothing here uses
`cuCtxSynchronize` or the default stream, either of which would spoil that capture.
"""

from __future__ import annotations

from lanewise._backends.cuda.driver.api import PrimaryContext, call, driver
from lanewise._runtime.fault_channel import LATCH_BYTES, ChannelAddresses, FaultChannel
from lanewise._runtime.streams.pinned import PinnedPage

_DEVICE_MAP = 2  # CU_MEMHOSTREGISTER_DEVICEMAP
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING


def _pin(address: int, size: int) -> int:
    call("cuMemHostRegister", address, size, _DEVICE_MAP)
    return int(call("cuMemHostGetDevicePointer", address, 0))


def clear_apart(address: int, size: int) -> None:
    """Clear memory on a stream of its own, which disturbs no other work and no capture."""
    stream = call("cuStreamCreate", _NON_BLOCKING)
    try:
        call("cuMemsetD8Async", address, 0, size, stream)
        call("cuStreamSynchronize", stream)
    finally:
        driver().cuStreamDestroy(stream)


class CudaFaults(FaultChannel):
    def __init__(self, device: str, context: PrimaryContext) -> None:
        super().__init__(device)
        self._context = context
        self._page: PinnedPage | None = None

    def _another(self) -> FaultChannel:
        return CudaFaults(self._device, self._context)

    def _allocate(self) -> ChannelAddresses:
        with self._context.current():
            self._page = page = self._page or PinnedPage(_pin)
            return ChannelAddresses(int(call("cuMemAlloc", LATCH_BYTES)), page.on_gpu, page.on_host)

    def _wait_until_idle(self) -> None:
        with self._context.current():
            call("cuMemFree", call("cuMemAlloc", 1))  # freeing waits for the work on every stream

    def _clear_latch(self, address: int) -> None:
        with self._context.current():
            clear_apart(address, LATCH_BYTES)
