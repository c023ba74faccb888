"""What an atomic operation does to memory, with its threads taking turns in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lanewise._checker.batch import Ints, run_edges
from lanewise._checker.collectives import OPERATORS
from lanewise._compiler.ir import ArrayAccess, Table

_LONG_QUEUE = 64


def _bits(values: Table) -> Table:
    return values.view(f"u{values.itemsize}")


def apply(
    access: ArrayAccess, memory: Table, offsets: Ints, data: Sequence[Table]
) -> tuple[Table, NDArray[np.bool_]]:
    """Update `memory`. Returns what each thread read, and whether it wrote."""
    rule, operator = access.rule, access.op.attrs.get("op")
    wrote = np.full(len(offsets), rule.writes)
    if not rule.writes:
        return memory[offsets], wrote
    if operator in OPERATORS:
        return _update(OPERATORS[operator], memory, offsets, data[0]), wrote
    expected = _bits(data[0]) if rule.conditional else None
    old = _exchange(_bits(memory), offsets, expected, _bits(data[-1]))
    return old.view(memory.dtype), wrote if expected is None else old == expected


def _update(combine: np.ufunc, memory: Table, offsets: Ints, values: Table) -> Table:
    """Combine each value into its element in turn, and return what each thread found there.

    The threads on one element form a queue. A long queue is scanned, and short ones step together.
    """
    old = np.empty(len(offsets), memory.dtype)
    order = np.argsort(offsets, kind="stable")
    starts = np.flatnonzero(run_edges(offsets[order])[0])
    ends = np.append(starts[1:], len(order))
    long = ends - starts > _LONG_QUEUE
    for start, end in zip(starts[long], ends[long], strict=True):
        queue = order[start:end]
        series = np.concatenate([memory[offsets[queue[:1]]], values[queue]])
        running = combine.accumulate(series, dtype=memory.dtype)
        old[queue], memory[offsets[queue[0]]] = running[:-1], running[-1]
    starts, ends = starts[~long], ends[~long]
    while len(starts):
        heads = order[starts]
        old[heads] = memory[offsets[heads]]
        memory[offsets[heads]] = combine(old[heads], values[heads])
        more = starts + 1 < ends
        starts, ends = starts[more] + 1, ends[more]
    return old


def _exchange(memory: Table, offsets: Ints, expected: Table | None, values: Table) -> Table:
    """Store each value in turn, if the element holds what is `expected`. Return the old ones."""
    places = offsets.tolist()
    held = dict(zip(places, memory[offsets].tolist(), strict=True))
    conditions = [None] * len(places) if expected is None else expected.tolist()
    old = []
    for place, condition, value in zip(places, conditions, values.tolist(), strict=True):
        old.append(held[place])
        if condition is None or condition == held[place]:
            held[place] = value
    memory[list(held)] = np.array(list(held.values()), memory.dtype)
    return np.array(old, memory.dtype)
