"""Literals, plain arguments, ids, counters and what is made from them mean what Python means."""

import itertools
import math
import mmap

import numpy as np
import pytest
from support import DTYPES, make_kernel

import lanewise as lw


def run(device, body, dtype="f64", threads=1, **arguments):
    """The `result` that `body` leaves on each thread."""
    out = np.zeros(threads, DTYPES[dtype])
    kernel = make_kernel(", ".join(["out", *arguments]), f"{body}\nout[block.thread_id()] = result")
    kernel.on(device)[1, threads](out, *arguments.values())
    return out.tolist()[0] if threads == 1 else out.tolist()


def array(dtype, *values):
    return np.array(values, DTYPES[dtype])


def test_a_time_loop_keeps_double_precision(device):
    body = "result = 0.0\nfor step in range(steps):\n    result += dt"
    assert run(device, body, steps=10**7, dt=1e-6) == pytest.approx(10, rel=1e-9)


@pytest.mark.parametrize(
    "expression",
    [
        "3 * dx",
        "i * dx",
        "length * round(i * 7.7 / length)",
        "math.cos(2 * math.pi * i / 32)",
        "float(n)",
        "float(n + i)",
        "i / 3",
        "(n + i) / 256",
        "1 - dx",
        "dx ** i",
        "2 ** -i",
        "10 ** -places",
        "10 ** exponent",
        "math.sqrt(i + dx) - math.sqrt(i)",
        "one[0] * (0.3 if i % 2 else 0.7)",
        "one[0] * (1e-60 if i % 2 else 1.0)",
        "one[0] * (0.12 * len(seven))",
        "seven[3] * 0.1",
        "nanoseconds[0] * 1e-9",
    ],
)
def test_floats_are_doubles(device, expression):
    arguments = {"dx": 0.1, "length": 2.3, "n": 2**24 + 1, "one": np.ones(1)}
    arguments |= {"places": 3, "exponent": -2}
    arguments |= {"seven": np.arange(7, dtype=np.int32), "nanoseconds": array("i64", 17**14)}
    wanted = [eval(expression, {"math": math, "i": i, **arguments}) for i in range(8)]
    actual = run(device, f"i = block.thread_id()\nresult = {expression}", threads=8, **arguments)
    np.testing.assert_allclose(actual, wanted, rtol=1e-14, atol=1e-15 * ("math." in expression))


@pytest.mark.parametrize(
    "expression", ["t1 - t0", "1 - beta", "(t0 + i * 0.25) - t0", "math.sin(1000.1 * (i + 9000))"]
)
def test_floats_that_cancel_are_doubles_on_their_way_to_f32(device, expression):
    arguments = {"t0": 1e9, "t1": 1e9 + 0.5, "beta": 0.9999999}
    wanted = [eval(expression, {"math": math, "i": i, **arguments}) for i in range(8)]
    body = f"i = block.thread_id()\nresult = one[0] * ({expression})"
    actual = run(device, body, "f32", 8, one=array("f32", 1), **arguments)
    np.testing.assert_allclose(actual, wanted, rtol=2e-7)


@pytest.mark.parametrize(
    ("body", "arguments", "wanted"),
    [
        ("result = math.ceil(n / 256)", {"n": 2**24 + 1}, 65537),
        ("result = (int(a[0]) + int(a[1])) // 2", {"a": array("u8", 200, 200)}, 200),
        ("result = abs(int(a[0]) - int(a[1]))", {"a": array("u16", 1, 2)}, 1),
        ("result = int(float(a[0]) * float(a[0]))", {"a": array("f16", 300)}, 90000),
        ("result = 0\nfor i in range(100_000):\n    result += i", {}, 4999950000),
        ("result = 1\nwhile result < n:\n    result *= 2", {"n": 3 * 10**9}, 2**32),
        ("for k in range(40):\n    result = 1 << k", {}, 2**39),
        ("result = (block.thread_id() + 3) * 2_000_000_000", {}, 6 * 10**9),
        ("result = a[0] * n", {"a": array("i32", 2**30), "n": 8}, 2**33),
        ("result = -min(3, a[0])", {"a": array("u16", 9)}, -3),
        ("result = math.lcm(a[0], a[1])", {"a": array("u8", 200, 201)}, 40200),
        ("result = a[0] >> n", {"a": array("i64", -5), "n": 64}, -1),
        ("result = m >> n", {"m": -5, "n": 64}, -1),
        ("result = a[0] < 256", {"a": array("u8", 255)}, 1),
        ("result = a[0] > n", {"a": array("u64", 2**63), "n": -1}, 1),
        (
            "result = 0\nfor k in range(a[0], -1, -1):\n    result += k + 1",
            {"a": array("u32", 3)},
            10,
        ),
        (
            "result = 0\nfor k in range(a[0], -1, -1):\n    result += k + 1",
            {"a": array("u64", 3)},
            10,
        ),
    ],
)
def test_integers_are_exact(device, body, arguments, wanted):
    assert run(device, body, "i64", **arguments) == wanted


