"""The hardware approximations, and the precise functions that stand in for them."""

import math

import numpy as np
import pytest
from math_reference import assert_identical, assert_within, run, sample, ulp_errors, wide

import lanewise as lw


@lw.func
def div(x, y):
    return x / y


def relative(found, exact):
    return np.abs(found - exact) / np.abs(exact)


def check_error_bounds(device):
    rng = np.random.default_rng(0)

    def uniform(limit):
        return rng.uniform(-limit, limit, 20_000).astype(np.float32)

    positive = np.exp2(np.where(uniform(1) < 0, uniform(2), uniform(125)))
    power, angle = uniform(87), np.where(uniform(1) < 0, uniform(math.tau), uniform(100 * math.pi))
    top, bottom = uniform(1000), np.exp2(uniform(60))
    jobs = {
        "exp2": (power,),
        "exp": (power,),
        "log2": (positive,),
        "log": (positive,),
        "sin": (angle,),
        "cos": (angle,),
        "tanh": (angle,),
        "rsqrt": (positive,),
        "div": (top, bottom),
    }
    results = run(device, {getattr(lw.math, f"fast_{name}"): xs for name, xs in jobs.items()})
    found = dict(zip(jobs, results.values(), strict=True))

    def logarithm(name, bits):
        exact = getattr(np, name)(wide(positive))
        size = np.where((positive > 0.5) & (positive < 2), 1, np.abs(exact))
        return np.abs(found[name] - exact) / size * 2.0**bits

    def circular(name):
        bound = np.where(np.abs(angle) <= math.tau, 2**-20.5, 2**-14.7)
        return np.abs(found[name] - getattr(np, name)(wide(angle))) / bound

    shares_of_the_bound = {
        "exp2": ulp_errors(found["exp2"], np.exp2(wide(power))) / 2.5,
        "exp": ulp_errors(found["exp"], np.exp(wide(power))) / (3 + 1.25 * np.abs(power)),
        "log2": logarithm("log2", 22),
        "log": logarithm("log", 21),
        "sin": circular("sin"),
        "cos": circular("cos"),
        "tanh": relative(found["tanh"], np.tanh(wide(angle))) * 2**11,
        "rsqrt": relative(found["rsqrt"], 1 / np.sqrt(wide(positive))) * 2**22.9,
        "div": ulp_errors(found["div"], wide(top) / wide(bottom)) / 2.5,
    }
    for name, shares in shares_of_the_bound.items():
        assert_within(shares, 1, *jobs[name], name=name)


def test_error_bounds(device):
    check_error_bounds(device)


def test_error_bounds_with_ideal_instructions():
    check_error_bounds("sm_90")


@pytest.mark.parametrize("name", ["exp", "log2", "div"])
def test_f64_stays_precise(device, name):
    rng = np.random.default_rng(1)
    xs = [sample(rng, np.float64, 400) for _ in range(1 + (name == "div"))]
    twins = getattr(lw.math, f"fast_{name}"), getattr(lw.math, name, div)
    assert_identical(*run(device, dict.fromkeys(twins, xs)).values(), *xs)
