"""The lines that compute in f64, where no array suggests it."""

import numpy as np
import pytest
from support import make_kernel

from lanewise._checker import merge

BODY = """
t = block.thread_id()
unused = lw.f64(t) * 3
if t < 8:
    out[t] = lw.f64(a[t]) * 0.1 + 1
"""


def check(body, dtype):
    return make_kernel("a, out", body).check()[2, 32](np.ones(32, dtype), np.zeros(64, np.float32))


def test_a_line_is_a_cost_and_no_finding():
    report = check(BODY.replace("out[t]", "out[grid.thread_id()]"), np.float32)
    (cost,) = report.f64_arithmetic
    assert report.ok and cost.operations == 2 * 8 * 2
    assert [x.line for x in report.global_accesses] == [cost.line] * 2
    assert f":{cost.line}" in str(report).partition("Arithmetic in f64")[2]
    assert "`lw.f32(...)`" in str(report)
    assert [x.operations for x in merge(report, report).f64_arithmetic] == [64]


@pytest.mark.parametrize("call", ["math.sin(x)", "block.reduce(x)"])
def test_a_library_function_counts_at_the_users_line(call):
    report = check(f"x = lw.f64(a[0])\nout[grid.thread_id()] = {call}", np.float32)
    assert [x.line for x in report.f64_arithmetic] == [report.global_accesses[-1].line]


@pytest.mark.parametrize(("body", "dtype"), [(BODY, "f8"), (BODY.replace("f64", "f32"), "f4")])
def test_nothing_is_listed_with_an_f64_array_or_with_no_f64(body, dtype):
    report = check(body, dtype)
    assert not report.f64_arithmetic and "in f64" not in str(report)
