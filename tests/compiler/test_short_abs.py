"""The absolute value of the lowest i16 wraps, also where it is compared and never stored."""

import numpy as np
import pytest
from support import make_kernel

SPELLINGS = ["abs(x)", "-x if x < 0 else x", "max(x, -x)"]


def comparing(spelling):
    return make_kernel("a, out", f"i = block.thread_id()\nx = a[i]\nout[i] = ({spelling}) < a[2]")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_stays_negative(device, spelling):
    a, out = np.array([-32768, -32767, 5, -4], np.int16), np.zeros(4, bool)
    comparing(spelling).on(device)[1, 4](a, out)
    assert out.tolist() == [True, False, False, True]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_ptx_avoids_the_instruction(ptxas, spelling):
    compiled = comparing(spelling).compile("sm_90", 4)(np.zeros(4, np.int16), np.zeros(4, bool))
    assert "abs.s16" not in compiled.asm
    ptxas(compiled)
