"""Indexing, reshaping and writing a `DeviceArray`, against NumPy."""

import gc
import math
import pickle
import random
import weakref

import ml_dtypes
import numpy as np
import pytest
from backends.cuda.mock import Elsewhere
from support import make_kernel

import lanewise as lw
from lanewise import ops

SIDE = 1 << 30


def random_subscript(rng, shape):
    def bound(size):
        return rng.choice([None, None, rng.randint(-size - 1, size + 1)])

    items = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.25
        else slice(bound(size), bound(size), rng.choice([None, None, 1, 2, 3, -1, -2]))
        for size in shape
    ]
    start = rng.randint(0, len(items))
    items[start : rng.randint(start, len(items))] = [...]
    if rng.random() < 0.2:
        items.insert(rng.randint(0, len(items)), None)
    return tuple(items)


def random_shape(rng, count):
    shape = []
    for _ in range(rng.randint(0, 2)):
        shape.append(rng.choice([k for k in range(1, max(count, 2) + 1) if count % k == 0]))
        count //= shape[-1]
    shape.insert(rng.randint(0, len(shape)), rng.choice([count, -1]))
    return shape


def random_views(rng, ours, theirs):
    """The same few steps on both arrays."""
    for _ in range(rng.randint(1, 3)):
        step = rng.random()
        if step < 0.5:
            subscript = random_subscript(rng, theirs.shape)
            ours, theirs = ours[subscript], theirs[subscript]
        elif step < 0.6:
            ours, theirs = ours.T, theirs.T
        elif step < 0.7:
            axes = rng.sample(range(theirs.ndim), theirs.ndim)
            ours, theirs = ours.transpose(axes), theirs.transpose(axes)
        else:
            shape = random_shape(rng, theirs.size)
            ours, theirs = ours.reshape(*shape), theirs.reshape(shape)
    return ours, theirs


def compare_with_numpy(device, seed, rounds, dtype=np.int32):
    rng = random.Random(seed)
    host = np.arange(4 * 6 * 10).reshape(4, 6, 10).astype(dtype)
    array = lw.to_device(host, device)
    for number in range(rounds):
        ours, theirs = random_views(rng, array, host)
        assert ours.shape == theirs.shape and np.array_equal(ours.numpy(), theirs)
        way = rng.randrange(4)
        if way == 0:
            ours.fill(number % 100)
            theirs.fill(number % 100)
        elif way == 1:
            shape = [rng.choice([size, size, 1]) for size in theirs.shape[rng.randint(0, 1) :]]
            values = (np.arange(math.prod(shape)).reshape(shape) + number) % 100
            ours[...] = theirs[...] = values
        elif way == 2:  # from a part of the same array, which may overlap
            part = slice(start := rng.randint(0, host.size - theirs.size), start + theirs.size)
            ours[...] = array.reshape(-1)[part].reshape(ours.shape)
            theirs[...] = host.reshape(-1)[part].reshape(theirs.shape).copy()
        elif theirs.ndim:
            ours[...], theirs[...] = ours[::-1], theirs[::-1].copy()
        assert np.array_equal(ours.numpy(), theirs) and np.array_equal(array.numpy(), host)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, ml_dtypes.bfloat16])
def test_random_views_and_writes(device, dtype):
    on_host = device.name == "cpu"
    compare_with_numpy(device, 0, 1500 if on_host else 120 if dtype is np.int32 else 25, dtype)


def test_a_reshape_is_a_view_exactly_where_it_is_in_numpy():
    rng, array = random.Random(1), lw.zeros((4, 6, 10), lw.i16, "cpu")
    host = np.from_dlpack(array)
    for _ in range(2000):
        ours, theirs = random_views(rng, array, host)
        exported = np.from_dlpack(ours)
        assert np.may_share_memory(exported, host) == np.may_share_memory(theirs, host)
        if np.may_share_memory(theirs, host):
            assert exported.ctypes.data == theirs.ctypes.data
            strides = zip(ours.shape, ours.strides, exported.strides, theirs.strides, strict=True)
            assert all(size == 1 or a == b == c for size, a, b, c in strides)


def test_single_elements(device):
    a = lw.to_device(np.arange(6, dtype=np.float32).reshape(2, 3), device)
    a[1, -1], a[0] = 2.5, [7, 0, 9]
    assert a[1, 2].shape == () and a[1, 2].item() == 2.5 and type(a[1, 2].item()) is float
    assert [a.item(1, 0), a.item((0, 2)), a.T.item(1), a.item(-1), a[:1, :1].item()] == [
        3,
        9,
        3,
        2.5,
        7,
    ]
    assert (int(a[1, 2]), float(a[0, 0]), bool(a[0, 1])) == (2, 7.0, False)
    assert [row.numpy().tolist() for row in a] == [[7, 0, 9], [3, 4, 2.5]]
    assert lw.zeros((), lw.bf16, device).item() == 0.0
    assert pickle.loads(pickle.dumps(a.T[::-1])).numpy().tolist() == [[9, 2.5], [0, 4], [7, 3]]


@pytest.mark.parametrize("value", [np.float64(-1.5), np.True_, np.int8(-3), np.float16(-np.inf)])
def test_fill_of_each_width(device, value):
    a = lw.zeros(1003, value.dtype, device)
    a[1:-1].fill(value)
    assert a.numpy().tolist() == [0, *[value] * 1001, 0]


def test_assignment_converts(device):
    floats = np.float32([-2.75, 0, 0.5, 100.25] * 5)
    for dtype in (np.int16, np.bool_, np.float16):
        for source in (floats, lw.to_device(floats, device), lw.to_device(floats, "cpu")):
            a = lw.empty((2, 20), dtype, device)
            a[:] = source
            assert (a.numpy() == floats.astype(dtype)).all()


