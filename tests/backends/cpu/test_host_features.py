"""CPU code avoids AVX-512, whose masked `vpternlog` LLVM can give the wrong truth table."""

import platform
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import evaluate, make_kernel, random_bits

from lanewise._jit import pipeline

MERGES = ["a & 0x80000000 | b & 0x7FFFFFFF", "b & 0x7FFFFFFF | a & 0x80000000"]


@pytest.mark.parametrize("otherwise", ["a", "b"])
@pytest.mark.parametrize("merge", MERGES)
def test_bits_merged_under_a_condition(any_width_device, merge, otherwise):
    rng = np.random.default_rng(0)
    a, b, c = (random_bits(rng, np.uint32, 256) for _ in range(3))
    expression = f"{merge} if c < 0x80000000 else {otherwise}"
    got = evaluate(any_width_device, expression, np.uint32, a=a, b=b, c=c)
    merged = a & 0x80000000 | b & 0x7FFFFFFF
    np.testing.assert_array_equal(
        got, np.where(c < 0x80000000, merged, {"a": a, "b": b}[otherwise])
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has AVX-512")
@pytest.mark.parametrize("flags", [{}, {"avx512f": True, "avx512vl": True}])
@pytest.mark.parametrize("cpu", ["skylake-avx512", "sapphirerapids", "znver4"])
def test_a_host_with_avx512_gets_avx2(monkeypatch, cpu, flags):
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(flags))
    monkeypatch.setattr(pipeline, "toolchain_for", pipeline.toolchain_for.__wrapped__)
    kernel = make_kernel(
        "x",
        f"i = block.thread_id()\na, b = x[0, i], x[1, i]\nx[0, i] = {MERGES[0]} if a < b else b",
    )
    asm = kernel.compile("cpu", 32)(np.zeros((2, 32), np.uint32)).asm
    assert "%ymm" in asm and not re.search(r"vpternlog|%zmm|%k\d", asm)
