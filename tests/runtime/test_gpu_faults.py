"""Faults on a real CUDA GPU, under streams, graphs and the native launcher, beside PyTorch."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from runtime.waiting import comes_true
from support import PRELUDE, capture, make_kernel

import lanewise as lw

STRAY = "index 70 is out of bounds for axis 0 of `a`, which has size 64"
CYCLES = 600_000_000  # a third of a second


@lw.kernel
def poke(a, where):
    a[where[0]] += 1


@pytest.fixture
def tensors(cuda, torch, eager):
    """An array, an index inside it and one outside. The code is loaded, since loading may wait."""
    a = torch.zeros(64, device="cuda")
    good, bad = torch.tensor([3], device="cuda"), torch.tensor([70], device="cuda")
    for _ in range(3):
        poke[1, 1](a, good)
    a.zero_()
    torch.cuda._sleep(1)
    gc.collect()
    lw.synchronize(cuda)
    yield a, good, bad
    lw.synchronize(cuda)


def test_the_native_launcher_raises_and_pytorch_carries_on(torch, tensors):
    a, good, bad = tensors
    with mock.patch("lanewise._jit.kernel.Arguments") as plain:
        poke[1, 1](a, bad)
        assert not plain.called
    torch.cuda.synchronize()
    assert (a + 1).sum().item() == 64
    with pytest.raises(lw.LaunchError, match=STRAY):
        poke[1, 1](a, good)
    with mock.patch("lanewise._jit.kernel.Arguments") as plain:
        poke[1, 1](a, good)
        assert not plain.called
    assert a.tolist() == [0, 0, 0, 1] + [0] * 60


def test_a_launch_does_not_wait_to_learn_of_a_fault(torch, tensors):
    a, good, bad = tensors
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        poke[1, 1](a, bad)
        poke[1, 1](a, good)
        assert not stream.query()
    with pytest.raises(lw.LaunchError, match=STRAY):
        lw.synchronize()


def test_a_fault_is_seen_with_no_wait_and_raised_once_every_stream_is_idle(torch, cuda, tensors):
    a, good, bad = tensors
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        poke[1, 1](a, bad)
        torch.cuda._sleep(CYCLES)
    assert comes_true(lambda: cuda._faults.record[0], 3) and not stream.query()
    with pytest.raises(lw.LaunchError, match=STRAY):
        poke[1, 1](a, good)
    assert stream.query()


def test_a_kernel_that_is_dropped_before_it_runs_is_still_named(torch, tensors):
    a, good, bad = tensors
    kernel = make_kernel("a, where", "a[where[0]] = 2")
    kernel[1, 1](a, good)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(CYCLES)
        kernel[1, 1](a, bad)
    del kernel
    gc.collect()
    with pytest.raises(lw.LaunchError, match=STRAY):
        lw.synchronize()


def test_each_replay_can_fault(torch, tensors):
    a, where, _ = tensors
    with capture(graph := torch.cuda.CUDAGraph()):
        poke[1, 1](a, where)
    for _ in range(2):
        where.fill_(70)
        graph.replay()
        with pytest.raises(lw.LaunchError, match=STRAY):
            lw.synchronize()
        where.fill_(3)
        graph.replay()
        lw.synchronize()
    assert a[3].item() == a.sum().item() == 2


def test_a_pending_fault_waits_for_the_end_of_a_capture(torch, tensors):
    a, good, bad = tensors
    poke[1, 1](a, bad)
    torch.cuda.synchronize()
    with capture(graph := torch.cuda.CUDAGraph()):
        poke[1, 1](a, good)
    with pytest.raises(lw.LaunchError, match=STRAY):
        poke[1, 1](a, good)
    graph.replay()
    assert a[3].item() == 1


def test_raising_a_fault_spares_another_threads_capture(torch, tensors):
    a, good, bad = tensors
    poke[1, 1](a, bad)
    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool, capture(graph := torch.cuda.CUDAGraph()):
        a += 1
        error = pool.submit(lambda: poke[1, 1](a, good)).exception()
        a += 1
    assert isinstance(error, lw.LaunchError) and STRAY in str(error)
    graph.replay()
    assert a.tolist() == [2] * 64


FIRST_IN_CAPTURE = """
import torch
from concurrent.futures import ThreadPoolExecutor

@lw.kernel
def poke(a, where):
    a[where[0]] += 1

a, where = torch.zeros(64, device="cuda"), torch.tensor([70], device="cuda")
with torch.cuda.graph(first := torch.cuda.CUDAGraph()):
    poke[1, 1](a, where)
first.replay()
with ThreadPoolExecutor(1) as pool, torch.cuda.graph(second := torch.cuda.CUDAGraph()):
    a += 1
    print(type(pool.submit(lambda: poke[1, 1](a, where)).exception()).__name__)
second.replay()
print(int(a.sum()))
torch.cuda._sleep(600_000_000)
first.replay()
"""


def test_captures_that_mind_every_thread_and_a_replay_that_nobody_waits_for(cuda, torch, tmp_path):
    (script := tmp_path / "script.py").write_text(PRELUDE + FIRST_IN_CAPTURE)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stdout.split() == ["LaunchError", "64"], done.stderr
    assert done.stderr.count(STRAY) == 1
