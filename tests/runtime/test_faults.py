"""Threads, forks, interrupts and failing hardware. What could harm this process runs in another."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PRELUDE

import lanewise as lw
from lanewise import grid
from lanewise._jit import tables

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
FILL = """
import numpy as np, os, signal, threading, time

@lw.kernel
def fill(out, value: lw.Const):
    out[grid.thread_id()] = value
"""


def fill(out, value):
    if grid.thread_id() < len(out):
        out[grid.thread_id()] = value


def scale(out, factor: lw.Const):
    out[0] *= factor


@pytest.fixture
def output_of(tmp_path):
    def run(source):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + FILL + textwrap.dedent(source))
        environment = os.environ | {"LANEWISE_NUM_THREADS": "3"}
        return subprocess.check_output(
            [sys.executable, script], text=True, env=environment, timeout=120
        )

    return run


def test_many_threads_compile_once_and_launch_their_own_arguments(device, monkeypatch):
    kernel, start, loads = lw.kernel(fill).on(device), threading.Barrier(6), []
    kernel[1, 1](np.zeros(1), 0)  # a device may load kernels of its own first
    load = device._load
    monkeypatch.setattr(device, "_load", lambda program: loads.append(1) or load(program))

    def work(value):
        out = np.zeros(5000, np.int64)
        start.wait()
        kernel[79, 64](out, value)
        return set(out.tolist())

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(1, 72, 2))) == [{value} for value in range(1, 72, 2)]
    assert len(loads) == 1


@needs_fork
def test_the_cpu_works_after_a_fork_in_mid_compile(output_of):
    source = """
    def keep_compiling():
        for value in range(10**6):
            fill[64, 32](np.zeros(2048), value)
            busy.set()
            if finished.is_set():
                return

    busy, finished = threading.Event(), threading.Event()
    threading.Thread(target=keep_compiling).start()
    busy.wait()
    for value in (-1, -2, -3):
        time.sleep(0.01)
        if not os.fork():
            signal.alarm(60)
            fill[64, 32](out := np.zeros(2048), value)
            os._exit(0 if (out == value).all() and threading.active_count() > 2 else 1)
        print(os.wait()[1])
    finished.set()
    """
    assert output_of(source).split() == ["0"] * 3


@needs_fork
def test_ctrl_c_stops_a_long_launch_on_the_cpu(output_of):
    source = """
    @lw.kernel
    def slow(out, steps):
        x = lw.u32(grid.thread_id())
        for _ in range(steps):
            x = x * x + 1
        out[block.id()] = x | 1

    def interrupt():
        while not out.any():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    slow[16, 1](np.zeros(16, "u4"), 1 << 20)
    out = np.zeros(1 << 15, "u4")
    threading.Thread(target=interrupt).start()
    try:
        slow[len(out), 1](out, 1 << 20)
    except KeyboardInterrupt:
        done = np.count_nonzero(out)
        fill[2, 32](after := np.zeros(64), 1)
        print(done < len(out) // 4, np.count_nonzero(out) == done, after.all())
    """
    assert output_of(source).split() == ["True"] * 3


@needs_fork
def test_cuda_after_a_fork_is_an_error_that_spares_the_parent(cuda, output_of):
    source = """
    out = lw.zeros(32, lw.f32, "cuda")
    for _ in range(1100):  # so that the native launcher takes over
        fill[1, 32](out, 1)
    lw.empty(32)
    if not os.fork():
        allocate = lambda: lw.empty(32, lw.f32, "cuda")
        for attempt in (lambda: fill[1, 32](out, 1), allocate, out.numpy):
            try:
                attempt()
            except lw.DeviceError as error:
                print("spawn" in str(error), flush=True)
        del out
        lw.synchronize()
        os._exit(0)
    print(os.wait()[1] == 0, out.numpy().all())
    """
    assert output_of(source).split() == ["True"] * 5


def test_running_out_of_device_memory_is_an_error(cuda):
    for size in (1 << 42, 1 << 70):
        with pytest.raises(lw.DeviceError, match=f"{size} bytes of GPU memory"):
            lw.empty(size, lw.u8, cuda)
    assert lw.zeros(2, lw.u8, cuda).numpy().tolist() == [0, 0]


def test_a_device_fault_is_an_error_each_time(cuda, output_of):
    source = """
    @lw.kernel(unchecked=True)
    def stray(a):
        a[1 << 29] = 1

    a = lw.zeros(32, lw.f64, "cuda")
    for _ in range(1100):  # so that the native launcher takes over
        fill[1, 32](a, 1)
    stray[1, 1](a)
    for attempt in (lw.synchronize, lambda: fill[1, 32](a, 1), a.numpy):
        try:
            attempt()
        except lw.DeviceError as error:
            print("out of bounds" in str(error))
    del a
    """
    assert output_of(source).split() == ["True"] * 3


def test_no_driver(mock_cuda, monkeypatch):
    def missing():
        raise RuntimeError("libcuda.so.1 cannot be found")

    monkeypatch.setattr(mock_cuda.api, "cuDriverGetVersion", missing)
    with pytest.raises(lw.DeviceError, match="no NVIDIA driver"):
        lw.device("cuda")
    assert not lw.device().name.startswith("cuda")


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"version": 11040}, "CUDA 11.4, and 12.0 is needed"),
        ({"capability": (7, 0)}, "7.0; 7.5 is needed"),
        ({"failures": {"cuInit": "NO_DEVICE"}}, "CUDA_VISIBLE_DEVICES"),
        ({"failures": {"cuInit": "SYSTEM_DRIVER_MISMATCH"}}, "restart the machine"),
        ({"failures": {"cuModuleLoadDataEx": "UNSUPPORTED_PTX_VERSION"}}, "driver is too old"),
        ({"failures": {"cuStreamSynchronize": "ILLEGAL_ADDRESS"}}, "out of bounds"),
        ({"free_bytes": 0}, "out of memory"),
    ],
)
def test_a_driver_that_cannot_do_it_says_why(mock_cuda, facts, cause):
    vars(mock_cuda).update(facts)
    out = np.ones(4)
    with pytest.raises(lw.DeviceError, match=cause):
        lw.kernel(fill).on("cuda")[1, 4](out, 2)
    assert (out == 1).all() and not mock_cuda.thread.contexts and not mock_cuda.thread.relaxed


def test_a_gpu_newer_than_llvm_gets_the_newest_ptx(mock_cuda):
    mock_cuda.capability = 17, 3
    kernel = lw.kernel(fill)
    kernel[1, 4](lw.zeros(4, lw.f32, "cuda"), 2)
    assert ".target sm_120\n" in mock_cuda.modules[mock_cuda.launches[0].function]


def test_constants_cannot_grow_a_kernel_without_bound(mock_cuda, eager, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ENTRIES", 3)
    kernel, out = lw.kernel(scale), lw.zeros(1, lw.f32, "cuda")
    for factor in (*range(10), 0):
        kernel[1, 1](out, factor)
        kernel.check()[1, 1](out, factor)
    assert len(mock_cuda.modules) <= 4 and len(kernel._checked) == 3
    del kernel
    gc.collect()
    assert not mock_cuda.modules


def test_launches_and_compiles_leak_nothing(device, eager):
    """`benchmarks/leaks.py` does many more, and also watches memory outside Python's."""
    kernel, out = lw.kernel(fill), lw.zeros(64, lw.f32, device)

    def blocks_after_a_round(first):
        for value in range(400):
            kernel[2, 32](lw.empty(64, lw.f32, device), value)
        for factor in range(first, first + 5):
            lw.kernel(scale)[1, 1](out, factor + 0.5)
        lw.synchronize()
        gc.collect()
        return sys.getallocatedblocks()

    counts = [blocks_after_a_round(first) for first in (0, 10, 20)]
    assert counts[2] - counts[1] < 200
