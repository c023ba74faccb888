"""The grid's ids."""

from __future__ import annotations

from lanewise._compiler.frontend import current, intrinsic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.ir import ops
from lanewise._core.targets import MAX_GRID
from lanewise._dtypes import i64
from lanewise._language.toolkit import Scalar, checked_axis, primitive


@intrinsic
def size(axis: int = 0) -> Scalar:
    """The number of blocks along `axis`."""
    blocks = primitive(ops.GRID_SIZE, axis=checked_axis(axis))
    return python.bounded(current().builder.cast(blocks, i64), 1, MAX_GRID)


@intrinsic
def thread_id(axis: int = 0) -> Scalar:
    """This thread's index in the grid along `axis`."""
    axis = checked_axis(axis)
    block, thread = (
        current().builder.term(primitive(kind, axis=axis)).cast(i64)
        for kind in (ops.BLOCK_ID, ops.THREAD_ID)
    )
    size = current().block[axis]
    return python.bounded((block * size + thread).value, 0, MAX_GRID * size - 1)
