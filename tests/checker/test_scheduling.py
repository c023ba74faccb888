"""Waiting, and loops that never end."""

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import atomic, block, grid, subgroup
from lanewise.testing import assert_clean


@lw.kernel
def look_back(values, sums, totals, states):
    """A single-pass scan. A subgroup inspects the blocks before its own, nearest first."""
    ticket = block.broadcast(
        atomic.add(states, len(states) - 1, 1) if block.thread_id() == 0 else 0
    )
    i = ticket * block.size() + block.thread_id()
    within, total = block.inclusive_scan(values[i], total=True)
    before = 0
    if subgroup.id() == 0:
        if subgroup.elect():
            totals[0, ticket] = total
            atomic.store(states, ticket, 1, "release")
        for nearest in range(lw.i32(ticket) - 1, -1, -subgroup.group_size()):
            other, state = nearest - subgroup.invocation_id(), 0
            while other >= 0 and state == 0:
                state = atomic.load(states, other, "acquire")
            last = subgroup.reduce(other if state == 2 else -1, "max")
            before += subgroup.reduce(totals[state - 1, other] if other >= max(last, 0) else 0)
            if last >= 0:
                break
        if subgroup.elect():
            totals[1, ticket] = before + total
            atomic.store(states, ticket, 2, "release")
    sums[i] = within + block.broadcast(before)


def test_a_block_may_wait_for_earlier_ones():
    values = np.random.default_rng(0).integers(-9, 9, 40 * 64, np.int32)
    sums, totals, states = np.zeros_like(values), np.zeros((2, 40), "i4"), np.zeros(41, "i4")
    assert_clean(look_back.check()[40, 64](values, sums, totals, states))
    np.testing.assert_array_equal(sums, values.cumsum())


@lw.kernel
def relay(out):
    """Each subgroup waits for the one after it, against the order in which they would run."""
    turn, baton = lw.shared(1, lw.i32), lw.shared(1, lw.i32)
    mine = 0
    for lap in range(3):
        if block.thread_id() == 0:
            turn[0], baton[0] = subgroup.count() - 1, lap
        block.sync()
        if subgroup.elect():
            while atomic.load(turn, 0, "acquire") != subgroup.id():
                pass
            baton[0] = baton[0] * 10 + subgroup.id()
            mine += baton[0]
            atomic.store(turn, 0, subgroup.id() - 1, "release")
        block.sync()
    out[grid.thread_id()] = block.reduce(mine) + mine


def test_a_subgroup_may_wait_for_any_other():
    out = np.zeros((2, 4, 32), np.int32)
    assert_clean(relay.check()[2, 128](out.reshape(-1)))
    mine = np.zeros((4, 32), np.int32)
    mine[:, 0] = [sum(int(f"{lap}3210"[: 5 - group]) for lap in range(3)) for group in range(4)]
    np.testing.assert_array_equal(out, [mine + mine.sum()] * 2)


def test_a_wait_on_a_plain_flag_ends_and_is_a_race():
    kernel = make_kernel(
        "flags, out",
        """
        b = block.id()
        if b > 0 and subgroup.id() == 1:
            while flags[b - 1] == 0:
                pass
        block.sync()
        if block.thread_id() == 0:
            flags[b] = 1
        out[grid.thread_id()] = block.reduce(b)
        """,
    )
    flags, out = np.zeros(6, np.int32), np.zeros(6 * 64, np.int64)
    report = kernel.check()[6, 64](flags, out)
    assert {finding.kind for finding in report.findings} == {"race"}
    assert flags.all()
    np.testing.assert_array_equal(out, np.repeat(np.arange(6) * 64, 64))


def test_a_barrier_that_a_waiting_subgroup_skips_is_divergence():
    kernel = make_kernel(
        "flag",
        """
        if lw.assume_uniform(subgroup.id() == 0):
            while atomic.load(flag, 0) == 0:
                pass
        else:
            atomic.store(flag, 0, 1)
            block.sync()
        """,
    )
    report = kernel.check()[1, 64](np.zeros(1, np.int32))
    assert any("must reach `block.sync` together" in finding.message for finding in report.findings)


