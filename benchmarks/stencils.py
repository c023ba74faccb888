"""A periodic stencil on the CPU, with its indices wrapped by `% n` and by selects.

    python benchmarks/stencils.py [SIDE]

`SIDE` is a multiple of 32. Every result is checked before it is timed, and every time is a median.
"""

import sys
from functools import partial

import numpy as np
from timing import host_time

import lanewise as lw
from lanewise import grid

BLOCK = (32, 8)


@lw.kernel
def with_remainders(u, out):
    x, y, z, n = grid.thread_id(0), grid.thread_id(1), grid.thread_id(2), len(u)
    total = u[(z - 1) % n, y, x] + u[(z + 1) % n, y, x]
    total += u[z, (y - 1) % n, x] + u[z, (y + 1) % n, x]
    total += u[z, y, (x - 1) % n] + u[z, y, (x + 1) % n]
    out[z, y, x] = total - 6 * u[z, y, x]


@lw.kernel
def with_selects(u, out):
    x, y, z, last = grid.thread_id(0), grid.thread_id(1), grid.thread_id(2), len(u) - 1
    total = u[z - 1 if z > 0 else last, y, x] + u[z + 1 if z < last else 0, y, x]
    total += u[z, y - 1 if y > 0 else last, x] + u[z, y + 1 if y < last else 0, x]
    total += u[z, y, x - 1 if x > 0 else last] + u[z, y, x + 1 if x < last else 0]
    out[z, y, x] = total - 6 * u[z, y, x]


STENCILS = {"selects": with_selects, "remainders": with_remainders}


def expected_laplacian(u):
    return sum(np.roll(u, shift, axis) for axis in range(3) for shift in (1, -1)) - 6 * u


def main(side=64):
    side = int(side)
    u = np.random.default_rng(0).integers(-99, 99, (side,) * 3).astype(np.float32)
    blocks = side // BLOCK[0], side // BLOCK[1], side
    seconds = {"NumPy": host_time(partial(expected_laplacian, u))}
    for name, kernel in STENCILS.items():
        out = np.zeros_like(u)
        step = partial(kernel.on("cpu")[blocks, BLOCK], u, out)
        step()
        assert np.array_equal(out, expected_laplacian(u))
        seconds[name] = host_time(step, repeats=101)
    for name, time in seconds.items():
        print(f"{name:12}{1e3 * time:8.2f} ms{time / seconds['selects']:8.2f}× selects")


if __name__ == "__main__":
    main(*sys.argv[1:])
