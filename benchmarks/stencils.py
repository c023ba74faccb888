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


@lw.func
def by_remainders(i, n):
    return (i - 1) % n, (i + 1) % n


@lw.func
def by_selects(i, n):
    return i - 1 if i > 0 else n - 1, i + 1 if i + 1 < n else 0


def laplacian(neighbours):
    @lw.kernel
    def step(u, out):
        x, y, z, n = grid.thread_id(0), grid.thread_id(1), grid.thread_id(2), len(u)
        west, east = neighbours(x, n)
        south, north = neighbours(y, n)
        down, up = neighbours(z, n)
        total = u[z, y, west] + u[z, y, east] + u[z, south, x] + u[z, north, x]
        out[z, y, x] = total + u[down, y, x] + u[up, y, x] - 6 * u[z, y, x]

    return step


STENCILS = {"selects": laplacian(by_selects), "remainders": laplacian(by_remainders)}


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
