"""Whether compile time is linear in a kernel's size, for several ways in which kernels grow.

    python benchmarks/compile_growth.py [TARGET] [KERNEL ...]

It needs no GPU. Each kernel is compiled at a usual size and at ten times that, so 10 is linear.
"""

import sys
import time

import numpy as np

import lanewise as lw
from lanewise import block, grid, subgroup

REPEATS = 2  # the least time counts, since the first compile also pays for imports
STAGES = ("Lanewise", "LLVM", "total")


@lw.kernel
def straight_line(a, n: lw.Const):
    i = grid.thread_id()
    x = a[i]
    for k in lw.static(range(n)):
        x = (x * 5 + k) ^ (x >> 3)
    a[i] = x


@lw.kernel
def branches(a, n: lw.Const):
    i = grid.thread_id()
    x = a[i]
    for k in lw.static(range(n)):
        if x > k:
            x ^= a[i + k + 1]
    a[i] = x


@lw.kernel
def early_exits(a, n: lw.Const):
    i = grid.thread_id()
    for k in lw.static(range(n)):
        if a[i + k] == k:
            return
    a[i] = 0


@lw.kernel
def loops(a, n: lw.Const):
    i = grid.thread_id()
    x = a[i]
    for k in lw.static(range(n)):
        for j in range(a[k]):
            x = x * 3 + j
    a[i] = x


@lw.kernel
def shared_accesses(a, n: lw.Const):
    tile, t = lw.shared((64, 64), a.dtype), block.thread_id()
    x = a[t]
    for k in lw.static(range(n)):
        tile[(t + k) % 64, t // 64 + k % 32] = x
        block.sync()
        x += tile[t // 64 + k % 32, (t * 3 + k) % 64]
        block.sync()
    a[t] = x


@lw.kernel
def shared_loads(a, n: lw.Const):
    table, t = lw.shared(1024, a.dtype), block.thread_id()
    table[t] = a[t]
    block.sync()
    a[t] = sum(table[t ^ k] for k in lw.static(range(n)))


@lw.kernel
def shared_arrays(a, n: lw.Const):
    t = block.thread_id()
    x = a[t]
    for k in lw.static(range(n)):
        tile = lw.shared((16, 16), a.dtype)
        tile[t // 16, t % 16] = x
        block.sync()
        x = tile[t % 16, t // 16] + k
    a[t] = x


@lw.kernel
def local_elements(a, n: lw.Const):
    i, held = grid.thread_id(), lw.local(n, a.dtype)
    for k in lw.static(range(n)):
        held[k] = a[k]
        if held[k] > i:
            held[k] = a[i]
    a[i] = sum(held[k] for k in lw.static(range(n)))


@lw.kernel
def local_arrays(a, n: lw.Const):
    i = grid.thread_id()
    x = a[i]
    for k in lw.static(range(n)):
        pair = lw.local(2, a.dtype)
        pair[0], pair[1] = x * 3, x >> 2
        x = pair[0] ^ pair[1] + k
    a[i] = x


@lw.kernel
def collectives(a, n: lw.Const):
    i = grid.thread_id()
    x = a[i]
    for _ in lw.static(range(n)):
        x ^= subgroup.inclusive_scan(x)
    a[i] = x


@lw.kernel
def nested_loops(a, n: lw.Const):
    i = grid.thread_id()
    x = a[i]
    for k in lw.static(range(n)):
        for row in range(a[k]):
            for column in range(row):
                x += a[row + column]
    a[i] = x


@lw.kernel
def long_vectors(a, n: lw.Const):
    start = grid.thread_id() * n
    lw.store(a, start, [x + 1 for x in lw.load(a, start, n)])


USUAL_SIZES = {
    straight_line: 100,
    branches: 100,
    early_exits: 32,
    loops: 8,
    nested_loops: 8,
    long_vectors: 25,
    shared_accesses: 16,
    shared_loads: 96,
    shared_arrays: 8,
    local_elements: 32,
    local_arrays: 32,
    collectives: 8,
}


def stage_times(kernel, size, target):
    """Milliseconds of CPU time for each of `STAGES`. `compile` never reads the cache."""
    start = time.process_time()
    compiled = kernel.compile(target, 256)(np.zeros(4096, np.int32), size)
    middle = time.process_time()
    assert compiled.binary
    end = time.process_time()
    return 1e3 * (middle - start), 1e3 * (end - middle), 1e3 * (end - start)


def main(target="sm_90", *names):
    headings = (f"{stage:>10}{'10 times':>10}{'ratio':>7}" for stage in STAGES)
    print(f"{'ms':16}{'size':>5}", *headings, sep="")
    for kernel, size in USUAL_SIZES.items():
        if names and kernel.__name__ not in names:
            continue
        usual, large = (
            np.min([stage_times(kernel, n, target) for _ in range(REPEATS)], axis=0)
            for n in (size, 10 * size)
        )
        columns = (f"{a:10.1f}{b:10.1f}{b / a:7.1f}" for a, b in zip(usual, large, strict=True))
        print(f"{kernel.__name__:16}{size:5}", *columns, sep="", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
