"""Negating the lowest integer wraps, also where the result is widened or only compared."""

import numpy as np
import pytest
from support import make_kernel

pytestmark = [
    pytest.mark.parametrize(
        ("spelling", "negation"),
        [
            ("abs(x)", "-x"),
            ("-x if x < 0 else x", "x * -1"),
            ("max(x, 0 - x)", "~x + 1"),
            ("(x ^ x >> x.dtype.bits - 1) - (x >> x.dtype.bits - 1)", "~(x - 1)"),
        ],
    ),
    pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64]),
]


def comparing(spelling, negation):
    body = f"""
    i = block.thread_id()
    x = a[i]
    size = {spelling}
    out[0, i] = size < a[2]
    out[1, i] = size // a.dtype.min
    out[2, i] = lw.i64({negation}) < -5
    """
    return make_kernel("a, out", body)


def test_it_stays_negative(device, spelling, negation, dtype):
    lowest = np.iinfo(dtype).min
    a, out = np.array([lowest, lowest + 1, 5, -4], dtype), np.zeros((3, 4))
    comparing(spelling, negation).on(device)[1, 4](a, out)
    assert out.tolist() == [[1, 0, 0, 1], [1, -1, -1, -1], [1, 0, 0, 0]]


def test_the_ptx_avoids_the_instruction(ptxas, spelling, negation, dtype):
    compiled = comparing(spelling, negation).compile("sm_90", 4)(
        np.zeros(4, dtype), np.zeros((3, 4))
    )
    assert "abs.s" not in compiled.asm and "neg.s16" not in compiled.asm
    ptxas(compiled)
