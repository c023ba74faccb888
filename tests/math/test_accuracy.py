"""Every approximated function keeps its documented bound, special values included."""

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import mpmath
import numpy as np
import pytest
from math_reference import (
    WIDE,
    assert_identical,
    assert_within,
    run,
    sample,
    special_values,
    ulp_errors,
    wide,
    with_special_pairs,
)
from support import may_flush

import lanewise as lw

FLOATS = [np.float32, np.float64]
HALVES = [np.float16, ml_dtypes.bfloat16]
COUNT = 40_000


def by_mpmath(precise, host):
    """`host` decides the special and the extreme results, which mpmath spells differently."""

    def one(x):
        try:
            rough = host(x)
        except OverflowError:
            return math.copysign(math.inf, x if host is math.gamma else 1)
        except ValueError:
            pole = math.inf if host is math.lgamma else math.nan
            return math.copysign(math.inf, x) if x == 0 and host is math.gamma else pole
        if rough == 0 or not math.isfinite(rough) or (abs(x) > 1e9 and host is not math.lgamma):
            return rough
        with mpmath.workprec(80):
            fraction, exponent = mpmath.frexp(precise(x))
            return np.ldexp(WIDE(float(fraction)) + float(fraction - float(fraction)), exponent)

    return lambda xs: np.array([one(float(x)) for x in xs], WIDE)


def log_gamma(x):
    return mpmath.loggamma(x).real


class Case(NamedTuple):
    exact: Callable
    bound: float
    interval: tuple[float, float] = (-10, 10)
    cuda_bound: float | None = None  # for f32, where that takes a hardware instruction
    stride: int = 1  # a slow reference sees fewer points


UNARY = {
    "exp": Case(np.exp, 1, (-104, 89), cuda_bound=3),
    "exp2": Case(np.exp2, 1, (-151, 129), cuda_bound=3),
    "expm1": Case(np.expm1, 2, (-2, 2)),
    "log": Case(np.log, 1, (1, 2.5)),
    "log2": Case(np.log2, 1.5, (0.3, 1)),
    "log10": Case(np.log10, 1.5, (0.3, 3)),
    "log1p": Case(np.log1p, 2, (-1, 2)),
    "sqrt": Case(np.sqrt, 0.5, (0, 4)),
    "rsqrt": Case(lambda x: 1 / np.sqrt(x), 1.5, (0, 4), cuda_bound=2.5),
    "cbrt": Case(np.cbrt, 1),
    "sin": Case(np.sin, 2, (0, 1e5)),
    "cos": Case(np.cos, 2, (-2e9, 0)),
    "tan": Case(np.tan, 4, (-math.pi / 2, math.pi)),
    "asin": Case(np.arcsin, 3, (-1, 1)),
    "acos": Case(np.arccos, 2, (-1, 1)),
    "atan": Case(np.arctan, 2, (-3, 3)),
    "sinh": Case(np.sinh, 2.5, (-3, 89.5)),
    "cosh": Case(np.cosh, 2, (-710.5, 0)),
    "tanh": Case(np.tanh, 2, (-2, 2)),
    "asinh": Case(np.arcsinh, 2.5, (-3, 3)),
    "acosh": Case(np.arccosh, 3, (1, 3)),
    "atanh": Case(np.arctanh, 3, (-1, 1)),
    "erf": Case(by_mpmath(mpmath.erf, math.erf), 1.5, (-6, 1), stride=20),
    "erfc": Case(by_mpmath(mpmath.erfc, math.erfc), 3, (0, 27.3), stride=40),
    "gamma": Case(by_mpmath(mpmath.gamma, math.gamma), 4, (-40, 40), stride=20),
    "lgamma": Case(by_mpmath(log_gamma, math.lgamma), 4, (-10, 10), stride=20),
}
BINARY = {
    "atan2": Case(np.arctan2, 2.5),
    "hypot": Case(np.hypot, 1.5),
    "pow": Case(np.power, 1.5),
}
CASES = UNARY | BINARY


def function(name):
    return getattr(lw.math, name, None) or getattr(math, name)


@cache
def operands(name, dtype):
    rng = np.random.default_rng(list(name.encode()))
    if name in UNARY and dtype in HALVES:
        return (np.arange(1 << 16, dtype=np.uint16).view(dtype),)
    count = 1 << 16 if dtype in HALVES else COUNT
    x = sample(rng, dtype, count - len(special_values(dtype)) ** 2, *CASES[name].interval)
    y = rng.permutation(sample(rng, dtype, len(x)))
    if name == "pow":  # exponents that spread the results over the whole range
        info = ml_dtypes.finfo(dtype)
        with np.errstate(all="ignore"):
            logarithm = rng.uniform(info.minexp - info.nmant, info.maxexp, len(x))
            spread = logarithm / np.log2(abs(wide(x)))
            y[::2] = np.where(x < 0, np.rint(spread), spread).astype(float).astype(dtype)[::2]
    return with_special_pairs(x, y)[: 1 if name in UNARY else 2]


@cache
def results(device, dtype):
    return run(device, {function(name): operands(name, dtype) for name in CASES})


