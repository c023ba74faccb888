"""Row-major, padded and automatic layouts of eight kernels, on an NVIDIA GPU. Needs PyTorch.

    python benchmarks/swizzles.py

"Padded" is the fastest of several paddings. If Nsight Compute is on PATH, its count of shared
wavefronts per block is shown beside the compiler's prediction.
"""

import argparse
import json
import math
import shutil
import statistics
import sys

import numpy as np
from nsight import shared_counters
from tile_kernels import cases, example_arguments
from timing import gpu_time

import lanewise as lw

TIMED_SIDE, PROFILED_SIDE = 12288, 384
ROUNDS = 5


def layouts(case):
    return ["row_major", *case.paddings, "auto"]


def timings(case):
    """Seconds under each layout. Rounds are interleaved, so that drift hits them all alike."""
    import torch

    dtype = getattr(torch, case.dtype)
    inputs = [torch.randint(0, 16, shape, device="cuda").to(dtype) for shape in case.inputs]
    wanted, out = case.reference(*inputs), torch.empty(case.output, dtype=dtype, device="cuda")
    launch = case.kernel[case.grid, case.block]
    runs = [lambda layout=layout: launch(*inputs, out, layout) for layout in layouts(case)]
    for run in runs:
        out.fill_(99)
        run()
        assert torch.equal(out, wanted), case.name
    rounds = [[gpu_time(run, repeats=10) for run in runs] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def launch_once(chosen):
    for case, indices in zip(cases(PROFILED_SIDE), chosen, strict=True):
        arguments = [
            lw.to_device(x, "cuda") for x in example_arguments(case, np.random.default_rng())
        ]
        for index in indices:
            case.kernel[case.grid, case.block](*arguments, layouts(case)[index])
    lw.synchronize()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--once", type=json.loads, help=argparse.SUPPRESS)
    if once := parser.parse_args().once:
        return launch_once(once)

    times = [timings(case) for case in cases(TIMED_SIDE)]
    chosen = [[0, 1 + int(np.argmin(seconds[1:-1])), len(seconds) - 1] for seconds in times]
    command = [sys.executable, __file__, "--once", json.dumps(chosen)]
    counters = iter(shared_counters(command) if shutil.which("ncu") else ())
    print(lw.device("cuda").description)
    print(f"{'':<39}{'µs':>7}{'bytes':>7}{'predicted':>10}{'counted':>9}")
    for case, seconds, indices in zip(cases(PROFILED_SIDE), times, chosen, strict=True):
        arguments = example_arguments(case, np.random.default_rng())
        for name, index in zip(("row-major", "padded", "automatic"), indices, strict=True):
            compiled = case.kernel.compile("sm_90", case.block)(*arguments, layouts(case)[index])
            predicted = sum(solution.wavefronts for solution in compiled.layouts.values())
            counted = next(counters, None)
            per_block = f"{counted.wavefronts / math.prod(case.grid):g}" if counted else "-"
            versus = f"  {seconds[-1] / min(seconds[:-1]):.3f}× the best other" * (
                index == indices[-1]
            )
            print(
                f"{'' if index else case.name:<28}{name:<11}{seconds[index] * 1e6:>7.1f}"
                f"{compiled.shared_bytes:>7}{predicted:>10g}{per_block:>9}{versus}"
            )


if __name__ == "__main__":
    main()
