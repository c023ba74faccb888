"""Moving values between lanes. Every dtype moves bit for bit, and so do tuples."""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    current,
    func,
    intrinsic,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import (
    KernelValue,
)
from lanewise._compiler.ir import Const, Kind, ops
from lanewise._language.hints import (
    Alike,
    i32,
)
from lanewise._language.toolkit import (
    V,
    emit,
    moved,
    require,
)
from lanewise.subgroup._lanes import group_size


def _move(kind: Kind, value: V, lane: KernelValue) -> V:
    source = rules.cast(rules.integer(lane, "a lane"), i32)
    return moved(lambda part: emit(kind, part, source), value)


def _shift(kind: Kind, value: V, offset: KernelValue) -> V:
    distance = rules.integer(offset, "an offset")
    require(
        not isinstance(distance, Const) or distance.number >= 0,
        "a shuffle's offset cannot be negative",
        "swap `shuffle_up` and `shuffle_down`",
    )
    # Any offset from the size upwards is past the edge for every lane, just as if it were zero.
    unsigned = current().builder.term(distance).cast(dtypes.unsigned(distance.dtype.bits))
    return _move(kind, value, (unsigned < group_size()).select(unsigned, 0).value)


@intrinsic
def shuffle(value: Alike, index: int) -> Alike:
    """The `value` of lane `index`, modulo the subgroup size."""
    return _move(ops.SHUFFLE, value, index)


@intrinsic
def shuffle_xor(value: Alike, mask: int) -> Alike:
    """The `value` of lane `invocation_id() ^ mask`, modulo the subgroup size."""
    return _move(ops.SHUFFLE_XOR, value, mask)


@intrinsic
def shuffle_up(value: Alike, offset: int) -> Alike:
    """The `value` of the lane `offset` below. The lowest `offset` lanes keep their own."""
    return _shift(ops.SHUFFLE_UP, value, offset)


@intrinsic
def shuffle_down(value: Alike, offset: int) -> Alike:
    """The `value` of the lane `offset` above. The highest `offset` lanes keep their own."""
    return _shift(ops.SHUFFLE_DOWN, value, offset)


@intrinsic
def broadcast(value: Alike, index: int) -> Alike:
    """The `value` of lane `index`, which all lanes must agree on. The result is uniform."""
    lane = rules.integer(index, "a lane")
    if isinstance(lane, Const):
        require(
            0 <= lane.number < group_size(),
            f"there is no lane {lane.number} in a subgroup of {group_size()}",
            "count from `subgroup.group_size()`",
        )
    return _move(ops.BROADCAST, value, lane)


@func
def broadcast_first(value: Alike) -> Alike:
    """The `value` of lane 0."""
    return broadcast(value, 0)
