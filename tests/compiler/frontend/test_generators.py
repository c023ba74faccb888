"""Generators are lazy in Python. A kernel gets the same result, or refuses."""

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import atomic, block


def test_any_and_all_stop_early(device):
    @lw.kernel
    def claim(slots, more, claimed):
        me = block.thread_id() + 1
        claimed[0, me - 1] = any(atomic.compare_exchange(slots, k, 0, me) == 0 for k in range(4))
        claimed[1, me - 1] = all(atomic.compare_exchange(more, k, 0, me) != 0 for k in range(4))

    for threads, taken in ((1, 1), (3, 3), (6, 4)):
        slots, more, claimed = np.zeros(4, "i4"), np.zeros(4, "i4"), np.zeros((2, threads), bool)
        claim.on(device)[1, threads](slots, more, claimed)
        assert np.count_nonzero(slots) == np.count_nonzero(more) == taken
        assert claimed.sum(axis=1).tolist() == [taken, threads - taken]


def test_an_early_stop_guards_later_reads():
    kernel = make_kernel("a", "a[0] = any(a[k] == 7 for k in range(100))")
    a = np.array([0, 7], np.int32)
    kernel[1, 1](a)
    assert a[0] == 1


def test_a_list_is_evaluated_whole(device):
    kernel = make_kernel("a", "a[4] = any([atomic.add(a, k, 1) == 0 for k in range(4)])")
    a = np.zeros(5, np.int32)
    kernel.on(device)[1, 1](a)
    assert a.tolist() == [1] * 5


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("g = (atomic.add(a, k, 1) for k in range(2))\na[2] = sum(g)", "has effects"),
        ("g = (a[k] for k in range(2))\na[0] = 5\na[2] = sum(g)", "memory is written before"),
        ("n = a[0]\ng = (n + k for k in range(2))\nn = a[1]\na[2] = sum(g)", "`n` changes before"),
        ("g = (a[k] for k in range(2))\nx = sum(g)\na[2] = x + sum(g)", "used up"),
        ("g = (k for k in range(2))\nfor j in range(a[0]):\n    a[2] += sum(g)", "first iteration"),
        ("z = zip((1, a[0]), (3, 4))\na[2] = len(tuple(z)) + len(tuple(z))", "used up"),
        ("z = zip((1, 2), (3, 4))\na[2] = len(tuple(z)) + len(tuple(z))", "used up"),
        ("z = enumerate((3, 4))\na[2] = len(tuple(z)) + len(tuple(z))", "used up"),
    ],
)
def test_a_generator_whose_laziness_would_show_is_refused(body, cause):
    with pytest.raises(lw.CompileError, match=f"(?s){cause}.*tuple"):
        make_kernel("a", body)[1, 1](np.ones(3, np.int32))
