"""Pairs of 16-bit floats and fours of bytes: the instructions, and that the answers are unchanged.

Without a GPU, a small interpreter runs the IR that the emitter is given.
"""

import random
import re

import ml_dtypes
import numpy as np
import pytest
from support import make_kernel, may_flush

from lanewise._backends.cuda.emitter import pairs
from lanewise._backends.cuda.targets import TARGETS
from lanewise._compiler.ir import Const, ops

HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
ELEMENTWISE = """
i = grid.thread_id() * 8
x, y = lw.load(a, i, count=8), lw.load(b, i, count=8)
lw.store(out, i, tuple({} for p, q in zip(x, y)))
"""
NIBBLES = """
low, high = lw.f16(0), lw.f16(0)
for k in range(len(words)):
    xs, word = lw.load(x, 8 * k, count=8), words[k]
    for j in lw.static(range(4)):
        p, q = lw.bitcast(lw.u32(word >> 4 * j) & 0x000F000F | 0x64006400, lw.f16)
        low += (p - 1032) * xs[2 * j]
        high += (q - 1032) * xs[2 * j + 1]
out[0], out[1] = low, high
"""
DOT = """
i = grid.thread_id()
x, y = lw.load(a, 16 * i, count=16), lw.load(b, 16 * i, count=16)
out[i] += sum({0}(p) * {0}(q) for p, q in zip(x[:14], y[:14]))
"""


def count(instruction, compiled):
    return len(re.findall(rf"\b{instruction}\s", compiled.asm))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_every_architecture_assembles_them(ptxas, target):
    kernel = make_kernel("a, b, out", ELEMENTWISE.format("-(p * q + p) * (q - 2)"))
    for name, dtype in HALVES.items():
        compiled = kernel.compile(target.name, 1)(*(np.zeros(16, dtype) for _ in range(3)))
        ptxas(compiled)
        if name in target.half_arithmetic:
            assert count(rf"fma\.rn\.{name}x2", compiled) and "f32" not in compiled.asm
            assert not count(rf"(add|sub|mul|fma)\.rn\.{name}", compiled)
    arrays = np.zeros(16, np.int8), np.zeros(16, np.uint8), np.zeros(1, np.int32)
    compiled = make_kernel("a, b, out", DOT.format("lw.i32")).compile(target.name, 1)(*arrays)
    ptxas(compiled)
    assert count(r"dp4a\.s32\.u32", compiled) == 3


def test_nibbles_become_pairs_that_a_loop_carries_as_a_word():
    arrays = np.zeros(64, np.float16), np.zeros(8, np.uint32), np.zeros(2, np.float16)
    compiled = make_kernel("x, words, out", NIBBLES).compile("sm_90", 1)(*arrays)
    assert count(r"fma\.rn\.f16x2", compiled) == count(r"lop3\.b32", compiled) >= 4
    assert not count(r"(add|sub|mul|fma)\.rn\.f16", compiled) and "prmt" not in compiled.asm


def test_nibbles_give_the_product(device):
    rng = np.random.default_rng(0)
    x, words = rng.integers(-3, 4, 40).astype(np.float16), rng.integers(0, 1 << 32, 5, np.uint32)
    out = np.zeros(2, np.float16)
    make_kernel("x, words, out", NIBBLES).on(device)[1, 1](x, words, out)
    shifts = 4 * np.array([0, 4, 1, 5, 2, 6, 3, 7])
    products = ((words[:, None].astype(int) >> shifts & 15) - 8).ravel() * x
    assert out.tolist() == [products[::2].sum(), products[1::2].sum()]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", HALVES)
@pytest.mark.parametrize("expression", ["p + q", "p - q", "p * q", "-p * 3", "q - x[3]"])
def test_pairs_round_as_single_operations_do(device, name, expression):
    a = np.arange(1 << 16, dtype=np.uint16).view(HALVES[name])
    b, out = np.random.default_rng(0).permutation(a), np.zeros_like(a)
    make_kernel("a, b, out", ELEMENTWISE.format(expression)).on(device)[64, 128](a, b, out)
    p, q = (x.astype(np.float32).reshape(-1, 8).T for x in (a, b))
    exact = eval(expression, {"p": p, "q": q, "x": p}).T.ravel()
    want = exact.astype(a.dtype)
    same = (out.view("u2") == want.view("u2")) | ((out != out) & (want != want))
    assert (same | may_flush(device, np.float32, a, b, exact, a[3::8].repeat(8))).all()


def run_on_one_thread(function, arrays):
    """Interpret lowered IR with NumPy. It fails on any value that is used before it is made."""
    values = {
        param: np.int64(len(arrays[param.name[:-7]]) if param.name.endswith(".shape0") else 0)
        for param in function.params
    }

    def get(value):
        return value.scalar if isinstance(value, Const) else values[value]

    def run(region):
        for op in region.ops:
            values.update(zip(op.results, step(op, [*map(get, op.operands)]), strict=True))
        return [*map(get, region.yields)]

    def step(op, args):
        if op.kind is ops.IF:
            return run(op.regions[not args[0]])
        if op.kind is ops.LOOP:
            proceed = True
            while proceed:
                values.update(zip(op.regions[0].params, args, strict=True))
                proceed, *args = run(op.regions[0])
            return args
        if op.kind is pairs.PAIR:
            kind, half = pairs.ARITHMETIC[op.attrs["op"]], len(args) // 2
            return [ops.evaluate(kind, x, {})[()] for x in (args[:half], args[half:])]
        if op.kind is pairs.JOIN:
            return np.array(args).view(np.uint32)
        if op.kind is pairs.SPLIT:
            return np.array(args).view(op.results[0].dtype.numpy)
        if not op.accesses:
            return [ops.evaluate(op.kind, args, op.attrs)[()]] if op.results else []
        elements = arrays[op.access.array.name][args[0] :][: op.access.count]
        if op.kind is ops.LOAD:
            return elements.copy()
        elements[:] = args[1:]
        return []

    run(function.body)


