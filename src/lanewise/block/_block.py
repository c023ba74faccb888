"""The block's ids and collectives."""

from __future__ import annotations

import math
from typing import Any

from lanewise import subgroup
from lanewise._compiler.frontend import arrays, current, func, intrinsic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import leaves, map_leaves
from lanewise._compiler.ir import Const, Level, ops
from lanewise._core.targets import MAX_GRID
from lanewise._dtypes import i64
from lanewise._language import shared, static
from lanewise._language.operators import Operator, accumulator, combine, finish, identity_of
from lanewise._language.toolkit import (
    Scalar,
    checked_axis,
    known_uniform,
    primitive,
    require,
    select,
    typed,
    untyped,
)

_MOST_FOLDED_IN_TURN = 8  # beyond, a scan with a group in each lane takes fewer instructions
_MAX_UNROLLED_GROUPS = 32


@intrinsic
def thread_id(axis: int = 0) -> Scalar:
    """This thread's index in its block along `axis`."""
    return python.bounded(primitive(ops.THREAD_ID, axis=checked_axis(axis)), 0, size(axis) - 1)


@intrinsic
def size(axis: int = 0) -> int:
    """The number of threads in a block along `axis`, at compile time."""
    return current().block[checked_axis(axis)]


@intrinsic
def id(axis: int = 0) -> Scalar:
    """This block's index in the grid along `axis`."""
    index = primitive(ops.BLOCK_ID, axis=checked_axis(axis))
    return python.bounded(current().builder.cast(index, i64), 0, MAX_GRID - 1)


@intrinsic
def sync() -> None:
    """Wait for the block's threads, and order shared and global memory among them."""
    primitive(ops.BLOCK_SYNC)


@intrinsic
def _threads() -> int:
    return math.prod(current().block)


@func
def _rank() -> Scalar:
    return thread_id(0) + size(0) * (thread_id(1) + size(1) * thread_id(2))


@intrinsic
def _scratch(like: Scalar, count: int) -> Any:
    """A shared array of `count` elements for each number in `like`."""
    return map_leaves(lambda leaf: shared(count, leaf.dtype, "row_major"), like)


@intrinsic
def _release_scratch() -> None:
    """Only another iteration can write the same scratch, and it must wait for the readers."""
    if current().loop_depth:
        sync()


@intrinsic
def _put(scratch: Any, index: Scalar, x: Scalar) -> None:
    for array, leaf in zip(leaves(scratch), leaves(x), strict=True):
        arrays.store(array, index, leaf)


@intrinsic
def _get(scratch: Any, index: Scalar) -> Scalar:
    return map_leaves(lambda array: arrays.load(array, index), scratch)


@intrinsic
def _checked_thread(thread: Scalar) -> Scalar:
    rank = rules.integer(thread, "`thread`")
    if isinstance(rank, Const):
        require(
            0 <= rank.number < _threads(),
            f"there is no thread {rank.number} in a block of {_threads()}",
            "count threads from 0, with axis 0 fastest",
        )
    else:
        primitive(ops.ASSUME_UNIFORM, rank, level=Level.BLOCK, trusted=False)  # for the checker
    return rules.cast(rank, i64)


@func
def broadcast(x: Scalar, thread: Scalar = 0) -> Scalar:
    """The `x` of one thread, counted with axis 0 fastest. All threads must name the same one."""
    source = _checked_thread(thread)
    assert 0 <= source < _threads(), "`block.broadcast` names a thread outside the block"
    slot = _scratch(typed(x), 1)
    if _rank() == source:
        _put(slot, 0, typed(x))
    sync()
    result = _get(slot, 0)
    _release_scratch()
    return untyped(result, x)


@func
def _group_width() -> int:
    """Threads are combined in groups: subgroups, or one by one if the last subgroup is partial."""
    return 1 if _threads() % subgroup.group_size() else subgroup.group_size()


@func
def _publish(group_total: Scalar) -> Any:
    """Share each group's total, which its last thread holds."""
    width = _group_width()
    totals = _scratch(group_total, _threads() // width)
    if _rank() % width == width - 1:
        _put(totals, _rank() // width, group_total)
    sync()
    return totals


@func
def _fold_groups(totals: Any, op: Operator) -> Scalar:
    """The combined totals of the groups before this one (unspecified in the first), and of all."""
    width = _group_width()
    groups = _threads() // width
    if _MOST_FOLDED_IN_TURN < groups <= width:
        own = _get(totals, min(subgroup.invocation_id(), groups - 1))
        scanned = subgroup.inclusive_scan(own, op)
        earlier = max(_rank() // width - 1, 0)
        return subgroup.shuffle(scanned, earlier), subgroup.broadcast(scanned, groups - 1)
    later = range(1, groups)
    before = running = _get(totals, 0)
    for group in static(later) if len(later) < _MAX_UNROLLED_GROUPS else later:
        before = select(group == _rank() // width, running, before)
        running = combine(op, running, _get(totals, group))
    return before, running


@func
def reduce(x: Scalar, op: Operator = "add") -> Scalar:
    """Combine `x` over the block. `op` is as for `subgroup.reduce`."""
    width = _group_width()
    groups = _threads() // width
    total = accumulator(x, op)
    totals = _publish(subgroup.reduce(total, op) if width > 1 else total)
    if 4 < groups <= width and groups.bit_count() == 1:
        total = subgroup.reduce(_get(totals, subgroup.invocation_id() % groups), op, groups)
    else:
        total = _fold_groups(totals, op)[1]
    _release_scratch()
    return finish(known_uniform(total, Level.BLOCK), x, op)


@func
def _scan_groups(x: Scalar, op: Operator) -> Scalar:
    """The inclusive scan within this group, the total of earlier groups, and the block's total."""
    within = accumulator(x, op)
    if _group_width() > 1:
        within = subgroup.inclusive_scan(within, op)
    before, everything = _fold_groups(_publish(within), op)
    _release_scratch()
    return within, before, finish(known_uniform(everything, Level.BLOCK), x, op)


@func
def inclusive_scan(x: Scalar, op: Operator = "add", total: bool = False) -> Scalar:
    """Combine `x` over this thread and those before it.

    With `total=True`, return that and the whole block's total.
    """
    within, before, everything = _scan_groups(x, op)
    result = finish(select(_rank() < _group_width(), within, combine(op, before, within)), x, op)
    return (result, everything) if static(total) else result


@func
def exclusive_scan(
    x: Scalar, op: Operator = "add", identity: Scalar = None, total: bool = False
) -> Scalar:
    """Combine `x` over the threads before this one. The first thread gets `identity`.

    A named `op` supplies its own identity. With `total=True`, also return the block's total.
    """
    width = _group_width()
    within, result, everything = _scan_groups(x, op)
    if width > 1:
        below = subgroup.shuffle_up(within, 1)
        extended = select(_rank() < width, below, combine(op, result, below))
        result = select(_rank() % width == 0, result, extended)
    result = finish(select(_rank() == 0, identity_of(op, identity, result, x), result), x, op)
    return (result, everything) if static(total) else result
