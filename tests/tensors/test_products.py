"""Products against NumPy in f64, on devices and under the checker."""

import math

import numpy as np
import pytest
from matrix_support import BF16, add_to, fill, multiply, random_product, require_right, store
from support import make_kernel

import lanewise as lw
from lanewise import block, subgroup


@pytest.mark.parametrize("seed", range(8))
def test_random_products(any_width_device, seed):
    lanes = any_width_device.subgroup_size
    threads, case, dtypes = random_product(8 * lanes + seed, lanes)
    require_right(multiply.on(any_width_device)[1, threads], case, *dtypes)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("target", ["sm_75", "sm_90", "gfx942", "vulkan"])
def test_random_products_under_the_checker(target, seed):
    threads, case, dtypes = random_product(8 * sum(target.encode()) + seed, 64)
    assert require_right(multiply.check(target)[1, threads], case, *dtypes).findings == []


@lw.kernel
def attention(q, k, v, out, scale):
    queries, keys = lw.shared((64, 32), q.dtype), lw.shared((32, 32), q.dtype)
    values = lw.shared((32, 32), v.dtype)
    fill(queries, q)
    total, mass = block.matrix((64, 32), lw.f32), block.matrix((64, 1), lw.f32)
    best = block.matrix((64, 1), lw.f32, -math.inf)
    for j in range(len(k) // 32):
        block.sync()
        fill(keys, k[32 * j :])
        fill(values, v[32 * j :])
        block.sync()
        scores = block.matmul(queries, keys.T) * scale
        scores = np.where(32 * j + scores.columns <= scores.rows + 20, scores, -math.inf)
        higher = np.maximum(best, scores.max(axis=1, keepdims=True))
        weights, shrink = np.exp(scores - higher), np.exp(best - higher)
        best, mass = higher, mass * shrink + weights.sum(axis=1, keepdims=True)
        total = block.matmul(weights.astype(v.dtype), values, total * shrink)
    store(out, total / mass)


def require_attention(launch):
    q, k, v = np.random.default_rng(0).normal(size=(3, 96, 32)).astype(BF16)
    out = np.zeros((64, 32), np.float32)
    result = launch(q, k, v, out, 0.2)
    scores = q[:64].astype(np.float64) @ k.astype(np.float64).T * 0.2
    weights = np.exp(scores) * np.tri(64, 96, 20)
    expected = weights / weights.sum(axis=1, keepdims=True) @ v.astype(np.float64)
    assert np.allclose(out, expected, atol=0.01)
    return result


@pytest.mark.parametrize("threads", [128, 256])
def test_attention(device, threads):
    require_attention(attention.on(device)[1, threads])


@pytest.mark.parametrize(("target", "threads"), [("sm_80", 128), ("sm_90", 256), ("gfx1100", 128)])
def test_attention_under_the_checker(target, threads):
    assert require_attention(attention.check(target)[1, threads]).findings == []


def test_each_subgroup_multiplies_its_own_tiles(any_width_device):
    @lw.kernel
    def batched(a, b, out):
        lefts, rights = lw.shared((32, 16), lw.f16), lw.shared((16, 16), lw.f16)
        fill(lefts, a)
        fill(rights, b)
        block.sync()
        top = 16 * subgroup.id()
        once = subgroup.matmul(lefts[top : top + 16], rights)
        add_to(out[top:], subgroup.matmul(once.astype(lw.f16), rights.T))

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (rows, 16)).astype(np.float16) for rows in (32, 16))
    out = np.zeros((32, 16), np.float32)
    batched.on(any_width_device)[1, 2 * any_width_device.subgroup_size](a, b, out)
    assert np.array_equal(out, a.astype(np.float64) @ b @ b.T)


def test_f32_keeps_its_precision_unless_asked(device):
    @lw.kernel
    def square(a, out, precision: lw.Const):
        tile = lw.shared((16, 16), lw.f32)
        fill(tile, a)
        block.sync()
        add_to(out, block.matmul(tile, tile, precision=precision))

    a = np.random.default_rng(0).uniform(1, 2, (16, 16)).astype(np.float32)
    for precision, tolerance in (("full", 1e-6), ("tf32", 2e-3)):
        out = np.zeros_like(a)
        square.on(device)[1, 64](a, out, precision)
        assert np.allclose(out, a.astype(np.float64) @ a, rtol=tolerance)