@pytest.mark.parametrize(
    "loop",
    [
        "while True: pass",
        "while True: a[block.thread_id()] = 1",
        "while atomic.load(a, block.id() + 1) == 0: pass",  # for a later block
        "while atomic.exchange(a, 0, 1) == 1: pass",  # for a lane of the same subgroup
    ],
)
def test_a_loop_that_changes_nothing_is_an_error_at_once(loop):
    kernel = make_kernel(
        "a", f"{loop}\natomic.store(a, block.id(), 0)" if "atomic" in loop else loop
    )
    with pytest.raises(lw.LaunchError, match="can never leave this loop") as caught:
        kernel.check()[2, 32](np.zeros(32, np.int32))
    assert loop in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "i = block.thread_id()\nwhile i != -1: i += 2\na[0] = i",
        "while block.id() == 2: a[block.thread_id()] += 1",
        "for i in range(1 << 62): a[block.thread_id()] = i",
        "while True:\n    for i in range(40): a[block.thread_id()] += i",
    ],
)
def test_the_step_limit_names_the_loop(body):
    with pytest.raises(lw.LaunchError, match=r"(?s)300 steps.*line \d+.*(while|for) .*max_steps"):
        make_kernel("a", body).check(max_steps=300)[4, 32](np.zeros(32, np.int64))


def test_the_error_includes_what_may_have_caused_it():
    kernel = make_kernel("a", "i = 0\nwhile a[i] != 7: i += 1")
    with pytest.raises(lw.LaunchError, match=r"(?s)does not end.*out_of_bounds.*`a\[4\]`"):
        kernel.check(max_steps=100)[1, 1](np.zeros(4, np.int32))


def test_loops_that_must_end_take_no_steps():
    kernel = make_kernel("a", "for i in range(20):\n    for j in range(20): a[0] += 1")
    a = np.zeros(1, np.int32)
    assert_clean(kernel.check(max_steps=30)[1, 1](a))
    assert a[0] == 400


def test_each_block_has_its_own_steps():
    kernel = make_kernel("a", "while a[block.id()] < 5: a[block.id()] += 1")
    a = np.zeros(50, np.int32)
    assert_clean(kernel.check(max_steps=30)[50, 1](a))
    assert (a == 5).all()


@pytest.mark.parametrize("limit", [0, -1, 2.5, None])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(lw.LaunchError, match="`max_steps` must be a positive int"):
        relay.check(max_steps=limit)


SPIN = "if t == {}:\n    while atomic.load(flag, 0) == 0:\n        {}\n"
SET = "if t == {}:\n    atomic.store(flag, 0, 1)\n"


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
@pytest.mark.parametrize(
    "body",
    [
        SPIN.format(0, "pass") + SET.format(32),
        SET.format(32) + SPIN.format(0, "pass"),
        "block.sync()\n" + SET.format(95) + SPIN.format(33, "flag[1] += 1") + "block.sync()",
    ],
)
def test_a_wait_for_a_later_subgroup_is_endless_where_they_run_in_turn(body, target):
    kernel = make_kernel("flag", "t = block.thread_id()\n" + body)
    assert_clean(kernel.check("sm_90")[1, 96](np.zeros(2, np.int32)))
    with pytest.raises(lw.LaunchError, match=r"(?s)does not end.*while atomic.*`block.sync\(\)`"):
        kernel.check(target, max_steps=100)[1, 96](np.zeros(2, np.int32))


@pytest.mark.parametrize(
    "body",
    [
        SPIN.format(64, "pass") + SET.format(3),
        SET.format(69) + "block.sync()\n" + SPIN.format(0, "pass"),
    ],
)
def test_a_wait_that_ends_on_the_cpu_is_clean(body):
    kernel = make_kernel("flag, out", f"t = block.thread_id()\n{body}out[t] = block.reduce(t)")
    for launch in (kernel.check("cpu"), kernel.on("cpu")):
        out = np.zeros(70, np.int32)
        report = launch[1, 70](np.zeros(1, np.int32), out)
        assert (report is None or report.ok) and (out == sum(range(70))).all()
