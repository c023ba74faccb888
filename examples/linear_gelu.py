"""A linear layer with its bias and GELU, in one kernel: `gelu(x @ weights.T + bias)`.

The product is still in registers when the bias and the activation meet it, so the result is
written once and never read back. Tiles have zeros beyond the arrays' edges, and `block.store`
skips what lies there, so any shape works.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import block

# A tile's height, width and depth, and a block's threads. The first suits an H100.
LARGE, SMALL = ((128, 256, 64), 256), ((32, 32, 32), 64)


@lw.func
def gelu(x):
    return 0.5 * x * (1 + math.erf(x * math.sqrt(0.5)))


@lw.kernel
def layer(x, weights, bias, out, tile: lw.Const):
    height, width, depth = tile
    top, left, steps = block.id(1) * height, block.id(0) * width, lw.cdiv(x.shape[1], depth)
    inputs = block.tiles(x, (height, depth), steps, lambda k: (top, k * depth))
    factors = block.tiles(weights, (width, depth), steps, lambda k: (left, k * depth))
    shifts = block.load(bias, left, width)
    total = block.matrix((height, width), lw.f32)
    for a, b in zip(inputs, factors):  # noqa: B905
        total = block.matmul(a, b.T, total)
    block.store(out, (top, left), (total + shifts).map(gelu))


def main():
    rng, device = np.random.default_rng(0), lw.device()
    rows, columns, depth = 70, 88, 104
    x = rng.normal(size=(rows, depth)).astype(np.float16)
    weights = rng.normal(0, depth**-0.5, (columns, depth)).astype(np.float16)
    bias, out = rng.normal(size=columns).astype(np.float16), np.empty((rows, columns), np.float16)

    tile, threads = LARGE if device.name.startswith("cuda") else SMALL
    blocks = lw.cdiv(columns, tile[1]), lw.cdiv(rows, tile[0])
    layer.on(device)[blocks, threads](x, weights, bias, out, tile)

    linear = np.float64(x) @ weights.T + bias
    expected = 0.5 * linear * (1 + np.vectorize(math.erf)(linear / math.sqrt(2)))
    np.testing.assert_allclose(out, expected, rtol=1e-3, atol=1e-4)
    print(f"A layer from {depth} features to {columns} on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
