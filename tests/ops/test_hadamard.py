import itertools

import numpy as np
import pytest
from ops_support import cases, checked, is_slow, machine, on, place, run, views

import lanewise as lw
from lanewise import ops
from lanewise.ops import _hadamard, _tuning

# In one subgroup, and in a pass of whole blocks with another after it. GPUs compile faster.
CPU_LENGTHS = [16, 2**14]
GPU_LENGTHS = [*(2**bits for bits in range(17)), 2**22]


def integers(shape, dtype=lw.f32):
    """Their sums are exact in f32, so there is one right answer whatever the order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype.numpy)


def sylvester(length):
    matrix = np.ones((1, 1))
    while len(matrix) < length:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    return matrix


def expected(a, scale=1.0):
    """A Sylvester matrix is the Kronecker product of two smaller ones."""
    side = 1 << a.shape[-1].bit_length() // 2
    squares = a.astype("f8").reshape(-1, a.shape[-1] // side, side)
    exact = sylvester(squares.shape[1]) @ squares @ sylvester(side)
    return (exact * scale).reshape(a.shape).astype(a.dtype)


def assert_same(got, want):
    np.testing.assert_array_equal(got.astype("f8"), want.astype("f8"), strict=True)
    assert got.dtype == want.dtype


@on("cpu8 cpu64 emulated")
def test_rows_of_every_size(device):
    for length in CPU_LENGTHS if is_slow(device) else GPU_LENGTHS:
        a = integers((3 if length > 4096 else 131, length))
        assert_same(run(device, ops.hadamard, a, -0.25), expected(a, -0.25))


@pytest.mark.parametrize("dtype", [lw.f16, lw.bf16, lw.f64], ids=str)
def test_other_floats_are_rounded_once(device, dtype):
    for length in [16] if is_slow(device) else [4, 256, 2048, 16384, 32768, 2**16]:
        a = integers((3, length), dtype) * dtype(37)
        assert_same(run(device, ops.hadamard, a, 2**-6), expected(a, 2**-6))


def test_f64_keeps_its_precision():
    a = np.random.default_rng(0).standard_normal((3, 16))
    np.testing.assert_allclose(ops.hadamard(a, 0.1), expected(a, 0.1), rtol=0, atol=1e-13)


def test_nan_and_infinity_stay_in_their_rows(device):
    a = integers((3, 16))
    a[0, 5], a[2, 9] = np.nan, np.inf
    want = np.stack([np.full(16, np.nan), expected(a[1]), sylvester(16)[9] * np.inf])
    assert_same(run(device, ops.hadamard, a), want.astype("f4"))


@on("cpu8")
def test_views(device):
    for length in [16] if is_slow(device) else [16, 4096, 2**16]:
        a = integers((3, length))
        for view in [*views(a), np.broadcast_to(a[0], a.shape)]:
            assert_same(run(device, ops.hadamard, view), expected(view))


def test_long_rows_of_a_view():
    view = integers((3, 2**14))[::-2]
    assert_same(ops.hadamard(view), expected(view))


@pytest.mark.parametrize("lanes", [4, 8, 16, 32, 64])
@pytest.mark.parametrize("kibibytes", [32, 48, 64, 227])
def test_every_plan_transforms_each_bit_once(lanes, kibibytes):
    for policy, dtype in itertools.product([_tuning.CPU, _tuning.GPU], [lw.bf16, lw.f32, lw.f64]):
        for length in (2**n for n in range(18)):
            plan = _hadamard._plan(machine(lanes, kibibytes, policy), length, dtype)
            (rounds, shuffles, _), bits = plan.schedule, plan.part.bit_length() - 1
            apart = [2**bit for bit in range(bits) if 2**bit < rounds[0].width]
            apart += [rounds[0].width << bit for bit in range(shuffles)]
            for size, vectors, width in rounds:
                apart += [size * width << bit for bit in range(vectors.bit_length() - 1)]
            assert sorted(apart) == [2**bit for bit in range(bits)]
            assert 2**shuffles <= lanes


@pytest.mark.parametrize("shape", [(1,), (16,), (2, 3, 16), (0,), (0, 4), (5, 0)], ids=str)
def test_shapes(shape):
    a = integers(shape)
    assert_same(ops.hadamard(a, 2), expected(a, 2) if a.size else a)


def test_out_may_be_a_view_or_the_input():
    a = integers((5, 16))
    want = expected(a)
    for out in [np.empty_like(a), np.empty_like(a, order="F"), a]:
        assert ops.hadamard(a, out=out) is out
        assert_same(out, want)


def into_misaligned_out(device, a):
    out = place(device, views(np.zeros_like(a))[0])
    ops.hadamard(place(device, a), out=out)
    return lw.to_device(out, device).numpy()


@cases("length", {8: "cpu32 emulated", 512: "cpu8"})
def test_a_misaligned_out(device, length):
    a = integers((11, length), lw.f16)
    assert_same(into_misaligned_out(device, a), expected(a))


@pytest.mark.parametrize("length", [8, 512])
def test_a_misaligned_out_under_the_checker(checked_target, length):
    a = integers((11, length), lw.f16)
    with checked(checked_target) as (device, _):
        assert_same(into_misaligned_out(device, a), expected(a))


def test_bad_input():
    with pytest.raises(lw.LaunchError, match=r"power of two, not 12; pad it with zeros to 16"):
        ops.hadamard(np.zeros((4, 12)))
    with pytest.raises(lw.LaunchError, match="takes f16, bf16, f32 or f64, not i64"):
        ops.hadamard(np.zeros(4, np.int64))
    with pytest.raises(lw.LaunchError, match="last axis"):
        ops.hadamard(np.zeros(()))
    with pytest.raises(lw.LaunchError, match="`scale` of `hadamard` must be a real number"):
        ops.hadamard(np.zeros(4), 1j)


@pytest.mark.parametrize(("length", "dtype"), [(16384, lw.f16), (2**16, lw.bf16)])
def test_clean_under_the_checker(checked_target, length, dtype):
    a = integers((1, length), dtype) * dtype(19)
    with checked(checked_target) as (device, reports):
        assert_same(run(device, ops.hadamard, a), expected(a))
    assert all(x.wavefronts == x.ideal for report in reports for x in report.shared_accesses)


@pytest.mark.parametrize("length", [256, 16384])
def test_past_two_billion_elements(cuda, length):
    torch = pytest.importorskip("torch")
    a = torch.zeros((2**31 // length + 3, length), dtype=torch.bfloat16, device="cuda")
    tail = integers((5, length), lw.bf16)
    a[-5:] = torch.from_numpy(tail.astype("f4"))
    got = ops.hadamard(a)[-5:].float().cpu().numpy()
    assert_same(got, expected(tail).astype("f4"))
