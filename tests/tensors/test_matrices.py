"""Matrices against NumPy: arithmetic, broadcasting and reductions, however they are spread."""

import random

import numpy as np
import pytest
from matrix_support import add_to, load
from support import make_kernel

import lanewise as lw
from lanewise import block, subgroup

CHECKED_TARGETS = ["sm_80", "sm_90", "gfx942", "gfx1100", "vulkan"]


def formulas(m, rows, columns):
    """Each of these runs both in a kernel and in NumPy."""
    return (
        m * 2 + rows - columns,
        np.where(columns < rows, np.maximum(m, 1), -abs(m)),
        m - m.max(axis=1, keepdims=True) + np.min(m, axis=0, keepdims=True),
        m.sum(axis=0, keepdims=True) * columns + m.sum(axis=1, keepdims=True),
        m.sum() + np.max(m) * rows + (m > 8).any() + (m > -9).all() * columns,
        m.argmax(axis=1, keepdims=True) + 100 * m.argmin(axis=0, keepdims=True) + m.argmax(),
        4 // (m.astype(np.int32) | 1) + np.count_nonzero(m, axis=1, keepdims=True),
    )


in_kernel = lw.func(formulas)


@lw.kernel
def all_formulas(shape: lw.Const, a, out):
    m = load(a, shape)
    results = in_kernel(m, m.rows, m.columns)
    for k in lw.static(range(len(results))):
        add_to(out[k], results[k])


def random_case(seed, lanes):
    chance = random.Random(seed)
    shape = chance.choice([1, 3, 16, 21, 33]), chance.choice([1, 2, 8, 13, 24])
    a = np.random.default_rng(seed).integers(-9, 10, shape).astype(np.float32)
    expected = np.stack(formulas(a, *np.ogrid[: shape[0], : shape[1]]))
    threads = max(lanes, 32) * chance.choice([2, 3, 4])
    return threads, (shape, a, np.zeros(expected.shape, np.float32)), expected


@pytest.mark.parametrize("seed", range(2))
def test_formulas_agree_with_numpy(any_width_device, seed):
    lanes = any_width_device.subgroup_size
    threads, arguments, expected = random_case(seed + lanes, lanes)
    all_formulas.on(any_width_device)[1, threads](*arguments)
    assert np.array_equal(arguments[-1], expected)


@pytest.mark.parametrize("seed", range(10))
def test_formulas_agree_with_numpy_in_every_targets_spread(seed):
    threads, arguments, expected = random_case(seed, 64)
    report = all_formulas.check(CHECKED_TARGETS[seed % 5])[1, threads](*arguments)
    assert report.findings == []
    assert np.array_equal(arguments[-1], expected)


def test_softmax_and_moments(device):
    @lw.kernel
    def statistics(a, bias, out):
        m = load(a, (20, 12)) + bias
        weights = np.exp(m - m.max(axis=1, keepdims=True))
        add_to(out[0], weights / weights.sum(axis=1, keepdims=True))
        add_to(out[1], (m - m.mean()) / m.std(axis=0, keepdims=True))
        add_to(out[2], m.map(lambda x, row: lw.math.tanh(x) if row % 2 else x, m.rows))

    rng = np.random.default_rng(0)
    a, bias = rng.normal(size=(20, 12)).astype(np.float32), np.float32(rng.normal(size=12))
    out, m = np.zeros((3, 20, 12), np.float32), a + bias
    statistics.on(device)[1, 128](a, bias, out)
    assert np.allclose(out[0], np.exp(m) / np.exp(m).sum(axis=1, keepdims=True), atol=1e-6)
    assert np.allclose(out[1], (m - m.mean()) / m.std(axis=0), atol=1e-5)
    assert np.allclose(out[2], np.where(np.arange(20)[:, None] % 2, np.tanh(m), m), atol=1e-6)


def test_a_maximum_keeps_a_nan(device):
    @lw.kernel
    def largest(a, out):
        add_to(out, load(a, (4, 40)).max(axis=1, keepdims=True))

    a, out = np.arange(160, dtype=np.float32).reshape(4, 40), np.zeros((4, 1), np.float32)
    a[2, 7] = np.nan
    largest.on(device)[1, 64](a, out)
    assert np.array_equal(out[:, 0], [39, 79, np.nan, 159], equal_nan=True)