def random_body(rng):
    """Small whole numbers, so that no order or fusion can change a result."""
    lines = ["v0, v1, v2, v3, v4, v5, v6, v7 = lw.load(a, 0, count=8)"]
    lines += ["for k in range(len(a) // 8):", "    w = lw.load(a, 8 * k, count=8)"]
    for _ in range(8):
        target, source = rng.randrange(0, 8, 2), rng.randrange(7)
        form = rng.choice(["v{t} + w[{s}]", "v{s} - v{t}", "v{t} + w[{s}] * w[{t}]", "-v{s}"])
        both = [f"v{target + k} = {form.format(t=target + k, s=source + k)}" for k in (0, 1)]
        both = rng.sample(both, rng.choice([1, 2, 2, 2]))
        branch = ["if w[0] > 0:", *(f"    {line}" for line in [*both, "out[8] = v0"])]
        lines += [f"    {line}" for line in (branch if rng.random() < 0.15 else both)]
    return "\n".join([*lines, "lw.store(out, 0, (v0, v1, v2, v3, v4, v5, v6, v7))"])


def test_random_programs_keep_their_meaning_when_paired(device):
    paired = 0
    for seed in range(12):
        kernel = make_kernel("a, out", random_body(random.Random(seed)))
        a = np.random.default_rng(seed).integers(-2, 3, 16).astype(np.float16)
        want, got, modelled = (np.zeros(16, np.float16) for _ in range(3))
        assert kernel.check()[1, 1](a, want).ok
        kernel.on(device)[1, 1](a, got)
        function = pairs.pair_up(kernel.compile("sm_90", 1)(a, got)._function)
        run_on_one_thread(function, {"a": a, "out": modelled})
        assert got.tolist() == modelled.tolist() == want.tolist(), seed
        paired += sum(op.kind is pairs.PAIR for op in function.body.walk())
    assert paired > 24


@pytest.mark.parametrize("widen", ["lw.i32", "lw.i64", "int"])
@pytest.mark.parametrize(("left", "right"), [("i1", "i1"), ("u1", "i1"), ("u1", "u1")])
def test_dot_products_of_bytes(device, widen, left, right):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 256, 16 * 32, np.uint8).view(dtype) for dtype in (left, right))
    want = 7 + (a.astype(int) * b).reshape(32, 16)[:, :14].sum(1)
    out = np.full(32, 7, np.int32 if widen == "lw.i32" else np.int64)
    make_kernel("a, b, out", DOT.format(widen)).on(device)[1, 32](a, b, out)
    np.testing.assert_array_equal(out, want)

    first = make_kernel("a, b, out", DOT.format(widen).replace("grid.thread_id()", "0"))
    function = first.compile("sm_90", 1)(a, b, out)._function
    assert sum(op.kind is ops.DOT4 for op in function.body.walk()) == 3
    out[0] = 7
    run_on_one_thread(function, {"a": a, "b": b, "out": out})
    assert out[0] == want[0]


EXTREMES = {  # the instruction, and what NumPy calls it
    "max(p, q)": ("max", np.fmax),
    "min(abs(p), q)": ("min", lambda p, q: np.fmin(abs(p), q)),
    "p.dtype(math.nan) if (p != p) | (q != q) else max(p, q)": ("max.NaN", np.maximum),
    "p.dtype(math.nan) if p != p else min(p, 0)": ("min.NaN", lambda p, q: np.minimum(p, 0)),
    "p.dtype(math.nan) if p != p else max(p, q)": (
        "max",
        lambda p, q: np.where(p != p, p, np.fmax(p, q)),
    ),
}


@pytest.mark.parametrize("expression", EXTREMES)
@pytest.mark.parametrize("name", [*HALVES, "f32"])
def test_minima_and_maxima_take_one_instruction(device, ptxas, name, expression):
    instruction, reference = EXTREMES[expression]
    special = np.float32([np.nan, -np.inf, -2, -(2.0**-20), 0, 2.0**-24, 1.5, np.inf])
    p, q = (x.ravel() for x in np.meshgrid(special, special))
    a, b, out = (x.astype(HALVES.get(name, np.float32)) for x in (p, q, q))
    kernel = make_kernel("a, b, out", ELEMENTWISE.format(expression))
    kernel.on(device)[1, 8](a, b, out)
    np.testing.assert_array_equal(out.astype(np.float32), reference(p, q))
    for target in ("sm_75", "sm_80"):
        ptxas(compiled := kernel.compile(target, 8)(a, b, out))
    form, wanted = (f"{name}x2", 4) if name in HALVES else (name, 8)
    if "NaN" in instruction or "nan" not in expression:
        assert count(f"{instruction}.{form}", compiled) == wanted
    assert ("NaN" in compiled.asm) == ("NaN" in instruction)
