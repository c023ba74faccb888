"""Matrices against NumPy: arithmetic, broadcasting and reductions, however they are spread."""

import random

import numpy as np
import pytest
from matrix_support import add_to, load
from support import make_kernel

import lanewise as lw
from lanewise import block, subgroup

CHECKED_TARGETS = ["sm_80", "sm_90", "gfx942", "gfx1100", "vulkan"]
SAME = "same across the block"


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
        ("t = block.thread_id(); block.matrix((1, 1), lw.i32, lambda r, c: t % 2)", SAME),
        ("block.matrix((9, 9), lw.f32, lambda r, c: a[block.thread_id()] if r == 8 else 0)", SAME),
        ("t = subgroup.id(); m.map(lambda x: x + t if x > 0 else x)", SAME),
        ("m.columns.map(lambda x: subgroup.id() if x == 7 else 0)", SAME),
        ("subgroup.matrix((4, 4), lw.i32, lambda r, c: block.thread_id())", "across the subgroup"),
        ("v = lw.local(8, lw.f32); v[0] = block.thread_id(); m + v", SAME),
        ("m + a[:8] * block.thread_id()", SAME),
        ("m.map(lambda x: subgroup.reduce(x))", "cannot use a collective"),
        ("block.matrix((4, 4), lw.f32, lambda r, c: m.sum())", "no effects|a collective"),
        ("seen = []; m.map(lambda x: (seen.append(x), x)[1])", "cannot be changed in place by"),
        ("block.matrix((10, 40), lw.f32) + 2 * a[:10, None] * a[:40]", "compute on a matrix"),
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


def test_a_fill_cannot_change_an_array_that_it_captures():
    body = "n = a[:1].copy()\ndef f(r, c):\n    n[0] += 1\n    return n[0]\n"
    kernel = make_kernel("a", body + "block.matrix((16, 8), lw.i32, f)")
    with pytest.raises(lw.CompileError, match="cannot be changed in place by a function"):
        kernel.compile("sm_80", 64)(np.zeros(1, np.int32))


def test_a_fill_may_change_its_own_arrays_and_read_uniform_ones(device):
    @lw.kernel
    def kernel(a, out):
        scales = lw.local(2, lw.f32)
        scales[0], scales[1] = 2, a[0, 1]

        def element(row, column):
            pair = np.zeros(2, lw.f32)
            pair[0] += a[row, column]
            return pair.sum() * scales[row % 2]

        block.store(out, (0, 0), block.matrix((4, 2), lw.f32, element) + scales)

    a, out = np.arange(2, 10, dtype=np.float32).reshape(4, 2), np.zeros((4, 2), np.float32)
    kernel.on(device)[1, 64](a, out)
    assert np.array_equal(out, a * [[2], [3], [2], [3]] + [2, 3])


@lw.kernel
def advance(source, state, out):
    old = block.matrix((16, 1), lw.f32, lambda row, _: source[row, 0])
    block.store(state, (0, 0), old + 1)
    block.store(out, (0, 0), block.matrix((16, 16), lw.f32) + old)


def test_every_holder_reads_an_element_before_it_is_overwritten(device):
    state, out = np.zeros((16, 1), np.float32), np.ones((16, 16), np.float32)
    advance.on(device)[1, 128](state, state, out)
    assert (state == 1).all() and not out.any()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("block.store(a, (0, 0), block.matrix(S, lw.f32, lambda r, c: a[c, r]))", lambda a: a.T),
        ("block.store(a, (0, 0), block.matrix(S, lw.f32, 1) + a[:20, :20])", lambda a: a + 1),
        (
            "t = block.load(b, (0, 0), S)\n"
            "block.store(a, (0, 0), block.matmul(t, t) + a[:20, :20])",
            lambda a: a @ a + a,
        ),
        (
            "if subgroup.id() == 1:\n"
            "    block.store(a, (0, 0), subgroup.matrix(S, lw.f32, lambda r, c: a[c, r]))",
            lambda a: a.T,
        ),
        (
            "m = block.matrix(S, lw.f32) + b[:20, :20]\n"
            "for _ in range(len(a) // 10):\n"
            "    block.store(a, (0, 0), m)\n"
            "    block.sync()\n"
            "    m = block.matrix(S, lw.f32, lambda r, c: a[c, r])",
            lambda a: a.T,
        ),
    ],
)
def test_storing_over_what_a_matrix_was_read_from_is_no_race(body, expected):
    before = np.random.default_rng(0).integers(-4, 5, (20, 20)).astype(np.float32)
    a, kernel = before.copy(), make_kernel("a, b", f"S = 20, 20\n{body}")
    assert kernel.check("sm_90")[1, 64](a, before).findings == []
    assert np.array_equal(a, expected(before))


def test_only_a_launch_that_overwrites_its_input_has_a_barrier():
    source, state, out = (np.zeros((16, n), np.float32) for n in (1, 1, 16))
    assert "bar" not in advance.compile("sm_80", 128)(source, state, out).asm
    assert "bar" in advance.compile("sm_80", 128)(state, state, out).asm


def test_a_cast_to_its_own_dtype_is_an_alias_as_in_numpy(device):
    @lw.kernel
    def kernel(out):
        m = block.matrix((1, 2), lw.f32)
        alias, wider, copy = np.float32(m), np.int32(m), m.astype(np.float32)
        alias += 1
        wider += 2
        copy += 4
        block.store(out, (0, 0), m)

    out = np.zeros((1, 2), np.float32)
    kernel.on(device)[1, 64](out)
    assert (out == 1).all()


def test_inline_ptx_in_a_map_is_as_uniform_as_its_operands():
    def mapping(other):
        added = f'lw.ptx("add.f32 %0, %1, %2;", x, lw.f32({other}), result=lw.f32)'
        body = f"block.store(a, (0, 0), block.matrix((16, 8), lw.f32).map(lambda x: {added}))"
        return make_kernel("a", body).compile("sm_80", 32)(np.zeros((16, 8), np.float32))

    assert "add.f32" in mapping("block.id()").asm
    with pytest.raises(lw.CompileError, match=SAME):
        mapping("block.thread_id()")
