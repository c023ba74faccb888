"""Running kernels on the host's cores."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import platform
import struct
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lanewise._errors import DeviceError, LaunchError
from lanewise._runtime import dlpack
from lanewise._runtime.base import Device, IndexSite, Launcher, Memory, PrintSite, Program
from lanewise._runtime.cpu_abi import SCRATCH_ALIGNMENT, State
from lanewise._runtime.views import View
from lanewise._targets import Dim3, Target

_Print = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(ctypes.c_uint64))
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, _Print)
_StateWords = ctypes.c_int64 * (State.NEXT_BLOCK + 8)

# Enough runs to even out the load, and few enough that taking one costs nothing.
_RUNS_PER_WORKER = 16
_library_numbers = itertools.count()
_link_lock = threading.Lock()


def _core_count() -> int:
    requested = os.environ.get("LANEWISE_NUM_THREADS")
    if requested:
        if not requested.strip().isdecimal() or not 1 <= int(requested) <= 4096:
            raise DeviceError(f"LANEWISE_NUM_THREADS must be from 1 to 4096, not {requested!r}")
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _processor_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="lanewise")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


@cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _link(program: Program) -> Any:
    import llvmlite.binding as llvm

    library = llvm.JITLibraryBuilder().add_object_img(program.binary).add_current_process()
    with _link_lock:
        try:
            name = f"kernel{next(_library_numbers)}"
            return library.export_symbol(program.entry).link(_linker(), name)
        except RuntimeError as error:
            raise DeviceError(f"the kernel cannot be loaded on this CPU: {error}") from None


class _HostMemory:
    def __init__(self, size: int) -> None:
        try:
            self.bytes = np.empty(size, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"{size} bytes of memory cannot be allocated") from None
        self.address: int = self.bytes.ctypes.data


class CpuDevice(Device):
    def __init__(self, target: Target) -> None:
        super().__init__("cpu", _processor_name(), target, _core_count())
        self._gpu = None
        self._dlpack_device = dlpack.CPU, 0

    def _load(self, program: Program) -> Launcher:
        return _CpuLauncher(program, self.multiprocessors)

    def _allocate(self, size: int) -> Memory:
        return _HostMemory(size)

    def _upload(self, target: int, source: int, size: int, stream: int | None = None) -> None:
        ctypes.memmove(target, source, size)

    def _download(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def _zero(self, target: int, size: int) -> None:
        ctypes.memset(target, 0, size)

    def _wait(self, stream: int | None = None) -> None:
        """A launch on the CPU has finished when it returns."""


class _CpuLauncher:
    def __init__(self, program: Program, cores: int) -> None:
        self.program = program
        self.cores = cores
        self.library = _link(program)  # owns the code
        self.entry = _Entry(self.library[program.entry])
        self.pack = struct.Struct(f"={program.slots}").pack
        self.print = _Print(self.write)
        self.scratch_type = ctypes.c_char * (program.scratch_bytes + SCRATCH_ALIGNMENT)

    def __call__(
        self, grid: Dim3, slots: list[object], views: Sequence[View], stream: int | None
    ) -> None:
        if stream:
            raise LaunchError("a launch on the CPU takes no stream; remove it")
        blocks = math.prod(grid)
        workers = min(self.cores, blocks)
        state = _StateWords(*grid, max(blocks // (workers * _RUNS_PER_WORKER), 1))
        job = self.pack(*slots), state, views
        helpers: list[Future[None]] = []
        try:
            for _ in range(workers - 1):
                try:
                    helpers.append(_pool(self.cores - 1).submit(self.work, *job))
                except RuntimeError:  # no threads at interpreter exit; this one does it all
                    break
            self.work(*job)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException:
            state[State.FAILED] = 1  # the helpers stop at their next run of blocks
            raise
        if state[State.FAILED]:
            raise self.failure(grid, state)

    def work(self, arguments: bytes, state: Any, views: Sequence[View]) -> None:
        """`views` is here to keep the arrays alive."""
        scratch = self.scratch_type()
        address = ctypes.addressof(scratch)
        self.entry(arguments, state, address + -address % SCRATCH_ALIGNMENT, self.print)

    def write(self, number: int, words: Any) -> None:
        site = self.program.sites[number]
        assert isinstance(site, PrintSite)
        shown = [show(words[position]) for position, show in enumerate(site.formats)]
        sys.stdout.write("".join(map(str.__add__, site.pieces, [*shown, ""])))

    def failure(self, grid: Dim3, state: Any) -> LaunchError:
        site = self.program.sites[state[State.SITE]]
        assert isinstance(site, IndexSite)
        rest, x = divmod(state[State.BLOCK], grid[0])
        return LaunchError(
            f"index {state[State.INDEX]} is out of bounds for axis {site.axis} of `{site.array}`, "
            f"which has size {state[State.SIZE]}, in block {(x, rest % grid[1], rest // grid[1])}\n"
            f"{site.place}\n"
            "The launch was stopped, so its outputs are incomplete.\n"
            "Fix: guard the access, or use `lw.load` and `lw.store`, which check ranges"
        )