@pytest.mark.parametrize("name", ["i8", "u8", "i16", "i32", "u32", "i64", "u64"])
@pytest.mark.parametrize("shift", ["<<", ">>"])
def test_shifts_by_the_width_or_more_are_numpys(device, name, shift):
    counts = array(name, 0, 1, 7, 8, 9, 16, 31, 32, 33, 63, 64, 65, 127)
    x = np.array([-5]).astype(DTYPES[name])
    body = f"result = x[0] {shift} counts[block.thread_id()]"
    wanted = eval(f"x {shift} counts").tolist()
    assert run(device, body, name, len(counts), x=x, counts=counts) == wanted
    assert run(device, f"result = x[0] {shift} 64", name, x=x) == wanted[-3]


@pytest.mark.parametrize("loop", ["range({})", "lw.static(range({}))"])
@pytest.mark.parametrize(
    ("start", "count", "update", "x", "wanted"),
    [
        ("0", 3, "result = x[0] * j", array("u8", 200), 400),
        ("0.0", 512, "result += x[j]", np.ones(512, DTYPES["bf16"]), 512),
        ("0", 2, "result += x[j]", array("u8", 200, 100), 300),
        ("0", 2, "result -= x[j]", array("u8", 200, 100), -300),
        ("1", 3, "result *= x[j]", array("i16", 300, 300, -300), -27_000_000),
        ("0.0", 2, "result = result + x[j] * (j + 1)", array("f16", 40000, 40000), 120000),
        ("0", 2, "result += (x[j] if j else 0) * 2", array("u8", 200, 200), 400),
    ],
)
def test_unrolling_changes_no_result(device, loop, start, count, update, x, wanted):
    body = f"result = {start}\nfor j in {loop.format(count)}:\n    {update}"
    assert run(device, body, x=x) == wanted


@pytest.mark.parametrize("loop", ["range(3)", "lw.static(range(3))"])
@pytest.mark.parametrize("jump", ["break", "continue"])
def test_an_update_that_the_counter_always_skips_still_has_its_say(loop, jump):
    body = f"""
bias = 100
for j in {loop}:
    if j < 5:
        {jump}
    bias += j
result = x[0] + bias"""
    assert run("cpu", body, x=array("u8", 200)) == 300


def test_a_literal_starts_a_wide_sum_with_no_loop(device):
    body = "result = 0\nresult += x[0]\nresult += x[1]"
    assert run(device, body, x=array("u8", 200, 100)) == 300
    assert run(device, body, x=array("bf16", 256, 1)) == 257
    assert run(device, "result = sum(lw.load(x, 0, 8))", x=array("bf16", 256, *[1] * 7)) == 263


@pytest.mark.parametrize("scope", ["subgroup", "block"])
def test_collectives_add_in_32_bits_at_least(device, scope):
    lanes = device.subgroup_size
    running = list(range(0, 200 * lanes + 1, 200))
    wanted = {"reduce": running[-1:] * lanes}
    wanted |= {"inclusive_scan": running[1:], "exclusive_scan": running[:-1]}
    for name, totals in wanted.items():
        body = f"result = {scope}.{name}(x[0])"
        assert run(device, body, threads=lanes, x=array("u8", 200)) == totals
    body = f"result = {scope}.reduce(x[0])"
    assert run(device, body, threads=lanes, x=array("f16", 60000)) == [60000 * lanes] * lanes


def test_a_length_beside_a_half_gives_f32(device):
    x = np.full(70000, 35000, np.float16)
    assert run(device, "result = x[0] / len(x)", x=x) == pytest.approx(0.5, rel=1e-3)


WIDTH = 5 << 20


@pytest.fixture(scope="module")
def table():
    """Five GiB that take no memory, but for the start of each row."""
    table = np.frombuffer(mmap.mmap(-1, 1024 * WIDTH), np.uint8)
    table[::WIDTH] = np.arange(1024) % 250 + 1
    return table


