"""A histogram. Each block counts in shared memory, and adds its counts to the total once."""

import numpy as np

import lanewise as lw
from lanewise import block, grid

THREADS = 256


@lw.kernel
def histogram(samples, low, high, bins: lw.Const[int], counts):
    """Add to `counts` the number of samples in each of `bins` equal parts of [low, high)."""
    partial = lw.shared(bins, lw.u32)
    for b in range(block.thread_id(), bins, block.size()):
        partial[b] = 0  # shared memory starts unset
    block.sync()

    scale = bins / (high - low)
    for i in range(grid.thread_id(), len(samples), grid.size() * block.size()):
        if low <= samples[i] < high:  # false for NaN
            b = int((samples[i] - low) * scale)
            lw.atomic.add(partial, min(b, bins - 1), 1)  # rounding can reach `bins`
    block.sync()

    for b in range(block.thread_id(), bins, block.size()):
        if partial[b]:
            lw.atomic.add(counts, b, partial[b])


def main():
    # Multiples of 1/1024, so that no rounding moves one across the edge of a bin.
    samples = np.random.default_rng(0).normal(0, 1500, 100_000).round().astype(np.float32) / 1024
    low, high, bins = -4.0, 4.0, 512
    counts = np.zeros(bins, np.uint32)

    device = lw.device()
    blocks = 4 * device.multiprocessors  # any number will do, since the threads loop
    histogram.on(device)[blocks, THREADS](samples, low, high, bins, counts)

    expected, _ = np.histogram(samples[samples < high], bins, (low, high))
    np.testing.assert_array_equal(counts, expected)
    print(f"{len(samples):,} samples in {bins} bins on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
