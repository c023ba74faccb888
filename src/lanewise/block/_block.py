"""The block's ids and collectives."""

from __future__ import annotations

import math
from typing import Literal, overload

from lanewise import subgroup
from lanewise._compiler.frontend import (
    arrays,
    current,
    func,
    intrinsic,
    intrinsic_giving,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.flattening import leaves, map_leaves
from lanewise._compiler.frontend.values import (
    PythonNumber,
)
from lanewise._compiler.ir import Const, Level, Value, ops
from lanewise._core.targets import MAX_GRID
from lanewise._language import shared, static
from lanewise._language.combiners import Combiner, accumulator, combine, finish, identity_of
from lanewise._language.hints import (
    Alike,
    Numbers,
    i64,
)
from lanewise._language.toolkit import (
    V,
    checked_axis,
    emit,
    in_form_of,
    known_uniform,
    primitive,
    require,
    select,
    typed,
    untyped,
)

_MOST_FOLDED_IN_TURN = 8  # beyond, a scan with a group in each lane takes fewer instructions
_MAX_UNROLLED_GROUPS = 32


@intrinsic_giving(int)
def thread_id(axis: int = 0) -> PythonNumber:
    """This thread's index in its block along `axis`."""
    return python.bounded(emit(ops.THREAD_ID, axis=checked_axis(axis)), 0, size(axis) - 1)


@intrinsic
def size(axis: int = 0) -> int:
    """The number of threads in a block along `axis`, at compile time."""
    return current().block[checked_axis(axis)]


@intrinsic_giving(int)
def id(axis: int = 0) -> PythonNumber:
    """This block's index in the grid along `axis`."""
    index = emit(ops.BLOCK_ID, axis=checked_axis(axis))
    return python.bounded(current().builder.cast(index, i64), 0, MAX_GRID - 1)


@intrinsic
def sync() -> None:
    """Wait for the block's threads, and order shared and global memory among them."""
    primitive(ops.BLOCK_SYNC)


@intrinsic
def _threads() -> int:
    return math.prod(current().block)


@func
def _position() -> int:
    """This thread's number in its block, counted with axis 0 fastest."""
    return thread_id(0) + size(0) * (thread_id(1) + size(1) * thread_id(2))


@intrinsic
def _scratch(like: V, count: int) -> V:
    """A value in the form of `like`, with a shared array of `count` elements for each number."""
    return in_form_of(
        like, map_leaves(lambda x: shared(count, rules.type_of(x), "row_major"), like)
    )


@intrinsic
def _release_scratch() -> None:
    """Wait for the readers of the scratch, if another iteration of a loop will write it again."""
    if current().loop_depth:
        sync()


@intrinsic
def _put(scratch: V, index: int, x: V) -> None:
    for array, leaf in zip(leaves(scratch), leaves(x), strict=True):
        arrays.store(arrays.require_array(array), index, leaf)


@intrinsic
def _get(scratch: V, index: int) -> V:
    loaded = map_leaves(lambda array: arrays.load(arrays.require_array(array), index), scratch)
    return in_form_of(scratch, loaded)


@intrinsic_giving(int)
def _checked_thread(thread: int) -> Value:
    position = rules.integer(thread, "`thread`")
    if isinstance(position, Const):
        require(
            0 <= position.number < _threads(),
            f"there is no thread {position.number} in a block of {_threads()}",
            "count threads from 0, with axis 0 fastest",
        )
    else:
        emit(ops.ASSUME_UNIFORM, position, level=Level.BLOCK, trusted=False)  # for the checker
    return rules.cast(position, i64)


@func
def broadcast(x: Alike, thread: int = 0) -> Alike:
    """The `x` of one thread, counted with axis 0 fastest. All threads must name the same one."""
    source = _checked_thread(thread)
    assert 0 <= source < _threads(), "`block.broadcast` names a thread outside the block"
    slot = _scratch(typed(x), 1)
    if _position() == source:
        _put(slot, 0, typed(x))
    sync()
    result = _get(slot, 0)
    _release_scratch()
    return untyped(result, x)


@func
def _group_width() -> int:
    """The threads in each group that is combined first: a subgroup, or 1 if one is partial."""
    return 1 if _threads() % subgroup.group_size() else subgroup.group_size()


@func
def _publish(group_total: Alike) -> Alike:
    """Write each group's total, which its last thread holds, to new scratch. Gives that scratch."""
    width = _group_width()
    totals = _scratch(group_total, _threads() // width)
    if _position() % width == width - 1:
        _put(totals, _position() // width, group_total)
    sync()
    return totals


@func
def _fold_groups(totals: Alike, op: Combiner) -> tuple[Alike, Alike]:
    """The combined totals of the groups before this one (unspecified in the first), and of all."""
    width = _group_width()
    groups = _threads() // width
    if _MOST_FOLDED_IN_TURN < groups <= width:
        own = _get(totals, min(subgroup.invocation_id(), groups - 1))
        scanned = subgroup.inclusive_scan(own, op)
        earlier = max(_position() // width - 1, 0)
        return subgroup.shuffle(scanned, earlier), subgroup.broadcast(scanned, groups - 1)
    later = range(1, groups)
    before = running = _get(totals, 0)
    for group in static(later) if len(later) < _MAX_UNROLLED_GROUPS else later:
        before = select(group == _position() // width, running, before)
        running = combine(op, running, _get(totals, group))
    return before, running


@func
def reduce(x: Alike, op: Combiner = "add") -> Alike:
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
def _scan_groups(x: Alike, op: Combiner) -> tuple[Numbers, Numbers, Alike]:
    """The inclusive scan within this group, the total of earlier groups, and the block's total."""
    within = accumulator(x, op)
    if _group_width() > 1:
        within = subgroup.inclusive_scan(within, op)
    before, everything = _fold_groups(_publish(within), op)
    _release_scratch()
    return within, before, finish(known_uniform(everything, Level.BLOCK), x, op)


@overload
def inclusive_scan(x: Alike, op: Combiner = ..., total: Literal[False] = ...) -> Alike: ...
@overload
def inclusive_scan(x: Alike, op: Combiner = ..., total: bool = ...) -> tuple[Alike, Alike]: ...
@func
def inclusive_scan(x: Numbers, op: Combiner = "add", total: bool = False) -> Numbers:
    """Combine `x` over this thread and those before it.

    With `total=True`, return that and the whole block's total.
    """
    within, before, everything = _scan_groups(x, op)
    result = finish(
        select(_position() < _group_width(), within, combine(op, before, within)), x, op
    )
    return (result, everything) if static(total) else result


@overload
def exclusive_scan(
    x: Alike, op: Combiner = ..., identity: Numbers | None = ..., total: Literal[False] = ...
) -> Alike: ...
@overload
def exclusive_scan(
    x: Alike, op: Combiner = ..., identity: Numbers | None = ..., total: bool = ...
) -> tuple[Alike, Alike]: ...
@func
def exclusive_scan(
    x: Numbers, op: Combiner = "add", identity: Numbers | None = None, total: bool = False
) -> Numbers:
    """Combine `x` over the threads before this one. The first thread gets `identity`.

    A named `op` supplies its own identity. With `total=True`, also return the block's total.
    """
    width = _group_width()
    within, result, everything = _scan_groups(x, op)
    if width > 1:
        below = subgroup.shuffle_up(within, 1)
        extended = select(_position() < width, below, combine(op, result, below))
        result = select(_position() % width == 0, result, extended)
    result = finish(select(_position() == 0, identity_of(op, identity, result, x), result), x, op)
    return (result, everything) if static(total) else result
