"""Host time for one warm launch with three arrays and an int, beside PyTorch, Triton and CuPy.

python benchmarks/launch.py
"""

import statistics
import time
from unittest import mock

import cupy
import torch
import triton
import triton.language as tl

import lanewise as lw
from lanewise._jit.native import shortcuts

SIZE, BATCH, ROUNDS = 1024, 200, 101  # a batch fits in the driver's queue, so nothing waits


def add(a, b, c, n):
    i = lw.grid.thread_id()
    if i < n:
        c[i] = a[i] + b[i]


@triton.jit
def triton_add(a, b, c, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(c + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


cupy_add = cupy.RawKernel(
    """extern "C" __global__ void add(const float *a, const float *b, float *c, long n) {
        long i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) c[i] = a[i] + b[i];
    }""",
    "add",
)


def batch_us(launch):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BATCH):
        launch()
    return (time.perf_counter() - start) / BATCH * 1e6


def main():
    a, b, c = (torch.rand(SIZE, device="cuda") for _ in range(3))
    x, y, z = map(cupy.from_dlpack, (a, b, c))
    own = [lw.to_device(tensor) for tensor in (a, b, c)]
    kernel, plain, blocks = lw.kernel(add), lw.kernel(add), SIZE // 256
    never = mock.patch.object(shortcuts, "LAUNCHES_BEFORE_BUILDING", float("inf"))
    cases = {
        "Lanewise, PyTorch tensors": lambda: kernel[blocks, 256](a, b, c, SIZE),
        "torch.add(out=)": lambda: torch.add(a, b, out=c),
        "Triton": lambda: triton_add[(blocks,)](a, b, c, SIZE, BLOCK=256),
        "Lanewise, CuPy arrays": lambda: kernel[blocks, 256](x, y, z, SIZE),
        "CuPy RawKernel": lambda: cupy_add((blocks,), (256,), (x, y, z, SIZE)),
        "Lanewise, its own arrays": lambda: kernel[blocks, 256](*own, SIZE),
        "Lanewise, plain path": lambda: plain[blocks, 256](a, b, c, SIZE),
    }
    for _ in range(shortcuts.LAUNCHES_BEFORE_BUILDING):
        kernel[blocks, 256](a, b, c, SIZE)
    with never:
        for name, launch in cases.items():
            c.zero_()
            batch_us(launch)
            result = torch.from_dlpack(own[2]) if "own" in name else c
            assert torch.equal(result, a + b), name
        times = [[batch_us(launch) for launch in cases.values()] for _ in range(ROUNDS)]
    print(f"{lw.device('cuda').description}; medians of {ROUNDS} interleaved batches")
    for name, column in zip(cases, zip(*times, strict=True), strict=True):
        print(f"{name:28}{statistics.median(column):6.2f} µs")


if __name__ == "__main__":
    main()
