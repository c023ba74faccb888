"""The swizzled transpose through Vulkan, beside the same kernel through CUDA.

    python benchmarks/vulkan_transpose.py [side]

Vulkan has no events that CUDA shares, so both are timed alike from the host: a batch of launches,
and a wait. Every result is checked before it is timed, and every time is a median.
"""

import statistics
import sys
import time

import numpy as np

import lanewise as lw
from lanewise._tools.cli.kernels import transpose

LAUNCHES, BATCHES = 40, 5


def seconds_per_launch(launch, device):
    times = []
    for _ in range(1 + BATCHES):
        start = time.perf_counter()
        for _ in range(LAUNCHES):
            launch()
        lw.synchronize(device)
        times.append((time.perf_counter() - start) / LAUNCHES)
    return statistics.median(times[1:])  # the first raises the clocks


def measure(device, a, wanted):
    """The time of each layout."""
    source, tiles, times = lw.to_device(a, device), -(-len(a) // 32), {}
    for layout in ("auto", "row_major"):
        result = lw.zeros(a.shape, a.dtype, device)

        def launch(result=result, layout=layout):
            transpose[(tiles, tiles), (32, 8)](source, result, layout)

        launch()
        assert np.array_equal(result.numpy(), wanted), f"wrong on {device}"
        times[layout] = seconds = seconds_per_launch(launch, device)
        speed = 2 * a.nbytes / seconds / 1e9
        print(f"  {device.name:<10}{layout:<11}{seconds * 1e6:>10,.0f} µs{speed:>9,.1f} GB/s")
    return times


def main(side=16384):
    rows, columns = np.random.default_rng(0).random((2, side), np.float32)
    a, wanted = np.add.outer(rows, columns), np.add.outer(columns, rows)
    vulkan = lw.device("vulkan")
    print(f"Transpose of {side}² f32 on {vulkan.description}")
    ours = measure(vulkan, a, wanted)
    twins = [
        x for x in lw.devices() if x.name[:4] == "cuda" and x.description == vulkan.description
    ]
    if twins:
        share = measure(twins[0], a, wanted)["auto"] / ours["auto"]
        print(f"Swizzled, Vulkan reaches {share:.1%} of CUDA")
    else:
        print("CUDA has no device of that name to compare with")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
