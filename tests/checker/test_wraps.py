"""Integer arithmetic that wraps, against Python's own integers."""

import itertools

import numpy as np
import pytest
from support import DTYPES, make_kernel

from lanewise.testing import assert_clean

LOADS = "t = block.thread_id()\nx, y = a[t], b[t]\n"
TOP = np.iinfo(np.int32).max


def check(body, a, b=0, dtype=np.int32, target="sm_90", threads=32, helpers=""):
    kernel = make_kernel("a, b, out", LOADS + body, helpers)
    a, b = (np.broadcast_to(np.array(x, dtype), threads).copy() for x in (a, b))
    return kernel.check(target)[1, threads](a, b, np.zeros(threads, dtype))


def only_finding(report):
    (finding,) = report.findings
    assert finding.kind == "arithmetic" and "wraps" in finding.message
    return finding


@pytest.mark.parametrize("name", ["i8", "u8", "u16", "i32", "u32", "i64", "u64"])
@pytest.mark.parametrize(
    "formula", ["x + y", "x - y", "x * y", "-x", "abs(x)", "x // y", "x << y", "x ** y", "x ** 3"]
)
def test_exactly_the_threads_that_wrap_are_counted(name, formula):
    info = np.iinfo(DTYPES[name])
    root = int(info.max**0.5)
    edges = {info.min, info.min + 1, -1, 0, 1, 2, root, root + 1, info.max - 1, info.max}
    numbers = [n for n in edges if info.min <= n]
    counts = [0, 1, 2, 3, info.bits - 2, info.bits - 1]
    seconds = counts if "<<" in formula or "**" in formula else [n for n in numbers if n]
    pairs = list(itertools.product(numbers, seconds))
    wraps = sum(not info.min <= eval(formula, {"x": x, "y": y}) <= info.max for x, y in pairs)
    a, b = zip(*pairs, strict=True)
    report = check(f"out[t] = {formula}", a, b, DTYPES[name], threads=len(pairs))
    assert sum(finding.count for finding in report.findings) == wraps * (name not in ("u32", "u64"))


def test_the_finding_has_the_line_of_the_arithmetic():
    finding = only_finding(check("z = x + y\nout[t] = z ^ 1", 200, range(40, 72), np.uint8))
    assert "thread 16 of block 0 computes 200 + 56, which wraps in u8" in finding.message
    assert "z = x + y" in finding.message and "int(...)" in finding.message
    assert finding.count == 16


@pytest.mark.parametrize(
    "body",
    [
        "out[t] = (x + y) // 2",
        "out[t] = x + y > 0",
        "out[t] = lw.i32(lw.i64(x * y) >> 32)",
        "out[t] = lw.i32(lw.f32(x + y))",
        "out[t] = lw.load(a, x + y)[0]",
        "for k in range(x + y): out[t] = 1",
        "for k in range(t): x += y\nout[t] = x",
        "if t == 3: x += y\nout[t] = subgroup.shuffle(x, 3)",
        "lw.store(out, t, (x + y,))",
        "atomic.add(out, 0, x)",
        "out[t] = sum((x, y))",
        "out[t] = math.prod((x, y))",
        "out[t] = subgroup.reduce(x)",
        "out[t] = subgroup.reduce(y, 'mul')",
        "out[t] = subgroup.reduce(x, width=2)",
        "out[t] = subgroup.exclusive_scan(x)",
        "out[t] = block.reduce(x)",
    ],
)
def test_a_wrap_is_found_wherever_it_is_used(body):
    for target in ("sm_90", "cpu"):
        message = only_finding(check(body, TOP, 3, target=target)).message
        assert any(line.strip() in message for line in body.splitlines())
        assert "lanewise/" not in message


@pytest.mark.parametrize(
    "body",
    [
        "if x < 5: out[t] = x + y",
        "z = x + y\nout[t] = z if x < 5 else 0",
        "while x < 5: x += y\nout[t] = x",
        "lw.store(out, t + 32, (x + y, x + y))",
        "out[t] = lw.i32(lw.u32(x) * lw.u32(y))",
        "out[t] = lw.u8(x * y + 1)",
        "for k in range(t): x = x * 31 + y\nout[t] = lw.i16(x)",
        "out[t] = lw.i32(lw.math.mulhi(x, x) + lw.i32(lw.f32(x) % 7))",
    ],
)
def test_a_wrap_that_is_meant_or_never_used_is_clean(body):
    assert_clean(check(body, TOP, 3))


@pytest.mark.parametrize(
    "call",
    [
        "subgroup.inclusive_scan(x)",
        "subgroup.inclusive_scan(x, plus)",
        "block.inclusive_scan(x)",
        "block.exclusive_scan(x)",
        "block.reduce(x)",
    ],
)
@pytest.mark.parametrize("holder", [0, 383])
def test_sums_that_a_collective_drops_are_clean(call, holder):
    a = np.where(np.arange(384) == holder, TOP, 0)
    helpers = "@lw.func\ndef plus(a, b): return a + b"
    assert_clean(check(f"out[t] = {call}", a, threads=384, helpers=helpers))


def test_a_wrap_is_remembered_while_its_subgroup_waits():
    body = """
if t == 0:
    x += y
    while atomic.load(b, 63) == 3:
        pass
if t == 63:
    atomic.store(b, 63, 0)
block.sync()
out[t] = x
"""
    assert only_finding(check(body, TOP, 3, threads=64)).count == 1


@pytest.mark.parametrize(
    "body",
    [
        "out[t] = int(x) + int(y)",
        "lw.store(out, t, (int(x) + int(y),))",
        "z: lw.u8 = int(x) + int(y)\nout[t] = z",
        "out[t] = t - 1",
    ],
)
def test_a_store_that_changes_an_integer_is_found(body):
    (finding,) = check(body, 200, 100, np.uint8).findings
    assert finding.kind == "arithmetic" and "u8" in finding.message
    assert body.splitlines()[0] in finding.message


@pytest.mark.parametrize("body", ["out[t] = lw.u8(int(x) + int(y))", "out[t] = int(x) - int(y)"])
def test_a_store_that_is_cast_or_fits_is_clean(body):
    assert_clean(check(body, 200, 100, np.uint8))
