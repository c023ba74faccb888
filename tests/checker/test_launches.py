"""`kernel.check` with every kind of argument, and what its report says."""

import numpy as np
import pytest
from support import DTYPES, load_module, make_kernel, random_bits

import lanewise as lw
from lanewise import atomic, block, grid
from lanewise._tools.cli.kernels import transpose
from lanewise.testing import assert_clean, assert_conflict_free


@lw.kernel
def copy(src, dst):
    i = grid.thread_id()
    if i < len(dst):
        dst[i] = src[i]


@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_moves_bit_for_bit(name):
    a = random_bits(np.random.default_rng(0), DTYPES[name], 40 * 50).reshape(40, 50)
    out = np.zeros((50, 40), a.dtype)
    assert_clean(transpose.check()[(2, 2), (32, 8)](a, out))
    assert out.tobytes() == a.T.tobytes()


@pytest.mark.parametrize(
    "view", [lambda a: a[::-1, ::2], lambda a: a.T, lambda a: np.broadcast_to(a[0], a.shape)]
)
def test_views(view):
    a = view(np.arange(40 * 50, dtype=np.int32).reshape(40, 50))
    canvas = np.zeros((2 * a.shape[1], a.shape[0]), np.int32)
    assert_clean(transpose.check()[(2, 2), (32, 8)](a, canvas[::-2]))
    np.testing.assert_array_equal(canvas[::-2], a.T)
    assert not canvas[::2].any()


def test_overlap_is_a_race_only_where_threads_meet():
    a = np.arange(200)
    assert_clean(copy.check()[2, 64](a[0::2], a[1::2]))
    assert_clean(copy.check()[4, 64](a, a))
    (finding,) = copy.check()[4, 64](a[1:], a[:-1]).findings
    assert "reads `src` and" in finding.message and "do not overlap" in finding.message


def test_an_index_past_2_to_the_31():
    try:
        a = np.zeros(3 << 30, np.uint8)
    except MemoryError:
        pytest.skip("no address space for 3 GiB")
    kernel = make_kernel("a", "a[len(a) - 1 - grid.thread_id() // 2 * (1 << 30)] = 7")
    (finding,) = kernel.check()[1, 4](a).findings
    assert f"both write `a[{len(a) - 1}]`" in finding.message
    assert a[-1] == a[-1 - (1 << 30)] == 7


def test_empty_arrays_grids_and_ranks():
    nothing = np.zeros(0)
    assert_clean(copy.check()[1, 32](nothing, nothing))
    assert copy.check()[0, 32](nothing, nothing).threads == 0
    assert copy.check()[1, 32](nothing, np.zeros(3)).findings[0].count == 3
    scalar = np.zeros(())
    (finding,) = make_kernel("a", "a[()] = 1").check()[1, 2](scalar).findings
    assert "`a[()]`" in finding.message and scalar == 1


def test_scalars_of_every_kind():
    kernel = make_kernel(
        "out, a, b, c: lw.f16, d: lw.bf16, e: lw.u64, f",
        "out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c, d, e, f",
    )
    out = np.zeros(6)
    assert_clean(kernel.check()[1, 1](out, -3, 0.1, 1.5, -2.25, 1 << 63, f=True))
    assert out.tolist() == [-3, 0.1, 1.5, -2.25, 1 << 63, 1]


def test_arrays_on_a_device_are_checked_and_written(device):
    a, out = lw.to_device(np.arange(100.0), device), lw.zeros(100, lw.f64, device)
    assert_clean(copy.check()[2, 64](a, out))
    np.testing.assert_array_equal(out.numpy(), np.arange(100.0))