def test_kernels_and_ops_take_views(device):
    host = np.arange(48).reshape(6, 8)
    a = lw.to_device(host, device)
    make_kernel("a", "a[grid.thread_id()] *= -1")[1, 3](a[::-2, 5])
    host[::-2, 5] *= -1
    assert np.array_equal(ops.sum(a.T[1:], axis=-1).numpy(), host.T[1:].sum(-1))
    ops.cumsum(a[0], out=a[1, ::-1])
    host[1, ::-1] = host[0].cumsum()
    assert np.array_equal(a.numpy(), host)


def test_a_column_is_fetched_without_its_gaps(gpu, monkeypatch):
    host = np.arange(1 << 20, dtype=np.int32).reshape(256, -1)
    a, sizes, download = lw.to_device(host, gpu), [], type(gpu)._download
    monkeypatch.setattr(type(gpu), "_download", lambda *x: (sizes.append(x[-1]), download(*x)))
    assert np.array_equal(a[:, 7].numpy(), host[:, 7]) and sizes == [1024]


def test_a_view_keeps_the_memory(device):
    a = lw.to_device(np.arange(8), device)
    view, memory = a[5:], weakref.ref(a._view.owner)
    del a
    gc.collect()
    assert memory() and view.numpy().tolist() == [5, 6, 7]
    del view
    assert memory() is None


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("a[2]", IndexError, "index 2 is out of bounds for axis 0, of size 2"),
        ("a[:, -4]", IndexError, "index -4 is out of bounds for axis 1"),
        ("a[0, 0, 0]", IndexError, "too many"),
        ("a[..., ...]", IndexError, "only one"),
        ("a[[0, 1]]", IndexError, "not by a list"),
        ("a[True]", IndexError, "not by a bool"),
        ("a[a]", IndexError, "not by a DeviceArray"),
        ("a[::0]", ValueError, "zero"),
        ("a.reshape(4, -1)", ValueError, r"6 elements cannot take the shape \(4, -1\)"),
        ("a.reshape(-2, -3)", ValueError, "cannot take the shape"),
        ("a.T.reshape(6, copy=False)", ValueError, "no view"),
        ("a.transpose(0)", ValueError, "each axis"),
        ("a.transpose(0, 0)", ValueError, "repeated"),
        ("a[:] = [1, 2]", ValueError, "broadcast"),
        ("a[0] = a", ValueError, "broadcast"),
        ("a[:0] = [1, 2]", ValueError, "broadcast"),
        ("a[0, 0] = 256", OverflowError, "256"),
        ("a.fill([1, 2, 3])", ValueError, "one number"),
        ("a.item()", ValueError, "not one number"),
        ("a.item(6)", IndexError, "out of"),
        ("bool(a)", ValueError, "not one number"),
        ("a[0, 0] == 0", TypeError, "cannot be compared"),
        ("list(a[0, 0])", TypeError, "no axes"),
    ],
)
def test_mistakes(device, statement, error, message):
    a = lw.zeros((2, 3), lw.u8, device)
    with pytest.raises(error, match=message):
        exec(statement, {"a": a})
    assert not a.numpy().any()


def test_pytorch_takes_views(torch):
    a = lw.to_device(np.arange(12.0).reshape(3, 4), "cpu")
    torch.from_dlpack(a.T[1:, ::2])[0, 1] = -1
    a[0] = torch.ones(4)
    assert a.numpy()[:, 1].tolist() == [1, 5, -1]
    with pytest.raises(BufferError, match="no negative strides"):
        torch.from_dlpack(a[::-1])


def test_the_cuda_array_interface_of_a_view(mock_cuda):
    a = lw.empty((4, 6), lw.i16, "cuda")
    whole, row, part = (x.__cuda_array_interface__ for x in (a, a[1], a.T[1::2, ::-1]))
    start = whole["data"][0]
    assert (row["data"][0], row["shape"], row["strides"]) == (start + 12, (6,), None)
    assert (part["data"][0], part["shape"], part["strides"]) == (start + 38, (3, 4), (4, -12))


def test_writes_follow_other_streams_without_the_host_waiting(mock_cuda):
    a, kernel = lw.empty((2, 64), lw.f32, "cuda"), make_kernel("a", "a[0] = 1")
    mock_cuda.finished = False
    kernel[1, 1, SIDE](a[0])
    del mock_cuda.waits[:], mock_cuda.host_waits[:]
    a[1].fill(3)
    assert (SIDE, 0) not in mock_cuda.waits
    a[1] = a[0]
    assert (SIDE, 0) in mock_cuda.waits and not mock_cuda.host_waits
    a[1] = Elsewhere(1 << 40, (64,), (1,), lw.f32, stream=2 * SIDE)
    assert mock_cuda.launches[-1].stream == 2 * SIDE
    before = mock_cuda.count("cuCtxSynchronize")
    a[0] = np.ones(64)
    assert mock_cuda.count("cuCtxSynchronize") == before + 1 and (a[0].numpy() == 1).all()


def test_views_between_cuda_and_pytorch(cuda, torch):
    a = lw.zeros((64, 48), lw.f32, cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        expected = torch.zeros(64, 48, device="cuda")
        a.T[1::2] = expected.T[1::2] = torch.arange(64.0, device="cuda")
        a[3].fill(7)
        expected[3] = 7
        assert torch.equal(torch.from_dlpack(a[1:, ::3]), expected[1:, ::3])
        assert torch.equal(torch.as_tensor(a.T[1:], device="cuda"), expected.T[1:])
