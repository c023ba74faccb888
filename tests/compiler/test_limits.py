"""Refusals are quick, and compile time is linear. Work is counted in calls, never timed."""

import cProfile
import pstats
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from compile_growth import USUAL_SIZES
from support import make_kernel

import lanewise as lw
from lanewise._compiler.frontend import Context
from lanewise._compiler.frontend.growth import Growth

HELPERS = """
@lw.func
def forever(x):
    return forever(x + 1)

@lw.func
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

@lw.func
def hundred(x):
    for k in lw.static(range(100)):
        x += k
    return x
"""


def nest(header, depth, innermost="x += 1"):
    lines = [line.format(level) for level in range(depth) for line in header]
    indents = [level for level in range(depth) for _ in header]
    return "\n".join(map(lambda n, x: " " * n + x, [*indents, depth], [*lines, innermost]))


def compile_body(body):
    kernel = make_kernel("a", f"x = a[0]\n{body}\na[0] = x", HELPERS)
    return kernel.compile("sm_90", 32)(np.zeros(4, np.int32))


STATEMENTS = "more than 250000 statements"
RUNAWAYS = {
    "one loop": ("for k in lw.static(range(10**9)):\n x += k", "more than 65536 iterations"),
    "a long body": ("for k in lw.static(range(60000)):" + "\n x += k" * 5, STATEMENTS),
    "two loops": (nest(["for k{} in lw.static(range(1000)):"], 2), STATEMENTS),
    "many short loops": (nest(["for k{} in (0, 1, 2, 3):"], 18), STATEMENTS),
    "through a call": ("for k in lw.static(range(5000)):\n x = hundred(x)", STATEMENTS),
    "inside a loop": ("for j in range(x):\n for k in (0,) * 5000:\n  x = hundred(x)", STATEMENTS),
    "comprehension": ("y = [i + j for i in range(9999) for j in range(9999)]", STATEMENTS),
    "comprehensions": ("y = [[i + j for i in range(999)] for j in range(999)]", STATEMENTS),
    "a doubling tuple": ("y = (x,)\nfor k in (0,) * 99:\n y += y", "within 65536 items"),
    "a repeated tuple": ("y = (x,) * 60000 * 60000", "within 65536 items"),
    "a squared integer": ("y = 3\nfor k in (0,) * 99:\n y *= y", "within 65536 bits"),
    "endless recursion": ("x = forever(x)", "nested more than 48 deep"),
    "forking recursion": ("x = fibonacci(40)", "more than 10000 recursive calls"),
    "deep loops": (nest(["s{} = 0", "for k{} in range(x):"], 18), "nested more than 12 deep"),
    "a deep expression": ("x = " + " + ".join(["x"] * 700), r"limit of \d+ frames"),
    "a long elif": ("if x == 0: x = 1" + "\nelif x == 1: x = 2" * 200, r"limit of \d+ frames"),
    "shared memory": (
        "for k in (0,) * 60:\n s = lw.shared((32, 32), lw.i32)\n s[x, 0] = x",
        "needs 245760 bytes of shared memory, and sm_90 allows 232448",
    ),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_refused_early_with_its_limit(name, monkeypatch):
    counted, count = [], Growth.count_statement
    monkeypatch.setattr(Growth, "count_statement", lambda self: counted.append(1) or count(self))
    monkeypatch.setattr(lw.banks, "solve", None)
    body, limit = RUNAWAYS[name]
    with pytest.raises(lw.CompileError, match=limit):
        compile_body(body)
    assert len(counted) < 11_000


def test_a_costly_first_iteration_is_not_taken_for_a_runaway():
    body = "for k in (*range(3000),):\n if k == 0:\n  y = [j for j in range(5000)]\n  x += y[-1]"
    assert "4999" in compile_body(body).asm


def test_loops_may_nest_up_to_the_limit():
    assert compile_body(nest(["for k{} in range(x):"], 12)).accesses


def front_end_calls(body):
    """How many calls the front end makes to lower `body`, whether or not it accepts it."""
    profile, run = cProfile.Profile(), Context.run

    class Lowered(Exception): ...

    def profiled(context, lower):
        with suppress(lw.CompileError):
            profile.runcall(run, context, lower)
        raise Lowered

    with mock.patch.object(Context, "run", profiled), pytest.raises(Lowered):
        compile_body(body)
    return pstats.Stats(profile).total_calls


def sums(depth, loop, start="0", term="x"):
    """Each level has a sum of its own, and the innermost reads every counter and every sum."""
    everything = " + ".join(f"k{level} * s{level}" for level in range(depth))
    inwards = nest(["s{} = " + start, *loop], depth, f"s{depth - 1} += {term}; a[1] = x")
    outwards = [" " * level + f"s{level - 1} += s{level}" for level in range(depth - 1, 0, -1)]
    return "\n".join([inwards, " " * depth + f"y = {everything}", *outwards])


COUNTED = ["for k{} in range(x):"]
WHILE = ["k{} = 0", "while k{} < x:", " k{} += 1"]
NESTS = {
    "sums": lambda depth: sums(depth, COUNTED),
    "sums that turn into floats": lambda depth: sums(depth, COUNTED, term="lw.f32(x)"),
    "sums that widen": lambda depth: sums(depth, COUNTED, "lw.i32(0)", "lw.i64(x)"),
    "while loops": lambda depth: sums(depth, WHILE, term="x * k0"),
    "unrolled loops": lambda depth: sums(depth, ["for k{} in lw.static(range(1)):"]),
    "an array at each level": lambda depth: sums(depth, ["t{} = lw.local(2, lw.i32)", *WHILE]),
    "an error innermost": lambda depth: sums(depth, WHILE, term="undefined"),
}


@pytest.mark.parametrize("name", NESTS)
def test_the_front_ends_work_on_a_nest_is_polynomial(name):
    if "error" not in name:
        assert compile_body(NESTS[name](3)).accesses
    # Twice the depth may cost the cube, 8 times. Lowering each body twice would cost 64 times.
    assert front_end_calls(NESTS[name](12)) < 8 * front_end_calls(NESTS[name](6))


UNROLLED = "for k in lw.static(range({n})):\n "
LOADED = "v = lw.load(a, x, {n})\n"
LONG_BODIES = {
    "a sum of Python floats": "t = 0.0\n" + UNROLLED + "t += a[k] * 0.5",
    "counted branches": UNROLLED + "if k % 2:\n  x ^= a[k]",
    "breaks": UNROLLED + "x += 1\n if x > k:\n  break",
    "a growing tuple": "v = ()\n" + UNROLLED + "v += (a[k],)",
    "breaks beside a table": "v = tuple(range({n}))\n" + UNROLLED + "if a[k] > v[k]:\n  break",
    "returns beside a load": LOADED + UNROLLED + "if x > v[k]:\n  return",
    "the length of a load": LOADED + UNROLLED + "x += v[(k + 1) % len(v)]",
    "the bits of a load": LOADED + "v = lw.bitcast(v, lw.u16)",
    "a load in a loop": LOADED + "for j in range(x):\n v = [y + j for y in v]",
    "a reduction of a load": LOADED + "v = subgroup.reduce(v)",
}


@pytest.mark.parametrize("name", LONG_BODIES)
def test_the_front_ends_work_is_linear_in_length(name):
    assert compile_body(LONG_BODIES[name].format(n=2)).accesses
    short, long = (front_end_calls(LONG_BODIES[name].format(n=n)) for n in (20, 200))
    assert long < 10.5 * short


@pytest.mark.parametrize("kernel", USUAL_SIZES, ids=lambda kernel: kernel.__name__)
def test_work_is_linear_in_size(kernel):
    def calls(size):
        profile = cProfile.Profile()
        profile.runcall(kernel.compile("sm_90", 64), np.zeros(4096, np.int32), size)
        return pstats.Stats(profile).total_calls

    calls(1)  # imports
    size = USUAL_SIZES[kernel] // 8
    assert calls(10 * size) < 11 * calls(size)
