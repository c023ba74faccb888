"""`transpose`: choosing a kernel and its tile. The kernels are in `_transpose_kernels`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import lanewise as lw
from lanewise.ops._host import VECTOR_BYTES, Operand, Result, ceil_div, next_power_of_two, ready
from lanewise.ops._transpose_kernels import SECTOR_BYTES, Tile, by_elements, by_vectors, by_windows

# By element size, as timed on an H100. None takes more than 32 KiB, which every device has.
_ELEMENT_TILES = {
    1: Tile(64, 64, 256),
    2: Tile(64, 64, 256),
    4: Tile(64, 64, 256),
    8: Tile(64, 32, 256),
}
_VECTOR_TILES = {1: Tile(64, 256, 256), 2: Tile(128, 128, 512), 4: Tile(64, 64, 512)}
_WINDOW_TILES = {1: Tile(256, 128, 512), 2: Tile(128, 128, 512), 4: Tile(64, 64, 512)}
_CPU_TILE = Tile(64, 64, 512)

# These gain a last percent on large matrices, where a multiprocessor holds two such blocks.
_LARGE_VECTOR_TILES = {1: Tile(256, 256, 512), 2: Tile(128, 128, 1024), 4: Tile(128, 64, 1024)}
_LARGE_WINDOW_TILES = {
    1: Tile(256, 128, 512),
    2: Tile(128, 128, 1024, prefetch=512),
    4: Tile(64, 128, 1024),
}
_LARGE_SIDE, _LARGE_SHARED_BYTES = 4096, 160 * 1024

_FEW_BLOCKS = 256  # so few take no longer than their launch, and are not worth a new compile
_MOST_TILES = 65535  # along the second and third axes of a grid

_Launch = Callable[[Operand, Operand, Tile], None]


@ready
def transpose(a: Any, *, out: Any = None) -> Any:
    """`a` with its last two axes swapped, bit for bit. With fewer than two axes, a copy.

    The leading axes are a batch. No scratch memory is used, except for one copy of `a` if no one
    stride steps through the batch, and one of the result if `out` is strided or overlaps `a`.
    """
    source = Operand.of(a, "transpose")
    shape = (*source.shape[:-2], *source.shape[:-3:-1])
    result = Result("transpose", shape, source.dtype, out, source)
    if source.ndim < 2:
        result.target.fill_from(source)
    elif source.size:
        _transpose(source.merged(2).as_bits(), result.target.merged(2).as_bits())
    return result.finish()


def _transpose(src: Operand, dst: Operand) -> None:
    (_, rows, columns), (matrix_stride, row_stride, column_stride) = src.shape, src.strides
    if rows == 1 or columns == 1 or 0 < abs(row_stride) < abs(column_stride):
        # Memory is in the result's order already.
        _copy(src.strided(dst.shape, (matrix_stride, column_stride, row_stride)), dst)
        return
    launch, tile = _choose_for_cpu(src, dst) if src.device.name == "cpu" else _choose(src, dst)
    for piece in _pieces(src, dst, tile):
        launch(*piece, tile)


def _copy(src: Operand, dst: Operand) -> None:
    if src.is_aligned(8) and dst.is_aligned(8):
        src, dst = src.as_dtype(lw.u64), dst.as_dtype(lw.u64)
    dst.fill_from(src)


def _choose_for_cpu(src: Operand, dst: Operand) -> tuple[_Launch, Tile]:
    """There, the elements of a subgroup make a vector anyway."""
    return _launch_elements, _fitted(_CPU_TILE, src.shape)


def _choose(src: Operand, dst: Operand) -> tuple[_Launch, Tile]:
    size, (_, rows, columns) = src.dtype.itemsize, src.shape
    if size in _VECTOR_TILES:
        roomy = src.device.max_shared_bytes >= _LARGE_SHARED_BYTES
        large = roomy and min(rows, columns) >= _LARGE_SIDE
        aligned = src.is_aligned() and dst.is_aligned()
        tile = (_LARGE_WINDOW_TILES if large else _WINDOW_TILES)[size]
        if (not aligned or rows * size % SECTOR_BYTES) and _suits_windows(src, tile):
            return _launch_windows, tile
        if aligned:
            tile = (_LARGE_VECTOR_TILES if large else _VECTOR_TILES)[size]
            return _launch_vectors, _fitted(tile, src.shape)
    tile = _fitted(_ELEMENT_TILES[size], src.shape)
    return _launch_elements, _trimmed(tile, src.shape) if size == 1 else tile


def _suits_windows(src: Operand, tile: Tile) -> bool:
    """Whether rows are runs that go up through memory, and fill most of a tile.

    That makes each longer than a sector, which `by_windows` relies on.
    """
    (_, rows, columns), (matrix_stride, row_stride, column_stride) = src.shape, src.strides
    in_order = column_stride == 1 and row_stride >= columns and matrix_stride >= 0
    return in_order and rows > tile.rows // 2 and columns > tile.columns // 2


def _launch_elements(src: Operand, dst: Operand, tile: Tile) -> None:
    by_elements[_grid(tile, src.shape), tile.threads](src, dst, tile)


def _launch_vectors(src: Operand, dst: Operand, tile: Tile) -> None:
    words = src.as_dtype(lw.u32), dst.as_dtype(lw.u32)
    by_vectors[_grid(tile, src.shape), tile.threads](*words, tile, src.dtype)


def _launch_windows(src: Operand, dst: Operand, tile: Tile) -> None:
    matrices, rows, columns = src.shape
    step = tile.rows - SECTOR_BYTES // src.dtype.itemsize
    grid = _grid(tile._replace(rows=step), (matrices, rows - 2, columns))
    words = src_words, _, dst_words, _ = *_words(src), *_words(dst)
    offset = lw.u32 if max(src_words.size, dst_words.size) < 1 << 29 else lw.u64
    by_windows[grid, tile.threads](src, dst, *words, *src.strides[:2], tile, offset)


def _grid(tile: Tile, shape: tuple[int, ...]) -> tuple[int, int, int]:
    depth, rows, columns = map(ceil_div, shape, (tile.depth, tile.rows, tile.columns))
    return rows, columns, depth


def _fitted(tile: Tile, shape: tuple[int, ...]) -> Tile:
    """A tile of the same volume, which is long where matrices are thin and deep where small."""
    if math.prod(_grid(tile, shape)) <= _FEW_BLOCKS:
        return tile
    _, most_rows, most_columns = map(next_power_of_two, shape)
    volume = tile.rows * tile.columns
    columns = min(volume // min(tile.rows, most_rows), most_columns)
    rows = min(volume // columns, most_rows)
    return Tile(rows, columns, tile.threads, volume // (rows * columns))


def _trimmed(tile: Tile, shape: tuple[int, ...]) -> Tile:
    """For thin matrices that leave a quarter of `tile` idle, a tighter one: 40 rows for 33.

    Single bytes are limited by instructions and not by memory, so idle lanes cost bandwidth.
    """
    _, rows, columns = shape
    wide = columns > rows
    short, side = (rows, tile.rows) if wide else (columns, tile.columns)
    eighths = ceil_div(8 * short, side * ceil_div(short, side))
    few = math.prod(_grid(tile, shape)) <= _FEW_BLOCKS
    if few or eighths > 6 or max(rows, columns) < _LARGE_SIDE:
        return tile
    # Threads shrink with the short side, and each takes whole columns or rows, of about 32 bytes.
    threads = tile.threads * eighths // 8
    thin, long = side * eighths // 8, threads * ceil_div(32, side)
    return Tile(thin, long, threads) if wide else Tile(long, thin, threads)


def _pieces(src: Operand, dst: Operand, tile: Tile) -> Iterator[tuple[Operand, Operand]]:
    """Parts that one grid can cover. Each part of `dst` is contiguous."""
    matrices, rows, columns = src.shape
    wide = _MOST_TILES * tile.columns
    deep = _MOST_TILES * tile.depth if columns <= wide else 1
    if columns <= wide and matrices <= deep:
        yield src, dst
        return
    for m, c in product(range(0, matrices, deep), range(0, columns, wide)):
        depth, width = min(deep, matrices - m), min(wide, columns - c)
        yield (
            src.strided((depth, rows, width), src.strides, m * src.strides[0] + c * src.strides[2]),
            dst.strided((depth, width, rows), dst.strides, (m * columns + c) * rows),
        )


def _words(array: Operand) -> tuple[Operand, int]:
    """Its memory from the first sector on, a vector to a row; and the elements before that."""
    skipped = 0
    while not array.strided((0,), (1,), skipped).is_aligned(SECTOR_BYTES):
        skipped += 1
    span = 1 + sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
    width = VECTOR_BYTES // array.dtype.itemsize
    run = array.strided(((span - skipped) // width, width), (width, 1), skipped)
    return run.as_dtype(lw.u32), skipped
