"""Float functions with one right answer, against NumPy and Python."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from math_reference import (
    assert_identical,
    assert_within,
    run,
    sample,
    special_values,
    ulp_errors,
    wide,
    with_special_pairs,
)
from support import evaluate, make_kernel, may_flush

import lanewise as lw
from lanewise.math import _exact

FLOATS = [np.float32, np.float64]
ALL_FLOATS = [*FLOATS, np.float16, ml_dtypes.bfloat16]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def assert_identical_on(device, found, expected, *operands, **options):
    kept = ~may_flush(device, found.dtype, expected, *operands)
    assert_identical(found[kept], expected[kept], *(x[kept] for x in operands), **options)


def replace_tiny_divisors(device, y):
    """Those whose remainders can be subnormal, if the device may flush them."""
    y[may_flush(device, y.dtype, wide(y) * np.finfo(np.result_type(y, "f4")).eps)] = 1


def two_samples(dtype):
    rng = np.random.default_rng(0)
    x, y = sample(rng, dtype, 4000), sample(rng, dtype, 4000)
    y[:1000] = rng.permutation(y)[:1000]
    x[::7] = (y[::7] * (rng.integers(-20, 20, len(y[::7])) / 2)).astype(dtype)  # ties, or nearly
    return with_special_pairs(x, y)


@lw.func
def floordiv(x, y):
    return x // y


@lw.func
def mod(x, y):
    return x % y


@lw.func
def fma_onto_x(x, y):
    return lw.math.fma(x, y, x)


@lw.func
def fraction(x):
    return math.modf(x)[0]


@lw.func
def whole(x):
    return math.modf(x)[1]


@lw.func
def mantissa(x):
    return math.frexp(x)[0]


@lw.func
def exponent(x):
    return math.frexp(x)[1]


def ieee_remainder(x, y):
    valid = np.isfinite(x) & (y != 0)
    pairs = zip(x.astype(float), y.astype(float), valid, strict=True)
    return np.array([math.remainder(a, b) if ok else math.nan for a, b, ok in pairs])


def ulp(x):
    info = ml_dtypes.finfo(x.dtype)
    size = np.maximum(np.abs(x.astype(float)), float(info.tiny))
    return np.where(np.isfinite(x), np.ldexp(1.0, np.frexp(size)[1] - 1 - info.nmant), abs(x))


def in_f32_at_least(function):
    return lambda *xs: function(*(x.astype(np.result_type(x, "f4")) for x in xs)).astype(
        xs[0].dtype
    )


@pytest.mark.parametrize("dtype", ALL_FLOATS)
def test_against_numpy(device, dtype):
    unary = {
        lw.math.floor: np.floor,
        lw.math.ceil: np.ceil,
        lw.math.trunc: np.trunc,
        lw.math.rint: np.rint,
        lw.math.isnan: np.isnan,
        lw.math.isinf: np.isinf,
        lw.math.isfinite: np.isfinite,
        # `math` has these only since Python 3.15.
        _exact.isnormal: lambda x: np.isfinite(x) & (abs(x) >= ml_dtypes.finfo(x.dtype).tiny),
        _exact.issubnormal: lambda x: (x != 0) & (abs(x) < ml_dtypes.finfo(x.dtype).tiny),
        _exact.signbit: np.signbit,
        math.fabs: np.abs,
        math.ulp: ulp,
        fraction: lambda x: np.modf(wide(x))[0],
        whole: lambda x: np.modf(wide(x))[1],
        mantissa: lambda x: np.frexp(wide(x))[0],
        exponent: lambda x: np.where(np.isfinite(x), np.frexp(wide(x))[1], 0),
    }
    binary = {
        floordiv: in_f32_at_least(np.floor_divide),
        mod: in_f32_at_least(np.mod),
        math.fmod: in_f32_at_least(np.fmod),
        math.remainder: ieee_remainder,
        math.copysign: np.copysign,
        _exact.fmax: lambda x, y: np.where((x > y) | (y != y) | (x == y) & np.signbit(y), x, y),
        _exact.fmin: lambda x, y: np.where((x < y) | (y != y) | (x == y) & np.signbit(x), x, y),
        math.nextafter: lambda x, y: np.where(x == y, y, np.nextafter(x, y)),
    }
    x, y = two_samples(dtype)
    replace_tiny_divisors(device, y)
    y[np.isnan(y)] = math.nan  # a conversion need not keep the sign of a NaN
    jobs = dict.fromkeys(unary, (x,)) | dict.fromkeys(binary, (x, y))
    for function, found in run(device, jobs).items():
        expected = (unary | binary)[function](*jobs[function])
        assert_identical_on(device, found, expected, *jobs[function], name=function)


def test_the_checker_agrees_at_the_ends_of_the_range(device):
    x, y = two_samples(np.float64)
    replace_tiny_divisors(device, y)
    jobs = {lw.math.fma: (x, y, -(x * y)), fma_onto_x: (x, y), mod: (x, y)}
    checked = run("sm_90", jobs)
    for function, found in run(device, jobs).items():
        assert_identical_on(device, found, checked[function], *jobs[function], name=function)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(device, dtype):
    x, y = np.random.default_rng(1).normal(size=(2, 200)).astype(dtype)
    residues = [
        Fraction(float(a)) * Fraction(float(b)) - Fraction(float(a * b))
        for a, b in zip(x, y, strict=True)
    ]
    found = evaluate(device, "lw.math.fma(x, y, z)", dtype, x=x, y=y, z=-(x * y))
    assert found.tolist() == residues


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("integer", [np.int8, np.int64, np.uint64])
def test_ldexp(device, dtype, integer):
    rng = np.random.default_rng(2)
    x = np.concatenate([sample(rng, dtype, 4000), special_values(dtype)])
    reach, limits = np.finfo(dtype).maxexp * 5 // 2, np.iinfo(integer)
    n = rng.integers(max(-reach, limits.min), min(reach, limits.max), len(x), integer)
    n[::50], n[1::50] = limits.min, limits.max
    found = evaluate(device, "math.ldexp(x, n)", dtype, x=x, n=n)
    expected = np.ldexp(x, np.clip(n.astype(float), -9999, 9999).astype("i4"))
    assert_identical_on(device, found, expected, x, n)


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc"])
def test_pythons_rounding_gives_integers(device, name):
    x = np.array([-2.5, -1, -0.25, 0, 0.75, 3, 1e15 + 0.5, -(2.0**62)])
    found = evaluate(device, f"math.{name}(x)", np.int64, x=x)
    assert found.tolist() == [*map(getattr(math, name), x)]
    big = np.array([2**64 - 1, 2**53 + 1], np.uint64)
    assert (evaluate(device, f"math.{name}(x)", np.uint64, x=big) == big).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_angle_units_and_log_with_a_base(device, dtype):
    x, y = two_samples(dtype)
    found = run(device, {math.degrees: (x,), math.radians: (x,), math.log: (x, y)})
    for function, exact, bound, operands in (
        (math.degrees, np.degrees(wide(x)), 1.5, (x,)),
        (math.radians, np.radians(wide(x)), 1.5, (x,)),
        (math.log, np.log(wide(x)) / np.log(wide(y)), 4, (x, y)),
    ):
        lost = may_flush(device, dtype, exact, *operands)
        assert_within(np.where(lost, 0, ulp_errors(found[function], exact)), bound, *operands)


def test_isclose(device):
    x, y = two_samples(np.float64)
    y[:2000] = x[:2000] * (1 + np.random.default_rng(3).normal(size=2000) * 1e-9)
    kept = ~may_flush(device, np.float64, x, y, x - y)
    x, y = x[kept], y[kept]
    tolerances = np.abs(np.resize([0.0, 0.1, 5.0], len(x)))
    found = evaluate(device, "math.isclose(x, y)", bool, x=x, y=y)
    assert found.tolist() == [*map(math.isclose, x, y)]
    call = "math.isclose(x, y, rel_tol=0.25, abs_tol=t)"
    expected = [
        eval(call, {"math": math, "x": a, "y": b, "t": t})
        for a, b, t in zip(x, y, tolerances, strict=True)
    ]
    assert evaluate(device, call, bool, x=x, y=y, t=tolerances).tolist() == expected


def test_fsum_is_correctly_rounded(device):
    rng = np.random.default_rng(4)
    # Few bits at far-apart scales make for ties and cancellation.
    terms = rng.integers(-3, 4, (4000, 6)) * 2.0 ** rng.choice(
        [53, 52, 0, -1, -54, -107], (4000, 6)
    )
    terms[:500] = rng.normal(size=(500, 6))
    terms[0, 2], terms[1, 5] = -math.inf, math.nan
    kernel = make_kernel(
        "terms, out",
        """
        i = grid.thread_id()
        out[i] = math.fsum(terms[i, k] for k in lw.static(range(6)))
        """,
    )
    out = np.zeros(len(terms))
    kernel.on(device)[len(terms) // 32, 32](terms, out)
    assert_identical(out, np.array([*map(math.fsum, terms)]), *terms.T)


def test_functions_of_tuples(device):
    x, y = np.random.default_rng(5).normal(size=(2, 64))
    product = evaluate(device, "math.prod((x, y, 3), start=2)", float, x=x, y=y)
    assert (product == 2 * x * y * 3).all()
    distance = evaluate(device, "math.dist((x, 1, y), (y, x, 2))", float, x=x, y=y)
    exact = np.sqrt(wide(x - y) ** 2 + wide(1 - x) ** 2 + wide(y - 2) ** 2)
    assert_within(ulp_errors(distance, exact), 2, x, y)
    low, high = np.array([1], np.uint8), np.array([4], np.uint8)
    assert evaluate(device, "math.dist((x, 0), (y, 4))", np.float32, x=low, y=high) == 5


@pytest.mark.skipif(not hasattr(math, "fma"), reason="needs Python 3.13")
def test_newer_functions_of_math(device):
    x = np.arange(8.0)
    found = evaluate(device, "math.fma(x, x, math.sumprod((x, 2), (3, x)))", float, x=x)
    assert (found == x * x + 5 * x).all()
