"""A bf16 product in steps, from the plainest kernel to a tuned one, as a share of cuBLAS's speed.

python benchmarks/products.py
"""

import statistics
from functools import partial

import torch

import lanewise as lw
from lanewise import block, grid
from lanewise._jit.timer import median_seconds

SHAPES = (2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192)
BAND = 16  # rows of tiles


@lw.func
def one_tile(a, b, c, row, column, height, width):
    steps = lw.cdiv(a.shape[1], 64)
    lefts = block.tiles(a, (height, 64), steps, lambda k: (row, 64 * k))
    rights = block.tiles(b, (64, width), steps, lambda k: (64 * k, column))
    total = block.matrix((height, width), lw.f32)
    for left, right in zip(lefts, rights):  # noqa: B905
        total = block.matmul(left, right, total)
    block.store(c, (row, column), total)


@lw.kernel
def by_rows(a, b, c, height: lw.Const[int], width: lw.Const[int]):
    one_tile(a, b, c, block.id(1) * height, block.id(0) * width, height, width)


@lw.kernel
def by_bands(a, b, c):
    rows, columns = lw.cdiv(c.shape[0], 128), lw.cdiv(c.shape[1], 256)
    for job in range(block.id(), rows * columns, grid.size()):
        band, within = divmod(lw.u32(job), lw.u32(BAND * columns))
        column, row = divmod(within, max(min(lw.u32(rows) - band * BAND, BAND), 1))
        one_tile(a, b, c, int(band * BAND + row) * 128, int(column) * 256, 128, 256)


def steps(m, n, device):
    large = lw.cdiv(n, 256), lw.cdiv(m, 128)
    tiles = large[0] * large[1]
    return {
        "64 × 64 tiles": (by_rows[(lw.cdiv(n, 64), lw.cdiv(m, 64)), 128], (64, 64)),
        "128 × 256 tiles": (by_rows[large, 256], (128, 256)),
        "In bands": (by_bands[tiles, 256], ()),
        "Persistent": (by_bands[min(tiles, device.multiprocessors), 256], ()),
    }


def main():
    device = lw.device("cuda")
    print(device.description)
    for m, n, k in SHAPES:
        a, b, c = (torch.randn(x, device="cuda").bfloat16() for x in ((m, k), (k, n), (m, n)))
        expected, theirs = (a @ b).float(), partial(torch.mm, a, b, out=c)
        for name, (launch, sizes) in steps(m, n, device).items():
            ours = partial(launch, a, b, c.fill_(torch.nan), *sizes)
            ours()
            assert (c - expected).norm() < 4e-3 * expected.norm(), name
            rounds = [[median_seconds(run, device, 5) for run in (ours, theirs)] for _ in range(3)]
            own, peer = map(statistics.median, zip(*rounds, strict=True))
            print(f"{m}×{n}×{k}  {name:16}{2e-12 * m * n * k / own:5.0f} TFLOP/s {peer / own:5.0%}")


if __name__ == "__main__":
    main()
