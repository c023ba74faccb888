import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import grid
from lanewise._backends.llvm.toolchain import LlvmToolchain


@lw.kernel
def fill(out, value=1):
    if grid.thread_id() < len(out):
        out[grid.thread_id()] = value


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """A fresh cache, and a list that grows each time LLVM makes a binary."""
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    made, binary = [], LlvmToolchain.binary
    monkeypatch.setattr(LlvmToolchain, "binary", lambda *args: made.append(1) or binary(*args))
    return made


@pytest.mark.parametrize(
    ("configuration", "cause"),
    [
        (4, r"fill\[grid, block\]"),
        ((2.0, 32), "must be an int"),
        (((1, 1, 1, 1), 32), "up to three"),
        ((-1, 32), "below 0"),
        ((1, 0), "below 1"),
        ((1, 2048), "1024 threads"),
        ((1, (32, 33)), "1024 threads"),
        ((2**31, 32), "too large"),
        ((1, 32, "fast"), "not a stream"),
        ((1, 32, 4096), "not a stream"),
    ],
)
def test_bad_configurations(device, configuration, cause):
    with pytest.raises(lw.LaunchError, match=cause):
        fill.on(device)[configuration](np.zeros(4))


@pytest.mark.parametrize(
    ("parameters", "args", "cause"),
    [
        ("a, b", [1], "missing a required argument: 'b'"),
        ("a", [1, 2], "too many"),
        ("a", [2**63], "`a`.*does not fit in i64"),
        ("a: lw.u8", [256], "`a`.*does not fit in u8"),
        ("a: lw.i32", [1.5], "`a`.*is the float"),
        ("a: lw.f32", [np.zeros(1)], "`a`.*must be a number"),
        ("a: lw.Array", [1], "`a`.*must be an array"),
        ("a: lw.Array[lw.f64, 2]", [np.zeros(1)], "`a`.*rank 2, not 1"),
        ("a: lw.Const[int]", [1.5], "`a`.*constant int"),
        ("a: lw.Const", [np.zeros(1)], "`a`.*cannot be an array"),
    ],
)
def test_bad_arguments(parameters, args, cause):
    with pytest.raises(lw.LaunchError, match=cause):
        make_kernel(parameters, "pass")[1, 1](*args)


def test_calling_without_a_grid_shows_how():
    with pytest.raises(lw.LaunchError, match=r"fill\[grid, block\]\(out, value\)"):
        fill(np.zeros(1))


def test_scalars_of_every_kind(device):
    values = [True, -3, 2**40, 0.1, np.float16(1.5), np.uint64(2**63), np.int8(-8), np.bool_(True)]
    kernel = make_kernel(
        "out, a, b, c, d, e, f, g, h, i: lw.bf16, j: lw.u64, k: lw.f32",
        "lw.store(out, 0, (a, b, c, d, e, f, g, h, i, j, k))",
    )
    out = np.zeros(11)
    kernel.on(device)[1, 1](out, *values, 3, k=0.1, j=2**64 - 1)
    assert out.tolist() == [*map(float, values), 3, 2.0**64, float(np.float32(0.1))]


def test_none_leaves_an_array_out():
    kernel = make_kernel("out, bias=None", "out[0] += 1 if bias is None else bias[0]")
    out = np.zeros(1)
    kernel[1, 1](out)
    kernel[1, 1](out, np.full(1, 10.0))
    assert out[0] == 11


def test_a_kernel_without_arguments_or_a_plain_name(device, capfd):
    @lw.kernel
    def _größe():
        print("ran")

    _größe.on(device)[np.int64(1), [1]]()
    lw.synchronize()
    assert capfd.readouterr().out == "ran\n"


def test_new_sizes_and_values_compile_nothing(builds):
    kernel = lw.kernel(fill.__wrapped__)
    for size in (33, 101, 100_001):
        out = np.zeros(size)
        kernel[-(-size // 64), 64](out, value=size)
        assert (out == size).all()
    assert len(builds) == len(kernel._loaded) == 1


@pytest.mark.parametrize(
    ("access", "problem"),
    [
        ("a[0, i] = 1", "index (100|127) .* axis 1 of `a`, which has size 100"),
        ("a[0, 0] = a[i % 2, i % 50 - 1]", "index -1 .* axis 1"),
        ("a[0, 0] = a[block.id() + 1, 0]", r"index 2 .* axis 0 .* block \(1, 0, 0\)"),
        ("a[0, 0] = a[0, i * i << 34]", "out of bounds"),
        ("atomic.add(a, (0, i), 1)", "axis 1"),
        ("s = lw.shared(63, lw.f32); s[block.thread_id()] = 1", "index 63 .* `s`"),
        ("v = lw.local(2, lw.f32); v[2] = 1", "index 2 .* `v`"),
    ],
)
def test_out_of_bounds_on_the_cpu_is_an_error_with_its_line(access, problem):
    memory = np.zeros((3, 200))
    with pytest.raises(lw.LaunchError, match=problem) as raised:
        make_kernel("a", f"i = grid.thread_id()\n{access}")[2, 64](memory[:2, :100])
    assert access in str(raised.value)
    assert not memory[2].any() and not memory[:, 100:].any()


def test_a_stopped_block_does_not_leave_another_waiting():
    body = """
    if block.id() == 0:
        atomic.store(flags, len(flags), 1)
    while atomic.load(flags, 0) == 0:
        pass
    """
    with pytest.raises(lw.LaunchError, match="out of bounds"):
        make_kernel("flags", body)[8, 1](np.zeros(1, np.int32))


def test_devices():
    (cpu,) = [device for device in lw.devices() if device.name == "cpu"]
    assert cpu is lw.device("cpu") is lw.device(cpu)
    assert (cpu.name, cpu.subgroup_size, cpu.forward_progress) == ("cpu", 32, True)
    assert cpu.multiprocessors >= 1 and cpu.max_shared_bytes >= 48 * 1024
    assert lw.device() is lw.devices()[0]


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("tpu", None, "no device 'tpu'"), ("cuda:99", None, "cuda:99|CUDA"), ("cpu", 12, "4 or 8")],
)
def test_there_is_no_silent_fallback(name, size, cause):
    with pytest.raises(lw.DeviceError, match=cause):
        fill.on(lw.device(name, subgroup_size=size))


def test_an_array_brings_its_subgroup_size():
    out = lw.zeros(1, lw.i32, lw.device("cpu", subgroup_size=8))
    make_kernel("out", "out[0] = subgroup.group_size()")[1, 1](out)
    assert out.numpy()[0] == 8


def test_an_int_that_no_float_holds_is_refused_for_a_constant():
    with pytest.raises(lw.LaunchError, match="`x` of `kernel` does not fit in f64"):
        make_kernel("x: lw.Const[float]", "pass")[1, 1](10**400)
