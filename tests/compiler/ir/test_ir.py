import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw
from lanewise._compiler.ir import (
    TRUE,
    Builder,
    Const,
    Function,
    Param,
    Region,
    Value,
    format_function,
    ops,
    verify,
)
from lanewise._core import back_ends


def example():
    n, builder = Param("n", lw.i32), Builder()
    body = Region([Value(lw.i32), Value(lw.i32)])
    with builder.inside(body):
        body.yields = [TRUE, builder.value(ops.ADD, *body.params)]
    zero, one = Const(lw.i32, 0), Const(lw.i32, 1)
    (total,) = builder.add_loop([zero, n, one], [zero], body)
    builder.effect(ops.PRINT, total, pieces=("", ""))
    return Function("example", back_ends.CPU, (1, 1, 1), (1, 1, 1), [n], builder.region)


def test_the_printer():
    verify(example())
    assert format_function(example()).splitlines() == [
        "kernel example(%n: i32) block=(1, 1, 1)",
        "  %0: i32 = loop 0, %n, 1, 0 counted=True",
        "    with %1: i32, %2: i32",
        "    %3: i32 = add %1, %2",
        "    yield True, %3",
        "  print %0 pieces=('', '')",
    ]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda loop, add, last: setattr(last, "operands", add.results), "not in scope"),
        (lambda loop, add, last: setattr(add, "operands", [TRUE, TRUE]), "type rule"),
        (lambda loop, add, last: setattr(add.results[0], "dtype", lw.f32), "result types"),
        (lambda loop, add, last: loop.regions[0].yields.pop(), "yield types"),
        (lambda loop, add, last: loop.regions[0].ops.append(add), "defined twice"),
    ],
)
def test_the_verifier_finds_broken_rules(damage, problem):
    function = example()
    damage(*function.body.walk())
    with pytest.raises(lw.CompileError, match=problem):
        verify(function)


def test_fma_rounds_once():
    a, b = np.random.default_rng(0).normal(size=(2, 500))
    c = -a * b * np.resize([1, 1 + 2**-30, 0.3], 500)
    exact = [
        float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c, strict=True)
    ]
    assert ops.evaluate(ops.FMA, [a, b, c], {}).tolist() == exact


def test_bit_counts_and_the_high_product():
    a, b = np.random.default_rng(1).integers(0, 2**64, (2, 64), np.uint64) >> np.arange(
        64, dtype="u8"
    )
    numbers = a.tolist()
    assert ops.evaluate(ops.CLZ, [a], {}).tolist() == [64 - x.bit_length() for x in numbers]
    assert ops.evaluate(ops.CTZ, [a], {}).tolist() == [
        ((x & -x) or 2**64).bit_length() - 1 for x in numbers
    ]
    products = [x * y >> 64 for x, y in zip(numbers, b.tolist(), strict=True)]
    assert ops.evaluate(ops.MULHI, [a, b], {}).tolist() == products


def test_layouts_and_banks_import_no_compiler():
    code = "import sys, lanewise.layout, lanewise.banks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [
        name for name in loaded if name.startswith(("llvmlite", "cuda", "lanewise._compiler.ir"))
    ]
