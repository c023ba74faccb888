"""Negating the lowest integer wraps, also where the result is widened or only compared."""

import numpy as np
import pytest
from support import make_kernel

pytestmark = [
    pytest.mark.parametrize("spelling", ["abs(x)", "-x if x < 0 else x", "max(x, -x)"]),
    pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64]),
]


def comparing(spelling):
    body = f"""
    i = block.thread_id()
    x = a[i]
    size = {spelling}
    out[0, i] = size < a[2]
    out[1, i] = size // a.dtype.min
    out[2, i] = lw.i64(-x) < -5
    """
    return make_kernel("a, out", body)


def test_it_stays_negative(device, spelling, dtype):
    lowest = np.iinfo(dtype).min
    a, out = np.array([lowest, lowest + 1, 5, -4], dtype), np.zeros((3, 4))
    comparing(spelling).on(device)[1, 4](a, out)
    assert out.tolist() == [[1, 0, 0, 1], [1, -1, -1, -1], [1, 0, 0, 0]]


def test_the_ptx_avoids_the_instruction(ptxas, spelling, dtype):
    compiled = comparing(spelling).compile("sm_90", 4)(np.zeros(4, dtype), np.zeros((3, 4)))
    assert "abs.s" not in compiled.asm and "neg.s16" not in compiled.asm
    ptxas(compiled)
