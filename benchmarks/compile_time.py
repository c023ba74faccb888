"""How long the README's transpose takes from source to a finished run, beside Triton's.

    python benchmarks/compile_time.py

Each figure is the median over fresh processes, in which PyTorch has already made its CUDA context.
Start-up is importing the package and having it find the GPU. Whatever it imports later counts
towards the kernel that needs it.
"""

import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

PROCESSES = 5
SIDE = 256
STAGES = ("start-up", "first kernel", "later kernel")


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
    os.environ.update(environment)
    import torch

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


def in_new_process(importer, environment, start_method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        return pool.submit(measure, importer, environment).result()


def cold_and_cached(importer, start_method="spawn"):
    """The driver has a cache of its own, for PTX. It is off the first time, and filled the last."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(
            ("LANEWISE_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), folder
        )
        cold, _, cached = (
            in_new_process(importer, caches | {"CUDA_CACHE_DISABLE": off}, start_method)
            for off in "100"
        )
    return cold, cached


def main():
    print(f"{'ms':24}", *(f"{stage:>14}" for stage in STAGES))
    for name, importer in (("Lanewise", import_lanewise), ("Triton", import_triton)):
        rounds = [cold_and_cached(importer) for _ in range(PROCESSES)]
        for state, rows in zip(("cold", "from its cache"), zip(*rounds, strict=True), strict=True):
            medians = map(statistics.median, zip(*rows, strict=True))
            print(f"{f'{name}, {state}':24}", *(f"{median:14.1f}" for median in medians))


if __name__ == "__main__":
    main()