@pytest.mark.parametrize("target", ["sm_80", "cpu"])
@pytest.mark.parametrize("missing", ["before", "after"])
def test_the_checker_finds_a_missing_barrier(target, missing):
    @lw.kernel
    def racy(a, out, missing: lw.Const):
        tile, total = lw.shared((32, 32), lw.f16), block.matrix((32, 32), lw.f32)
        for _ in range(2):
            fill(tile, a)
            if missing != "before":
                block.sync()
            total = block.matmul(tile, tile, total)
            total = total - total.max()  # whose barriers are the library's own
            if missing != "after":
                block.sync()
        add_to(out, total)

    a, out = np.ones((32, 32), np.float16), np.zeros((32, 32), np.float32)
    findings = racy.check(target)[1, 128](a, out, missing).findings
    assert {finding.kind for finding in findings} == {"race"}
    assert "block.matmul(tile, tile, total)" in str(findings[0])


def test_a_tile_beyond_its_array_is_a_fault(device):
    @lw.kernel
    def stray(a, out, start):
        tile = lw.shared((32, 16), lw.f16)
        fill(tile, a)
        block.sync()
        add_to(out, block.matmul(tile[start : start + 16], tile[:16]))

    with pytest.raises(lw.LaunchError, match="tile"):
        stray.on(device)[1, 64](np.ones((32, 16), np.float16), np.zeros((16, 16), np.float32), 17)
        lw.synchronize(device)
    report = stray.check("sm_80")[1, 64](np.ones((32, 16), np.float16), np.zeros((16, 16)), 17)
    assert [finding.kind for finding in report.findings] == ["out_of_bounds"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("block.matmul(a, t)", "`a` must be a matrix or a tile in shared memory"),
        ("block.matmul(t, block.matrix((32, 8), lw.f16))", "`b` must be a tile"),
        ("block.matmul(t, t)", r"\(16, 32\) and \(16, 32\) do not multiply"),
        ("block.matmul(t[0], t.T)", "needs two axes"),
        ("block.matmul(t[: len(a)], t.T)", "known at compile time"),
        ("block.matmul(t, lw.shared((32, 8), lw.f32))", "f16 on the left and f32 on the right"),
        ("block.matmul(t.view(lw.i16), t.view(lw.i16).T)", "no matrix product of i16"),
        ("block.matmul(t, t.T, block.matrix((16, 16), lw.f16))", "accumulates in f32"),
        ("block.matmul(t, t.T, block.matrix((16, 8), lw.f32))", r"shape \(16, 16\), and `acc`"),
        ("block.matmul(t, t.T, precision='half')", "is no precision"),
        ("block.matmul(subgroup.matrix((4, 32), lw.f16), t.T)", "use `subgroup.matmul`"),
        ("block.matmul(t[subgroup.id() : subgroup.id() + 8], t.T)", "same across the block"),
        ("if subgroup.id(): block.matmul(t, t.T)", "must reach `matmul` together"),
        ("if block.thread_id(): subgroup.matmul(t, t.T)", "must reach `matmul` together"),
        ("block.matmul(t.reshape(512, 1), t.reshape(1, 512))", "too large for this block"),
    ],
)
def test_misuse_is_refused_at_the_users_line(body, message):
    kernel = make_kernel("a", f"t = lw.shared((16, 32), lw.f16)\n{body}")
    with pytest.raises(lw.CompileError, match=message) as caught:
        kernel.compile("sm_80", 128)(np.zeros((64, 16), np.float16))
    assert body in str(caught.value)


def test_matrices_stay_themselves_in_joined_lists(device):
    body = "m = block.matrix((1, 2), lw.f32)\nboth = [m] * 2 + [m]\nm += 1\n"
    body += "block.store(out, (0, 0), both[0] + both[2])"
    make_kernel("out", body).on(device)[1, 32](out := np.zeros((1, 2), np.float32))
    assert out.tolist() == [[2, 2]]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_mean_of_large_integers_does_not_wrap(device, dtype):
    body = "m = block.matrix((1, 16), a.dtype, lambda _, k: a[k])\n"
    body += "found = m.mean(), m.std(), a[:16].mean(), a[:16].std()\n"
    body += "if block.thread_id() == 0: out[:4] = found"
    a = (np.arange(16, 32) << 57).astype(dtype)
    make_kernel("a, out", body).on(device)[1, 32](a, out := np.zeros(4))
    np.testing.assert_allclose(out, [a.mean(), a.std()] * 2)
