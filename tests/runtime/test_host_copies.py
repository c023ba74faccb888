"""Host arrays that are copied for a launch: no write is lost, and arrays that overlap still do."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise import block, grid
from lanewise._jit.calibration import measured_target
from lanewise._runtime.copies import repacking

N = 64
PACKED = np.dtype([("tag", "u1"), ("x", "i4"), ("v", "i4", 3)])


@lw.kernel
def fill(a, start, step, value):
    i = start + grid.thread_id() * step
    if i < len(a):
        a[i] = value


@lw.kernel
def even_and_odd(a, b):
    i = grid.thread_id()
    a[2 * i], b[2 * i + 1] = 1, 2


@lw.kernel
def write_then_read(a, b, seen):
    i = block.thread_id()
    a[i] = 100 + i
    block.sync()
    seen[i] = b[i]


@lw.kernel
def add(a, b, out):
    i = grid.thread_id()
    out[i] = a[i] + b[i]


@pytest.fixture
def in_step(device, monkeypatch):
    """Two launches each copy their arrays in before either copies any back."""
    measured_target(device)  # its trial launches have no partner
    barrier, write_back = threading.Barrier(2, timeout=30), repacking.Repacked.write_back

    def after_the_other(function):
        return lambda *args: (barrier.wait(), function(*args))[1]

    monkeypatch.setattr(repacking.Repacked, "write_back", after_the_other(write_back))
    if device.name != "cpu":
        monkeypatch.setattr(device, "_download", after_the_other(device._download))
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture
def gathering(monkeypatch):
    """Even small arrays have their gaps cut out."""
    monkeypatch.setattr(repacking, "_LEAST_SAVING", 1)


ARRAYS = {
    "plain": lambda: np.zeros(N, np.int32),
    "bytes": lambda: np.zeros(N, np.uint8),
    "reversed": lambda: np.zeros(N, np.int32)[::-1],
    "column": lambda: np.zeros((N, 1 << 13), np.int32)[:, 3],
    "field": lambda: np.zeros(N, PACKED)["x"],
}


@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_threads_write_different_elements_of_one_array(device, in_step, make):
    a, launch = make(), fill.on(device)[1, N]
    list(in_step.map(lambda start: launch(a, start, 2, start + 1), (0, 1)))
    assert a.tolist() == [1, 2] * (N // 2)


def test_threads_write_views_of_one_array(device, in_step):
    a, launch = np.zeros(N, np.int32), fill.on(device)[1, N]
    list(in_step.map(launch, (a, a[: N // 2]), (N // 2, 0), (1, 1), (2, 1)))
    assert a.tolist() == [1] * (N // 2) + [2] * (N // 2)
    list(in_step.map(launch, (a[::2], a[::-2]), (0, 0), (1, 1), (3, 4)))
    assert a.tolist() == [3, 4] * (N // 2)


def test_a_change_of_bits_alone_comes_back(device):
    a = np.zeros(N, np.float32)
    fill.on(device)[1, N](a, 0, 1, np.float32(-0.0))
    assert np.signbit(a).all()


def test_the_host_writes_while_cuda_runs(mock_cuda):
    a, record = np.zeros(N, np.int32), mock_cuda.cuLaunchKernel

    def launch(*args):
        record(*args)
        ctypes.c_int32.from_address(mock_cuda.launches[-1].slots[0] + 4).value = 7
        a[0] = 5

    mock_cuda.cuLaunchKernel = launch
    fill.on("cuda")[1, N](a, 0, 1, 7)
    assert a.tolist() == [5, 7] + [0] * (N - 2)


@pytest.mark.parametrize("checked", [False, True])
def test_a_packed_field_passed_twice(device, checked):
    records = np.zeros(N, PACKED)
    records["tag"] = 9
    kernel = even_and_odd.check() if checked else even_and_odd.on(device)
    kernel[1, N // 2](records["x"], records["x"])
    assert records["x"].tolist() == [1, 2] * (N // 2)
    assert (records["tag"] == 9).all() and not records["v"].any()


def random_line(rng, matrix):
    """Eight elements along a row, a column or a diagonal, in either direction."""
    lines = matrix[rng.integers(2)], matrix[:, rng.integers(2)], np.einsum("ii->i", matrix)
    return lines[rng.integers(3)][rng.integers(3) :: rng.integers(1, 4)][:8][:: rng.choice([1, -1])]


@pytest.mark.parametrize("dtype", [np.dtype([("x", "i4")]), PACKED], ids=["aligned", "packed"])
def test_random_views_alias_as_numpys_do(device, gathering, dtype):
    for seed in range(100):
        ours, numpys = (np.zeros((24, 24), dtype) for _ in range(2))
        ours["x"] = numpys["x"] = -np.arange(24 * 24).reshape(24, 24)
        (a, b), (c, d) = (
            (random_line(rng, records["x"]), random_line(rng, records["x"]))
            for records in (ours, numpys)
            for rng in [np.random.default_rng(seed)]
        )
        seen = np.zeros(8, np.int32)
        write_then_read.on(device)[1, 8](a, b, seen)
        c[:] = 100 + np.arange(8)
        assert (seen.tolist(), ours.tobytes()) == (d.tolist(), numpys.tobytes()), seed


def test_a_misaligned_array_beside_its_own_bytes(device):
    raw, seen = np.zeros(33, np.uint8), np.zeros(8, np.int32)
    write_then_read.on(device)[1, 8](raw[1:].view(np.int32), raw, seen)
    assert seen.tolist() == [0, 100, 0, 0, 0, 101, 0, 0]
    assert raw[1:].view(np.int32).tolist() == [*range(100, 108)]


def test_an_overlap_that_no_copy_can_keep_is_only_read(device):
    raw, out = np.arange(36, dtype=np.uint8), np.zeros(8, np.int32)
    a, b = raw[:32].view(np.int32), raw[1:33].view(np.int32)
    add.on(device)[1, 8](a, b, out)
    np.testing.assert_array_equal(out, a + b)
    with pytest.raises(lw.LaunchError, match="`a` and `b`, whose elements overlap and are not al"):
        write_then_read.on(device)[1, 8](a, b, out)
    assert raw.tolist() == [*range(36)]


def test_a_broadcast_field_is_only_read(device):
    records, out = np.ones(1, PACKED), np.zeros(8, np.int32)
    repeated = np.lib.stride_tricks.as_strided(records["x"], (8,), (0,))
    add.on(device)[1, 8](repeated, repeated, out)
    assert (out == 2).all()
    with pytest.raises(lw.LaunchError, match="broadcast view"):
        fill.on(device)[1, 8](repeated, 0, 1, 3)


@pytest.fixture
def vast():
    """4 GiB, of which only the pages that are touched take memory."""
    return np.zeros((N, 1 << 24), np.int32)


def test_lines_of_a_vast_matrix(device, vast):
    vast[:, 0], out = np.arange(N), np.zeros(N, np.int32)
    add.on(device)[1, N](vast[:, 0], vast[::-1, 0], vast[:, -1])
    assert (vast[:, -1] == N - 1).all()
    add.on(device)[1, N](vast[:, 0], vast[0, :N], out)
    assert out.tolist() == [*range(N)]
    write_then_read.on(device)[1, N - 1](vast[:-1, 0], vast[1:, 0], out)
    assert out[: N - 1].tolist() == [*range(101, 99 + N), N - 1]


def test_cuda_is_asked_for_a_columns_own_bytes(mock_cuda, vast):
    mock_cuda.free_bytes = 1 << 14
    vast[:, 5] = np.arange(N)
    fill.on("cuda")[1, N](vast[:, 5], 0, 1, 7)  # this driver runs nothing
    assert len(mock_cuda.launches) == 1
    assert vast[:, 5].tolist() == [*range(N)]
