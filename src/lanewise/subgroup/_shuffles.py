"""Moving values between lanes. Every dtype moves bit for bit, and so do tuples.

Given a `width`, each group of so many lanes acts as a subgroup of that size.
"""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    current,
    func,
    intrinsic,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.flattening import leaves
from lanewise._compiler.frontend.values import (
    KernelValue,
)
from lanewise._compiler.ir import Const, Kind, Value, ops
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
from lanewise.subgroup._lanes import checked_width, in_groups


def _paired_halves(value: KernelValue) -> list[tuple[Value, Value]]:
    """The 16-bit floats in `value` that can travel two to a word, as a GPU moves whole words."""
    if current().target.shuffles_any_width:
        return []
    numbers = [x for x in leaves(value) if isinstance(x, Value)]
    by_dtype = ([x for x in numbers if x.dtype is half] for half in (dtypes.f16, dtypes.bf16))
    return [pair for xs in by_dtype for pair in zip(xs[::2], xs[1::2], strict=False)]


def _move(kind: Kind, value: V, lane: KernelValue, width: int | None) -> V:
    source = rules.cast(rules.integer(lane, "a lane"), i32)

    def move(part: Value) -> Value:
        return emit(kind, part, source, **in_groups(width))

    builder = current().builder
    arrived: dict[Value, Value] = {}
    for pair in _paired_halves(value):
        low, high = (builder.term(x).bitcast(dtypes.u16).cast(dtypes.u32) for x in pair)
        word = builder.term(move((low | high << 16).value))
        for half, bits in zip(pair, (word, word >> 16), strict=True):
            arrived[half] = bits.cast(dtypes.u16).bitcast(half.dtype).value
    return moved(lambda part: arrived.get(part) or move(part), value)


def _shift(kind: Kind, value: V, offset: KernelValue, width: int | None) -> V:
    distance = rules.integer(offset, "an offset")
    require(
        not isinstance(distance, Const) or distance.number >= 0,
        "a shuffle's offset cannot be negative",
        "swap `shuffle_up` and `shuffle_down`",
    )
    # Any offset from the width upwards is past the edge for every lane, just as if it were zero.
    unsigned = current().builder.term(distance).cast(dtypes.unsigned(distance.dtype.bits))
    return _move(kind, value, (unsigned < checked_width(width)).select(unsigned, 0).value, width)


@intrinsic
def shuffle(value: Alike, index: int, width: int | None = None) -> Alike:
    """The `value` of lane `index`, modulo the width."""
    return _move(ops.SHUFFLE, value, index, width)


@intrinsic
def shuffle_xor(value: Alike, mask: int, width: int | None = None) -> Alike:
    """The `value` of lane `invocation_id() ^ mask`, modulo the width."""
    return _move(ops.SHUFFLE_XOR, value, mask, width)


@intrinsic
def shuffle_up(value: Alike, offset: int, width: int | None = None) -> Alike:
    """The `value` of the lane `offset` below. The lowest `offset` lanes keep their own."""
    return _shift(ops.SHUFFLE_UP, value, offset, width)


@intrinsic
def shuffle_down(value: Alike, offset: int, width: int | None = None) -> Alike:
    """The `value` of the lane `offset` above. The highest `offset` lanes keep their own."""
    return _shift(ops.SHUFFLE_DOWN, value, offset, width)


@intrinsic
def broadcast(value: Alike, index: int, width: int | None = None) -> Alike:
    """The `value` of lane `index`, which all lanes must agree on. The result is uniform."""
    lane, lanes = rules.integer(index, "a lane"), checked_width(width)
    if isinstance(lane, Const):
        group = "subgroup" if width is None else "group"
        start = "`subgroup.group_size()`" if width is None else "the group's first lane"
        require(
            0 <= lane.number < lanes,
            f"there is no lane {lane.number} in a {group} of {lanes}",
            f"count from {start}",
        )
    return _move(ops.BROADCAST, value, lane, width)


@func
def broadcast_first(value: Alike, width: int | None = None) -> Alike:
    """The `value` of lane 0."""
    return broadcast(value, 0, width)
