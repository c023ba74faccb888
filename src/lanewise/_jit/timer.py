"""Timing work on a device."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable
from functools import cache

from lanewise._backends.cuda.driver.api import call
from lanewise._backends.cuda.driver.device import CudaDevice
from lanewise._compiler.frontend import Array
from lanewise._dtypes import u32
from lanewise._jit.kernel import kernel
from lanewise._runtime import Device, DeviceArray, zeros
from lanewise._runtime.interface import LEGACY_STREAM

Work = Callable[[], object]

# A step is one dependent multiply-add: at least four cycles, at no more than 3 GHz.
_SPIN_STEPS_PER_SECOND = 750e6
_DELAY_SECONDS = 100e-6, 10e-3  # the least and the most


@kernel
def _spin(word: Array, steps: int) -> None:
    value = word[0]
    for _ in range(steps):
        value = value * value + 1
    word[0] = value


@cache
def _spin_word(device: Device) -> DeviceArray:
    return zeros(1, u32, device)


def median_seconds(run: Work, device: Device, repeats: int, *, reset: Work = lambda: None) -> float:
    """The time of the work that `run` queues on stream 0. `reset` precedes each run, untimed.

    `run` must have been called before, so that it has nothing left to compile.
    """
    if isinstance(device, CudaDevice):
        return statistics.median(_by_events(run, reset, device, repeats))
    times = []
    for _ in range(repeats):
        reset()
        device._wait()
        start = time.perf_counter()
        run()
        device._wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _by_events(run: Work, reset: Work, device: CudaDevice, repeats: int) -> list[float]:
    """The seconds of each run. It is queued while the GPU spins, so the host is not timed."""
    reset()
    start = time.perf_counter()
    run()
    least, most = _DELAY_SECONDS
    delay = min(least + 2 * (time.perf_counter() - start), most)
    word = _spin_word(device)
    steps = int(delay * _SPIN_STEPS_PER_SECOND) | 1  # always odd, so `_spin` is compiled once
    with device._context.current(), contextlib.ExitStack() as cleanup:

        def event() -> object:
            created = call("cuEventCreate", 0)
            cleanup.callback(call, "cuEventDestroy", created)
            return created

        pairs = [(event(), event()) for _ in range(repeats)]
        for before, after in pairs:
            reset()
            _spin[1, 1](word, steps)
            call("cuEventRecord", before, LEGACY_STREAM)
            run()
            call("cuEventRecord", after, LEGACY_STREAM)
        device._wait(0)
        return [call("cuEventElapsedTime", *pair) / 1e3 for pair in pairs]
