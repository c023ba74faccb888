"""The fix that a finding or a refusal offers must be one that works."""

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise.testing import assert_clean

RETRY = """
while True:
    old = {read}
    if atomic.compare_exchange(a, 0, old, old + 1) == old:
        break
"""


@pytest.mark.parametrize("launch", [(1, 32), (1, 64), (2, 32)])
def test_a_plain_load_that_races_a_compare_and_exchange(launch):
    report = make_kernel("a", RETRY.format(read="a[0]")).check()[launch](np.zeros(1, np.int32))
    fixes = [finding.message.partition("Fix:")[2] for finding in report.findings]
    assert fixes and all("`lw.atomic.load`" in fix and "sync" not in fix for fix in fixes)
    mended = make_kernel("a", RETRY.format(read="atomic.load(a, 0)"))
    assert_clean(mended.check()[launch](np.zeros(1, np.int32)))


def test_a_plain_store_that_races_an_atomic():
    kernel = make_kernel("a", "if block.thread_id() == 40: a[0] = 0\natomic.add(a, 0, 1)")
    (finding,) = kernel.check()[1, 64](np.zeros(1, np.int32)).findings
    assert "`lw.atomic.store`" in finding.message and "`block.sync()`" in finding.message


@pytest.mark.parametrize(
    "stages", ["lw.static((1, 2, 4, 8, 16))", "(1, 2, 4, 8, 16)", "range(1, 32)"]
)
@pytest.mark.parametrize("leave", ["break", "return"])
def test_a_break_on_a_butterflys_result_blames_the_shuffle(stages, leave):
    body = f"""
    x = a[block.thread_id()]
    for it in range(100):
        x = subgroup.shuffle_up(x, 1) * 0.5
        error = x * x
        for mask in {stages}:
            error += subgroup.shuffle_xor(error, mask)
        if error < 1e-6:
            {leave}
    a[block.thread_id()] = x
    """
    with pytest.raises(lw.CompileError) as caught:
        make_kernel("a", body)[1, 32](np.ones(32, np.float32))
    where, why = str(caught.value).split("part ways here:")[1].split("because this differs")
    assert "if error < 1e-6" in where and "range(100)" not in str(caught.value)
    assert "shuffle_xor(error, mask)" in why and "`subgroup.reduce`" in why


@pytest.mark.parametrize(
    "branch",
    [
        "if subgroup.broadcast(t, t % 2): a[t] = 1",
        "if subgroup.broadcast(t, a[t]) > 0: subgroup.sync()",
        "x = subgroup.broadcast(t, t % 2) + 1\nfor k in range(x): a[t] += 1",
        "x = 0\nwhile x < 5: x += subgroup.broadcast(t + 1, t % 2)\na[t] = x",
    ],
)
def test_a_branch_on_a_broadcast_from_differing_lanes_is_refused(device, branch):
    kernel = make_kernel("a", f"t = block.thread_id()\n{branch}")
    with pytest.raises(lw.CompileError, match=r"(?s)needs the same lane.*`subgroup.shuffle`"):
        kernel.on(device)[1, 64](np.zeros(64, np.int32))


@pytest.mark.parametrize("lane", ["1", "a[0]", "lw.assume_uniform(a[t])", "t // 64 + 1"])
def test_a_branch_on_a_broadcast_from_one_lane_is_uniform(device, lane):
    body = f"if subgroup.broadcast(t, {lane}) % 2:\n    out[t] = subgroup.reduce(1)"
    out = np.zeros(64, np.int32)
    kernel = make_kernel("a, out", f"t = block.thread_id()\n{body}")
    kernel.on(device)[1, 64](np.ones(64, np.int32), out)
    assert (out == device.subgroup_size).all()
