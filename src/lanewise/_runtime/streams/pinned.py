"""The memory of a fault's record, on a GPU whose driver can pin the host's pages."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from contextlib import suppress


class PinnedPage:
    """A page of the host's memory that a GPU writes.

    It is not the driver's own, since the native launcher reads it with no question asked. The
    driver's pages vanish in a forked child, and when another library resets the GPU.
    """

    def __init__(self, pin: Callable[[int, int], int]) -> None:
        """`pin` takes the page's address and size, and returns the GPU's address for it."""
        self._page = mmap.mmap(-1, mmap.PAGESIZE)  # shared, so that a fork does not move it
        self.on_host = ctypes.addressof(ctypes.c_char.from_buffer(self._page))
        self.on_gpu = pin(self.on_host, mmap.PAGESIZE)
        with suppress(AttributeError, OSError):  # only Linux lets a driver keep it from children
            self._page.madvise(mmap.MADV_DOFORK)
