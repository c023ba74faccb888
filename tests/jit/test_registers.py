"""`max_registers` and `compiled.registers`."""

import re

import numpy as np
import pytest

import lanewise as lw

COUNT = 72


def hungry(a, steps):
    i = lw.grid.thread_id()
    held = tuple(a[k, i] for k in range(COUNT))
    for _ in range(steps):
        held = tuple(held[k] * held[(k + 7) % COUNT] + 1 for k in range(COUNT))
    for k in lw.static(range(COUNT)):
        a[k, i] = held[k]


def compiled(target, limit, block=128):
    kernel = lw.kernel(hungry, max_registers=limit)
    return kernel.compile(target, block)(np.zeros((COUNT, block), np.int32), 3)


def test_the_limit_on_cuda(ptxas):
    free, limited = compiled("sm_80", None), compiled("sm_80", 40)
    assert limited.registers <= 40 < COUNT < free.registers
    assert f"Used {limited.registers} registers" in ptxas(limited)


@pytest.mark.parametrize(("block", "fitting"), [(1024, 64), (800, 72), (288, 168), (256, 255)])
def test_a_limit_never_allows_more_than_a_block_can_have(block, fitting):
    kernel = lw.kernel(max_registers=512)(hungry)
    code = kernel.compile("sm_90", block)(np.zeros((COUNT, block), np.int32), 3).asm
    assert re.findall(r"\.maxnreg (\d+)", code) == [str(fitting)]


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_the_limit_on_amd(target):
    assert compiled(target, 24).registers <= 24 < COUNT < compiled(target, None).registers


@pytest.mark.parametrize(("limit", "block"), [(24, 64), (255, 1024)])
def test_a_limit_changes_no_result(gpu, limit, block):
    a = np.random.default_rng(0).integers(0, 9, (COUNT, block), np.int32)
    expected = a * np.roll(a, -7, axis=0) + 1
    lw.kernel(hungry, max_registers=limit).on(gpu)[1, block](a, 1)
    assert (a == expected).all()


def test_the_driver_tells_if_it_has_such_a_gpu(mock_cuda, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert compiled("sm_90", None).registers == mock_cuda.registers
    assert not mock_cuda.modules and not mock_cuda.thread.contexts
    assert compiled("sm_80", None).registers is None


def test_the_real_driver(cuda):
    assert 24 <= compiled(cuda._target.name, 40).registers <= 40


def small(a):
    a[0] = 1


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_other_targets_do_not_tell(target):
    assert lw.kernel(small, max_registers=32).compile(target, 32)(np.zeros(1)).registers is None


def test_the_cache_keeps_limits_apart(mock_cuda):
    kernels = [lw.kernel(small, max_registers=limit) for limit in (None, 32, np.int64(40), 32)]
    for kernel in kernels:
        kernel[1, 32](lw.empty(1, lw.f32, "cuda"))
    limits = [re.findall(r"\.maxnreg (\d+)", code) for code in mock_cuda.modules.values()]
    assert limits == [[], ["32"], ["40"], ["32"]]


@pytest.mark.parametrize("limit", [0, 23, 513, 64.0, "64", True])
def test_bad_limits(limit):
    with pytest.raises(lw.CompileError, match="give an int from 24 to 512"):
        lw.kernel(max_registers=limit)
