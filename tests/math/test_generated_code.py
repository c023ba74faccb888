"""Everything compiles for each kind of target, with no library behind it and at a known cost."""

import math
import operator
import re

import numpy as np
import pytest
from math_reference import apply_each
from support import DTYPES

import lanewise as lw
from lanewise.math._python import SUBSTITUTES

ON_INTEGERS = {
    "popcount",
    "clz",
    "ctz",
    "mulhi",
    "gcd",
    "lcm",
    "isqrt",
    "factorial",
    "perm",
    "comb",
}
ON_TUPLES = {"modf", "frexp", "ldexp", "prod", "sumprod", "fsum", "dist"}
BINARY = {"atan2", "hypot", "pow", "copysign", "fast_div", "fmod", "remainder", "nextafter"}
BINARY |= {"isclose", "fmax", "fmin", "mulhi", "gcd", "lcm", "perm", "comb"}
FUNCTIONS = {f.__name__: f for f in SUBSTITUTES if getattr(operator, f.__name__, None) is not f}
FUNCTIONS |= {name: getattr(lw.math, name) for name in lw.math.__all__}


@lw.func
def operators(x, y):
    return x // y + x % y + x**y


@lw.func
def tuples(x, y):
    parts = math.modf(math.ldexp(y, math.frexp(x)[1]))
    return math.prod(parts) + math.fsum((x, *parts)) + math.dist(parts, (x, y)) + math.floor(x)


def compiled(target, dtype, *functions):
    operands, out = np.zeros((len(functions), 3, 32), dtype), np.zeros((len(functions), 32), dtype)
    lanes = 4 if target == "cpu" else None
    return apply_each.compile(target, 32, subgroup_size=lanes)(functions, operands, out)


def everything(target, dtype):
    on_floats = "f" in dtype
    functions = [
        (f, 3 if name == "fma" else 1 + (name in BINARY))
        for name, f in FUNCTIONS.items()
        if name not in ON_TUPLES and (name not in ON_INTEGERS) == on_floats
    ]
    return compiled(target, DTYPES[dtype], *functions, (operators, 2), *[(tuples, 2)] * on_floats)


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_ptx_assembles_without_libdevice(ptxas, target, dtype):
    kernel = everything(target, dtype)
    assert not re.search(r"\bcall\b|\.extern|\.local", kernel.asm)
    assert "Used" in ptxas(kernel)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_the_cpu_needs_no_libm(dtype):
    names = "|".join([*FUNCTIONS, "round", "roundeven", "nearbyint", "fm(in|ax)\\w*"])
    assert not re.search(rf"[\s$]_?({names})f?(@\w+)?(,|$)", everything("cpu", dtype).asm, re.M)


def arithmetic(function, arity=1):
    """The float instructions in the PTX of one call."""
    asm = compiled("sm_90", np.float32, (function, arity)).asm
    return re.findall(r"^\s+([a-z0-9.]+\.f32)\s", asm, re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "instruction"),
    {
        "exp2": "ex2",
        "log2": "lg2",
        **{n: n for n in ("sin", "cos", "tanh", "rsqrt", "div")},
    }.items(),
)
def test_fast_functions_are_one_instruction(name, instruction):
    (only,) = arithmetic(getattr(lw.math, f"fast_{name}"), 1 + (name == "div"))
    assert only.startswith(f"{instruction}.approx")


@pytest.mark.parametrize(("name", "limit"), {"exp": 10, "log": 24, "tanh": 26, "erf": 34}.items())
def test_common_functions_are_short_and_straight(name, limit):
    assert len(arithmetic(FUNCTIONS[name])) <= limit
    branches = [compiled("sm_90", "f4", (f, 1)).asm.count("bra") for f in (FUNCTIONS[name], abs)]
    assert branches[0] == branches[1]
