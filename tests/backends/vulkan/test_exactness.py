"""The routines that make up for Vulkan's loose arithmetic, against the host's IEEE arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from math_reference import sample, special_values, with_special_pairs
from support import evaluate, may_flush, random_bits

from lanewise import _dtypes
from lanewise._backends.vulkan.emitter import soft_float
from lanewise._compiler.ir import Builder, Const, Value, ops

FLOATS = [np.float32, np.float64]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def assert_same_bits(found, wanted, *operands):
    word = f"u{found.itemsize}"
    wrong = (found.view(word) != wanted.view(word)) & ~(np.isnan(found) & np.isnan(wanted))
    assert not wrong.any(), [x[wrong][:3].tolist() for x in (*operands, found, wanted)]


def pairs(dtype, count=100_000):
    """Also quotients and squares that are exact, or as close to a tie as they can be."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    x, y = sample(rng, dtype, count), rng.permutation(sample(rng, dtype, count))
    short = rng.integers(1, 2 ** (info.nmant // 2), count).astype(dtype)
    halfway = (1 + (rng.integers(0, 2**info.nmant, count) + np.longdouble(0.5)) * info.eps) * 2
    edges = 2 - rng.integers(0, 40, (2, count)).astype(dtype) * info.eps
    tiny = rng.integers(0, 99, count).astype(dtype) * info.smallest_subnormal
    tops = [
        x,
        short * short,
        (halfway * y).astype(dtype),
        (halfway**2).astype(dtype),
        edges[0],
        tiny,
    ]
    return with_special_pairs(
        np.concatenate(tops), np.concatenate([y, short, y, y, edges[1], short % 9])
    )


def triples(dtype, count=1500):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    x, y, z = (rng.permutation(sample(rng, dtype, count)) for _ in range(3))
    few_bits = (1 + 2.0 ** -rng.integers(1, info.nmant + 1, (3, count))).astype(dtype)
    scales = np.ldexp(rng.choice([-1, 1], count), rng.integers(-2 * info.nmant - 9, 60, count))
    groups = [
        (x, y, z),
        (x, y, -(x * y)),
        (x, y, np.nextafter(-(x * y), z)),
        (x, y, (x * y * scales).astype(dtype)),
        (few_bits[0], few_bits[1], (few_bits[2] * scales).astype(dtype)),
        (few_bits[0], 2 - few_bits[1], -few_bits[2].round()),
        (few_bits[0] * info.tiny, (few_bits[1] * scales).astype(dtype), z * info.tiny),
        [grid.ravel() for grid in np.meshgrid(*[special_values(dtype)[::2]] * 3)],
    ]
    return [np.concatenate(column) for column in zip(*groups, strict=True)]


def rational_fma(a, b, c):
    if not (np.isfinite(a) and np.isfinite(b) and a and b):
        return a * b + c
    if not np.isfinite(c):
        return c
    info, exact = np.finfo(a), Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    power = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    unit = Fraction(2) ** (max(power, info.minexp) - info.nmant)
    nearest = abs(round(exact / unit) * unit)
    return (-1 if exact < 0 else 1) * (float(nearest) if nearest <= float(info.max) else np.inf)


def fma(x, y, z):
    return np.array([*map(rational_fma, x, y, z)], x.dtype)


def on_a_sloppy_device(routine, error, *arrays):
    """Runs a routine in NumPy, with each hardware estimate off by `error` ulp."""
    builder = Builder()
    values = {Value(_dtypes.from_numpy(a.dtype)): a for a in arrays}
    answer = routine(*map(builder.term, values)).value
    for op in builder.region.ops:
        operands = [x.scalar if isinstance(x, Const) else values[x] for x in op.operands]
        result = ops.evaluate(op.kind, operands, op.attrs)
        if op.kind in (ops.FAST_DIV, ops.FAST_RSQRT):
            result = (result.view(np.int32) + error).view(np.float32)
        values[op.results[0]] = result
    return values[answer]


@pytest.mark.parametrize("error", [-3, 3])
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_worst_estimates_that_vulkan_allows_are_enough(dtype, error):
    x, y = pairs(dtype, 20_000)
    assert_same_bits(on_a_sloppy_device(soft_float.divide, error, x, y), x / y, x, y)
    assert_same_bits(on_a_sloppy_device(soft_float.sqrt, error, x), np.sqrt(x), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_division_and_roots_are_exact_even_for_subnormals(vulkan, dtype):
    x, y = pairs(dtype)
    assert_same_bits(evaluate(vulkan, "x / y", dtype, x=x, y=y), x / y, x, y)
    assert_same_bits(evaluate(vulkan, "lw.math.sqrt(x)", dtype, x=x), np.sqrt(x), x)


def test_every_f32_mantissa_has_the_right_root(vulkan):
    x = np.arange(127 << 23, 129 << 23, dtype=np.uint32).view(np.float32)
    assert_same_bits(evaluate(vulkan, "lw.math.sqrt(x)", np.float32, x=x), np.sqrt(x), x)


@pytest.mark.parametrize(
    ("dtype", "lacking"), [(np.float32, ""), (np.float32, "shaderFloat64"), (np.float64, "")]
)
def test_fma_where_the_device_rounds_twice(without, dtype, lacking):
    device, (x, y, z) = without(lacking), triples(dtype)
    wanted = fma(x, y, z)
    kept = ~may_flush(device, dtype, x, y, z, wanted)
    found = evaluate(device, "lw.math.fma(x, y, z)", dtype, x=x, y=y, z=z)
    assert_same_bits(found[kept], wanted[kept], x[kept], y[kept], z[kept])


@pytest.mark.parametrize("routine", [soft_float.fma, soft_float.fma_through_f64])
def test_fma_keeps_subnormals_where_the_device_does(routine):
    for dtype in FLOATS if routine is soft_float.fma else [np.float32]:
        operands = triples(dtype)
        assert_same_bits(on_a_sloppy_device(routine, 0, *operands), fma(*operands), *operands)


def test_f16_conversions_of_every_value_and_every_tie(vulkan):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = halves.astype(np.float32)
    assert_same_bits(evaluate(vulkan, "lw.f32(x)", np.float32, x=halves), singles, halves)
    ties = (singles + np.roll(singles, 1)) / 2
    others = random_bits(np.random.default_rng(2), np.float32, 50_000)
    x = np.concatenate([singles, ties, *(np.nextafter(ties, to) for to in (-9e9, 9e9)), others])
    x = np.append(x, np.float32([65519.996, 65520]))
    assert_same_bits(evaluate(vulkan, "lw.f16(x)", np.float16, x=x), x.astype(np.float16), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_min_and_max_order_subnormals(vulkan, dtype):
    x, y = (np.random.default_rng(3).integers(-9, 9, (2, 500)) + 0.75).astype(dtype) * 4
    x, y = (a * np.finfo(dtype).smallest_subnormal for a in (x, y))
    assert_same_bits(evaluate(vulkan, "min(x, y)", dtype, x=x, y=y), np.minimum(x, y), x, y)
    assert_same_bits(evaluate(vulkan, "max(x, y)", dtype, x=x, y=y), np.maximum(x, y), x, y)
