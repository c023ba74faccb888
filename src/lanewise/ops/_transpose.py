"""`transpose`: choosing a kernel and its tile. The kernels are in `_transpose_kernels`."""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise.ops._host import VECTOR_BYTES, Operand, Result, ceil_div, next_power_of_two
from lanewise.ops._transpose_kernels import SECTOR_BYTES, Tile, by_elements, by_vectors, by_windows

# By element size, as timed on an H100. None takes more than 32 KiB, which every device has.
_ELEMENT_TILES = {
    1: Tile(64, 64, 256),
    2: Tile(64, 64, 256),
    4: Tile(64, 64, 256),
    8: Tile(64, 32, 256),
}
_VECTOR_TILES = {1: Tile(128, 128, 256), 2: Tile(128, 64, 256), 4: Tile(64, 64, 256)}
_WINDOW_TILES = {1: Tile(256, 128, 512), 2: Tile(128, 64, 256), 4: Tile(64, 64, 256)}
_CPU_TILE = Tile(64, 64, 512)
_FEW_BLOCKS = 256  # so few take no longer than their launch, and are not worth a new compile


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
        bits = getattr(lw, f"u{source.dtype.itemsize * 8}")
        launch = _launch_on_cpu if source.device.name == "cpu" else _launch_on_gpu
        launch(source.merged(2).as_dtype(bits), result.target.merged(2).as_dtype(bits))
    return result.finish()


def _launch_on_cpu(src: Operand, dst: Operand) -> None:
    _launch_elements(src, dst, _CPU_TILE)  # there, a subgroup's elements already make a vector


def _launch_on_gpu(src: Operand, dst: Operand) -> None:
    size = src.dtype.itemsize
    if size in _VECTOR_TILES and src.is_aligned() and dst.is_aligned():
        _launch_vectors(src, dst, _VECTOR_TILES[size])
    elif size in _WINDOW_TILES and _suits_windows(src, _WINDOW_TILES[size]):
        _launch_windows(src, dst, _WINDOW_TILES[size])
    else:
        _launch_elements(src, dst, _ELEMENT_TILES[size])


def _suits_windows(src: Operand, tile: Tile) -> bool:
    """Whether rows are runs that go up through memory, and fill most of a tile."""
    (_, rows, columns), (matrix_stride, row_stride, column_stride) = src.shape, src.strides
    in_order = column_stride == 1 and row_stride >= columns and matrix_stride >= 0
    return in_order and rows > tile.rows // 2 and columns > tile.columns // 2


def _launch_elements(src: Operand, dst: Operand, tile: Tile) -> None:
    tile = _fitted(tile, src.shape)
    by_elements[_blocks(tile, src.shape), tile.threads](src, dst, tile)


def _launch_vectors(src: Operand, dst: Operand, tile: Tile) -> None:
    tile = _fitted(tile, src.shape)
    words = src.as_dtype(lw.u32), dst.as_dtype(lw.u32)
    by_vectors[_blocks(tile, src.shape), tile.threads](*words, tile, src.dtype)


def _launch_windows(src: Operand, dst: Operand, tile: Tile) -> None:
    matrices, rows, columns = src.shape
    step = tile.rows - SECTOR_BYTES // src.dtype.itemsize
    blocks = matrices * ceil_div(rows - 2, step) * ceil_div(columns, tile.columns)
    words = _aligned_words(src), _aligned_words(dst)
    offset = lw.u32 if max(x.size for x in words) < 1 << 29 else lw.u64
    by_windows[blocks, tile.threads](src, dst, *words, *src.strides[:2], tile, offset)


def _blocks(tile: Tile, shape: tuple[int, ...]) -> int:
    depth, rows, columns = map(ceil_div, shape, (tile.depth, tile.rows, tile.columns))
    return depth * rows * columns


def _fitted(tile: Tile, shape: tuple[int, ...]) -> Tile:
    """A tile of the same volume, which is long where matrices are thin and deep where small."""
    if _blocks(tile, shape) <= _FEW_BLOCKS:
        return tile
    _, most_rows, most_columns = map(next_power_of_two, shape)
    volume = tile.rows * tile.columns
    columns = min(volume // min(tile.rows, most_rows), most_columns)
    rows = min(volume // columns, most_rows)
    return Tile(rows, columns, tile.threads, volume // (rows * columns))


def _aligned_words(array: Operand) -> Operand:
    """All the aligned vectors between the first element and the last, as one run of words."""
    width = VECTOR_BYTES // array.dtype.itemsize
    span = 1 + sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
    runs = (array.strided(((span - skip) // width * width,), (1,), skip) for skip in range(width))
    return next(filter(Operand.is_aligned, runs)).as_dtype(lw.u32)