@pytest.mark.parametrize(
    "body",
    [
        f"result = table[ids[0] * {WIDTH}]",
        f"result = table[(ids[0] - 1) * {WIDTH} + {WIDTH}]",
        f"result = table[(block.thread_id() + 1023) * {WIDTH}]",
        f"for row in range(1024):\n    result = table[row * {WIDTH}]",
        f"at = 0\nfor row in range(1023):\n    at += {WIDTH}\nresult = table[at]",
    ],
)
def test_indices_into_a_long_axis_do_not_wrap(table, body):
    assert run("cpu", body, table=table, ids=array("i32", 1023)) == table[1023 * WIDTH]


def test_an_index_that_may_have_wrapped_is_refused(table):
    body = f"result = table[max(ids[0] * {WIDTH}, 0)]"
    with pytest.raises(lw.CompileError, match=r"(?s)longer than 2\^31.*`int\(\.\.\.\)`"):
        run("cpu", body, table=table, ids=array("i32", 1023))
    body = body.replace("ids[0]", "int(ids[0])")
    assert run("cpu", body, table=table, ids=array("i32", 1023)) == table[1023 * WIDTH]


def test_an_index_cannot_differ_from_what_its_guard_tests(table):
    body = f"at = ids[0] * {WIDTH}\nresult = table[at] if 0 <= at < len(table) else 0"
    with pytest.raises(lw.CompileError, match=r"(?s)other uses too.*`int\(\.\.\.\)`"):
        run("cpu", body, table=table, ids=array("i32", 1023))
    exact = body.replace("ids[0]", "int(ids[0])")
    assert run("cpu", exact, table=table, ids=array("i32", 1023)) == table[1023 * WIDTH]


@pytest.mark.parametrize(
    "expression",
    [
        "2 ** (i - 3)",
        "1.5 * n ** (i - 3) + 1",
        "-(2 ** (i - 3)) * 3 - i",
        "(3 ** min(13 * i - 40, 38) + 1) % 7",
        "max(2 ** (i - 3), 0) + abs(1 - 2 ** (i - 3))",
        "int(5 * 2 ** (i - 3)) + math.ceil(2 ** (i - 3)) + round(3 * 2 ** (i - 3))",
        "(2 ** (i - 3) < 1) + 2 * (2 ** (i - 3) < 0.3) + 4 * bool(2 ** (i - 3) - 1)",
        "sum(2 ** (k - i) for k in range(3))",
        "1 / math.factorial(5 * i)",
        "math.comb(10 * i, 5 * i) * 0.5 ** (10 * i)",
        "math.perm(100, 3 * i) / 3",
        "2 ** (i - 3) if i < 5 else 0",
        "1 / (math.factorial(4 * i) if i else 1)",
    ],
)
def test_an_integer_that_python_makes_a_fraction_or_huge_keeps_its_value(device, expression):
    wanted = [eval(expression, {"math": math, "i": i, "n": 5}) for i in range(8)]
    actual = run(device, f"i = block.thread_id()\nresult = {expression}", threads=8, n=5)
    assert actual == pytest.approx(wanted, rel=1e-14)


@pytest.mark.parametrize("loop", ["range(6)", "lw.static(range(6))"])
def test_a_fraction_passes_through_loops_and_shuffles(device, loop):
    body = f"""
i = block.thread_id()
total = 0
for k in {loop}:
    total += 2 ** (k - i % 4) + 2 ** (k - 3)
    if total > 40:
        break
result = subgroup.shuffle_xor(total, 1)"""

    def total(i):
        sums = itertools.accumulate(2 ** (k - i % 4) + 2 ** (k - 3) for k in range(6))
        return next((x for x in sums if x > 40), 63 * 2 ** -(i % 4) + 63 / 8)

    lanes = device.subgroup_size
    assert run(device, body, threads=lanes) == [total(i ^ 1) for i in range(lanes)]


@pytest.mark.parametrize(
    ("expression", "cause"), [("2 ** (n - 30)", "negative power"), ("math.factorial(n)", "64 bits")]
)
def test_the_checker_reports_such_a_value_as_an_integer_only(expression, cause):
    kernel = make_kernel("out, n", f"out[0] = {expression}").check()[1, 1]
    assert kernel(np.zeros(1), 25).ok
    assert cause in str(kernel(np.zeros(1, np.int64), 25))


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_pythons_math_does_not_round_to_16_bits(device, name):
    result = run(device, "result = math.exp(x[0])", x=array(name, 14))
    assert result == pytest.approx(math.exp(14), rel=1e-6)


def test_equal_products_cancel(device):
    body = """
largest = -math.inf
for j in range(len(x)):
    largest = max(largest, x[j] * scale)
result = math.exp(x[0] * scale - largest) + math.exp(largest - x[1] * scale)"""
    assert run(device, body, x=array("f32", -1e30, -1e30), scale=128**-0.5) == 2
