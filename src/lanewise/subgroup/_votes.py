"""Ballots, votes and lane masks."""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    func,
    intrinsic_giving,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import (
    describe,
    static_int,
)
from lanewise._compiler.ir import Const, Value, ops
from lanewise._dtypes import DType
from lanewise._language.hints import (
    Numbers,
    Scalar,
    i32,
    u32,
    u64,
)
from lanewise._language.toolkit import (
    emit,
    flatten,
    primitive,
    require,
    typed,
)
from lanewise.subgroup._lanes import (
    checked_width,
    group_size,
    in_groups,
    tile_width,
)
from lanewise.subgroup._shuffles import shuffle


@intrinsic_giving(int)
def ballot(predicate: float, width: int | None = None) -> Value:
    """A u64 whose bit i is set if `predicate` is non-zero on lane i, of this group of `width`."""
    rules.require_number(predicate)
    return emit(ops.BALLOT, rules.truth(predicate), **in_groups(width))


@intrinsic_giving(int)
def ballot_first_n(predicate: float, n: int) -> Value:
    """The low `n` bits of `ballot(predicate)`, as a u32. `n` is a constant from 1 to 32."""
    lanes = static_int(n, "`n`")
    require(1 <= lanes <= 32, f"`n` must be from 1 to 32, not {lanes}", "use `ballot` for 64 lanes")
    return emit(ops.AND, rules.cast(ballot(predicate), u32), Const(u32, (1 << lanes) - 1))


@func
def lane_bits(predicate: float, width: int) -> Scalar:
    """The ballot, in the narrowest type that holds it."""
    return u32(ballot(predicate, width)) if width <= 32 else u64(ballot(predicate, width))


@func
def all_true(predicate: float, width: int | None = None) -> int:
    """1 if `predicate` is non-zero on every lane of this group of `width`, else 0, as an i32."""
    if checked_width(width) == group_size():
        return i32(primitive(ops.VOTE_ALL, typed(predicate) != 0))
    return i32(lane_bits(typed(predicate) == 0, checked_width(width)) == 0)


@func
def any_true(predicate: float, width: int | None = None) -> int:
    """1 if `predicate` is non-zero on any lane of this group of `width`, else 0, as an i32."""
    if checked_width(width) == group_size():
        return i32(primitive(ops.VOTE_ANY, typed(predicate) != 0))
    return i32(lane_bits(predicate, checked_width(width)) != 0)


@func
def all_equal(value: Numbers, width: int | None = None) -> int:
    """1 if `value` compares equal on every lane, as an i32. A NaN equals nothing; -0 equals +0."""
    own = flatten(typed(value))
    first = shuffle(own, 0, width)
    return all_true(all(a == b for a, b in zip(own, first, strict=True)), width)


@func
def all_true_tiled(predicate: float, log2_size: int) -> int:
    """1 if `predicate` is non-zero on all `2**log2_size` lanes of this lane's tile, as an i32."""
    return all_true(predicate, tile_width(log2_size))


@func
def any_true_tiled(predicate: float, log2_size: int) -> int:
    """1 if `predicate` is non-zero on any of the `2**log2_size` lanes of this tile, as an i32."""
    return any_true(predicate, tile_width(log2_size))


@func
def all_equal_tiled(value: Numbers, log2_size: int) -> int:
    """1 if `value` compares equal on all `2**log2_size` lanes of this lane's tile, as an i32."""
    return all_equal(value, tile_width(log2_size))


@intrinsic_giving(Scalar)
def _mask_lane(lane_id: int, dtype: DType) -> Value:
    """A lane, which must be one that a mask of this dtype has a bit for."""
    require(
        dtype in (u32, u64), f"a lane mask cannot be {describe(dtype)}", "use `lw.u32` or `lw.u64`"
    )
    source = lane = rules.integer(lane_id, "a lane")
    while (conversion := source.made_by(ops.CAST)) is not None:
        source = conversion.operands[0]
    wider = "pass `lw.u64` as the second argument"
    require(
        group_size() <= dtype.bits or not source.made_by(ops.LANE_ID),
        f"a u32 lane mask cannot describe the {group_size()} lanes of this target",
        wider,
    )
    if isinstance(lane, Const):
        require(
            0 <= lane.number < dtype.bits,
            f"a {dtype} lane mask has no lane {lane.number}",
            wider if dtype is dtypes.u32 else "use a lane from 0 to 63",
        )
    return lane


@func
def lanemask_eq(lane_id: int, dtype: DType = u32) -> int:
    """The bit of lane `lane_id`. Pass `lw.u64` for 64 lanes."""
    lane = _mask_lane(lane_id, dtype)
    one: int = dtype(1)
    return one << lane


@func
def lanemask_lt(lane_id: int, dtype: DType = u32) -> int:
    """The bits of the lanes below `lane_id`. Pass `lw.u64` for 64 lanes."""
    return lanemask_eq(lane_id, dtype) - 1


@func
def lanemask_le(lane_id: int, dtype: DType = u32) -> int:
    """The bits of the lanes up to and including `lane_id`. Pass `lw.u64` for 64 lanes."""
    return lanemask_eq(lane_id, dtype) * 2 - 1


@func
def lanemask_gt(lane_id: int, dtype: DType = u32) -> int:
    """The bits above `lane_id`, to the top of the mask. Pass `lw.u64` for 64 lanes."""
    return ~lanemask_le(lane_id, dtype)


@func
def lanemask_ge(lane_id: int, dtype: DType = u32) -> int:
    """The bits from `lane_id` to the top of the mask. Pass `lw.u64` for 64 lanes."""
    return ~lanemask_lt(lane_id, dtype)
