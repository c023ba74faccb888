"""The C and CuTe that a solution prints, compiled and run against its offsets in Python."""

import os
import random
import shutil
import subprocess

import numpy as np
import pytest

from lanewise.banks import Access, solve
from lanewise.layout import Layout, Swizzle, XorMap, compose

LANES = range(32)
ROW = Access([(0, lane) for lane in LANES])
COLUMN = Access([(lane, 0) for lane in LANES])
DIAGONAL = Access([(lane, lane) for lane in LANES])
ANTIDIAGONAL = Access([(lane, 31 - lane) for lane in LANES])
NESTED = Layout(((2, 3), (3, 4)), ((1, 24), (2, 6)))


def random_map(rng, bits):
    columns = [1 << bit for bit in range(bits)]
    for _ in range(2 * bits):
        to, source = rng.sample(range(bits), 2)
        columns[to] ^= columns[source]
    return XorMap(columns)


@pytest.fixture(scope="module")
def solutions():
    rng = random.Random(0)
    given = [
        ((7,), "row_major"),
        ((256,), Swizzle(2, 3, -3)),
        ((6,), Layout((2, 3), (3, 1))),
        ((6, 12), NESTED),
        ((6, 12), compose(Swizzle(2, 1, 3), NESTED)),
        ((8, 64), compose(Swizzle(3, 0, 3), Layout((8, 64)))),
        ((5, 6), compose(Swizzle(2, 0, 3), Layout((5, 6), (8, 1)))),
        ((1, 4, 1), Swizzle(3, 3, 3)),
        ((3, 5, 8), random_map(rng, 6)),
        ((2, 4, 2, 4), random_map(rng, 6)),
        ((16, 4), random_map(rng, 8)),
    ]
    return [
        solve((32, 32), "f32", [ROW, COLUMN]),
        solve((64, 128), "u8", [ROW, COLUMN]),
        solve((32, 32), "f32", [ROW, COLUMN, DIAGONAL]),
        solve((32, 48), "f32", [ROW, COLUMN]),
        solve((32, 33), "f32", [ROW, COLUMN, DIAGONAL, ANTIDIAGONAL]),
        solve((2, 8, 96), "f16", [], used_by="wgmma"),
        *(solve(shape, "f32", [], layout=layout) for shape, layout in given),
    ]


def printed_offsets(solutions, preamble, command, source):
    """Compile a program that prints `offset_N(...)` over each tile, and run it."""
    lines = ["#include <stdio.h>", preamble, "int main(void) {"]
    for number, solution in enumerate(solutions):
        axes = [f"a{axis}" for axis in range(len(solution.shape))]
        for axis, extent in zip(axes, solution.shape, strict=True):
            lines.append(f"for (int {axis} = 0; {axis} < {extent}; {axis}++)")
        lines.append(f'printf("%d ", (int)offset_{number}({", ".join(axes)}));')
        lines.append('printf("\\n");')
    source.write_text("\n".join([*lines, "return 0; }"]))
    program = source.with_suffix(".exe")
    subprocess.run([*command, source, "-o", program], check=True)
    output = subprocess.check_output([program], text=True)
    return [list(map(int, line.split())) for line in output.splitlines()]


def python_offsets(solutions):
    return [[each.layout(at) for at in np.ndindex(each.shape)] for each in solutions]


def c_functions(solutions):
    return "\n".join(each.c_function(f"offset_{n}") for n, each in enumerate(solutions))


def test_offset_is_the_layout(solutions):
    by_offset = [[each.offset(at) for at in np.ndindex(each.shape)] for each in solutions]
    assert by_offset == python_offsets(solutions)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_gives_the_same_offsets_without_a_warning(solutions, tmp_path):
    preamble = "#define __host__ static\n#define __device__\n" + c_functions(solutions)
    command = ["cc", "-std=c99", "-Wparentheses", "-Werror"]
    printed = printed_offsets(solutions, preamble, command, tmp_path / "main.c")
    assert printed == python_offsets(solutions)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_gives_the_same_offsets(solutions, tmp_path):
    kernel = "\n__global__ void use(int *out) { out[offset_2(threadIdx.y, threadIdx.x)] = 1; }"
    command = ["nvcc", "--Werror", "all-warnings", "-Wno-deprecated-gpu-targets"]
    printed = printed_offsets(
        solutions, c_functions(solutions) + kernel, command, tmp_path / "m.cu"
    )
    assert printed == python_offsets(solutions)


@pytest.mark.skipif(
    not (shutil.which("nvcc") and os.environ.get("CUTLASS_INCLUDE")),
    reason="needs nvcc, and CUTLASS_INCLUDE set to CUTLASS's include folder",
)
def test_cute_gives_the_same_offsets(solutions, tmp_path):
    lines = ["#include <cute/tensor.hpp>", "using namespace cute;"]
    lines += [f"auto offset_{n} = {each.cute()};" for n, each in enumerate(solutions)]
    command = ["nvcc", "-std=c++17", "-I", os.environ["CUTLASS_INCLUDE"]]
    printed = printed_offsets(solutions, "\n".join(lines), command, tmp_path / "main.cu")
    assert printed == python_offsets(solutions)


def test_the_usual_swizzle_reads_as_it_is_usually_written(solutions):
    assert solutions[0].c_expression() == "(row * 32 + col) ^ row"
    assert solutions[0].c_expression("y + k", "x") == "((y + k) * 32 + x) ^ (y + k)"
    assert solutions[0].cute() == (
        "composition(Swizzle<5, 0, 5>{}, "
        "Layout<Shape<Int<32>, Int<32>>, Stride<Int<32>, Int<1>>>{})"
    )
