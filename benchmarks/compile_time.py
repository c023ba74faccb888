"""How long the README's transpose takes from source to a finished run, beside Triton's.

    python benchmarks/compile_time.py [ROUNDS]

Each figure is the median over fresh processes, in which PyTorch has already made its CUDA context.
Start-up is importing the package and having it find the GPU. Whatever it imports later counts
towards the kernel that needs it.
"""

import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

SIDE = 256
STAGES = ("start-up", "first kernel", "later kernel")
# With `CUDA_CACHE_DISABLE`. The driver has a cache for PTX, which the second state fills.
STATES = {"cold": "1", "own cache only": "0", "both caches": "0"}


def import_lanewise():
    import lanewise as lw
    from lanewise import block

    kernel = lw.kernel
    lw.device("cuda")

    def run(a, out):
        @kernel
        def transpose(src, dst):
            tile = lw.shared((32, 32), src.dtype)
            x, y = block.thread_id(0), block.thread_id(1)
            row, col = block.id(1) * 32, block.id(0) * 32
            for k in lw.static(range(0, 32, 8)):
                if row + y + k < src.shape[0] and col + x < src.shape[1]:
                    tile[y + k, x] = src[row + y + k, col + x]
            block.sync()
            for k in lw.static(range(0, 32, 8)):
                if col + y + k < dst.shape[0] and row + x < dst.shape[1]:
                    dst[col + y + k, row + x] = tile[x, y + k]

        transpose[(SIDE // 32, SIDE // 32), (32, 8)](a, out)

    return run


def import_triton():
    global tl  # Triton reads no closures
    import triton
    import triton.language as tl

    triton.runtime.driver.active.get_current_target()

    def run(a, out):
        @triton.jit
        def transpose(src, dst, height, width):
            rows = tl.program_id(1) * 32 + tl.arange(0, 32)[:, None]
            cols = tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
            inside = (rows < height) & (cols < width)
            tl.store(dst + cols * height + rows, tl.load(src + rows * width + cols, inside), inside)

        transpose[SIDE // 32, SIDE // 32](a, out, SIDE, SIDE, num_warps=8)

    return run


def measure(importer, environment):
    """Milliseconds for each of `STAGES`. The later kernel has another dtype, and so other code."""
    os.environ.update(environment, LANEWISE_CACHE_DIR="", LANEWISE_CACHE_MIB="")
    counts = torch.arange(SIDE * SIDE).reshape(SIDE, SIDE)
    inputs = [counts.to(dtype).cuda() for dtype in (torch.float32, torch.float64)]
    outputs = [torch.empty_like(a) for a in inputs]
    torch.cuda.synchronize()
    marks = [time.perf_counter()]
    run = importer()
    marks.append(time.perf_counter())
    for a, out in zip(inputs, outputs, strict=True):
        run(a, out)
        torch.cuda.synchronize()
        marks.append(time.perf_counter())
    assert all((out.cpu() == counts.T).all() for out in outputs)
    return [1e3 * (end - start) for start, end in itertools.pairwise(marks)]


def through_the_caches(importer):
    """A row of times for each of `STATES`."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), folder)
        for off in STATES.values():
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as new_process:
                job = new_process.submit(measure, importer, caches | {"CUDA_CACHE_DISABLE": off})
                rows.append(job.result())
    return rows


def main(rounds=5):
    print(f"{'ms':28}", *(f"{stage:>14}" for stage in STAGES))
    for name, importer in (("Lanewise", import_lanewise), ("Triton", import_triton)):
        medians = np.median([through_the_caches(importer) for _ in range(int(rounds))], axis=0)
        for state, row in zip(STATES, medians, strict=True):
            print(f"{f'{name}, {state}':28}", *(f"{ms:14.1f}" for ms in row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
