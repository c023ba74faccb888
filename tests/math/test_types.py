"""Result types, constant operands, and what is refused."""

import inspect
import math

import numpy as np
import pytest
from math_reference import assert_within, run, sample, special_values, ulp_errors, wide
from support import DTYPES, evaluate, make_kernel, may_flush

import lanewise as lw
from lanewise.math._python import SUBSTITUTES


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("f16", "f16", "f16"),
        ("f16", "bf16", "f32"),
        ("bf16", "i64", "f32"),
        ("bf16", "i8", "bf16"),
        ("f32", "f64", "f64"),
        ("u64", "i64", "f32"),
        ("bool", "u8", "f32"),
    ],
)
def test_promotion(device, first, second, result):
    x, y = np.ones(1, DTYPES[first]), np.zeros(1, DTYPES[second])
    assert evaluate(device, "lw.math.hypot(x, y, 0.0, 0)", DTYPES[result], x=x, y=y) == 1


def test_literals_and_plain_floats_keep_full_precision(device):
    kernel = make_kernel(
        "out, single, plain",
        """
        out[0] = lw.math.log(3)
        out[1] = out[1] * lw.math.rsqrt(plain)
        out[2] = math.sin(plain) + plain**1.5 % 0.3
        out[3] = lw.math.sin(1e22)
        out[4] = math.exp(lw.f32(1))
        assert lw.static((single[0] * math.exp(plain)).dtype == lw.f32)
        assert lw.static(math.atan2(single[0], plain).dtype == lw.f32)
        assert lw.static(lw.math.sqrt(16) == 4)
        """,
    )
    out = np.ones(5)
    kernel.on(device)[1, 1](out, np.ones(1, "f4"), 0.7)
    expected = [math.log(3), 0.7**-0.5, math.sin(0.7) + 0.7**1.5 % 0.3, math.sin(1e22)]
    assert out[:4] == pytest.approx(expected, rel=1e-15, abs=0)
    assert out[4] == np.float32(out[4]) == pytest.approx(math.e, rel=3e-7)


def raised_to(exponent):
    @lw.func
    def power(x):
        return x**exponent

    return power


@lw.func
def two_to_the(x):
    return 2**x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_exponents_and_bases(device, dtype):
    x = np.concatenate([sample(np.random.default_rng(0), dtype, 4000), special_values(dtype)])
    bounds = {n: max(n - 1, 0.5) if n >= 0 else -2 * n - 1 for n in range(-4, 9)}
    bounds |= {0.5: 0.5, -0.5: 1.5, 3.0: 2, 2.5: 1.5, 9: 1.5}
    functions = {exponent: raised_to(exponent) for exponent in bounds}
    found = run(device, dict.fromkeys([*functions.values(), two_to_the], (x,)))

    def check(values, exact, bound):
        lost = may_flush(device, dtype, exact, x)
        assert_within(np.where(lost, 0, ulp_errors(values, exact)), bound, x)

    with np.errstate(all="ignore"):
        for exponent, bound in bounds.items():
            exact = np.power(wide(x), wide(np.full(len(x), exponent)))
            check(found[functions[exponent]], exact, bound)
        check(found[two_to_the], np.exp2(wide(x)), 3)


def test_math_runs_on_wide_subgroups_under_divergence(any_width_device):
    x = np.geomspace(0.1, 1e30, 100).astype(np.float32)
    found = evaluate(any_width_device, "math.sin(x) if index % 3 else x % 7", np.float32, x=x)
    exact = np.where(np.arange(100) % 3, np.sin(wide(x)), wide(x) % 7)
    assert_within(ulp_errors(found, exact), 2, x)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("n[0] ** -1", "make the base a float"),
        ("math.exp(x)", "does not broadcast"),
        ("math.floor(x)", "expected a number"),
        ("math.nextafter(x[0], x)", "expected a number"),
        ("lw.math.sin((x[0], x[1]))", "expected a number, not a tuple"),
        ("lw.math.fast_exp('1')", "expected a number"),
        ("lw.math.popcount(x[0])", "an argument of `popcount` must be an integer"),
        ("math.gcd(n[0], 2.0)", "an argument of `gcd` must be an integer"),
        ("math.factorial(x[0])", "an argument of `factorial` must be an integer"),
        ("math.ldexp(x[0], x[1])", "the exponent must be an integer"),
        ("lw.math.mulhi(lw.u64(n[0]), n[1])", "no integer type holds both"),
        ("math.dist((x[0],), (1, 2))", "differ in length"),
        ("math.fsum(x[0])", "cannot be iterated over"),
        ("math.atan2(x[0])", "`atan2` cannot be called so"),
    ],
)
def test_errors_point_at_the_call(expression, message):
    kernel = make_kernel("x, n", f"x[0] = {expression}")
    with pytest.raises(lw.CompileError) as caught:
        kernel.compile("cpu", 1)(np.zeros(2, "f4"), np.zeros(2, "i4"))
    assert message in str(caught.value)
    assert expression in str(caught.value)


def test_all_of_pythons_math_is_covered():
    functions = {f for name, f in vars(math).items() if inspect.isbuiltin(f)}
    assert functions <= SUBSTITUTES.keys()


def test_public_names_are_documented():
    assert all(getattr(lw.math, name).__doc__ for name in lw.math.__all__)
    assert {name for name in vars(lw.math) if name[0] != "_"} == set(lw.math.__all__)
