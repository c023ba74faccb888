"""The CPU leaves out the index checks that others imply, and no more."""

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw

START = "i = grid.thread_id()\n"

STRAYS = {
    "a guard on another array": ("if i < len(long):\n a[i] = 1", "index 63 "),
    "a guard with no lower end": ("if i - 1 < len(a):\n a[i - 1] = 1", "index -1 "),
    "a guard that allows the size": ("if i <= len(a):\n a[i] = 1", "index 40 "),
    "one side of an `or`": ("if i < len(a) or i == 50:\n a[i] = 1", "index 50 "),
    "a choice of guards": ("if i < len(a) if i < 32 else i < 64:\n a[i] = 1", "index 63 "),
    "the other arm": ("if i < len(a):\n a[i] = 1\nelse:\n a[i] = 2", "index 40 "),
    "after a guard": ("if i < len(a):\n a[i] = 1\na[i] = 2", "index 63 "),
    "after a branch's check": ("if long[i] == 1:\n a[i] = 1\na[i] = 2", "index 63 "),
    "after a loop's check": ("for k in range(long[0]):\n a[i] = 1\na[i] = 2", "index 63 "),
    "after another array's check": ("a[i] = long[i]", "index 63 "),
    "the last active lane": ("if i % 8 == 0:\n a[i] = 1", "index 56 "),
    "the first active lane": ("if i % 8 == 3:\n a[i - 30] = 1", "index -27 "),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_index_is_caught(name):
    body, problem = STRAYS[name]
    memory = np.zeros(200, np.int32)
    with pytest.raises(lw.LaunchError, match=f"{problem}.* of `a`, which has size 40"):
        make_kernel("a, long", START + body).on("cpu")[1, 64](memory[80:120], np.zeros(64, int))
    assert not memory[:80].any() and not memory[120:].any()


def test_inactive_lanes_may_be_out_of_bounds(any_width_device):
    a = np.zeros(2, np.int32)
    kernel = make_kernel("a", START + "if i == 33 or i == 34:\n a[i - 33] = i")
    kernel.on(any_width_device)[1, 64](a)
    assert a.tolist() == [33, 34]
