"""Random kernels over views and small arrays give what their own source does, run by NumPy."""

import functools
import os
from types import SimpleNamespace

import numpy as np
import pytest
from random_programs.array_programs import THREADS, generate
from support import load_module

import lanewise as lw

PROGRAMS = int(os.environ.get("LANEWISE_TEST_PROGRAMS", "24"))
DTYPES = ("f4", "i4", "f8", "i8")


def arguments(seed):
    rng, dtype = np.random.default_rng(seed), DTYPES[seed % len(DTYPES)]
    x, y = rng.integers(0, 10, (2, THREADS, 4, 8)).astype(dtype)
    # The sums of an integer array are i64, and so is a number that meets one.
    return x, y, np.zeros((THREADS, 12, 8), dtype), np.zeros(THREADS, f"{dtype[0]}8")


def by_numpy(seed):
    """Run the source as plain Python, thread after thread."""
    arrays, thread = arguments(seed), SimpleNamespace(number=0)
    plain = SimpleNamespace(
        func=lambda f: f, kernel=lambda f: f, static=lambda x: x, shared=np.zeros, zeros=np.zeros
    )
    scope = {"lw": plain, "block": SimpleNamespace(thread_id=lambda: thread.number)}
    exec("\n".join(x for x in generate(seed).splitlines() if "lanewise" not in x), scope)
    for thread.number in range(THREADS):
        scope["kernel"](*arrays)
    return arrays


@functools.cache
def compiled(seed):
    """The kernel, or None if it is refused for an alias that only a run could tell."""
    kernel = load_module(generate(seed), prelude="").kernel
    try:
        arrays = arguments(seed)
        return kernel, kernel.check("cpu")[1, THREADS](*arrays), arrays
    except lw.CompileError as error:
        if "may share its elements" not in str(error):
            raise
        return None


def assert_agree(seed, arrays):
    for ours, expected in zip(arrays, by_numpy(seed), strict=True):
        np.testing.assert_array_equal(ours, expected, err_msg=generate(seed))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_device_agrees(seed, any_pipeline_device):
    if made := compiled(seed):
        arrays = arguments(seed)
        made[0].on(any_pipeline_device)[1, THREADS](*arrays)
        assert_agree(seed, arrays)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_the_checker_agrees_and_finds_no_fault(seed):
    if made := compiled(seed):
        _, report, arrays = made
        assert not report.findings, str(report)
        assert_agree(seed, arrays)


def test_few_are_refused():
    refused = [seed for seed in range(PROGRAMS) if not compiled(seed)]
    assert len(refused) < 0.05 * PROGRAMS, refused
