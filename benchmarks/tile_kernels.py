"""Eight kernels whose shared memory is awkward in different ways. Each takes its tile's layout."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import block

DEPTH = 256  # the inner size of the matrix product


@lw.kernel
def narrow_transpose(src, dst, layout: lw.Const):
    """Tiles are 128 bytes square, and global memory moves 16 bytes at a time both ways."""
    count = 16 // src.dtype.itemsize
    side = 8 * count
    tile = lw.shared((side, side), src.dtype, layout)
    x, y = block.thread_id() % 8 * count, block.thread_id() // 8
    row, col = block.id(1) * side, block.id(0) * side
    rows = lw.static(range(0, side, 32))
    loaded = tuple(lw.load(src, (row + y + k, col + x), count) for k in rows)
    for k, values in zip(rows, loaded, strict=True):
        lw.store(tile, (y + k, x), values)
    block.sync()
    for k in rows:
        column = tuple(tile[x + j, y + k] for j in lw.static(range(count)))
        lw.store(dst, (col + y + k, row + x), column)


@lw.kernel
def wide_write_column_read(src, dst, layout: lw.Const):
    tile = lw.shared((64, 64), src.dtype, layout)
    t, row, col = block.thread_id(), block.id(1) * 64, block.id(0) * 64
    x, y = t % 16 * 4, t // 16
    loaded = tuple(lw.load(src, (row + y + k, col + x), 4) for k in lw.static(range(0, 64, 16)))
    for k, values in enumerate(loaded):
        lw.store(tile, (y + 16 * k, x), values)
    block.sync()
    for k in range(0, 64, 4):
        dst[col + t // 64 + k, row + t % 64] = tile[t % 64, t // 64 + k]


@lw.kernel
def product_with_transpose(a, b, out, layout: lw.Const):
    """`a @ b.T`, with four results per thread."""
    left, right = lw.shared((32, 32), lw.f32, layout), lw.shared((32, 32), lw.f32, layout)
    x, y = block.thread_id(0), block.thread_id(1)
    row, col = block.id(1) * 32, block.id(0) * 32
    sums = lw.local(4, lw.f32)
    for j in range(4):
        sums[j] = 0
    for start in range(0, DEPTH, 32):
        for j in range(0, 32, 8):
            left[y + j, x] = a[row + y + j, start + x]
            right[y + j, x] = b[col + y + j, start + x]
        block.sync()
        for k in range(32):
            own = right[x, k]
            for j in range(4):
                sums[j] += left[y + 8 * j, k] * own
        block.sync()
    for j in range(4):
        out[row + y + 8 * j, col + x] = sums[j]


@lw.kernel
def tree_sum(a, out, layout: lw.Const):
    """The textbook reduction, in which the stride doubles."""
    partial, t = lw.shared(1024, a.dtype, layout), block.thread_id()
    for k in range(0, 1024, 256):
        partial[t + k] = a[block.id(), t + k]
    block.sync()
    for level in lw.static(range(10)):
        for k in lw.static(range(0, 512 >> level, 256)):
            left = (t + k) << level + 1
            if left < 1024:
                partial[left] += partial[left + (1 << level)]
        block.sync()
    if t == 0:
        out[block.id()] = partial[0]


@lw.func
def butterflies(values):
    for stage in lw.static(range(4)):
        bit = 1 << stage
        values = tuple(
            values[j ^ bit] - values[j] if j & bit else values[j] + values[j ^ bit]
            for j in lw.static(range(16))
        )
    return values


@lw.kernel
def hadamard(a, out, layout: lw.Const):
    """Rows of 4096: three rounds of 16 in registers, with an exchange between them."""
    exchange, t, row = lw.shared(4096, a.dtype, layout), block.thread_id(), block.id()
    sixteen = lw.static(range(16))
    for j, value in enumerate(butterflies(tuple(a[row, j * 256 + t] for j in sixteen))):
        exchange[j * 256 + t] = value
    block.sync()
    first = t // 16 * 256 + t % 16
    for j, value in enumerate(butterflies(tuple(exchange[first + j * 16] for j in sixteen))):
        exchange[first + j * 16] = value
    block.sync()
    lw.store(out, (row, t * 16), butterflies(tuple(exchange[t * 16 + j] for j in sixteen)))


@lw.kernel
def stencil(a, out, layout: lw.Const):
    """A five-point sum over a 16×16 tile with its halo. `a` has a border of one."""
    tile = lw.shared((18, 18), a.dtype, layout)
    x, y, row, col = block.thread_id(0), block.thread_id(1), block.id(1) * 16, block.id(0) * 16
    for k in range(y * 16 + x, 18 * 18, 256):
        tile[k // 18, k % 18] = a[row + k // 18, col + k % 18]
    block.sync()
    across = tile[y + 1, x] + tile[y + 1, x + 1] + tile[y + 1, x + 2]
    out[row + y, col + x] = across + tile[y, x + 1] + tile[y + 2, x + 1]


@lw.kernel
def odd_transpose(src, dst, layout: lw.Const):
    tile = lw.shared((24, 48), src.dtype, layout)
    t, row, col = block.thread_id(), block.id(1) * 24, block.id(0) * 48
    for k in range(0, 24 * 48, 192):
        tile[(t + k) // 48, (t + k) % 48] = src[row + (t + k) // 48, col + (t + k) % 48]
    block.sync()
    for k in range(0, 24 * 48, 192):
        dst[col + (t + k) // 24, row + (t + k) % 24] = tile[(t + k) % 24, (t + k) // 24]


class Case(NamedTuple):
    name: str
    kernel: lw.Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    inputs: list[tuple[int, ...]]  # their shapes
    output: tuple[int, ...]
    dtype: str
    reference: Callable  # works on NumPy arrays and PyTorch tensors alike
    paddings: list[lw.Layout]  # the ones worth trying by hand


def padded(rows, columns, *extras):
    return [lw.Layout((rows, columns), (columns + extra, 1)) for extra in extras]


def padded_flat(size, *gaps):
    """A gap of `extra` elements after every `run`."""
    return [lw.Layout((run, size // run), (1, run + extra)) for run, extra in gaps]


def sylvester(x):
    x = x * 1
    for stage in range(12):
        pairs = x.reshape(-1, 2, 1 << stage)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
    return x


def five_points(a):
    return a[1:-1, :-2] + a[1:-1, 1:-1] + a[1:-1, 2:] + a[:-2, 1:-1] + a[2:, 1:-1]


def cases(n):
    """The eight, on about `n` × `n` elements. `n` is a multiple of 384."""
    square, rows = (n, n), n * n // 4096

    def transposing(name, kernel, tile, threads, dtype, *extras):
        grid, layouts = (n // tile[1], n // tile[0]), padded(*tile, *extras)
        return Case(name, kernel, grid, (threads,), [square], square, dtype, lambda a: a.T, layouts)

    return [
        transposing("f16 transpose", narrow_transpose, (64, 64), 256, "float16", 1, 2, 8),
        transposing("u8 transpose", narrow_transpose, (128, 128), 256, "uint8", 1, 4, 16),
        transposing(
            "16-byte write, column read", wide_write_column_read, (64, 64), 256, "float32", 1, 4
        ),
        Case(
            "tiled matrix product", product_with_transpose, (n // 96, n // 96), (32, 8),
            [(n // 3, DEPTH)] * 2, (n // 3, n // 3), "float32", lambda a, b: a @ b.T,
            padded(32, 32, 1, 4),
        ),
        Case(
            "strided tree reduction", tree_sum, (4 * rows,), (256,), [(4 * rows, 1024)],
            (4 * rows,), "float32", lambda a: a.sum(1), padded_flat(1024, (32, 1), (32, 2)),
        ),
        Case(
            "Hadamard exchange", hadamard, (rows,), (256,), [(rows, 4096)], (rows, 4096),
            "float32", sylvester, padded_flat(4096, (16, 1), (32, 1), (32, 4), (16, 4)),
        ),
        Case(
            "stencil, 18×18 tile", stencil, (n // 16, n // 16), (16, 16), [(n + 2, n + 2)], square,
            "float32", five_points, padded(18, 18, 1, 14, 30),
        ),
        transposing("transpose, 24×48 tile", odd_transpose, (24, 48), 192, "float32", 1, 4),
    ]  # fmt: skip


def example_arguments(case, rng):
    """Small whole numbers, so that every order of summing gives the same result."""
    inputs = [rng.integers(0, 16, shape).astype(case.dtype) for shape in case.inputs]
    return [*inputs, np.zeros(case.output, case.dtype)]
