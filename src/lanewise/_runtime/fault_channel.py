"""The host's end of `faults`: one latch and one record for each GPU, and raising what they hold."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from lanewise._core.errors import DeviceError, LaunchError
from lanewise._core.faults import NEXT_TICKET, TICKETS, FaultSite, FaultWord

LATCH_BYTES = 4 * (1 + TICKETS)
RECORD_BYTES = 8 * len(FaultWord)

# What became of the call that raises a fault.
NOT_RUN = "This call did not run."
NOT_WRITTEN_BACK = "This launch was among them, and its host arrays are unchanged."
RAN = "This launch was among them."

_Record = ctypes.c_int64 * len(FaultWord)
# While the latch is being cleared, the record's first word holds this. It keeps other threads from
# launching, and lies in a byte that no kernel's number reaches. So the host can take it away again
# without erasing a new fault, which a graph's replay may report at any moment.
_CLEARING_BYTE = 7
_CLEARING = 1 << 8 * _CLEARING_BYTE


class ChannelAddresses(NamedTuple):
    latch: int
    record: int
    record_on_host: int


class _Kernel(NamedTuple):
    name: str
    sites: Sequence[object]


class Fault(NamedTuple):
    """What a record held."""

    words: Sequence[int]
    kernel: str  # as messages call it
    site: FaultSite | None

    def error(self, consequence: str) -> LaunchError:
        _, _, index, size, x, y, z = self.words
        if self.site is None:
            return LaunchError(f"a check failed, and its record is damaged\n{consequence}")
        return self.site.error(index, size, (x, y, z), consequence)


def was_pending(error: BaseException) -> bool:
    """Whether this is a fault from `raise_pending`, for which the call may not be to blame."""
    return "_was_pending" in vars(error)


class _ExitHandler:
    """Runs in its turn, and again when `atexit` drops it, which is after every other handler."""

    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run

    def __call__(self) -> None:
        self._run()

    __del__ = __call__


class FaultChannel(ABC):
    """One GPU's faults. It takes no memory until it is opened."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.record = _Record()
        """Its first word is not zero while a fault is pending."""
        self._addresses: ChannelAddresses | None = None
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self.ticket = ctypes.c_uint64()  # the native launcher advances it too
        self._kernels: dict[int, _Kernel] = {}
        self._unloaded: dict[int, _Kernel] = {}  # the one that the record names, if it is gone
        self._may_fault = False
        self._reports_at_exit = True
        self._fault: Fault | None = None  # from when it is read until it is raised
        self.last_collected: Fault | None = None

    @abstractmethod
    def _allocate(self) -> ChannelAddresses:
        """Make a latch and a record, which last as long as this object."""

    @abstractmethod
    def _wait_until_idle(self) -> None:
        """Wait for all of the GPU's work, without spoiling a graph that any thread is capturing."""

    @abstractmethod
    def _clear_latch(self, address: int) -> None:
        """Set the latch to zero before returning, also without spoiling a capture."""

    @abstractmethod
    def _another(self) -> FaultChannel:
        """A new channel on the same GPU."""

    @cached_property
    def for_trials(self) -> FaultChannel:
        """A second channel, for launches whose faults are not the program's."""
        channel = self._another()
        channel._reports_at_exit = False
        return channel

    def open(self) -> ChannelAddresses:
        """The latch and the record, which are made at the first call."""
        if self._addresses is None:
            with self._lock:
                self._addresses = self._addresses or self._start()
        return self._addresses

    def _start(self) -> ChannelAddresses:
        addresses = self._allocate()
        self._clear_latch(addresses.latch)
        ctypes.memset(addresses.record_on_host, 0, RECORD_BYTES)
        self.record = _Record.from_address(addresses.record_on_host)
        atexit.register(_ExitHandler(self._report_at_exit))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.detach)
        return addresses

    def detach(self) -> None:
        """Stop reading the record, because its memory is going or is another process's."""
        self.record, self._may_fault = _Record(), False

    def enrol(self, name: str, sites: Sequence[object]) -> tuple[int, int, int]:
        """Give a kernel a number, and return its `FAULT_SLOTS`."""
        addresses, number = self.open(), next(self._numbers)
        self._kernels[number], self._may_fault = _Kernel(name, sites), True
        return addresses.latch, addresses.record, number

    def for_launch(self, slots: Sequence[int]) -> Sequence[int]:
        """What `enrol` gave, with a new ticket. A kernel that was not enrolled has no slots."""
        if not slots:
            return ()
        self.ticket.value += NEXT_TICKET
        return slots[0], slots[1], slots[2] | self.ticket.value

    def forget(self, number: int) -> None:
        """Drop a kernel whose launches have all ended. It takes no lock, so finalisers may call."""
        if self.record[FaultWord.KERNEL] == number:
            self._unloaded = {number: self._kernels[number]}
        del self._kernels[number]

    def raise_pending(self, outcome: str) -> None:
        """Raise and clear the fault, if there is one. Only then does this wait."""
        if self.record[0] and (fault := self.collect()):
            error = self._error(fault, outcome)
            vars(error)["_was_pending"] = True
            raise error

    def raise_any_since(self, earlier: Fault | None, outcome: str) -> None:
        """Raise the pending fault, or one that another thread has collected since `earlier`.

        That one may be the caller's own, or may have hidden it.
        """
        self.raise_pending(outcome)
        if (fault := self.last_collected) and fault is not earlier:
            raise self._error(fault, outcome)

    def collect(self) -> Fault | None:
        """Take the pending fault. Of several threads that try, one gets it."""
        with self._lock:
            if not self.record[0]:
                return None
            # Spinning blocks need the latch until they have left, and the record may be partial.
            self._wait_until_idle()
            # If it has been read already, Ctrl-C stopped the clearing, or Python is exiting.
            fault = self._fault = self._fault or self._read()
            mark = ctypes.c_uint8.from_buffer(self.record, _CLEARING_BYTE)
            self.record[0] = _CLEARING
            self._clear_latch(self.open().latch)
            self.last_collected = fault
            mark.value, self._fault = 0, None
            return fault

    def _read(self) -> Fault:
        words = self.record[:]
        number, position = words[FaultWord.KERNEL], words[FaultWord.SITE]
        kernel = self._kernels.get(number) or self._unloaded.get(number)
        if kernel is None:
            return Fault(words, "a kernel", None)
        site = kernel.sites[position] if 0 <= position < len(kernel.sites) else None
        return Fault(words, f"`{kernel.name}`", site if isinstance(site, FaultSite) else None)

    def _error(self, fault: Fault, outcome: str) -> LaunchError:
        launch = "an earlier launch" if outcome == NOT_RUN else "a launch"
        return fault.error(
            f"This happened in {launch} of {fault.kernel} on {self._device}. What it wrote is "
            f"unspecified, as is what the launches queued behind it wrote. {outcome}"
        )

    def _report_at_exit(self) -> None:
        """Print a fault that no call has raised. It stays pending for later exit handlers."""
        if not (self._may_fault and self._reports_at_exit):
            return
        # Ctrl-C may be the user's way out of a kernel that never ends.
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            with suppress(DeviceError):  # the record outlasts a device that has failed
                self._wait_until_idle()
        if self.record[0] and self._fault is None and sys.stderr is not None:
            self._fault = self._read()
            error = self._error(self._fault, "The program ended before any call could raise it.")
            print(f"lanewise.LaunchError: {error}", file=sys.stderr, flush=True)
