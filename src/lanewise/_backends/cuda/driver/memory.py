"""Device memory, with freed chunks kept for reuse, because the driver's calls wait for the GPU.

When a chunk is freed, any work left on it is on the default stream, so its next owner may have it
at once. A chunk that another library or a graph has seen goes back to the driver.

The driver's stream-ordered pools cannot take this one's place. They allocate and free on a stream,
which a graph's capture may make unusable at any time, and freeing from them does not wait for the
streams on which another library may still be reading.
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

_SMALLEST_CHUNK = 512
_SIZES_PER_DOUBLING = 8
_KEPT_SHARE = 16  # freed chunks hold at most one part in so many of the GPU's memory


@dataclass
class Chunk:
    address: int
    size: int


class PooledMemory(GpuMemory):
    """Device memory, aligned to at least 256 bytes."""

    def __init__(self, pool: Pool, chunk: Chunk) -> None:
        super().__init__(chunk.address, chunk.size)
        self.pool, self.chunk = pool, chunk

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # the driver then cleans up by itself, and this module may be gone
            self.pool.give_back(self.chunk, self.shared)


class Pool:
    def __init__(self, context: PrimaryContext, device_bytes: int) -> None:
        self._context = context
        self._limit = device_bytes // _KEPT_SHARE
        self._idle: defaultdict[int, list[Chunk]] = defaultdict(list)  # by size
        self._idle_bytes = 0
        self._lock = threading.RLock()  # the garbage collector may free a chunk at any point

    def allocate(self, size: int) -> PooledMemory:
        if self._context.inherited:
            raise DeviceError(FORKED)
        # Sizes are rounded up so that chunks can be reused: from 8 to 16 KiB, to whole KiB.
        step = max((1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING), _SMALLEST_CHUNK)
        rounded = size if size > self._limit else max(size + -size % step, step)
        try:
            chunk = self._take(rounded) or self._new(rounded)
        except (DeviceError, OverflowError) as error:
            raise DeviceError(f"{size} bytes of GPU memory cannot be allocated: {error}") from None
        return PooledMemory(self, chunk)

    def trim(self) -> None:
        """Return every freed chunk to the driver."""
        for size in list(self._idle):
            while chunk := self._take(size):
                self._context.release("cuMemFree", chunk.address)

    def _take(self, size: int) -> Chunk | None:
        with self._lock:
            chunks = self._idle.get(size)
            if not chunks:
                return None
            self._idle_bytes -= size
            return chunks.pop()

    def _new(self, size: int) -> Chunk:
        try:
            address = self._context.call("cuMemAlloc", size)
        except DeviceError:
            self.trim()
            address = self._context.call("cuMemAlloc", size)
        return Chunk(int(address), size)

    def give_back(self, chunk: Chunk, shared: bool) -> None:
        if self._context.inherited:
            return
        if shared or chunk.size > self._limit:
            self._context.release("cuMemFree", chunk.address)
            return
        if self._idle_bytes + chunk.size > self._limit:
            self.trim()
        with self._lock:
            self._idle[chunk.size].append(chunk)
            self._idle_bytes += chunk.size
