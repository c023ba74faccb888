"""Index arithmetic is where the analyses prove most, so it gets random programs of its own."""

import os
import random

import numpy as np
import pytest
from support import make_kernel

SEEDS = range(int(os.environ.get("LANEWISE_TEST_PROGRAMS", 60)) // 6)
BLOCKS = [(64, 1), (32, 4), (16, 4), (96, 1), (48, 2)]
CONSTANTS = [1, 2, 3, 4, 8, 16, 24, 31, 32, 33, 64, 96, 127]
EXPRESSIONS, GRID = 24, 3


def expression(rng, kind, depth):
    """Text that means the same in a kernel and in NumPy, given the casts `i32`, `u8` and so on."""
    if depth == 0:
        return f"{kind}({rng.choice(['x', 'x', 'y', 'i', 'i', 'b', 'n', 'm', 'data'])})"
    a, choice = expression(rng, kind, depth - 1), rng.random()
    if choice < 0.45:
        return (
            f"({a} {rng.choice(['+', '-', '*', '//', '%', '&', '|', '^'])} {rng.choice(CONSTANTS)})"
        )
    if choice < 0.6:
        return f"({a} {rng.choice(['<<', '>>'])} {rng.randrange(8)})"
    if choice < 0.7:
        other = rng.choice(["i8", "u8", "i32", "u32", "i64"])
        return f"{kind}({rng.choice('~-+')}{expression(rng, other, depth - 1)})"
    b = rng.choice([expression(rng, kind, rng.randrange(depth)), rng.choice(CONSTANTS)])
    if choice < 0.8:
        return f"{kind}({a} {rng.choice(['<', '<=', '>', '>='])} {b})"
    return f"({a} {rng.choice(['+', '+', '-', '&', '|', '^', '*'])} {b})"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_indices(any_pipeline_device, seed):
    rng, block = random.Random(seed), BLOCKS[seed % len(BLOCKS)]
    threads = GRID * block[0] * block[1]
    kinds = [rng.choice(["i32", "i32", "i64", "i64", "u32", "i8"]) for _ in range(EXPRESSIONS)]
    texts = [expression(rng, kind, rng.randint(2, 4)) for kind in kinds]
    casts = {"i8": "i1", "u8": "u1", "i32": "i4", "u32": "u4", "i64": "i8"}
    lines = [
        f"{', '.join(casts)} = {', '.join(f'lw.{name}' for name in casts)}",
        "x, y, b = block.thread_id(0), block.thread_id(1), block.id()",
        "i = (b * block.size(1) + y) * block.size(0) + x",
        "data = table[i]",
    ]
    for row, text in enumerate(texts):
        lines += [f"j = out[0, {row}, i] = {text}", "if 0 <= j < len(table):"]
        lines += [f"    out[1, {row}, i] = table[j]"]
    table = np.random.default_rng(seed).integers(-200, 200, threads).astype(np.int32)
    n, m = rng.choice([64, 77]), rng.choice([-48, -5, 2**31 - 20, 2**33])
    out = np.zeros((2, EXPRESSIONS, threads), np.int64)
    kernel = make_kernel("out, table, n, m", "\n".join(lines))
    kernel.on(any_pipeline_device)[GRID, block](out, table, n, m)

    b, y, x = np.indices((GRID, block[1], block[0])).reshape(3, -1)
    scope = {"x": x, "y": y, "b": b, "i": np.arange(threads), "data": table}
    scope |= {"n": np.full(threads, n), "m": np.full(threads, m)}
    scope |= {name: lambda v, code=code: v.astype(code) for name, code in casts.items()}
    for row, text in enumerate(texts):
        j = eval(text, scope).astype(np.int64)
        loaded = np.where((j >= 0) & (j < threads), table[j % threads], 0)
        np.testing.assert_array_equal(out[:, row], [j, loaded], err_msg=text)
