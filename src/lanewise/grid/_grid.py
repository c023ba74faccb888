"""The grid's ids."""

from __future__ import annotations

from lanewise._dtypes import i64
from lanewise._frontend import current, intrinsic
from lanewise._ir import ops
from lanewise._language.toolkit import Scalar, checked_axis, primitive


@intrinsic
def size(axis: int = 0) -> Scalar:
    """The number of blocks along `axis`, as an i64."""
    return current().builder.cast(primitive(ops.GRID_SIZE, axis=checked_axis(axis)), i64)


@intrinsic
def thread_id(axis: int = 0) -> Scalar:
    """This thread's index in the grid along `axis`, as an i64."""
    axis = checked_axis(axis)
    block, thread = (
        current().builder.term(primitive(kind, axis=axis)).cast(i64)
        for kind in (ops.BLOCK_ID, ops.THREAD_ID)
    )
    return (block * current().block[axis] + thread).value
