"""The f64 arithmetic that all threads would share is done once, on the host."""

import math
import struct

import numpy as np
import pytest
from backends.cuda.mock import Elsewhere
from support import make_kernel

import lanewise as lw

SHARED = [
    "1 - beta",
    "1 / math.sqrt(n)",
    "beta**n / (1 - beta)",
    "math.sin(1e6 * beta) + len(x) / 3",
    "math.log(beta) if beta > 0.5 else beta % 0.125",
    "1 / (n // (n - 7)) if n != 7 else -beta",
    "round(n * beta * 1e9) % 1000",
]


def scaling(expression):
    return make_kernel("x, beta, n", f"x[block.thread_id()] *= {expression}")


@pytest.mark.parametrize("expression", SHARED)
def test_a_kernel_on_f32_is_left_with_no_f64(expression):
    compiled = scaling(expression).compile("sm_90", 32)(np.ones(32, np.float32), 0.9, 7)
    assert "f64" not in compiled.asm


@pytest.mark.parametrize("expression", SHARED)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_launch_gets_its_own_values(device, expression, dtype):
    kernel = scaling(expression).on(device)
    for beta, n in ((0.9999999, 7), (0.3, 9), (0.75, 13)):
        x = np.ones(32, dtype)
        kernel[1, 32](x, beta, n)
        np.testing.assert_allclose(x, eval(expression), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.usefixtures("eager")
def test_the_native_launcher_runs_the_prologue(mock_cuda):
    kernel, x = scaling("1 / math.sqrt(beta)"), Elsewhere(1 << 40, (32,), (1,), lw.f32)
    betas = [0.5, 0.25, 0.125, 0.7, 0.9, 0.6]
    for beta in betas:
        kernel[1, 32](x, beta, 1)
    derived = [launch.slots[-1] for launch in mock_cuda.launches]
    assert derived == [struct.unpack("I", struct.pack("f", 1 / math.sqrt(x)))[0] for x in betas]
    assert mock_cuda.native_launches >= 3
