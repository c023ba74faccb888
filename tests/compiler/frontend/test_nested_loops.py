"""An inner loop starts from its last plans, yet ends with the types that it would find afresh."""

import numpy as np
import pytest
from support import make_kernel

ARRAYS = {name: np.ones(2, name) for name in ("i4", "f2", "f4", "f8")}


def run(body):
    """The `result` that `body` leaves, where `n` is 2 and every array holds ones."""
    out = np.zeros(2)
    body += "\nout[0] = result"
    make_kernel(f"out, n, {', '.join(ARRAYS)}", body)[1, 1](out, 2, *ARRAYS.values())
    return out[0]


@pytest.mark.parametrize("loop", ["range(n)", "lw.static(range(2))"])
def test_a_sum_follows_an_outer_one_that_turns_out_to_be_fixed(loop):
    body = f"""
outer = 0.0
for i in {loop}:
    inner = 0.0
    for j in {loop}:
        inner += outer
    result = inner + 2.0**-30
    outer += f4[0]
    out[1] = result
result = out[1]"""
    assert run(body) == 2  # in f32, which drops the last term


@pytest.mark.parametrize("loop", ["range(n)", "lw.static(range(2))"])
def test_a_sum_widens_when_an_outer_counter_turns_out_to_be_a_python_integer(loop):
    body = f"""
i = result = 0
while i < n:
    i += 1
    inner = 0
    for j in {loop}:
        inner += i4[0] * 2**30 * i
    result = inner"""
    assert run(body) == 2**32


def test_each_pass_of_an_unrolled_loop_has_plans_of_its_own():
    body = """
result = 0.0
for i in range(n):
    for a in (f8, f4):
        inner = 0
        for j in range(n):
            inner += a[j]
        assert lw.static(inner.dtype == a.dtype)
        result += inner"""
    assert run(body) == 8


def test_a_variable_that_never_changes_is_a_literal_again_for_inner_loops():
    body = """
factor, result = 2, 0.0
for i in range(n):
    if False:
        factor = 3
    term, inner = f2[0] * factor, f2[0]
    for j in range(n):
        inner += term
    result += inner.dtype.bits"""
    assert run(body) == 2 * 16


def test_a_constant_may_be_needed_below_many_loops_that_change_other_numbers():
    lines = ["which, result = 1, i4[0] - 1", "for i in range(n):", " if False:", "  which = 0"]
    for level in range(1, 7):
        lines += [" " * level + line for line in (f"k{level} = 0", f"while k{level} < n:")]
        lines.append(" " * level + f" k{level} += 1")
    lines.append(" " * 7 + "result += (5, 7)[which]")
    assert run("\n".join(lines)) == 7 * 2**7
