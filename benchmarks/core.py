"""The transpose and the butterfly sum, each beside its baseline, on the CPU and on a GPU.

    python benchmarks/core.py [cpu] [cuda]

The GPU part needs PyTorch. It also runs Nsight Compute and compute-sanitizer if they are on PATH.
Every result is checked before it is timed, and every time is a median.
"""

import argparse
import shutil
import subprocess
import sys

import numpy as np
from nsight import shared_counters
from timing import gpu_time, host_time

import lanewise as lw
from lanewise._tools.cli.kernels import block_sums, subgroup_sums, transpose

TILE_BLOCK = (32, 8)


def show(name, seconds, moved, comparison=""):
    print(
        f"  {name:<40}{seconds * 1e6:>10,.0f} µs{moved / seconds / 1e9:>9,.1f} GB/s  {comparison}"
    )


def transposing(source, result, layout):
    tiles = [-(-size // 32) for size in reversed(source.shape)]
    return lambda: transpose[tiles, TILE_BLOCK](source, result, layout)


def cpu(side=4096):
    device = lw.device("cpu")
    print(f"{device.description}, {device.multiprocessors} cores; NumPy {np.__version__}")
    a = np.random.default_rng(0).random((side, side), np.float32)
    out = np.full_like(a, np.nan)
    ours = transposing(a, out, "auto")
    ours()
    assert np.array_equal(out, a.T)
    baseline, seconds = host_time(lambda: np.copyto(out, a.T)), host_time(ours)
    show(f"np.copyto(out, a.T), {side}² f32", baseline, 2 * a.nbytes)
    show("transpose", seconds, 2 * a.nbytes, f"{baseline / seconds:.1f}× NumPy")

    flat = a.ravel()
    sums = np.full(flat.size // 32, np.nan, np.float32)
    launch = subgroup_sums[flat.size // 256, 256]
    launch(flat, sums)
    assert np.allclose(sums, flat.reshape(-1, 32).sum(1), rtol=1e-5)
    baseline = host_time(lambda: flat.reshape(-1, 32).sum(1))
    seconds = host_time(lambda: launch(flat, sums))
    show("a.reshape(-1, 32).sum(1)", baseline, a.nbytes)
    show("butterfly sum of each 32", seconds, a.nbytes, f"{baseline / seconds:.1f}× NumPy")


def summing(values):
    """Two launches: one sum per block, then the sum of those."""
    blocks = 32 * lw.device("cuda").multiprocessors
    partial, total = lw.empty(blocks, lw.f32, "cuda"), lw.empty(1, lw.f32, "cuda")

    def run():
        block_sums[blocks, 256](values, partial)
        block_sums[1, 256](partial, total)
        return total

    return run


def cuda(side=16384):
    import torch

    print(f"{lw.device('cuda').description}; PyTorch {torch.__version__}")
    a = torch.rand(side, side, device="cuda")
    out = torch.empty_like(a)
    copy, times = gpu_time(lambda: out.copy_(a)), {}
    for layout in ("row_major", "auto"):
        out.fill_(float("nan"))
        transposing(a, out, layout)()
        assert torch.equal(out, a.T)
        times[layout] = gpu_time(transposing(a, out, layout))
    auto, plain = times["auto"], times["row_major"]
    show(f"device copy, {side}² f32", copy, 2 * a.nbytes)
    show("transpose, row-major", plain, 2 * a.nbytes, f"{copy / plain:.1%} of the copy")
    comparison = f"{copy / auto:.1%} of the copy, {plain / auto:.2f}× row-major"
    show("transpose, auto-swizzled", auto, 2 * a.nbytes, comparison)

    flat = a.ravel()
    ours = summing(flat)
    assert np.isclose(ours().numpy()[0], flat.sum(dtype=torch.float64).item(), rtol=1e-5)
    baseline, seconds = gpu_time(flat.sum), gpu_time(ours)
    show(f"torch.sum, {flat.numel():,} f32", baseline, a.nbytes)
    show(
        "butterfly sum, 16-byte loads", seconds, a.nbytes, f"{baseline / seconds:.1%} of torch.sum"
    )
    profile(side)


def once(side):
    """One launch of each kernel, for the profiler and the sanitizer."""
    a, out = lw.zeros((side, side), lw.f32, "cuda"), lw.empty((side, side), lw.f32, "cuda")
    for layout in ("row_major", "auto"):
        transposing(a, out, layout)()
    summing(lw.zeros(side * side, lw.f32, "cuda"))()
    lw.synchronize()


def profile(side):
    command = [sys.executable, __file__, "--once"]
    # On a busy multiprocessor the counters exceed what the addresses alone cost, so also count
    # a launch that is small enough to give each block one to itself.
    for size in (256, side) if shutil.which("ncu") else ():
        launches = shared_counters([*command, str(size)])
        for name, counted in zip(("row-major", "auto-swizzled"), launches, strict=False):
            print(
                f"  Nsight Compute, {size}² {name}: {counted.wavefronts / counted.instructions:.3f}"
                f" wavefronts per shared instruction, in {counted.shared_bytes} bytes"
            )
    if shutil.which("compute-sanitizer"):
        for tool in ("memcheck", "racecheck", "synccheck", "initcheck"):
            sanitized = ["compute-sanitizer", "--tool", tool, *command, "1003"]
            output = subprocess.run(sanitized, capture_output=True, text=True).stdout
            print(f"  compute-sanitizer {tool}: {output.strip().splitlines()[-1].lstrip('= ')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="cpu, cuda; by default each that is present")
    parser.add_argument("--once", type=int, help=argparse.SUPPRESS)
    options, parts = parser.parse_args(), {"cpu": cpu, "cuda": cuda}
    if options.once:
        return once(options.once)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(unknown)}")
    present = {device.name.partition(":")[0] for device in lw.devices()}
    for name in options.parts or [name for name in parts if name in present]:
        parts[name]()


if __name__ == "__main__":
    main()
