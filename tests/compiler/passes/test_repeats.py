"""A repeated load is made once, unless memory may have changed in between."""

import numpy as np
import pytest
from support import lowered_ir, make_kernel

START = "i = block.thread_id()\nbefore = a[i]\n"

# Each adds 1 to every element of `a`, of which `alias` is another name.
CHANGES = {
    "a store": "a[i] = before + 1",
    "a store by another name": "alias[i] = before + 1",
    "an atomic": "atomic.add(a, i, 1)",
    "a store in a branch": "if i < 99 + before:\n a[i] = before + 1",
    "a store in a loop": "for k in range(before, before + 1):\n a[i] = k + 1",
    "another thread": "block.sync()\na[63 - i] += 1\nblock.sync()",
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_load_sees_a_change(device, name):
    a, out = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    kernel = make_kernel("a, alias, out", f"{START}{CHANGES[name]}\nout[i] = a[i] - before")
    kernel.on(device)[1, 64](a, a, out)
    assert (out == 1).all()


def test_a_load_in_a_loop_sees_the_last_iterations_store(device):
    a = np.arange(64, dtype=np.int32)
    make_kernel("a", START + "for k in range(before):\n a[i] = a[i] + 2").on(device)[1, 64](a)
    np.testing.assert_array_equal(a, 3 * np.arange(64))


@pytest.mark.parametrize(
    ("body", "loads"),
    [
        ("out[i] = before * a[i]", 1),
        ("out[i] = a[a[i]] + a[before]", 2),
        ("if before > 0:\n out[i] = a[i]", 1),
        ("x = a[0] if before > 0 else 1\nout[i] = x + a[0]", 3),
    ],
)
def test_a_visible_load_is_reused(body, loads):
    arrays = np.zeros(64, np.int32), np.zeros(64, np.int32)
    compiled = make_kernel("a, out", START + body).compile("cpu", 64)(*arrays)
    assert lowered_ir(compiled).count("= load") == loads
