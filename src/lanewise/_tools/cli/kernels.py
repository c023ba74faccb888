"""The kernels that the demo and the benchmark run."""

from __future__ import annotations

import lanewise as lw
from lanewise import block, grid, subgroup


@lw.kernel
def transpose(src: lw.Array, dst: lw.Array, layout: lw.Const = "auto") -> None:
    """Launch with 32×8 threads for each 32×32 tile of `src`."""
    tile = lw.shared((32, 32), src.dtype, layout)
    x, y = block.thread_id(0), block.thread_id(1)
    row, col = block.id(1) * 32, block.id(0) * 32
    for k in lw.static(range(0, 32, 8)):
        if row + y + k < src.shape[0] and col + x < src.shape[1]:
            tile[y + k, x] = src[row + y + k, col + x]
    block.sync()
    for k in lw.static(range(0, 32, 8)):
        if col + y + k < dst.shape[0] and row + x < dst.shape[1]:
            dst[col + y + k, row + x] = tile[x, y + k]


@lw.func
def all_sum(value: float) -> float:
    """The XOR butterfly: each stage doubles the number of lanes in every lane's sum."""
    for stage in lw.static(range(subgroup.log2_group_size())):
        value += subgroup.shuffle_xor(value, 1 << stage)
    return value


@lw.kernel
def subgroup_sums(values: lw.Array, sums: lw.Array) -> None:
    """One sum for each subgroup's worth of `values`. Launch a thread per value."""
    i = grid.thread_id()
    total = all_sum(values[i] if i < values.shape[0] else 0)
    if subgroup.elect() and i < values.shape[0]:
        sums[i // subgroup.group_size()] = total


@lw.kernel
def block_sums(values: lw.Array, sums: lw.Array) -> None:
    """One sum per block, of its share of `values`, read 16 bytes at a time. Any grid will do."""
    count = 16 // values.dtype.itemsize
    step = block.size() * count
    total = 0.0
    # Four loads are in flight before the first one is needed.
    for start in range(block.id() * 4 * step, values.shape[0], grid.size() * 4 * step):
        first = start + block.thread_id() * count
        loaded = [lw.load(values, first + k * step, count) for k in range(4)]
        total += sum(sum(vector) for vector in loaded)

    partial = lw.shared(subgroup.count(), sums.dtype)
    total = all_sum(total)
    if subgroup.elect():
        partial[subgroup.id()] = total
    block.sync()
    if block.thread_id() == 0:
        sums[block.id()] = sum(partial.copy())
