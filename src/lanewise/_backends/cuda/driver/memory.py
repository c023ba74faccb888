"""Device memory, with freed blocks kept for reuse, because the driver's calls wait for the GPU.

When a block is freed, any work left on it is on the default stream, so its next owner may have it
at once. A block that another library or a graph has seen goes back to the driver.
"""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from lanewise._backends.cuda.driver.api import FORKED, PrimaryContext
from lanewise._core.errors import DeviceError
from lanewise._runtime.streams.lifetimes import GpuMemory

_SMALLEST_BLOCK = 512
_SIZES_PER_DOUBLING = 8
_KEPT_SHARE = 16  # freed blocks hold at most this fraction of the GPU's memory


@dataclass
class Block:
    address: int
    size: int


class PooledMemory(GpuMemory):
    """Device memory, aligned to at least 256 bytes."""

    def __init__(self, pool: Pool, block: Block) -> None:
        super().__init__(block.address, block.size)
        self.pool, self.block = pool, block

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # the driver then cleans up by itself, and this module may be gone
            self.pool.give_back(self.block, self.shared)


class Pool:
    def __init__(self, context: PrimaryContext, device_bytes: int) -> None:
        self._context = context
        self._limit = device_bytes // _KEPT_SHARE
        self._idle: defaultdict[int, list[Block]] = defaultdict(list)  # by size
        self._idle_bytes = 0
        self._lock = threading.RLock()  # the garbage collector may free a block at any point

    def allocate(self, size: int) -> PooledMemory:
        if self._context.inherited:
            raise DeviceError(FORKED)
        step = max((1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING), _SMALLEST_BLOCK)
        rounded = size if size > self._limit else max(size + -size % step, step)
        try:
            block = self._take(rounded) or self._new(rounded)
        except (DeviceError, OverflowError) as error:
            raise DeviceError(f"{size} bytes of GPU memory cannot be allocated: {error}") from None
        return PooledMemory(self, block)

    def trim(self) -> None:
        """Return every freed block to the driver."""
        for size in list(self._idle):
            while block := self._take(size):
                self._context.release("cuMemFree", block.address)

    def _take(self, size: int) -> Block | None:
        with self._lock:
            blocks = self._idle.get(size)
            if not blocks:
                return None
            self._idle_bytes -= size
            return blocks.pop()

    def _new(self, size: int) -> Block:
        try:
            address = self._context.call("cuMemAlloc", size)
        except DeviceError:
            self.trim()
            address = self._context.call("cuMemAlloc", size)
        return Block(int(address), size)

    def give_back(self, block: Block, shared: bool) -> None:
        if self._context.inherited:
            return
        if shared or block.size > self._limit:
            self._context.release("cuMemFree", block.address)
            return
        if self._idle_bytes + block.size > self._limit:
            self.trim()
        with self._lock:
            self._idle[block.size].append(block)
            self._idle_bytes += block.size
