"""`lw.random`, against published answers, plain Python and tests of fit."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from support import DTYPES, make_kernel

import lanewise as lw
from lanewise import grid

# The known answers for philox4x32 with 10 rounds in Random123's `kat_vectors`.
PUBLISHED = [  # the counter, the key and the result
    "00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1",
]
FLOATS = ["f16", "bf16", "f32", "f64"]
COUNT = 1 << 16


@lw.kernel
def draw(function: lw.Const, seed, first, second, out, shape: lw.Const):
    i = grid.thread_id()
    out[i] = function(seed, (first + i, second), shape, out.dtype)


def drawn(launcher, function, dtype, shape=(), count=COUNT, seed=7, first=0, second=0):
    out = np.zeros((count, *shape), DTYPES[dtype])
    launcher[-(-count // 64), min(count, 64)](function, seed, first, second, out, shape)
    return out


@pytest.mark.parametrize("row", PUBLISHED)
def test_the_published_answers(device, row):
    words = np.uint32([int(word, 16) for word in row.split()])
    first, second, seed = words[:6].view(np.uint64)
    for launcher in (draw.on(device), draw.check()):
        found = drawn(launcher, lw.random.bits, "u32", (4,), 1, seed, first, second)
        assert found[0].tolist() == words[6:].tolist()


@pytest.mark.parametrize("minus_one", ["-1", "2**64 - 1", "n", "lw.i8(n)", "lw.u64(n)"])
def test_only_an_integers_value_matters(device, minus_one):
    body = f"x = {minus_one}\nout[0], out[1] = lw.random.bits(x, (x, x)), lw.random.bits(0, n + 1)"
    make_kernel("out, n", body).on(device)[1, 1](out := np.zeros(2, np.uint32), -1)
    assert out.tolist() == [0x408F276D, 0x6627E8D5]


def test_shapes_and_dtypes_read_one_stream(device):
    def bits(*arguments, **options):
        return drawn(draw.on(device), lw.random.bits, *arguments, count=64, **options)

    stream = np.hstack([bits("u32", (4,), second=5 + (k << 32)) for k in range(3)])
    for dtype, shape in [("u32", (2, 5)), ("i8", (15,)), ("u16", ()), ("i64", (5,)), ("u64", ())]:
        wanted = stream.view(DTYPES[dtype])[:, : math.prod(shape)].reshape(64, *shape)
        np.testing.assert_array_equal(bits(dtype, shape, second=5), wanted)


def distance(sample, cdf):
    """Kolmogorov and Smirnov's statistic. It exceeds 1.95 once in a thousand true fits."""
    levels, n = np.array([*map(cdf, np.sort(sample.astype(float), axis=None))]), sample.size
    return (abs(levels - (np.arange(n) + 0.5) / n).max() + 0.5 / n) * math.sqrt(n)


@pytest.mark.parametrize(("dtype", "precision"), list(zip(FLOATS, (11, 8, 24, 53), strict=True)))
def test_uniform_floats_fit(device, dtype, precision):
    x = drawn(draw.on(device), lw.random.uniform, dtype, (3,)).astype(float)
    words = drawn(draw.on(device), lw.random.bits, f"u{dtype[-2:]}", (3,))
    assert (x * 2**precision == words >> (int(dtype[-2:]) - precision)).all()
    counts = np.bincount((x * 256).astype(int).ravel())
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert len(counts) == 256 and 185 < chi_square < 336  # the middle 99.9% for 255 degrees


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_normal_floats_fit_and_are_uncorrelated(device, dtype):
    x = drawn(draw.on(device), lw.random.normal, dtype, (3,))
    assert all(distance(column, NormalDist().cdf) < 1.95 for column in x.T)
    beyond = 2 * NormalDist().cdf(-3) * x.size
    assert abs((abs(x) > 3).sum() - beyond) < 4 * math.sqrt(beyond)
    other_seed = drawn(draw.on(device), lw.random.normal, dtype, (3,), seed=8)
    columns = np.hstack([x, np.roll(x, 1, axis=0), other_seed]).T
    for power in (1, 2):
        assert abs(np.corrcoef(columns**power) - np.eye(9)).max() < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_floats_have_the_same_bits_everywhere(device, dtype):
    on_device, checked = (
        drawn(launcher, lw.random.normal, dtype, (2,), 4096)
        for launcher in (draw.on(device), draw.check("cpu"))
    )
    assert on_device.tobytes() == checked.tobytes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("uniform(0.5, 0)", "a seed must be an integer"),
        ("uniform(2**64, 0)", "does not fit in 64 bits"),
        ("uniform(0, (1, 2, 3))", "an integer or a pair"),
        ("uniform(0, 0, len(a))", "`shape` must be known at compile time"),
        ("uniform(0, 0, (4, 0))", "from 1 to 256"),
        ("normal(0, 0, 10**9)", "from 1 to 256"),
        ("normal(0, 0, dtype=lw.i32)", "must be f16, bf16, f32 or f64"),
        ("bits(0, 0, dtype=lw.f32)", "gives integers"),
    ],
)
def test_errors(call, message):
    with pytest.raises(lw.CompileError, match=message):
        make_kernel("a", f"a[0] = lw.random.{call}").on("cpu")[1, 1](np.zeros(3))