def test_overlapping_tensors(device):
    torch = pytest.importorskip("torch")
    if not device.name.startswith(("cpu", "cuda")):
        pytest.skip("PyTorch has no tensors there")
    a = torch.arange(200, device=device.name)
    assert_clean(copy.check()[2, 64](a[0::2], a[1::2]))
    assert a.tolist() == [i // 2 * 2 for i in range(200)]
    assert not copy.check()[4, 64](a[1:], a[:-1]).ok


@pytest.mark.parametrize("bins", [1, 3, 500])
@pytest.mark.parametrize("dtype", ["i4", "u8", "f4"])
@pytest.mark.parametrize("op", ["add", "exchange", "min"])
def test_atomics_take_turns(op, dtype, bins):
    @lw.kernel
    def update(keys, values, table, old):
        i = grid.thread_id()
        old[i] = function(table, keys[i], values[i])

    function, rng = getattr(atomic, op), np.random.default_rng(bins)
    keys, values = rng.integers(0, bins, 384), rng.uniform(0, 1e6, 384).astype(dtype)
    table, old = np.full(bins, 5e5, dtype), np.zeros_like(values)
    expected, seen = table.copy(), []
    for key, value in zip(keys, values, strict=True):
        seen.append(before := expected[key])
        expected[key] = {"add": before + value, "exchange": value, "min": min(before, value)}[op]
    assert_clean(update.check()[3, 128](keys, values, table, old))
    np.testing.assert_array_equal(table, expected)
    if (op, dtype) != ("min", "f4"):  # a loop, whose retries change the order
        np.testing.assert_array_equal(old, seen)


def test_a_race_is_found_between_blocks_far_apart():
    kernel = make_kernel("a", "i = grid.thread_id()\na[i % (len(a) - 1)] += 1")
    (finding,) = kernel.check()[400, 256](np.zeros(400 * 256, np.int32)).findings
    assert "thread 0 of block 0" in finding.message
    assert "thread 255 of block 399" in finding.message


def test_a_claim_needs_only_the_level_of_its_use():
    kernel = make_kernel(
        "a",
        """
        t = block.thread_id()
        by_subgroup, by_block = lw.assume_uniform((a[t] // 32, a[t] // 64))
        if by_subgroup:
            subgroup.sync()
        if by_block:
            block.sync()
        """,
    )
    assert_clean(kernel.check()[1, 64](np.arange(64)))
    assert "across the block" in kernel.check()[1, 128](np.arange(128)).findings[0].message


@pytest.mark.parametrize(
    "body",
    [
        "if block.thread_id() < 48:\n    block.sync()",
        "if grid.thread_id() >= len(a):\n    return\nblock.sync()",
    ],
)
def test_a_barrier_under_a_branch_is_a_compile_error(body):
    with pytest.raises(lw.CompileError, match=r"(?s)block\.sync\(\).*part ways here.*if "):
        make_kernel("a", body).check()[1, 64](np.zeros(48))


@pytest.mark.parametrize(
    "expression",
    [
        "x / (x - x)",
        "x**x + x % 3 + x // 3",
        "math.sin(x) + math.exp(x) + math.log(x) + math.tanh(x) + math.erf(x)",
        "math.ldexp(x, i * 9 - 300) + math.frexp(x)[0]",
        "a[i + 99] if i < 0 and 1 // i else 0",
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_and_the_maths_library_are_clean(expression, dtype):
    kernel = make_kernel("a, out", f"i = block.thread_id()\nx = a[i]\nout[i] = {expression}")
    a = random_bits(np.random.default_rng(1), dtype, 128)
    a[:5] = 0, np.inf, np.nan, 1, -2.5
    checked, launched = np.zeros_like(a), np.zeros_like(a)
    assert_clean(kernel.check("cpu")[1, 128](a, checked))
    kernel[1, 128](a, launched)
    np.testing.assert_allclose(checked, launched, rtol=1e-5)


def test_print(capsys):
    kernel = make_kernel("a", "t = grid.thread_id()\nif t % 2: print('thread', t, a[t], t > 1)")
    kernel.check()[2, 2](np.array([0, 0.1, 0, -2], np.float32))
    assert capsys.readouterr().out == "thread 1 0.1 False\nthread 3 -2.0 True\n"


def test_a_changed_global_is_seen():
    module = load_module("LIMIT = 1\n@lw.kernel\ndef kernel(a):\n    assert a[0] < LIMIT\n")
    assert module.kernel.check()[1, 1](np.zeros(1)).ok
    module.LIMIT = 0
    assert not module.kernel.check()[1, 1](np.zeros(1)).ok


@lw.func
def peek(tile, index):
    return tile[index]


@lw.kernel
def racy(out):
    tile, t = lw.shared((2, 32), lw.i32, "row_major"), block.thread_id(0)
    tile[block.thread_id(1), t] = t
    for _ in range(3):
        out[block.id(), t] = peek(tile, (t % 2, 0))


def test_a_race_names_threads_element_lines_and_fix():
    report = racy.check()[1, (32, 2)](np.zeros((1, 32), np.int32))
    finding = report.findings[0]
    store, load = (
        racy.__wrapped__.__code__.co_firstlineno + 3,
        peek.__wrapped__.__code__.co_firstlineno + 2,
    )
    assert (finding.kind, finding.lines, finding.files) == ("race", (store, load), (__file__,) * 2)
    assert finding.count == 3 * 63  # only thread (0, 0) reads its own element
    assert finding.message.startswith(
        "thread (0, 1) of block 0 writes `tile[1, 0]` and thread (1, 0) of block 0 reads it"
    )
    assert (
        "out[block.id(), t] = peek(" in finding.message and "return tile[index]" in finding.message
    )
    assert finding.message.endswith("Fix: put `block.sync()` between them")
    assert str(finding) in str(report) and "2× the ideal" in str(report)
    assert not report and isinstance(report, lw.Report) and isinstance(finding, lw.Finding)


def test_the_fix_is_the_weakest_that_is_enough():
    kernel = make_kernel("a, out, mask", "i = grid.thread_id()\na[i] = 1\nout[i] = a[i ^ mask]")
    for mask, fix in ((1, "`subgroup.sync()`"), (32, "`block.sync()`"), (64, "two launches")):
        assert fix in kernel.check()[2, 64](np.zeros(128), np.zeros(128), mask).findings[0].message


def test_assertions_for_tests():
    a = np.ones((32, 32), np.float32)
    report = transpose.check()[1, (32, 8)](a, np.empty_like(a))
    assert_conflict_free(report, "tile")
    with pytest.raises(AssertionError, match="no access to a shared array `tiel`; it uses `tile`"):
        assert_conflict_free(report, "tiel")
    with pytest.raises(AssertionError, match=r"load tile +1,024 +32 "):
        assert_conflict_free(transpose.check()[1, (32, 8)](a, np.empty_like(a), "row_major"))
    with pytest.raises(AssertionError, match="no model of its banks"):
        assert_conflict_free(transpose.check("cpu")[1, (32, 8)](a, np.empty_like(a)))
    with pytest.raises(AssertionError, match=r"(?s)`racy` is not clean.*race.*Fix"):
        assert_clean(racy.check()[1, (32, 2)](np.zeros((1, 32), np.int32)))
    with pytest.raises(TypeError, match=r"kernel\.check"):
        assert_clean(transpose[1, (32, 8)](a, np.empty_like(a)))


def test_misuse():
    a, frozen = np.zeros(4), np.broadcast_to(0.0, 4)
    with pytest.raises(lw.LaunchError, match=r"`copy.check\(\)\[grid, block\]\(src, dst\)`"):
        copy.check()(a, a)
    with pytest.raises(lw.CompileError, match="unknown target"):
        copy.check("sm_9")
    with pytest.raises(lw.LaunchError, match="writes argument `dst`"):
        copy.check()[1, 4](a, frozen)
    with pytest.raises(lw.LaunchError, match="too large"):
        copy.check()[1, 2048](a, a)
