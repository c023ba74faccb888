import numpy as np
import pytest

import lanewise as lw


@pytest.mark.parametrize("offset", [-1, 1])
def test_an_index_that_unrolls_to_a_stray_constant_is_still_checked(offset):
    @lw.kernel
    def kernel(out, offset: lw.Const):
        held = lw.local(2, lw.i32)
        for i in range(2):
            held[i + offset] = 7
        out[0] = held[0]

    with pytest.raises(lw.LaunchError, match="`held`"):
        kernel.on("cpu")[1, 1](np.zeros(1, np.int32), offset)