@pytest.mark.parametrize("target", ["sm_80", "cpu"])
def test_loops_carry_matrices_and_aliases_see_updates(target):
    @lw.kernel
    def accumulate(a, out):
        total, highest = block.matrix((16, 64), lw.f32), block.matrix((1, 64), lw.f32, -np.inf)
        alias, copy = total, total.copy()
        steps = total.columns
        for k in range(len(a)):
            total += load(a[k], (16, 64))
            steps = steps + block.matrix((1, 64), lw.i32, 1)
            highest = np.maximum(highest, total.max(axis=0, keepdims=True))
        add_to(out, alias + copy + highest + steps - copy.sum(dtype=lw.i8))

    a = np.random.default_rng(0).integers(-9, 9, (3, 16, 64)).astype(np.float32)
    out = np.zeros((16, 64), np.float32)
    assert accumulate.check(target)[1, 128](a, out).findings == []
    assert np.array_equal(out, a.sum(axis=0) + a.cumsum(axis=0).max(axis=(0, 1)) + np.arange(3, 67))


def test_each_subgroup_has_a_matrix_of_its_own(any_width_device):
    @lw.kernel
    def centre(a, out):
        own = subgroup.id()
        if own != 1:
            m = subgroup.matrix((5, 9), lw.f32, lambda row, column: a[own, row, column])
            add_to(out[own], m - m.min(axis=0, keepdims=True) + m.sum() * own)

    a = np.random.default_rng(0).integers(-9, 9, (3, 5, 9)).astype(np.float32)
    out = np.zeros_like(a)
    centre.on(any_width_device)[1, 3 * any_width_device.subgroup_size](a, out)
    expected = [x - x.min(axis=0) + x.sum() * k for k, x in enumerate(a)]
    assert np.array_equal(out[::2], expected[::2]) and not out[1].any()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("block.matrix((512, 512), lw.f32)", r"too large(.|\n)*such as \(128, 128\)"),
        ("block.matrix((1 << 30, 1 << 30), lw.f32)", "too large"),
        ("block.matrix(16, lw.f32)", "two axes"),
        ("block.matrix((16, 8), lw.c64)", "one real number"),
        ("block.matrix((16, 8), lw.f32, a)", "cannot be filled"),
        ("block.matrix((16, 8), lw.f32, block.thread_id())", "same across the block"),
        ("m * a[block.thread_id()]", "same across the block"),
        ("if subgroup.id(): m = m * 2", "every thread of a block must reach"),
        ("m + block.matrix((8, 16), lw.f32)", "do not broadcast"),
        ("m + subgroup.matrix((16, 8), lw.f32)", "cannot be combined"),
        ("m.sum(axis=1)", "keepdims=True"),
        ("m[0, 0]", "cannot be indexed"),
        ("a[:8] = m", "cannot stand for an ordinary array"),
        ("m.T", "no attribute `T`"),
        ("if m > 0: pass", "no truth value"),
        ("m @ m", "block.matmul"),
        ("block.reduce(m)", "no operand for this function"),
        ("m.map(lambda x: lw.atomic.add(a, 0, x))", "must have no effects"),
        ("[x for _, _, x in m.items()]", "only a `for` statement"),
        ("v = m.sum(axis=1, keepdims=True); v += m", "cannot update"),
    ],
)
def test_misuse_is_refused_at_the_users_line(body, message):
    kernel = make_kernel("a", f"m = block.matrix((16, 8), lw.f32)\n{body}")
    with pytest.raises(lw.CompileError, match=message) as caught:
        kernel.compile("sm_80", 128)(np.zeros(128, np.float32))
    assert body in str(caught.value)


@pytest.mark.parametrize(
    "choice",
    [
        "m = m if k < 5 else other",
        "if k < 5:\n    m = other",
        "m, _ = ((m, 1), (other, 2))[k % 2]",
        "for _ in range(k):\n    m, other = other, m",
        "while k > 0:\n    m, other, k = other, m, k - 1",
        "def pick():\n    if k < 5:\n        return other\n    return m\nm = pick()",
    ],
)
def test_all_threads_must_choose_the_same_matrix(choice):
    def choosing(k):
        made = "m, other = block.matrix((4, 8), lw.f32, 1), block.matrix((4, 8), lw.f32, 2)"
        return make_kernel("out, n", f"{made}\nk = {k}\n{choice}\nout[0] = m.max()")

    out, plain = np.zeros(1, np.float32), {"m": 1, "other": 2, "k": 3}
    exec(choice, plain)
    choosing("n").on(lw.device("cpu"))[1, 64](out, 3)
    assert out[0] == plain["m"]
    with pytest.raises(lw.CompileError, match=r"chooses between matrices|may diverge"):
        choosing("block.thread_id()").compile("sm_80", 64)(out, 3)


def test_a_partial_subgroup_is_refused():
    kernel = make_kernel("", "block.matrix((16, 8), lw.f32)")
    with pytest.raises(lw.CompileError, match="launch 64 threads"):
        kernel.compile("sm_80", 40)()
