"""The checker and each device against plain Python. LANEWISE_TEST_PROGRAMS sets the seeds."""

import os

import numpy as np
import pytest
from random_programs.cooperative import CooperativeGenerator
from random_programs.generator import Generator

import lanewise as lw

SEEDS = range(int(os.environ.get("LANEWISE_TEST_PROGRAMS", 12)))
LANES = [32, 8, 4, 16, 64]


def assert_outputs(program, arguments, expected):
    for actual, wanted in zip(arguments, expected, strict=False):
        np.testing.assert_array_equal(actual, wanted, err_msg=program.source)


def run_checker(program, kernel, lanes):
    arguments = program.arguments()
    checked = kernel.check("sm_90" if lanes == 32 else "cpu", subgroup_size=lanes)
    for finding in checked[program.blocks, program.block](*arguments).findings:
        # The generator allows integers that wrap, and `/` by an integer that is zero.
        divides = "divides by zero" in finding.message and " / " in finding.message
        assert divides or "if that is meant" in finding.message, finding
    return arguments


@pytest.mark.parametrize("seed", SEEDS)
def test_independent_threads(seed):
    program = Generator(seed, [(64, 1), (8, 8), (5, 3), (24, 4)][seed % 4], blocks=3).generate()
    arguments = run_checker(program, program.kernel(), LANES[seed % len(LANES)])
    assert_outputs(program, arguments, program.expected())


@pytest.mark.parametrize("seed", SEEDS)
def test_cooperating_threads(seed, device):
    if device.name == "cpu":
        device = lw.device("cpu", subgroup_size=LANES[seed % len(LANES)])
    block = [(64, 1), (32, 2), (8, 8), (16, 8)][seed % 4]
    program = CooperativeGenerator(seed, block, device.subgroup_size).generate()
    kernel, expected = program.kernel(), program.expected()
    assert_outputs(program, run_checker(program, kernel, device.subgroup_size), expected)
    arguments = program.arguments()
    kernel.on(device)[program.blocks, program.block](*arguments)
    assert_outputs(program, arguments, expected)
