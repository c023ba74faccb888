"""A batch of f16 vectors times a matrix of 4-bit weights: `x @ weights.T`, on tensor cores.

Only the left of a product can come from registers. So this computes the transpose, `weights @ x.T`.
The weights reach shared memory still packed, each thread unpacks those that it will multiply, and
no f16 weight is ever stored.
"""

import numpy as np

import lanewise as lw
from lanewise import block

GROUP = 64  # so many weights of a row have one scale
# A block's rows of weights, its vectors, and its threads.
LARGE, SMALL = ((128, 64), 256), ((16, 32), 64)


@lw.func
def dequantise(packed, scales):
    """A matrix of f16, from a tile with two weights in each byte and a scale for each row."""

    def weight(row, column):
        nibble = packed[row, column // 2] >> lw.u8(column % 2 * 4) & 15
        scale = scales[min(row, len(scales) - 1)]  # the last tile may have rows to spare
        # The f16 with the bits 0x6400 is 1024, and its last bit is worth 1.
        return (lw.bitcast(lw.u16(nibble) | 0x6400, lw.f16) - (1024 + 8)) * scale

    return block.matrix((len(packed), GROUP), lw.f16, weight)


@lw.kernel
def multiply(x, packed, scales, out, tile: lw.Const):
    """Rows are a multiple of `GROUP` in length, and `scales` is (group, row)."""
    rows, vectors = tile
    top, first, steps = block.id(0) * rows, block.id(1) * vectors, len(scales)
    nibbles = block.tiles(packed, (rows, GROUP // 2), steps, lambda k: (top, k * (GROUP // 2)))
    inputs = block.tiles(x, (vectors, GROUP), steps, lambda k: (first, k * GROUP))
    total = block.matrix((rows, vectors), lw.f32)
    for k in range(steps):
        weights = dequantise(next(nibbles), scales[k, top:])
        total = block.matmul(weights, next(inputs).T, total)
    block.store(out.T, (top, first), total)


def pack(weights):
    nibbles = (weights + 8).astype(np.uint8)
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4


def main():
    rng, device = np.random.default_rng(0), lw.device()
    batch, rows, columns = 40, 72, 256
    weights = rng.integers(-8, 8, (rows, columns))
    scales = rng.uniform(0.005, 0.015, (columns // GROUP, rows)).astype(np.float16)
    x = rng.standard_normal((batch, columns)).astype(np.float16)
    packed, out = pack(weights), np.empty((batch, rows), np.float32)

    tile, threads = LARGE if device.name.startswith("cuda") else SMALL
    blocks = lw.cdiv(rows, tile[0]), lw.cdiv(batch, tile[1])
    multiply.on(device)[blocks, threads](x, packed, scales, out, tile)

    dense = weights * scales.T.astype(np.float64).repeat(GROUP, axis=1)
    np.testing.assert_allclose(out, x @ dense.T, atol=0.002)
    print(f"{batch} vectors by {rows} x {columns} weights on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
