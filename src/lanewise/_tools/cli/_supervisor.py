"""Collecting the reports of a script's launches, and showing progress meanwhile."""

from __future__ import annotations

import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise._checker import Report, merge
from lanewise._compiler.frontend import Func
from lanewise._core import back_ends
from lanewise._core.targets import Target
from lanewise._jit import checking
from lanewise._runtime import Device, registry

# Seconds before the first line of progress, and between lines on a terminal and in a log.
_QUIET, _REDRAW, _LOG_INTERVAL = 1.0, 0.1, 10.0


class Checked(NamedTuple):
    """All the launches of one kernel for one target."""

    report: Report
    launches: int
    file: str
    line: int  # of its `def`


class ScriptSupervisor:
    """While it is active, every launch goes through the checker, and its report is kept here."""

    def __init__(self, target: Target | None, max_steps: int) -> None:
        self.max_steps = max_steps
        self._target = target
        self._kernels: dict[Hashable, Checked] = {}
        self._launches = 0
        self._due = time.monotonic() + _QUIET
        self._on_screen = False

    @property
    def kernels(self) -> list[Checked]:
        return list(self._kernels.values())

    @contextmanager
    def active(self) -> Iterator[None]:
        lanes = (self._target or back_ends.find("sm_90")).subgroup_size
        try:
            with checking.supervised(self), registry.standing_in(registry.cpu(lanes)):
                yield
        finally:
            self._erase()

    def target_for(self, device: Device) -> Target:
        """The target that was given, or else sm_90, unless `device` has another subgroup size."""
        usual = back_ends.find("sm_90")
        same = device.subgroup_size == usual.subgroup_size
        return self._target or (usual if same else device._target)

    def record(self, func: Func, report: Report) -> None:
        self._erase()
        self._launches += 1
        place = func.function.__code__.co_filename, func.source.tree.lineno
        key = place, report.target, report.subgroup_size
        known = self._kernels.get(key)
        totals = (merge(known.report, report), known.launches + 1) if known else (report, 1)
        self._kernels[key] = Checked(*totals, *place)

    def progress(self, kernel: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        text = f"checking `{kernel}`, launch {self._launches + 1:,}: {done:,} of {total:,} blocks"
        self._on_screen = sys.stderr.isatty()
        sys.stderr.write(f"\r{text}\x1b[K" if self._on_screen else f"{text}\n")
        sys.stderr.flush()
        self._due = time.monotonic() + (_REDRAW if self._on_screen else _LOG_INTERVAL)

    def _erase(self) -> None:
        if self._on_screen:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._on_screen = False
