"""Set LANEWISE_TEST_PROGRAMS to run more seeds than the usual."""

import os

import numpy as np
import pytest
from random_programs.generator import Generator
from support import evaluate

import lanewise as lw

SEEDS = range(int(os.environ.get("LANEWISE_TEST_PROGRAMS", 60)))
BLOCKS = [(64, 1), (32, 2), (8, 8), (48, 1), (5, 3), (24, 4), (96, 1)]
LANES = [32, 8, 4, 16, 64]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(device, seed):
    program = Generator(seed, BLOCKS[seed % len(BLOCKS)]).generate()
    if device.name == "cpu":
        device = lw.device("cpu", subgroup_size=LANES[seed % len(LANES)])
    arguments = program.arguments()
    program.kernel().on(device)[program.blocks, program.block](*arguments)
    for actual, wanted in zip(arguments, program.expected(), strict=False):
        np.testing.assert_array_equal(actual, wanted, err_msg=program.source)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("expression", ["a * b + c", "c - a * b", "a * b - c", "a * b - c * a"])
def test_multiply_add_is_within_rounding(device, dtype, expression):
    a, b, c = np.random.default_rng(0).uniform(-1, 1, (3, 256)).astype(dtype)
    actual = evaluate(device, expression, dtype, a=a, b=b, c=c)
    np.testing.assert_allclose(actual, eval(expression), rtol=0, atol=2 * np.finfo(dtype).eps)
