"""Kernels that fill and copy contiguous arrays of one axis, on any device."""

from lanewise import grid
from lanewise._compiler.frontend import Array
from lanewise._core.targets import VECTOR_BYTES
from lanewise._jit.kernel import kernel
from lanewise._language import load, store

_THREADS = 256


def covering(size: int) -> tuple[int, int]:
    """The grid and the block for `size` bytes."""
    return -(-size // (_THREADS * VECTOR_BYTES)), _THREADS


@kernel
def set_bits(out: Array) -> None:
    store(out, grid.thread_id() * VECTOR_BYTES, (255,) * VECTOR_BYTES)


@kernel
def copy(source: Array, out: Array) -> None:
    count = VECTOR_BYTES // source.dtype.itemsize
    i = grid.thread_id() * count
    store(out, i, load(source, i, count=count))
