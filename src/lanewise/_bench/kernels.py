"""The benchmark's own kernels."""

import lanewise as lw
from lanewise import grid

_THREADS, _VECTOR_BYTES = 256, 16


@lw.kernel
def _set_bits(out: lw.Array) -> None:
    lw.store(out, grid.thread_id() * _VECTOR_BYTES, (255,) * _VECTOR_BYTES)


@lw.kernel
def _copy(source: lw.Array, out: lw.Array) -> None:
    count = _VECTOR_BYTES // source.dtype.itemsize
    i = grid.thread_id() * count
    lw.store(out, i, lw.load(source, i, count=count))


def _blocks(out: lw.DeviceArray) -> int:
    return -(-out.size * out.dtype.itemsize // (_THREADS * _VECTOR_BYTES))


def set_bits(out: lw.DeviceArray) -> None:
    _set_bits[_blocks(out), _THREADS](out)


def copy(source: lw.DeviceArray, out: lw.DeviceArray) -> None:
    _copy[_blocks(out), _THREADS](source, out)
