"""Triton's kernels. Every size is a constant, which is the best case for its compiler."""

import triton
import triton.language as tl


@triton.jit
def transpose(
    a, out, height: tl.constexpr, width: tl.constexpr, rows: tl.constexpr, cols: tl.constexpr
):
    """Programs go down the input, not across, so neighbours fill each other's partial sectors."""
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    col = tl.program_id(1) * cols + tl.arange(0, cols)
    source = a + row[:, None] * width + col[None, :]
    target = out + col[:, None] * height + row[None, :]
    if height % rows == 0 and width % cols == 0:
        tl.store(target, tl.trans(tl.load(source)))
    else:
        tile = tl.load(source, (row < height)[:, None] & (col < width)[None, :])
        tl.store(target, tl.trans(tile), (col < width)[:, None] & (row < height)[None, :])


@triton.jit
def partial_sums(a, out, size: tl.constexpr, block: tl.constexpr, programs: tl.constexpr):
    total = tl.zeros((block,), tl.float32)
    for start in range(tl.program_id(0) * block, size, programs * block):
        i = start + tl.arange(0, block)
        total += tl.load(a + i) if size % block == 0 else tl.load(a + i, i < size, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit
def tile_offsets(width: tl.constexpr, rows: tl.constexpr):
    """This program's `rows` whole rows. They divide the array, so nothing needs a mask."""
    row = tl.program_id(0) * rows + tl.arange(0, rows)
    return row[:, None] * width + tl.arange(0, width)[None, :]


@triton.jit
def cumsum(a, out, width: tl.constexpr, rows: tl.constexpr):
    offsets = tile_offsets(width, rows)
    tl.store(out + offsets, tl.cumsum(tl.load(a + offsets), 1))


@triton.jit
def softmax(a, out, width: tl.constexpr, rows: tl.constexpr):
    offsets = tile_offsets(width, rows)
    x = tl.load(a + offsets).to(tl.float32)
    log2_e: tl.constexpr = 1.4426950408889634
    powers = tl.exp2(x * log2_e - tl.max(x, 1, keep_dims=True) * log2_e)
    tl.store(out + offsets, powers * (1 / tl.sum(powers, 1, keep_dims=True)))


@triton.jit
def sort(a, out, width: tl.constexpr, rows: tl.constexpr):
    offsets = tile_offsets(width, rows)
    tl.store(out + offsets, tl.sort(tl.load(a + offsets)))


@triton.jit
def topk(a, out, width: tl.constexpr, rows: tl.constexpr, k: tl.constexpr):
    tl.store(out + tile_offsets(k, rows), tl.topk(tl.load(a + tile_offsets(width, rows)), k))
