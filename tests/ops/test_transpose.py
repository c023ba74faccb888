import ml_dtypes
import numpy as np
import pytest
from ops_support import checked, place, run, views

import lanewise as lw
from lanewise import ops
from lanewise.ops import _transpose

HAS_CUDA = any(device.name.startswith("cuda") for device in lw.devices())


def noise(shape, dtype="u4"):
    """Random bits, so floats include NaNs with payloads."""
    size = np.dtype(dtype).itemsize
    bits = np.random.default_rng(6).integers(0, 256, (*shape, size), np.uint8)
    return (bits & 1 if dtype == "?" else bits).view(dtype).reshape(shape)


def assert_transposes(device, a):
    result, expected = run(device, ops.transpose, a), a.swapaxes(-1, -2) if a.ndim > 1 else a
    assert (result.shape, result.dtype) == (expected.shape, a.dtype)
    np.testing.assert_array_equal(*(x.view(f"u{a.itemsize}") for x in (result, expected)))


def shifted(a, elements):
    """A copy of `a` that starts so many elements after a 16-byte boundary."""
    memory = np.empty(a.size + 32, a.dtype)
    start = -memory.ctypes.data % 16 // a.itemsize + elements
    copy = memory[start : start + a.size].reshape(a.shape)
    copy[...] = a
    return copy


@pytest.fixture
def gpu_kernels(monkeypatch):
    """Makes the CPU run what a GPU would."""
    monkeypatch.setattr(_transpose, "_launch_on_cpu", _transpose._launch_on_gpu)


@pytest.fixture
def widths(ops_device):
    """Every width on real GPUs. Elsewhere compiling is slow, so the devices share them out."""
    if ops_device.name.startswith(("cuda", "hip")):
        return ["u1", "u2", "u4", "u8"]
    return [{32: "u2", 64: "u4"}.get(ops_device.subgroup_size, "u1")]


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "f2", ml_dtypes.bfloat16, "i4", "f4", "u8", "f8"], ids=str
)
def test_every_dtype_keeps_its_bits(dtype):
    assert_transposes(lw.device("cpu"), noise((67, 131), dtype))


def test_small_and_empty_shapes(ops_device):
    for shape in [(), (0,), (5,), (0, 3), (3, 0), (0, 3, 5), (1, 1), (1, 7), (7, 1), (2, 3, 5, 7)]:
        assert_transposes(ops_device, noise(shape))


def test_aligned_rows(ops_device, widths, gpu_kernels):
    for dtype in widths:
        for shape in [(1, 64, 64), (1, 256, 256), (3, 320, 448)]:
            assert_transposes(ops_device, noise(shape, dtype))
        assert_transposes(ops_device, noise((2, 256, 512), dtype)[:, 64:, 64:320])


def test_odd_rows_at_every_offset(ops_device, widths, gpu_kernels):
    """The row counts cross the point where one more tile is needed, at every place in a sector."""
    for dtype in widths:
        for rows in range(447, 485):
            if rows % 4:  # the others would compile again
                a = noise((3, rows, 129 + 2 * rows % 64), dtype)
                assert_transposes(ops_device, shifted(a, 1 + rows % (16 // a.itemsize - 1 or 1)))


@pytest.mark.parametrize("shape", [(3, 40001), (40001, 3), (700, 5, 7), (700, 16, 32)], ids=str)
def test_thin_and_small_matrices(ops_device, widths, gpu_kernels, shape):
    for dtype in widths:
        assert_transposes(ops_device, noise(shape, dtype))


def test_views(ops_device):
    a = noise((75, 133))
    repeated = [np.broadcast_to(x, a.shape) for x in (a[0], a[:, :1])]
    batches = [np.broadcast_to(a, (3, *a.shape)), noise((4, 3, 75, 133))[::-1, :2]]
    for view in [*views(a), *repeated, *batches]:
        assert_transposes(ops_device, view)


def test_a_misaligned_out_keeps_its_neighbours(ops_device, widths, gpu_kernels):
    for dtype in widths:
        a = shifted(noise((3, 301, 135), dtype), 1)
        memory = place(ops_device, np.zeros(a.size + 64, dtype))
        out = memory.strided((3, 135, 301), (135 * 301, 301, 1), 3)
        ops.transpose(place(ops_device, a), out=out)
        expected = np.zeros(a.size + 64, dtype)
        expected[3 : 3 + a.size] = a.swapaxes(1, 2).ravel()
        np.testing.assert_array_equal(memory.array.numpy()[: expected.nbytes].view(dtype), expected)


def test_out_may_be_strided_or_the_input():
    a = noise((67, 67))
    expected = a.T.copy()
    for out in [*views(np.zeros_like(a)), a]:
        assert ops.transpose(a, out=out) is out
        np.testing.assert_array_equal(out, expected)


def test_bad_arguments_are_named():
    with pytest.raises(lw.LaunchError, match="`a` of `transpose` must be an array"):
        ops.transpose([[1, 2]])
    with pytest.raises(lw.LaunchError, match=r"must have shape \(3, 2\)"):
        ops.transpose(noise((2, 3)), out=noise((2, 3)))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((70, 40), "u8"), *((x, f"u{n}") for x in [(144, 144), (259, 131)] for n in (1, 2, 4))],
    ids=str,
)
def test_clean_and_free_of_bank_conflicts(checked_target, gpu_kernels, shape, dtype):
    with checked(checked_target) as (device, reports):
        assert_transposes(device, noise(shape, dtype))
    (report,) = reports
    assert report.shared_accesses
    assert all(access.wavefronts == access.ideal for access in report.shared_accesses)


@pytest.mark.skipif(not HAS_CUDA, reason="needs 5 GB on a GPU")
@pytest.mark.parametrize("shape", [(46352, 46368), (46349, 46351), (3, 715_827_899)], ids=str)
def test_more_than_2_to_the_31_elements(shape):
    torch = pytest.importorskip("torch")
    a = torch.randint(0, 256, shape, dtype=torch.uint8, device="cuda")
    result = ops.transpose(a)
    for part, expected in zip(result.chunk(8), a.T.chunk(8), strict=True):
        assert torch.equal(part, expected)
