"""The latch and the record of a Vulkan device, which all its subgroup sizes share."""

from __future__ import annotations

from collections.abc import Callable

from lanewise._backends.vulkan.driver.memory import Buffer, Heap
from lanewise._runtime.fault_channel import (
    LATCH_BYTES,
    RECORD_BYTES,
    ChannelAddresses,
    FaultChannel,
)


class VulkanFaults(FaultChannel):
    def __init__(self, device: str, heap: Callable[[], Heap]) -> None:
        super().__init__(device)
        self._heap = heap

    def _another(self) -> FaultChannel:
        return VulkanFaults(self._device, self._heap)

    def _allocate(self) -> ChannelAddresses:
        heap = self._heap()
        latch = heap.allocate(LATCH_BYTES)
        with heap.queue.exclusive():
            record = Buffer(heap.queue, RECORD_BYTES, for_host=True)
        record.owned.append(self.detach)  # the device is closed at exit, which unmaps the record
        self._buffers = latch, record
        return ChannelAddresses(latch.address, record.address, record.on_host)

    def _wait_until_idle(self) -> None:
        self._heap().queue.wait()

    def _clear_latch(self, address: int) -> None:
        self._heap().zero(address, LATCH_BYTES)
        self._wait_until_idle()
