"""`kernel.forall` and `lw.cdiv`."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import block, grid

STREAM = 1 << 30


@lw.kernel
def count(a):
    i = grid.thread_id()
    if i < len(a):
        a[i] += 1


@lw.kernel
def count_cells(a):
    x, y, z = grid.thread_id(0), grid.thread_id(1), grid.thread_id(2)
    if x < a.shape[2] and y < a.shape[1] and z < a.shape[0]:
        a[z, y, x] += 1


@pytest.mark.parametrize("n", [0, 1, 255, 256, 257, np.int32(1000), np.uint8(200)])
def test_every_element_gets_a_thread(device, n):
    a = np.zeros(n, np.int32)
    count.on(device).forall(n)(a)
    count.on(device).forall(n, block=96)(a)
    assert (a == 2).all()


def test_no_threads_is_no_launch():
    a = np.zeros(4, np.int32)
    count.forall(0)(a)
    count.forall((4, 0))(a)
    assert not a.any() and count.check().forall(0)(a).ok


@pytest.mark.parametrize(
    ("n", "threads"), [((33, 9), None), ((33, 9, 3), None), ([5, 7, 2], 4), ((70, 3), (16, 2))]
)
def test_several_axes(device, n, threads):
    a = np.zeros((1, *n[::-1])[-3:], np.int32)
    count_cells.on(device).forall(n, threads)(a)
    assert (a == 1).all()


def test_the_checker_sees_the_spare_threads():
    a = np.zeros(300, np.int32)
    assert count.check().forall(300)(a).ok and (a == 1).all()
    unguarded = make_kernel("a", "a[grid.thread_id()] = 1")
    assert not unguarded.check().forall(300)(a).ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1,), "number of threads -1 has a size below 0"),
        ((2.5,), "number of threads must be an int"),
        (((1, 2, 3, 4),), "up to three ints"),
        ((8, 0), "block 0 has a size below 1"),
        ((8, 32, "fast"), "not a stream"),
    ],
)
def test_bad_geometry(arguments, message):
    with pytest.raises(lw.LaunchError, match=message):
        count.forall(*arguments)


def test_the_native_launcher_and_streams(mock_cuda, eager):
    kernel, a = make_kernel("a", "a[0] = 1"), lw.empty(8, lw.f32, "cuda")
    for n in (1, 1, 256, 257, 100_000):
        kernel.forall(n)(a)
    assert [launch.geometry[0] for launch in mock_cuda.launches] == [1, 1, 1, 2, 391]
    assert mock_cuda.native_launches == 3
    kernel.forall(0)(a)
    kernel.forall(65, 64, STREAM)(a)
    (last,) = mock_cuda.launches[5:]
    assert (last.geometry[:6], last.stream) == ((2, 1, 1, 64, 1, 1), STREAM)


def test_tuning_the_block(device):
    @lw.autotune([{"block": 32}, {"block": (64, 1)}])
    @lw.kernel
    def tuned(a, threads):
        threads[0] = grid.size() * block.size()
        if grid.thread_id() < len(a):
            a[grid.thread_id()] += 1

    a, threads = np.zeros(1000, np.int32), np.zeros(1, np.int64)
    for n in (0, 1000, 1000):
        tuned.on(device).forall(n)(a, threads)
    assert (a == 2).all() and threads[0] == 1024
    tuned.on(device).forall(100)(a, threads)
    assert (a[:128] == 3).all() and (a[128:] == 2).all()
    with pytest.raises(lw.LaunchError, match=r"`tuned` has no grid; launch it with `.forall\(n\)`"):
        tuned(a, threads)


def rounded_up(a, b):
    return math.ceil(Fraction(int(a), int(b)))


def test_cdiv_on_the_host():
    for a in (0, 1, 7, 8, 9, -9, 2**70 + 1, np.uint8(255), np.int8(-128)):
        for b in (1, 8, -8, np.uint64(3)):
            assert lw.cdiv(a, b) == rounded_up(a, b) and type(lw.cdiv(a, b)) is int
    with pytest.raises(TypeError):
        lw.cdiv(1.5, 2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_cdiv_of_elements(device, dtype):
    info = np.iinfo(dtype)
    edges = [x for x in (info.min, info.min + 1, -7, 0, 1, 7, 8, info.max) if x >= info.min]
    a, b = np.array([(x, y) for x in edges for y in edges if y], dtype).T
    body = "i = grid.thread_id()\nout[0, i], out[1, i] = lw.cdiv(a[i], b[i]), lw.cdiv(a[i], 8)"
    out = np.zeros((2, len(a)), np.uint64 if dtype is np.uint64 else np.int64)
    make_kernel("a, b, out", body).on(device)[1, len(a)](a, b, out)
    assert out.tolist() == [[*map(rounded_up, a, b)], [rounded_up(x, 8) for x in a]]


@pytest.mark.parametrize("n", [0, 5, 64, 65, -65, 2**63 - 1, -(2**63)])
def test_cdiv_of_python_integers(n):
    body = """
        tile = lw.local(lw.cdiv(10, 4), lw.i32)
        out[0], out[1], out[2] = lw.cdiv(n, 64), lw.cdiv(n, len(out)), lw.cdiv(n, -3)
        out[3] = len(tile) + sum(lw.cdiv(k, 2) for k in range(4))
    """
    out = np.zeros(4, np.int64)
    make_kernel("n, out", body)[1, 1](n, out)
    assert out.tolist() == [rounded_up(n, 64), rounded_up(n, 4), rounded_up(n, -3), 7]


def test_cdiv_refuses_floats_and_zero():
    out = np.zeros(1, np.int64)
    kernel = make_kernel("n, out", "out[0] = lw.cdiv(5, n)")
    with pytest.raises(lw.CompileError, match=r"operand of `lw\.cdiv` must be an integer"):
        kernel[1, 1](2.0, out)
    with pytest.raises(lw.LaunchError, match="by zero"):
        kernel[1, 1](0, out)


def test_a_loop_over_tiles_needs_no_checks_on_the_device():
    body = "for k in range(lw.cdiv(len(a), 64)):\n    a[64 * k] = 0"
    compiled = make_kernel("a", body).compile("sm_90", 1)(np.zeros(100))
    assert {check.where for check in compiled.checks} <= {"host"}