def errors_of(name, found, *xs, device=None):
    with np.errstate(all="ignore"):
        exact = CASES[name].exact(*map(wide, xs))
        errors = ulp_errors(found, exact)
        if name == "lgamma":  # it crosses zero between the poles, so the bound there is absolute
            errors = np.where(xs[0] < 0, ulp_errors(found, exact, floor=1), errors)
    return np.where(may_flush(device, found.dtype, exact, *xs), 0, errors) if device else errors


def check(device, name, dtype, bound):
    xs, found = operands(name, dtype), results(device, dtype)[function(name)]
    chosen = np.arange(len(found)) % CASES[name].stride == 0
    chosen[-len(special_values(dtype)) :] = True
    xs = [x[chosen] for x in xs]
    assert_within(errors_of(name, found[chosen], *xs, device=device), bound, *xs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CASES)
def test_error_bound(device, name, dtype):
    case = CASES[name]
    on_hardware = "fast_exp2" in device._target.operations and dtype is np.float32
    check(device, name, dtype, (on_hardware and case.cuda_bound) or case.bound)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.cuda_bound])
def test_the_cuda_form_with_ideal_instructions(name):
    (x,) = operands(name, np.float32)
    found = run("sm_90", {function(name): (x,)})[function(name)]
    assert_within(errors_of(name, found, x), CASES[name].cuda_bound, x)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", CASES)
def test_halves_round_the_f32_result(device, name, dtype):
    check(device, name, dtype, 0.5)


@lw.kernel
def fold(functions: lw.Const[tuple], constants: lw.Const[tuple], out):
    for row, (f, arity) in lw.static(enumerate(functions)):
        for column, x in lw.static(enumerate(constants)):
            out[row, column] = f(*(lw.f32(x),) * arity)


def test_constant_arguments_are_folded_within_the_bounds(device):
    x = np.array([-0.0, 1, -2.5, 1e30, math.nan], np.float32)
    out = np.zeros((len(CASES), len(x)), np.float32)
    functions = tuple((function(name), 1 + (name in BINARY)) for name in CASES)
    fold.on(device)[1, 1](functions, tuple(x.tolist()), out)
    for (name, case), found, (_, arity) in zip(CASES.items(), out, functions, strict=True):
        errors = errors_of(name, found, *[x] * arity)
        assert_within(errors, case.cuda_bound or case.bound, x, name=name)


@pytest.mark.parametrize("name", CASES)
def test_docs_state_the_bound_that_is_tested(name):
    case = CASES[name]
    guide = (Path(__file__).parents[2] / "docs/maths.md").read_text()
    assert re.search(rf"^\|[^|]*`(math\.)?{name}`[^|]*\| {case.bound}\b(?!\.)", guide, re.MULTILINE)
    if name in lw.math.__all__:
        promise = "correctly rounded" if case.bound == 0.5 else f"within {case.bound} ulp"
        hardware = f" ({case.cuda_bound} for f32 on CUDA)" if case.cuda_bound else ""
        assert promise + hardware in function(name).__doc__


@pytest.mark.parametrize("dtype", FLOATS)
def test_angles_next_to_multiples_of_half_pi(device, dtype):
    """Where reduction cancels most: at each exponent, a convergent of the continued fraction."""
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(info.maxexp + 200):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, before, best = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := int(1 / rest) * best + before) < 2 << info.nmant:
                rest, before, best = mpmath.frac(1 / rest), best, following
            angles.append(math.ldexp(best, exponent))
    x = np.array([*angles, *np.negative(angles)], dtype)
    assert np.abs(np.sin(2 * wide(x))).min() < info.eps / 10
    found = run(device, {function(name): (x,) for name in ("sin", "cos", "tan")})
    for name in ("sin", "cos", "tan"):
        assert_within(errors_of(name, found[function(name)], x), CASES[name].bound, x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_results_that_should_be_exact(device, dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = range(11 if dtype is np.float32 else 23)
    powers = [(b, n) for b in range(-12, 13) for n in range(24) if abs(b**n) < 2**info.nmant]
    factorials = range(1, 12 if dtype is np.float32 else 20)
    cases = {
        lw.math.exp2: [(n, 2.0**n) for n in twos],
        lw.math.log2: [(2.0**n, n) for n in twos],
        lw.math.log10: [(float(10**n), n) for n in tens],
        lw.math.cbrt: [(n**3, n) for n in range(-255, 256)],
        lw.math.pow: [(b, n, b**n) for b, n in powers],
        lw.math.hypot: [
            (m * m - n * n, 2 * m * n, m * m + n * n) for m in range(40) for n in (1, 2)
        ],
        lw.math.exp: [(0, 1)],
        lw.math.cos: [(0, 1)],
        lw.math.cosh: [(0, 1)],
        lw.math.erfc: [(0, 1), (-math.inf, 2)],
        lw.math.erf: [(math.inf, 1), (-30, -1)],
        lw.math.tanh: [(math.inf, 1), (-30, -1)],
        math.gamma: [(n, math.factorial(n - 1)) for n in factorials],
    }
    columns = {
        f: np.resize(np.array(rows, dtype), (len(twos) + 512, len(rows[0]))).T
        for f, rows in cases.items()
    }
    for f, found in run(device, {f: rows[:-1] for f, rows in columns.items()}).items():
        kept = ~may_flush(device, dtype, *columns[f])
        assert_identical(found[kept], columns[f][-1, kept], *columns[f][:-1, kept])
