"""Set LANEWISE_TEST_PROGRAMS to run more seeds than the usual."""

import os
import re

import numpy as np
import pytest
from random_programs.mixed_numbers import MixedNumbers

import lanewise as lw

USUAL_PROGRAMS = 30
SEEDS = range(int(os.environ.get("LANEWISE_TEST_PROGRAMS", USUAL_PROGRAMS)))
# The generator knows no typing rule, so one program in some hundreds breaks one, as `u8 + -3` does.
RIGHT_REFUSALS = "does not fit in|no integer type holds both"

# Python rounds every step of a sum of halves, which a kernel keeps in f32.
BESIDE_PYTHON = {"double": 1e-10, "single": 2e-5, "half": 0.15}
# Unrolling may only change which products fuse with sums, and which roundings f32 is allowed.
BESIDE_TWIN = {"double": 1e-10, "single": 2e-6, "half": 2e-6}


def assert_agree(actual, wanted, tolerances, source, threads=slice(None)):
    for kind in actual:
        pair = actual[kind][:, threads], wanted[kind][:, threads]
        if kind in tolerances:
            close = tolerances[kind]
            np.testing.assert_allclose(*pair, close, close * (kind == "double"), err_msg=source)
        else:
            np.testing.assert_array_equal(*pair, err_msg=source)


@pytest.mark.parametrize("seed", SEEDS)
def test_numbers_are_pythons_whether_or_not_loops_are_unrolled(device, seed):
    program = MixedNumbers(seed)
    try:
        plain, unrolled = (program.run(device, static) for static in (False, True))
    except lw.CompileError as error:
        if seed < USUAL_PROGRAMS or not re.search(RIGHT_REFUSALS, str(error)):
            raise
        pytest.skip("the program is rightly refused")
    wanted, without_overflow = program.run_as_python()
    source = program.source(static=True)
    assert_agree(plain, wanted, BESIDE_PYTHON, source, without_overflow)
    assert_agree(unrolled, plain, BESIDE_TWIN, source)


def test_python_follows_most_threads_to_the_end():
    assert np.mean([MixedNumbers(seed).run_as_python()[1] for seed in range(USUAL_PROGRAMS)]) > 0.5
