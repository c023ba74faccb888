"""The subgroup's primitives, on tables whose last axis is the lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from lanewise._compiler.ir import Kind, Op, Table, ops

_SOURCE_LANES: dict[Kind, Callable[[Table, Table, int], Table]] = {
    ops.SHUFFLE: lambda lane, index, size: index,
    ops.BROADCAST: lambda lane, index, size: index,
    ops.SHUFFLE_XOR: lambda lane, mask, size: lane ^ mask,
    ops.SHUFFLE_UP: lambda lane, by, size: np.where(lane >= by, lane - by, lane),
    ops.SHUFFLE_DOWN: lambda lane, by, size: np.where(lane + by < size, lane + by, lane),
}
OPERATORS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def evaluate(op: Op, operands: Sequence[Table], size: int) -> Table:
    """Compute a shuffle, a ballot, a vote, a match or a reduction, in subgroups of `size` lanes."""
    if "width" not in op.attrs:
        return _in_groups(op, operands, size)
    width = op.attrs["width"]
    shape = np.broadcast_shapes(*map(np.shape, operands), (1, 1, size))
    grouped = [np.broadcast_to(x, shape).reshape(1, -1, width) for x in operands]
    return np.broadcast_to(_in_groups(op, grouped, width), grouped[0].shape).reshape(shape)


def _in_groups(op: Op, operands: Sequence[Table], size: int) -> Table:
    lane = np.arange(size).reshape(1, 1, size)
    x = np.broadcast_to(operands[0], np.broadcast_shapes(np.shape(operands[0]), lane.shape))
    if op.kind in _SOURCE_LANES:
        source = _SOURCE_LANES[op.kind](lane, operands[1], size) & size - 1
        if np.shape(source)[:2] in ((), (1, 1)):
            return x[:, :, np.ravel(source)]
        return np.take_along_axis(x, source, axis=2)
    if op.kind is ops.BALLOT:
        return _reduce("or", x.astype(np.uint64) << lane.astype(np.uint64))
    if op.kind is ops.MATCH:
        bits: list[Table] = [(x == x[:, :, [k]]).astype(np.uint64) << k for k in range(size)]
        return reduce(np.bitwise_or, bits)
    name = {ops.VOTE_ALL: "and", ops.VOTE_ANY: "or"}.get(op.kind) or op.attrs["op"]
    return _reduce(name, x)


def _reduce(name: str, x: Table) -> Table:
    total: Table = OPERATORS[name].reduce(x, axis=2, dtype=x.dtype, keepdims=True)
    return total
