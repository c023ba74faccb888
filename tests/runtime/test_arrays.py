import mmap

import ml_dtypes
import numpy as np
import pytest
from support import DTYPES, make_kernel, random_bits

import lanewise as lw
from lanewise import block, grid


@lw.kernel
def copy(src, dst):
    row, column = block.id(), block.thread_id()
    if row < src.shape[0] and column < src.shape[1]:
        dst[row, column] = src[row, column]


VIEWS = {
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[::3, 1::2],
    "reversed": lambda a: a[::-1, ::-1],
    "offset": lambda a: a[5:, 3:],
    "one column": lambda a: a[:, 7:8],
    "broadcast rows": lambda a: np.broadcast_to(a[0], (6, 40)),
    "broadcast columns": lambda a: np.broadcast_to(a[:, :1], (40, 33)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_as_input(device, name):
    view = VIEWS[name](np.arange(1600, dtype=np.float32).reshape(40, 40))
    out = np.zeros(view.shape, np.float32)
    copy.on(device)[40, 64](view, out)
    np.testing.assert_array_equal(out, view)


@pytest.mark.parametrize("name", [name for name in VIEWS if "broadcast" not in name])
def test_views_as_output_leave_the_rest_alone(device, name):
    actual, wanted = np.zeros((2, 40, 40), np.int16)
    values = np.random.default_rng(0).integers(1, 99, VIEWS[name](actual).shape)
    copy.on(device)[40, 64](values, VIEWS[name](actual))
    VIEWS[name](wanted)[...] = values
    np.testing.assert_array_equal(actual, wanted)


def test_a_field_of_a_packed_record_array(device):
    records = np.zeros((3, 5), [("tag", "u1"), ("x", "f4"), ("y", "f8")])
    records["tag"], records["x"] = 9, np.arange(15).reshape(3, 5)
    copy.on(device)[3, 32](records["x"], records["y"])
    np.testing.assert_array_equal(records["y"], records["x"])
    assert (records["tag"] == 9).all()


def test_arguments_may_alias(device):
    @lw.kernel
    def kernel(a, b, out):
        i = block.thread_id()
        before = b[i]
        a[i + 1] = before + 1
        out[i] = b[i]

    memory, out = np.arange(33), np.zeros(32, int)
    kernel.on(device)[1, 32](memory.copy(), memory[1:].copy(), out)
    assert out.tolist() == list(range(1, 33))
    kernel.on(device)[1, 32](memory, memory[1:], out)
    assert out.tolist() == memory[1:].tolist() == list(range(2, 34))


def test_rank_zero_and_high_ranks(device):
    kernel = make_kernel("a, b", "b[1, 0, 2, 1, 1] = a[()] + b.size + a.ndim")
    b = np.zeros((2, 1, 3, 2, 2))
    kernel.on(device)[1, 1](np.array(0.5), b)
    assert b[1, 0, 2, 1, 1] == b.sum() == 24.5


def read_only():
    a = np.zeros((4, 4))
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    ("dst", "cause"),
    [
        (read_only(), "read-only"),
        (np.broadcast_to(np.zeros(4), (4, 4)), "broadcast"),
        (np.lib.stride_tricks.as_strided(np.zeros(4), (4, 4), (0, 8)), "broadcast"),
        (np.zeros((4, 4), ">f4"), "big-endian"),
        (np.zeros((4, 4), "M8[s]"), "datetime64"),
        (np.zeros((4, 4), object), "object"),
        (np.ma.zeros((4, 4)), "masked"),
        ([[0.0] * 4] * 4, "is a list"),
        ("text", "lw.Const"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays_are_refused_by_name(dst, cause):
    with pytest.raises(lw.LaunchError, match=f"`dst`.*{cause}"):
        copy[4, 4](np.ones((4, 4)), dst)


def test_empty_arrays_and_grids_do_nothing(device):
    out = np.zeros((4, 4))
    copy.on(device)[4, 32](np.ones((0, 4)), out)
    copy.on(device)[4, 32](np.ones((4, 0)), np.ones((4, 0)))
    copy.on(device)[4, 32](lw.empty((0, 0), lw.f64, device), lw.zeros((0, 0), lw.f64, device))
    copy.on(device)[0, 32](np.ones((4, 4)), out)
    copy.on(device)[(4, 0, 1), 32](np.ones((4, 4)), out)
    assert not out.any()


def test_indices_past_two_to_the_31(device):
    @lw.kernel
    def mark(a, rows, seen):
        i = grid.thread_id() * (2**26 + 2**20)
        a[i] = grid.thread_id() + 1
        seen[grid.thread_id()] = rows[i // 1024, i % 1024] + lw.load(a, i, 4)[0]

    size = 2**32 + 2**27
    if device.name.startswith("cuda"):
        torch = pytest.importorskip("torch")
        a = torch.zeros(size, dtype=torch.uint8, device=device.name)
    else:
        a = np.frombuffer(mmap.mmap(-1, size), np.uint8)  # only the pages touched take memory
    seen = np.zeros(64, np.int32)
    if device.name.startswith("vulkan"):
        try:
            lw.empty(size, lw.u8, device)
        except lw.DeviceError as error:
            pytest.skip(str(error))
    mark.on(device)[2, 32](a, a.reshape(-1, 1024), seen)
    assert seen.tolist() == list(range(2, 130, 2))
    assert a[:: 2**26 + 2**20][:64].tolist() == list(range(1, 65))


def test_a_grid_of_more_than_two_to_the_31_threads(device):
    @lw.kernel
    def kernel(out):
        if block.id() == grid.size() - 1 and block.thread_id() == 1023:
            out[0] = grid.thread_id()

    out = np.zeros(1, np.int64)
    kernel.on(device)[2**21 + 5, 1024](out)
    assert out[0] == (2**21 + 5) * 1024 - 1


@pytest.mark.parametrize("name", DTYPES)
def test_device_arrays_round_trip(device, name):
    a = random_bits(np.random.default_rng(0), DTYPES[name], 60).reshape(6, 10)[::-1, ::2]
    src, dst = lw.to_device(a, device), lw.zeros(a.shape, a.dtype, device)
    assert (dst.shape, dst.dtype.name, dst.ndim, dst.size, dst.device) == (
        (6, 5),
        name,
        2,
        30,
        device,
    )
    assert not dst.numpy().view(np.uint8).any()
    copy[6, 32](src, dst)
    assert lw.to_device(dst, "cpu").numpy().tobytes() == dst.numpy().tobytes() == a.tobytes()


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


def test_any_dlpack_object_passes_without_a_copy():
    a, out = np.arange(24.0).reshape(4, 6)[:, ::-2], np.zeros((4, 3))
    copy[4, 32](OnlyDlpack(a), OnlyDlpack(out))
    np.testing.assert_array_equal(out, a)
    with pytest.raises(lw.LaunchError, match=r"`dst`.*read-only"):
        copy[4, 32](a, OnlyDlpack(read_only()))


class Unversioned:
    """A producer from before DLPack 1.0, whose capsules cannot say that they are read-only."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_an_unversioned_capsule_is_read_only():
    a, out = np.ones((4, 4)), np.zeros((4, 4))
    for write in (lambda x: copy[4, 4](a, x), lambda x: lw.ops.transpose(a, out=x)):
        with pytest.raises(lw.LaunchError, match="read-only"):
            write(Unversioned(out))
    assert not out.any()
    copy[4, 4](Unversioned(a), out)
    assert out.all()


@pytest.mark.parametrize(
    ("name", "advice"),
    [("complex32", "the supported ones are"), ("float8_e4m3fnuz", "only 8-bit floats.*bf16")],
)
def test_a_missing_dtype_comes_with_advice(torch, name, advice):
    tensor = torch.zeros(4, 4).to(getattr(torch, name))
    for array in (np.zeros((4, 4), getattr(ml_dtypes, name, name)), tensor, OnlyDlpack(tensor)):
        with pytest.raises(lw.LaunchError, match=f"`src`.*{advice}"):
            copy[4, 4](array, np.zeros((4, 4)))


def test_a_device_array_exports_itself_and_outlives_its_name():
    array = lw.zeros((2, 3), lw.i32, "cpu")
    shared = np.from_dlpack(array)
    copy[2, 32](np.full((2, 3), 7), array)
    del array
    assert shared.tolist() == [[7] * 3] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: lw.empty(-1, lw.f32, "cpu"),
        lambda: lw.empty(2.5, lw.f32, "cpu"),
        lambda: lw.empty(1 << 62, lw.f32, "cpu"),
        lambda: lw.zeros(4, "complex256", "cpu"),
        lambda: lw.to_device([1, 2], "cpu"),
    ],
)
def test_bad_allocations_are_errors(make):
    with pytest.raises(lw.DeviceError):
        make()


def test_numpy_takes_a_device_array_as_a_copy(device):
    array = lw.to_device(np.eye(3, 2), device)
    assert len(array) == 3 and np.allclose(array, np.eye(3, 2))
    assert np.asarray(array, "i4").dtype == "i4"
    with pytest.raises(ValueError, match="copy"):
        np.asarray(array, copy=False)
