"""Reductions and scans, written once over shuffles.

`op` is "add", "mul", "min", "max", "and", "or", "xor", or an associative `@lw.func` that is
applied as `op(earlier, later)`. `width` splits the subgroup into independent groups.
"""

from __future__ import annotations

from lanewise._compiler.frontend import (
    func,
    intrinsic,
)
from lanewise._compiler.frontend.values import (
    KernelValue,
)
from lanewise._compiler.ir import Value, ops
from lanewise._language import static
from lanewise._language.combiners import (
    Combiner,
    accumulator,
    combine,
    commutes,
    finish,
    identity_of,
    named,
)
from lanewise._language.hints import (
    Alike,
    Numbers,
    i32,
    u32,
)
from lanewise._language.toolkit import (
    emit,
    is_native,
    primitive,
    select,
)
from lanewise.subgroup._lanes import checked_width, group_size, invocation_id, uniform_in_groups
from lanewise.subgroup._shuffles import shuffle_up, shuffle_xor
from lanewise.subgroup._votes import lane_bits, lanemask_le


@intrinsic
def _has_instruction(x: KernelValue, op: Combiner) -> bool:
    """Whether the target reduces `x` over a whole subgroup in one instruction."""
    is_word = isinstance(x, Value) and x.dtype in (i32, u32)
    return is_word and is_native("reduce") and isinstance(named(op), str) and named(op) != "mul"


@intrinsic
def _by_instruction(x: KernelValue, op: Combiner) -> Value:
    return emit(ops.REDUCE, x, op=str(named(op)))


@func
def _butterfly(total: Alike, op: Combiner, width: int) -> Alike:
    """Combine `total` over each group, by an exchange with one partner for each bit of `width`."""
    for stage in static(range(width.bit_length() - 1)):
        if commutes(op, total):
            # Far partners first: on a CPU that folds whole registers before it permutes any.
            total = combine(op, total, shuffle_xor(total, width >> (stage + 1), width))
        else:
            # Near partners first, so that each pair joins two neighbouring runs, in order.
            other = shuffle_xor(total, 1 << stage, width)
            upper = invocation_id() & (1 << stage)
            total = combine(op, select(upper, other, total), select(upper, total, other))
    return total


@func
def reduce(x: Alike, op: Combiner = "add", width: int | None = None) -> Alike:
    """Combine `x` over each group of `width` lanes, by default all. Every lane gets the result."""
    lanes = checked_width(width)
    total = accumulator(x, op)
    if lanes == group_size() and _has_instruction(total, op):
        return finish(_by_instruction(total, op), x, op)
    return finish(uniform_in_groups(_butterfly(total, op, lanes), lanes), x, op)


@func
def _scan(total: Alike, op: Combiner, width: int, earlier_lanes: int) -> Alike:
    """Fold into each lane the `earlier_lanes` below it, doubling the reach at each stage."""
    for stage in static(range(width.bit_length() - 1)):
        extended = combine(op, shuffle_up(total, 1 << stage, width), total)
        total = select(earlier_lanes >= 1 << stage, extended, total)
    return total


@func
def inclusive_scan(x: Alike, op: Combiner = "add", width: int | None = None) -> Alike:
    """Combine `x` from the start of each group of `width` lanes up to and including this lane."""
    lanes = checked_width(width)
    return finish(_scan(accumulator(x, op), op, lanes, invocation_id() % lanes), x, op)


@func
def exclusive_scan(
    x: Alike, op: Combiner = "add", width: int | None = None, identity: Numbers | None = None
) -> Alike:
    """Combine `x` over the earlier lanes of each group. A group's first lane gets `identity`.

    A named `op` supplies its own identity.
    """
    lanes = checked_width(width)
    earlier_lanes = invocation_id() % lanes
    before = shuffle_up(_scan(accumulator(x, op), op, lanes, earlier_lanes), 1, lanes)
    return finish(select(earlier_lanes == 0, identity_of(op, identity, before, x), before), x, op)


@func
def segmented_scan(
    x: Alike, head_flag: float, op: Combiner = "add", width: int | None = None
) -> Alike:
    """An inclusive scan that starts again at each lane whose `head_flag` is non-zero."""
    lanes = checked_width(width)
    lane = invocation_id() if lanes == group_size() else invocation_id() % lanes
    heads = lane_bits(bool(head_flag) | (lane == 0), lanes)
    leading_zeros = i32(primitive(ops.CLZ, heads & lanemask_le(lane, heads.dtype)))
    head = heads.dtype.bits - 1 - leading_zeros
    return finish(_scan(accumulator(x, op), op, lanes, lane - head), x, op)
