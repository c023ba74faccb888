"""Groups of lanes, which may go their own way."""

import os
import re

import numpy as np
import pytest
from random_programs.groups import GroupProgram
from support import DTYPES, make_kernel, per_thread, random_bits

import lanewise as lw
from lanewise import atomic, block, subgroup

SEEDS = range(int(os.environ.get("LANEWISE_TEST_PROGRAMS", "4")))
SETUP = "t, lane, i = block.thread_id(), subgroup.invocation_id(), grid.thread_id()\n"


def program_for(seed, lanes):
    return GroupProgram(seed * 100 + lanes, lanes, lanes >> seed % 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_agree_with_python(any_width_device, seed):
    program = program_for(seed, any_width_device.subgroup_size)
    program.check(program.kernel().on(any_width_device))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("target", "lanes"), [("sm_90", 32), ("gfx942", 64)])
def test_the_checker_agrees_and_finds_nothing(seed, target, lanes):
    program = program_for(seed, lanes)
    assert not program.check(program.kernel().check(target)).findings


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_the_gpus_assemblers_take_them(ptxas, seed):
    def compiled(target, lanes):
        program = program_for(seed, lanes)
        return program.kernel().compile(target, 128)(program.input, program.input.copy())

    assert "0 bytes stack frame" in ptxas(compiled("sm_75" if seed else "sm_90", 32))
    assert compiled("gfx942", 64).binary and compiled("gfx1100", 32).binary


def compile_body(body, threads=128):
    return make_kernel("a, n", SETUP + body).compile("sm_90", threads)(np.zeros(4096, "i4"), 64)


def widest(header, threads=128):
    """How many threads are proved to stay together under this `if` or `for`."""
    syncs = {w: f"subgroup.sync({w})" for w in (32, 16, 8, 4, 2, 1)}
    for width, sync in {"block": "block.sync()", **syncs}.items():
        try:
            compile_body(f"{header}:\n    {sync}", threads)
        except lw.CompileError as error:
            assert "may diverge" in str(error)
        else:
            return width


@pytest.mark.parametrize(
    ("header", "width"),
    [
        ("if lane < 16", 16),
        ("if t < 40", 8),
        ("if i // 8 < n", 8),
        ("if i // 12 < n", 4),
        ("if i < n * 4", 4),
        ("if (i + 1) // 8 < n", 1),
        ("if a[i // 16] > a[i // 2]", 2),
        ("if subgroup.reduce(a[i], width=8)", 8),
        ("if subgroup.any_true_tiled(a[i], 2)", 4),
        ("if subgroup.ballot(a[i], 16)", 16),
        ("if subgroup.shuffle(a[i], n, 8)", 8),
        ("if subgroup.shuffle(a[i], t // 4, 8)", 4),
        ("if subgroup.shuffle(a[i], lane & 24)", 8),
        ("if subgroup.shuffle_xor(a[i], 1, 8)", 1),
        ("if subgroup.match_any(a[i], 8)", 1),
        ("for k in range(t, 1024, 128)", "block"),
        ("for k in range(t, 1024 - 32, 128)", 32),
        ("for k in range(t, 1000, 128)", 8),
        ("for k in range(t, 1023, 128)", 1),
        ("for k in range(t * 3, 384 * 5, 384)", "block"),
        ("for k in range(t, 128 * n, 128)", "block"),
        ("for k in range(t, 128 * n + 1, 128)", 1),
        ("for k in range(t, 64 * n, 128)", 32),
        ("for k in range(t, n, 128)", 1),
        ("for k in range(i, 128 * n, grid.size() * 128)", "block"),
        ("for k in range(128 * n + t, -1, -128)", "block"),
        ("for k in range(128 * n + t, 0, -128)", 1),
        ("for k in range(t, 128 * n, 128 * int(a[0]))", 1),
        ("for k in range(lane % 8, 8 * int(a[i // 8]), 8)", 8),
    ],
)
def test_which_threads_stay_together(header, width):
    assert widest(header) == width


def test_barriers_in_a_loop_whose_start_varies(any_pipeline_device):
    body = """
s, total = lw.shared(128, a.dtype), 0
for k in range(t, 128 * n, 128):
    s[t] = a[k]
    block.sync()
    total += s[127 - t] + subgroup.shuffle_xor(k, 1)
    block.sync()
out[t] = total
"""
    kernel, a = make_kernel("a, n, out", SETUP + body), np.arange(128 * 11) ** 2
    for launcher in (kernel.on(any_pipeline_device), kernel.check()):
        launcher[1, 128](a, 11, out := np.zeros(128, int))
        partners = np.arange(len(a)) ^ 1
        assert (out == a.reshape(11, 128).sum(0)[::-1] + partners.reshape(11, 128).sum(0)).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if lane < 8:\n    a[i] = subgroup.reduce(a[i])", "pass `width=8`"),
        ("if lane < 3:\n    subgroup.sync(4)", "every thread of a group of 4 lanes must"),
        ("a[i] = subgroup.broadcast(a[i], 8, 8)", "no lane 8 in a group of 8"),
        ("a[i] = subgroup.ballot(a[i], 12)", "not a power of two"),
        ("a[i] = subgroup.match_any(a[i], n)", "`width`"),
        ("if subgroup.broadcast(t, t // 4 % 8, 8):\n    a[i] = 0", "same lane across the group"),
        ("for k in range(t, 256, 128):\n    block.sync()\n    if a[k]:\n        break", "if a[k]"),
    ],
)
def test_errors(body, message):
    with pytest.raises(lw.CompileError, match=re.escape(message)):
        compile_body(body)


