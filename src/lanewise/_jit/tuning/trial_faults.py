"""Keeping the faults of a GPU's trials apart from those of the program's own launches.

A trial's fault ends in a mere warning. On the device's own channel it could hide the fault of
another thread's kernel, or be raised in that thread. So trials report to a channel of their own.
"""

from __future__ import annotations

import copy
import weakref
from typing import Any

from lanewise._runtime import Device
from lanewise._runtime.fault_channel import FaultChannel
from lanewise._runtime.host_code.prologue import WithPrologue
from lanewise._runtime.interface import Launcher


class TrialFaults:
    """The faults of one search. The device must be idle, and have no other search."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._channel = device._faults and device._faults.for_trials
        self._diverted: dict[Launcher, Launcher] = {}  # its keys keep the code loaded
        if self._channel:
            self._channel.collect()  # an interrupted search may have left one

    def diverted(self, launcher: Launcher) -> Launcher:
        """The same code, reporting its faults here."""
        if self._channel and launcher not in self._diverted:
            self._diverted[launcher] = _reporting_to(self._channel, launcher)
        return self._diverted.get(launcher, launcher)

    def check(self) -> None:
        """Wait for the trials so far, and raise their fault."""
        self._device._wait()
        if fault := self._channel and self._channel.collect():
            raise fault.error("This happened in a trial on copies, so no array has changed.")


def _reporting_to(channel: FaultChannel, launcher: Launcher) -> Launcher:
    twin: Any = copy.copy(launcher)
    if isinstance(twin, WithPrologue):
        twin.launcher = _reporting_to(channel, twin.launcher)
    elif twin.fault_slots:
        twin.fault_slots = channel.enrol(twin.executable.entry, twin.executable.sites)
        weakref.finalize(twin, channel.forget, twin.fault_slots[-1]).atexit = False
    diverted: Launcher = twin
    return diverted
