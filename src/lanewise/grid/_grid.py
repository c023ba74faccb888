"""The grid's ids."""

from __future__ import annotations

from lanewise._compiler.frontend import (
    current,
    intrinsic_giving,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.values import (
    PythonNumber,
)
from lanewise._compiler.ir import ops
from lanewise._core.targets import MAX_GRID
from lanewise._dtypes import i64
from lanewise._language.toolkit import (
    checked_axis,
    emit,
)


@intrinsic_giving(int)
def size(axis: int = 0) -> PythonNumber:
    """The number of blocks along `axis`."""
    blocks = emit(ops.GRID_SIZE, axis=checked_axis(axis))
    return python.bounded(current().builder.cast(blocks, i64), 1, MAX_GRID)


@intrinsic_giving(int)
def thread_id(axis: int = 0) -> PythonNumber:
    """This thread's index in the grid along `axis`."""
    axis = checked_axis(axis)
    block, thread = (
        current().builder.term(emit(kind, axis=axis)).cast(i64)
        for kind in (ops.BLOCK_ID, ops.THREAD_ID)
    )
    size = current().block[axis]
    return python.bounded((block * size + thread).value, 0, MAX_GRID * size - 1)