def test_cuda_names_the_group_only_where_groups_may_part():
    def masks(condition):
        ptx = compile_body(f"if {condition}:\n    a[i] = subgroup.shuffle_up(a[i], 1, 8)").asm
        return re.findall(r"shfl\.sync\.up\.b32\s.*, 1, 6144, (-1|%r)", ptx)

    assert (masks("t < 64"), masks("t < 72")) == (["-1"], ["%r"])


@pytest.mark.parametrize("dtype", DTYPES)
def test_match_any_compares_as_python_does(any_width_device, dtype):
    @lw.func
    def match(x, _):
        return subgroup.match_any(x)

    rng, lanes = np.random.default_rng(0), any_width_device.subgroup_size
    few = random_bits(rng, DTYPES[dtype], 8)
    if "f" in dtype:
        few[:] = 0.0, -0.0, np.nan, np.inf, 1, -1, 1.5, 2
    values = rng.choice(few, 128)
    wanted = [
        sum(int(k == t % lanes or x == values[t]) << k for k, x in enumerate(group))
        for t in range(128)
        for group in [values[t - t % lanes :][:lanes]]
    ]
    assert per_thread(any_width_device, match, values, dtype=np.uint64).tolist() == wanted


def test_a_claim_covers_only_the_group_that_needs_it(any_width_device):
    body = "if lw.assume_uniform(a[t]) > 0:\n    out[t] = subgroup.reduce(t, width=2)"
    kernel, a = make_kernel("a, out", SETUP + body), np.arange(64) // 2 % 3
    kernel.on(any_width_device)[1, 64](a, out := np.zeros(64, int))
    assert (out == (np.arange(64) // 2 * 4 + 1) * (a > 0)).all()
    assert not kernel.check()[1, 64](a, out).findings
    findings = kernel.check()[1, 64](np.roll(a, 1), out).findings
    assert "one value across the group of 2 lanes" in str(findings[0])


@lw.kernel
def swap(out, width: lw.Const[int], distance):
    t, cells = block.thread_id(), lw.shared(64, lw.i32)
    cells[t] = t
    subgroup.sync(width)
    out[t] = cells[t ^ distance]


@lw.kernel
def hand_over(data, flag, out, width: lw.Const[int]):
    t = block.thread_id()
    if block.id() == 0:
        data[t] = t
        subgroup.sync(width)
        if t == 0:
            atomic.store(flag, 0, 1, "release")
    elif t == 0 and atomic.load(flag, 0, "acquire"):
        out[0] = data[7]


def test_a_groups_barrier_orders_only_that_group():
    def kinds(report):
        return [finding.kind for finding in report.findings]

    out = np.zeros(64, int)
    assert kinds(swap.check()[1, 64](out, 8, 7)) == []
    assert kinds(swap.check()[1, 64](out, 8, 8)) == ["race"]
    for width, wanted in ((8, []), (4, ["race"])):
        report = hand_over.check()[2, 32](np.zeros(32, int), np.zeros(1, "i4"), out, width)
        assert (kinds(report), out[0]) == (wanted, 7)


@lw.kernel
def chase(links, out):
    """A stray read gives 0, so a group that strays never finds the end."""
    t = block.thread_id()
    node = t // 4 + 1
    while node >= 0:
        node = subgroup.reduce(int(links[node]), "max", 4)
    out[t] = subgroup.reduce(t, width=4)


def test_a_group_leaves_an_endless_loop_together(device):
    links, out = np.full(17, -1), np.zeros(64, int)
    links[[0, 3]] = 0, 99
    with pytest.raises(lw.LaunchError, match="index 99"):
        chase.on(device)[1, 64](links, out)
        lw.synchronize(device)
    ptx = chase.compile("sm_90", 64)(links, out).asm
    assert len(re.findall(r"vote\.sync\.ballot\.b32\s.*, %r\d+;", ptx)) == 1


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_two_halves_share_a_shuffle(any_pipeline_device, dtype):
    body = """
        t = block.thread_id()
        x, y, z = lw.load(a, (t, 0), count=3)
        x, t, y, z = subgroup.shuffle_xor((x, t, y, z), 1, width=2)
        lw.store(out, (t ^ 1, 0), (x, y, z))
    """
    kernel = make_kernel("a, out", body)
    a = random_bits(np.random.default_rng(0), DTYPES[dtype], 192).reshape(64, 3)
    kernel.on(any_pipeline_device)[1, 64](a, out := np.zeros_like(a))
    assert out.tobytes() == a[np.arange(64) ^ 1].tobytes()
    assert kernel.compile("sm_90", 64)(a, out).asm.count("shfl.sync") == 3
