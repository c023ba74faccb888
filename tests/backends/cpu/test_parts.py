"""Long code is cut into functions, which changes nothing but the time to compile it."""

import os

import numpy as np
import pytest
from compile_growth import branches
from random_programs.generator import Generator
from support import make_kernel

import lanewise as lw
from lanewise._backends.cpu.emitter import parts
from lanewise._jit import pipeline

SEEDS = range(int(os.environ.get("LANEWISE_TEST_PROGRAMS", 60)) // 6)


@pytest.fixture
def tiny_parts(monkeypatch):
    """Cuts short kernels as if they were long. The disk cache cannot tell, so it is turned off."""
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0")
    monkeypatch.setattr(parts, "MAX_WHOLE", 12)
    monkeypatch.setattr(parts, "PART_WEIGHT", 8)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_in_parts(tiny_parts, seed):
    program = Generator(seed, [(64, 1), (5, 3), (24, 4)][seed % 3]).generate()
    device = lw.device("cpu", subgroup_size=[8, 4, 32, 16][seed % 4])
    arguments = program.arguments()
    program.kernel().on(device)[program.blocks, program.block](*arguments)
    for actual, wanted in zip(arguments, program.expected(), strict=False):
        np.testing.assert_array_equal(actual, wanted, err_msg=program.source)


def test_a_fault_deep_in_a_part_stops_the_launch(tiny_parts, capsys):
    body = """
        i = block.thread_id()
        if a[i] == 0:
            for k in lw.static(range(8)):
                a[i + 10 * k] = 1
                print(k)
        print("finished")
    """
    with pytest.raises(lw.LaunchError, match=r"index 30 .* size 25"):
        make_kernel("a", body).on("cpu")[1, 1](np.zeros(25, np.int32))
    assert capsys.readouterr().out.split() == ["0", "1", "2"]


def test_a_kernel_that_is_long_enough_to_be_cut():
    count, device = 200, lw.device("cpu", subgroup_size=4)
    a = np.random.default_rng(0).integers(0, 2 * count, 1 + count, np.int32)
    x = int(a[0])
    for k in range(count):
        x ^= int(a[k + 1]) if x > k else 0
    branches.on(device)[1, 1](a, count)
    assert a[0] == x


def test_no_function_grows_with_the_kernel(monkeypatch):
    modules, generate = [], pipeline.generate
    monkeypatch.setattr(pipeline, "generate", lambda f: modules.append(generate(f)) or modules[-1])

    def longest_function(size):
        branches.compile("cpu", 64)(np.zeros(4096, np.int32), size)
        return max(text.count("\n") for text in modules[-1].text.split("\ndefine "))

    assert longest_function(500) < 1.1 * longest_function(200)


def test_a_long_chain_of_indices_is_not_recomputed_after_every_barrier():
    body = """
        i = block.thread_id()
        for k in lw.static(range(count)):
            i = (i * 5 + 1) % 8
            a[i] += block.thread_id() * k
            block.sync()
    """
    kernel, a = make_kernel("a, count: lw.Const", body), np.zeros(8, np.int64)
    short, long = (len(kernel.compile("cpu", 8)(a, n)._module.text) for n in (40, 160))
    assert long < 4.5 * short

    kernel.on(lw.device("cpu", subgroup_size=4))[1, 8](a, 20)
    i, expected = np.arange(8), np.zeros(8, np.int64)
    for k in range(20):
        i = (i * 5 + 1) % 8
        expected[i] += np.arange(8) * k
    np.testing.assert_array_equal(a, expected)
