"""What a fault does in a running kernel, on every device."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from support import PRELUDE, make_kernel

import lanewise as lw


def run(device, body, values=(0,), n=0, threads=64, blocks=1):
    """The kernel has `a`, with these values, and 64 elements of `out`, which are returned."""
    out = lw.zeros(64, lw.i32, device)
    kernel = make_kernel("a, n, out", f"t = block.thread_id()\n{body}")
    kernel[blocks, threads](lw.to_device(np.array(values, np.int32), device), n, out)
    return out.numpy()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("assert a[0] > 0, 'needs a count'", "an assertion fails: needs a count"),
        ("assert t != 37", "an assertion fails: t != 37"),
        ("assert n > 0", "an assertion fails: n > 0"),
        ("out[t] = t // a[0]", "divided by zero"),
        ("out[t] = 5 % n", "divided by zero"),
        ("out[t] = int(1 / (t - 9))", "divided by zero"),
        ("out[t] = divmod(lw.u64(t), lw.u64(a[0]))[0]", "divided by zero"),
        ("for k in range(0, 5, n): out[t] = k", "step of a range must not be zero"),
        ("out[t] = a[t]", r"index \d+ is out of bounds for axis 0 of `a`, which has size 1"),
        ("out[t] = a[a[0] - 1]", "index -1 is out of bounds"),
        ("out[t] = a[n + 2**32]", "index 4294967296 is out of bounds"),
        ("atomic.add(out, 64 + a[0], 1)", "index 64 is out of bounds for axis 0 of `out`"),
        ("s = lw.shared((4, 8), lw.i32)\ns[0, a[0] + 8] = 1", "axis 1 of `s`, which has size 8"),
        ("v = lw.local(4, lw.i32)\nv[a[0] + 4] = 1", "axis 0 of `v`, which has size 4"),
    ],
)
def test_a_fault_is_an_error_that_quotes_its_line(device, body, cause):
    with pytest.raises(lw.LaunchError, match=cause) as raised:
        run(device, body)
    assert body.splitlines()[-1] in str(raised.value)
    assert run(device, "out[t] = t").tolist() == [*range(64)]


@pytest.mark.parametrize(
    "body",
    [
        "if a[0]: out[t] = 1 // a[0]",
        "out[t] = 1 // n if n else 0",
        "out[t] = t > 99 and a[t] > 0",
        "for k in range(n): out[t] = a[k + 5]",
        "if a[0]: assert False",
        "out[t] = 1.0 / lw.f32(a[0]) < 0",
    ],
)
def test_code_that_does_not_run_cannot_fault(device, body):
    assert not run(device, body).any()


def test_the_first_of_a_threads_faults_is_the_one_named(device):
    with pytest.raises(lw.LaunchError, match="index 7 is out of bounds for axis 0 of `a`"):
        run(device, "out[t] = 1 // a[a[0]]", [7])


def test_a_stray_read_gives_zero_and_collectives_still_work(gpu):
    body = "t = block.thread_id()\nx = a[t]\nout[t] = block.reduce(x + 1) + subgroup.shuffle(x, 0)"
    out = lw.zeros(64, lw.i32, gpu)
    make_kernel("a, out", body)[1, 64](lw.to_device(np.full(3, 100, np.int32), gpu), out)
    with pytest.raises(lw.LaunchError):
        lw.synchronize(gpu)
    first_subgroup = np.arange(64) < gpu.subgroup_size
    assert (out.numpy() == 364 + 100 * first_subgroup).all()


def test_an_index_that_nothing_has_written_stays_inside(gpu):
    """Its value is unspecified, but the check and the access must see the same one."""
    body = """
    v, s = lw.local(4, lw.i32), lw.shared(64, lw.i32)
    out[v[0]] = out[s[block.thread_id()]] = out[v[n]] = 1
    """
    whole = lw.zeros(64, lw.i32, gpu)
    make_kernel("out, n", body)[1, 64](whole, 2)
    with contextlib.suppress(lw.LaunchError):
        lw.synchronize(gpu)
    assert set(whole.numpy().tolist()) <= {0, 1}


ENDLESS = {
    "a search": "k = t\nwhile a[k] != 9: k += 1\nout[t] = k",
    "a chain": "k = a[t + 1]\nwhile k != 5: k = a[k + 1]\nout[t] = k",
    "a step of zero": "k, step = 0, a[1 + t]\nwhile k < 9: k += step\nout[t] = k",
    "a vote": "while subgroup.any_true(a[t + 1] == 0): out[t] += 1",
    "barriers": "while block.reduce(a[t + 1], 'max') == 0: out[t] += 1",
    "nested": "for k in range(1000):\n  while a[k + 1] == 0: out[t] += 1",
    "a long search": "for k in range(2**62):\n  if a[k] < 0: break\n  out[t] += 1",
    "a wrapped count": "for k in range(lw.u64(a[t + 1]) - 1): out[t] ^= out[t] * 3 + 1",
    "a shared count": "for k in range(2**60 * int(1 - block.broadcast(a[t], 9))):\n"
    "  out[t] = out[t] * 3 + 1\n  block.sync()",
    "a long while": "k = 0\nwhile k < 2**62 and a[k] >= 0: k += 1\nout[t] = k > 5",
    "an assert": "k = a[0]\nassert k % 2\nwhile k != 7: k = (k + 2) % 16\nout[t] = k",
    "a divisor": "k = 9 // a[0]\nwhile k != 7: k = k * 2 % 16\nout[t] = k",
}


@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_a_loop_that_a_fault_made_endless_ends(device, body):
    with pytest.raises(lw.LaunchError):
        run(device, body, blocks=3)


def test_a_block_that_waits_for_a_faulty_one_ends(device):
    if not device.forward_progress:
        pytest.skip("blocks may not wait for one another here")
    body = """
turn = block.broadcast(atomic.add(out, 0, 1) if t == 0 else 0)
if turn == 0:
    atomic.store(out, 1, a[n], order="release")
else:
    while atomic.load(out, 1, order="acquire") == 0:
        pass
"""
    assert run(device, body, [1], n=0, blocks=8)[1] == 1
    with pytest.raises(lw.LaunchError, match="index 1 is out of bounds"):
        run(device, body, [1], n=1, blocks=8)


def test_a_long_loop_is_not_cut_short_after_an_earlier_fault(device):
    body = "k = steps = 0\nwhile k != n:\n  k, steps = k + a[a[0]], steps + 1\nout[t] = steps"
    with pytest.raises(lw.LaunchError):
        run(device, body, [2, 1], n=5000)
    assert (run(device, body, [1, 1], n=5000) == 5000).all()


def test_python_with_optimisation_drops_asserts_but_not_bounds(device, tmp_path):
    source = """
import sys
@lw.kernel
def kernel(a, n):
    assert n < 0
    a[n] = 1
a = lw.zeros(4, lw.i32, sys.argv[1])
kernel[1, 1](a, 2)
print(a.numpy().sum())
kernel[1, 1](a, 4)
lw.synchronize()
"""
    (script := tmp_path / "script.py").write_text(PRELUDE + source)
    done = subprocess.run([sys.executable, "-O", script, device.name], capture_output=True)
    assert done.stdout.split() == [b"1"] and b"index 4 is out of bounds" in done.stderr
