"""The 8-bit floats, against ml-dtypes."""

import ml_dtypes
import numpy as np
import pytest
from support import evaluate, make_kernel, per_thread

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise._backends.cuda.targets import TARGETS

FP8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
each_fp8 = pytest.mark.parametrize("fp8", FP8)
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


@lw.kernel
def convert(a, out, count: lw.Const[int]):
    i = grid.thread_id() * count
    lw.store(out, i, tuple(out.dtype(x) for x in lw.load(a, i, count=count)))


def converted(launcher, a, dtype, count):
    out = np.zeros(len(a), dtype)
    launcher[-(-len(a) // (64 * count)), 64](a, out, count)
    return out


def codes(fp8):
    return np.arange(256, dtype=np.uint8).view(fp8)


def assert_same(got, want):
    """Equal bits, but for those of a NaN."""
    is_nan = np.isnan(want.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(got.astype(np.float32)), is_nan)
    word = f"u{want.itemsize}"
    np.testing.assert_array_equal(got.view(word)[~is_nan], want.view(word)[~is_nan])


def check_rounding(launcher, fp8, count):
    largest = float(ml_dtypes.finfo(fp8).max)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    near = np.nextafter(halves.astype(np.float32)[::16, None], np.float32([-np.inf, np.inf]))
    for a in (halves, np.append(near, np.float32([1e30, -1e30, 1e-45, -1e-45]))):
        want = np.clip(a.astype(np.float32), -largest, largest).astype(fp8)
        assert_same(converted(launcher, a, fp8, count), want)


def check_widening(launcher, fp8, count):
    for wide in (np.float16, np.float32):
        assert_same(converted(launcher, codes(fp8), wide, count), codes(fp8).astype(wide))


@each_fp8
@pytest.mark.parametrize("count", [1, 2, 7, 16])
def test_every_f16_rounds_or_saturates_and_every_code_widens(device, fp8, count):
    check_rounding(convert.on(device), fp8, count)
    check_widening(convert.on(device), fp8, count)


@each_fp8
def test_vulkan_and_the_checker_agree(vulkan, fp8):
    for launcher in (convert.on(vulkan), convert.check()):
        check_rounding(launcher, fp8, 4)
        check_widening(launcher, fp8, 4)


@each_fp8
def test_other_dtypes_convert_by_way_of_f32(device, fp8):
    other, launcher = FP8[fp8 is FP8[0]], convert.on(device)
    largest = float(ml_dtypes.finfo(fp8).max)
    for a in (np.arange(-70000, 70000, 37), np.linspace(-500, 500, 999), codes(other)):
        want = np.clip(a.astype(np.float32), -largest, largest).astype(fp8)
        assert_same(converted(launcher, a, fp8, 2), want)
    want = np.clip(np.nan_to_num(codes(fp8).astype(np.float32)), -128, 127).astype(np.int8)
    np.testing.assert_array_equal(converted(launcher, codes(fp8), np.int8, 2), want)
    assert converted(launcher, codes(fp8), fp8, 2).tobytes() == codes(fp8).tobytes()


def test_the_host_and_constant_folding_saturate(device):
    assert (lw.f8e4m3.max, lw.f8e5m2.min) == (448, -57344)
    assert [lw.f8e4m3(1e9), lw.f8e5m2(-np.inf), lw.f8e4m3(17)] == [448, -57344, 16]
    out = np.zeros(3, np.float32)
    body = "out[0], out[1], out[2] = lw.f8e4m3(1e9), lw.f8e5m2(-math.inf), x"
    make_kernel("out, x: lw.f8e4m3", body).on(device)[1, 1](out, 1000.0)
    assert out.tolist() == [448, -57344, 448]


@each_fp8
@pytest.mark.parametrize(
    "expression", ["a + b", "a * b", "a * 1000", "-a", "abs(a)", "a - h", "a * n", "1 + a"]
)
def test_arithmetic_gives_f32(device, fp8, expression):
    a, h, n = codes(fp8), np.full(256, 0.1, np.float16), np.full(256, 3, np.int8)
    arrays = {"a": a, "b": a[::-1].copy(), "h": h, "n": n}
    want = eval(expression, {name: x.astype(np.float32) for name, x in arrays.items()})
    assert_same(evaluate(device, expression, np.float32, **arrays), want)


@each_fp8
def test_the_library_takes_them(device, fp8):
    a = np.random.default_rng(0).permutation(codes(fp8))
    wide, lanes = a.astype(np.float32), device.subgroup_size
    rows = wide.reshape(-1, lanes)
    for expression, dtype, want in [
        ("lw.math.sqrt(abs(a))", np.float32, np.sqrt(abs(wide))),
        ("max(a, a)", np.float32, wide),
        ("lw.math.copysign(a, -1)", np.float32, -abs(wide)),
        ("lw.f32(a < 1000)", np.float32, (wide < 1000).astype(np.float32)),
        ("subgroup.reduce(a, 'max')", np.float32, np.nanmax(rows, 1).repeat(lanes)),
        ("subgroup.shuffle_xor(a, 1)", fp8, a[np.arange(256) ^ 1]),
        ("subgroup.sort(a)", fp8, np.sort(rows).ravel()),
    ]:
        out = np.zeros(256, dtype)
        body = f"a = x[block.thread_id()]\nresult = {expression}\nout[block.thread_id()] = result"
        body += "\nassert lw.static(result.dtype == out.dtype)"
        make_kernel("x, out", body).on(device)[1, 256](a, out)
        np.testing.assert_array_equal(out.astype(np.float32), want.astype(np.float32), expression)


def test_they_go_through_shared_memory(any_pipeline_device):
    @lw.func
    def reversed_in_block(x, unused):
        tile = lw.shared(256, x.dtype)
        tile[block.thread_id()] = x
        block.sync()
        return subgroup.shuffle_xor(tile[255 - block.thread_id()], 0)

    a = codes(FP8[1])
    assert per_thread(any_pipeline_device, reversed_in_block, a).tobytes() == a[::-1].tobytes()


@pytest.mark.parametrize("literal", ["449.0", "-math.inf"])
def test_a_literal_must_fit(literal):
    with pytest.raises(lw.CompileError, match="does not fit in f8e4m3"):
        make_kernel("a", f"a[0] = {literal}")[1, 1](codes(FP8[0]))


@each_fp8
def test_tensors_pass_both_ways(device, torch, fp8):
    dtype = getattr(torch, fp8.__name__)
    place = "cuda" if device.name.startswith("cuda") else "cpu"
    a = torch.linspace(-400, 400, 128, device=place)
    out = torch.empty(128, dtype=dtype, device=place)
    convert.on(device)[1, 64](a, out, 2)
    assert torch.equal(out.view(torch.uint8), a.to(dtype).view(torch.uint8))
    own = lw.to_device(codes(fp8), "cpu")
    assert own.numpy().dtype == fp8 and torch.from_dlpack(own).dtype == dtype
    assert lw.ops.transpose(out.view(8, 16)).dtype == dtype


def test_ready_kernels_move_them_and_refuse_to_compute():
    a = codes(FP8[0]).reshape(8, 32)
    assert lw.ops.transpose(a).tobytes() == a.T.tobytes()
    mask = a.view(np.uint8) % 3 == 0
    assert lw.ops.compact(a, mask).tobytes() == a[mask].tobytes()
    for name in ("sum", "max", "min", "argmax", "cumsum", "sort", "argsort", "softmax", "hadamard"):
        with pytest.raises(lw.LaunchError, match=f"`{name}` takes no 8-bit floats.*bf16"):
            getattr(lw.ops, name)(a)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_cuda_converts_in_pairs_where_it_can(ptxas, target):
    def compile(source, result):
        return convert.compile(target.name, 64)(np.zeros(64, source), np.zeros(64, result), 8)

    for compiled in (compile(np.float32, FP8[0]), compile(FP8[1], np.float32), compile(*FP8)):
        ptxas(compiled)
        assert ("cvt.rn.satfinite" in compiled.asm or "cvt.rn.f16x2.e" in compiled.asm) == (
            target.capability >= 89
        )
    if target.capability == 89:
        assert ".version 8.1" in compiled.asm
        assert ".version 7.8" in compile(np.float32, np.float16).asm
        body = "lw.store(b, 0, tuple(b.dtype(x) for x in lw.load(a, 0, count=8)))"
        asm = make_kernel("a, b", body).compile("sm_89", 1)(*(np.zeros(16, x) for x in FP8)).asm
        assert asm.count("cvt.rn.f16x2.e4m3x2") == asm.count("cvt.rn.satfinite.e5m2x2") == 4
