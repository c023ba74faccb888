"""Launches that break what the host tests get code that checks as it runs."""

import itertools

import numpy as np
import pytest
from backends.cuda.mock import Elsewhere
from support import make_kernel

import lanewise as lw
from lanewise._jit.pipeline import Compilation

FILL = "i = grid.thread_id()\nif i < n and (i < 10 or flag[0]): a[i] = 1"


@pytest.fixture
def builds(monkeypatch):
    """The broken premises of each variant that is compiled."""
    seen, build = [], Compilation.build
    monkeypatch.setattr(Compilation, "build", lambda self, x: seen.append(x) or build(self, x))
    return seen


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_broken_premise_is_a_fault_only_if_the_access_happens(device, eager, order):
    kernel = make_kernel("a, n, flag", FILL)
    cases = [(21, 1, 21), (51, 0, 10), (51, 1, None)]
    for position in order * 3:
        n, flag, filled = cases[position]
        a, flags = lw.zeros(33, lw.i32, device), lw.to_device(np.array([flag]), device)
        if filled:
            kernel[1, 64](a, n, flags)
            assert a.numpy().sum() == filled
        else:
            with pytest.raises(lw.LaunchError, match=r"index [345]\d is out of bounds"):
                kernel[1, 64](a, n, flags)
                lw.synchronize(device)


def test_the_native_launcher_chooses_as_the_plain_path_does(mock_cuda, eager):
    kernel = make_kernel("a, n", "for k in range(n // 3): a[2 * k + block.id()] = 1")
    a = Elsewhere(1 << 40, (101,), (1,), lw.i32)
    cases = [(blocks, n) for blocks in (3, 9) for n in (-7, 5, 139, 143, 149, 151, 155, 2**31 - 1)]
    for blocks, n in cases * 3:
        kernel[blocks, 1](a, n)
        has_checks = len(mock_cuda.launches[-1].slots) > 3
        if n >= 3:
            assert has_checks == (2 * (n // 3 - 1) + blocks - 1 >= 101), (blocks, n)
    assert mock_cuda.native_launches >= len(cases)


def test_variants_come_from_the_disk_cache(device, builds, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    a, flag = lw.zeros(33, lw.i32, device), lw.zeros(1, lw.i64, device)
    function = make_kernel("a, n, flag", FILL).__wrapped__
    builds.clear()
    for _ in range(2):
        kernel = lw.kernel(function)
        for n in (21, 51):
            kernel[1, 64](a, n, flag)
    assert len(builds) == 2
    flag = lw.to_device(np.array([1]), device)
    with pytest.raises(lw.LaunchError):
        kernel[1, 64](a, 51, flag)
        lw.synchronize(device)


def test_the_number_of_variants_is_bounded(builds):
    names = "pqrst"
    lines = [f"if a[0]: a[{name}] = 1" for name in names]
    kernel, a = make_kernel(f"a, {', '.join(names)}", "\n".join(lines)), np.zeros(9, np.int32)
    for indices in itertools.product((3, 11), repeat=len(names)):
        kernel.on("cpu")[1, 1](a, *indices)
    assert len(builds) <= 7
    a[0] = 1
    with pytest.raises(lw.LaunchError, match="index 11"):
        kernel.on("cpu")[1, 1](a, 3, 3, 3, 11, 3)
