"""A chain of views, with any indices, gives NumPy's element or a fault that stays in bounds."""

import os
import random

import numpy as np
from support import make_kernel

import lanewise as lw

PROGRAMS = int(os.environ.get("LANEWISE_TEST_PROGRAMS", "40"))
NUMBERS = "ijkl"


def subscript(rng, rank):
    """A subscript for an array of this rank, and the rank that it leaves."""

    def bound():
        return rng.choice(["", "", rng.choice(NUMBERS), str(rng.randrange(-3, 4))])

    def entry():
        x = rng.choice(NUMBERS)
        step = rng.choice(["", "", ":2", ":-1", ":-2", f":{x}"])
        return rng.choice([x, f"{bound()}:{bound()}{step}", f"{x}:{x} + 2", f"{x}:{x} - 2:-1", ":"])

    entries = [entry() for _ in range(rank)]
    return f"[{', '.join(entries)}, ...]", sum(":" in x for x in entries)


def chain(seed):
    rng, text, rank = random.Random(seed), "a", 3
    for _ in range(rng.randrange(1, 4)):
        kind = rng.random()
        if kind < 0.2:
            shape = rng.choice([(-1,), (-1, 2), (2, -1), (-1, "i", 2)])
            text, rank = f"{text}.reshape({', '.join(map(str, shape))})", len(shape)
        elif kind < 0.3 or not rank:
            text, rank = f"{text}.T[None]", rank + 1
        else:
            entries, rank = subscript(rng, rank)
            text += entries
    index = "".join(f"{rng.choice([*NUMBERS, '0', '0', '-1'])}, " for _ in range(rank))
    return f"v = {text}\nout[0], out[1] = v[({index})], v.size\nv[({index})] = -1"


def agreements(seed, run):
    """How many launches gave NumPy's answer. `run` takes the arguments, and says if it faulted."""
    body, rng, count = chain(seed), np.random.default_rng(seed), 0
    kernel = make_kernel("a, out, i, j, k, l", body)
    for _ in range(30):
        numbers = rng.choice([-2, -1, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 4, 7], 4).astype("i4")
        # The array lies amid others, which would show a stray write.
        around, out = np.arange(1, 217, dtype="i4").reshape(9, 4, 6), np.zeros(2, "i4")
        try:
            has_faulted, *ours = run(kernel, around.copy(), out.copy(), numbers)
        except lw.CompileError as error:
            assert "would copy" in str(error) or "cannot take the shape" in str(error), body
            break
        if has_faulted:
            assert all(3 <= row < 6 for row in np.argwhere(ours[0] != around)[:, 0]), body
            continue
        exec(body, {"a": around[3:6], "out": out, **dict(zip(NUMBERS, numbers, strict=True))})
        assert (ours[0] == around).all() and (ours[1] == out).all(), (body, numbers)
        count += 1
    return count


def test_on_a_device(any_pipeline_device):
    def run(kernel, around, out, numbers):
        around, out = (lw.to_device(x, any_pipeline_device) for x in (around, out))
        try:
            kernel.on(any_pipeline_device)[1, 1](around[3:6], out, *numbers)
            lw.synchronize(any_pipeline_device)
        except lw.LaunchError:
            return True, around.numpy(), None
        return False, around.numpy(), out.numpy()

    assert sum(agreements(seed, run) for seed in range(PROGRAMS // 5)) > PROGRAMS // 5


def test_under_the_checker():
    def run(kernel, around, out, numbers):
        return bool(kernel.check("cpu")[1, 1](around[3:6], out, *numbers).findings), around, out

    assert sum(agreements(seed, run) for seed in range(PROGRAMS)) > 2 * PROGRAMS
