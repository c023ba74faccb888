"""The barrier between a matrix's reads of an array and a `block.store` to that array.

The thread that stores an element need not be the only one that reads it: others hold copies, or
read it for their padding, or for another place. Kernels that do not read their output get none.
"""

from __future__ import annotations

from collections.abc import Iterable

from lanewise._compiler.frontend import current
from lanewise._compiler.ir import Array, Level, ops
from lanewise._language.toolkit import primitive


def _lesson(array: Array) -> str:
    return f"a loop stores to `{array.name}`, and then reads a matrix from it"


def note_reads(arrays: Iterable[Array]) -> None:
    """Note that a matrix's elements come from these."""
    context = current()
    for array in arrays:
        context.read_by_matrices.add(array)
        for stored in context.stored_in_loops if context.loop_depth else ():
            if context.share_memory(array, stored):
                context.learn(_lesson(stored))


def await_reads(array: Array, level: Level) -> None:
    """Before the threads of `level` store to `array`, have them all finish reading matrices."""
    context = current()
    is_read = any(context.share_memory(x, array) for x in context.read_by_matrices)
    if is_read or _lesson(array) in context.lessons:
        primitive(ops.BLOCK_SYNC if level is Level.BLOCK else ops.SUBGROUP_SYNC)
    elif context.loop_depth:
        context.stored_in_loops.add(array)
