"""A matrix of 4-bit weights times an f16 vector, as when a language model makes one token.

Its time should be that of reading the weights, so unpacking them must cost little. A subgroup takes
a few rows, and each lane loads 16 bytes of each at a time: 32 weights.
"""

import numpy as np

import lanewise as lw
from lanewise import grid, subgroup

ROWS = 4  # for each subgroup. They share the loads of the vector
GROUP = 128  # so many weights of a row have one scale
# A word holds eight weights in this order, so that one mask picks a pair of neighbours.
ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


@lw.func
def unpack(words):
    """Weights from -8 to 7, in pairs of f16, with no conversion instruction.

    The f16 with the bits 0x6400 is 1024, and its last bit is worth 1. So putting a number there
    adds it.
    """
    pairs = words[:, None] >> np.uint32([0, 4, 8, 12]) & 0x000F000F | 0x64006400
    return pairs.view(lw.f16).reshape(-1, 2) - (1024 + 8)


@lw.kernel
def multiply(packed, scales, x, y):
    """The rows are a multiple of `ROWS` in number, and of `GROUP` in length."""
    top, lane = grid.thread_id() // subgroup.group_size() * ROWS, subgroup.invocation_id()
    if top >= len(y):
        return
    totals = np.zeros(ROWS, lw.f32)
    for word in range(4 * lane, packed.shape[1], 4 * subgroup.group_size()):
        inputs = x[8 * word : 8 * word + 32].reshape(16, 2).copy()
        for r in lw.static(range(ROWS)):
            # One instruction adds a pair of products. Sums this short can stay in f16.
            pair = np.zeros(2, lw.f16)
            for terms in unpack(packed[top + r, word : word + 4]) * inputs:
                pair += terms
            totals[r] += pair.astype(lw.f32).sum() * scales[top + r, 8 * word // GROUP]
    totals = subgroup.reduce(totals)
    if lane == 0:
        y[top : top + ROWS] = totals


def pack(weights):
    nibbles = (weights + 8).astype(np.uint32).reshape(len(weights), -1, 8)[..., ORDER]
    return np.bitwise_or.reduce(nibbles << np.arange(0, 32, 4, dtype=np.uint32), axis=-1)


def main():
    rng, device = np.random.default_rng(0), lw.device()
    rows, columns = 100, 2048
    weights = rng.integers(-8, 8, (rows, columns))
    scales = rng.uniform(0.005, 0.015, (rows, columns // GROUP)).astype(np.float16)
    x, y = rng.standard_normal(columns).astype(np.float16), np.empty(rows, np.float32)

    packed = np.ascontiguousarray(pack(weights))
    multiply.on(device).forall(rows // ROWS * device.subgroup_size)(packed, scales, x, y)

    dense = weights * scales.astype(np.float64).repeat(GROUP, axis=1)
    np.testing.assert_allclose(y, dense @ x, atol=0.01)
    print(f"{rows} x {columns} weights in {packed.nbytes:,} bytes on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
