"""`sort`, `argsort` and `topk`: which kernels run, and on what scratch.

Each of the other files builds on those above it:

| File | Job |
|---|---|
| `order` | Turns elements of any dtype into entries, which compare as unsigned integers |
| `networks` | Sorts the entries of one thread |
| `strips`, `buckets` | Sort those of a team, by merging and by counting |
| `tiles` | Has the kernel for rows that fit in a block |
| `merge` | Has the kernel that joins the tiles of longer rows |
| `select`, `groups` | Find the first few entries of a row, with no sort of the rest |
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import lanewise as lw
from lanewise.ops._host import ForeignArray, Operand, Result, read_int, read_numbers, ready, rows_of
from lanewise.ops._sizes import next_power_of_two
from lanewise.ops._sorting.groups import leaders, members
from lanewise.ops._sorting.matrices import Source, Target, scratch
from lanewise.ops._sorting.merge import merge_runs
from lanewise.ops._sorting.order import Order
from lanewise.ops._sorting.select import select_few, suits
from lanewise.ops._sorting.tiles import sort_tiles, tile_length
from lanewise.ops._tuning import machine_of

_ASCENDING_INDICES = Order(lw.u64, descending=False, stable=False)


@ready
def sort(a: ForeignArray, *, descending: bool = False, out: ForeignArray = None) -> ForeignArray:
    """`a` sorted along its last axis. `out` may be `a` itself.

    NaN goes last in both directions. Numbers keep their bits, and -0 counts as below +0.
    Scratch: none for rows that fit in a block (on an H100 36864 elements of up to 4 bytes, or 18432
    of 8), and the size of `a` for longer ones.
    """
    source = read_numbers(a, "sort")
    order = Order(source.dtype, bool(descending), stable=False)
    matrix = rows_of(source, "sort").as_bits()
    result = Result("sort", source.shape, source.dtype, out, source)
    if source.size:
        _sort_rows(order, (matrix, None), (result.target.merged(1).as_bits(), None))
    return result.finish()


@ready
def argsort(a: ForeignArray, *, descending: bool = False, out: ForeignArray = None) -> ForeignArray:
    """The i64 indices that sort `a` along its last axis.

    Equal elements keep their order, and NaN goes last, in both directions. -0 equals +0.
    Scratch: none for rows that fit in a block (on an H100 36864 elements of up to 2 bytes, 18432
    of 4, or 8192 of 8). Longer ones take up to twice the size of `a`, and that of the result.
    """
    source = read_numbers(a, "argsort")
    order = Order(source.dtype, bool(descending), stable=True)
    matrix = rows_of(source, "argsort").as_bits()
    result = Result("argsort", source.shape, lw.i64, out, source)
    if source.size:
        _sort_rows(order, (matrix, None), (None, result.target.merged(1)))
    return result.finish()


@ready
def topk(
    a: ForeignArray, k: int, *, out: Sequence[ForeignArray] | None = None
) -> tuple[ForeignArray, ForeignArray]:
    """The `k` largest elements along the last axis, largest first, and their i64 indices.

    NaN counts as largest, -0 equals +0, and the lowest index wins a tie. `out` is a pair of arrays.
    Scratch: for `k` up to 16 (8 on the CPU), none for rows of up to 2048, and about `k` values and
    indices for each 2048 elements of longer ones. A larger `k` takes at most two of each per
    element.
    """
    source, k = read_numbers(a, "topk"), read_int(k, "argument `k` of `topk`")
    order = Order(source.dtype, descending=True, stable=True, nan_first=True)
    matrix = rows_of(source, "topk").as_bits()
    if not 0 <= k <= matrix.shape[1]:
        raise lw.LaunchError(
            f"argument `k` of `topk` must be from 0 to the row's length, {matrix.shape[1]}, not {k}"
        )
    if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
        raise lw.LaunchError("argument `out` of `topk` must be a pair: (values, indices)")
    shape, outs = (*source.shape[:-1], k), out or (None, None)
    values = Result("topk", shape, source.dtype, outs[0], source)
    indices = Result("topk", shape, lw.i64, outs[1], source)
    if values.target.size:
        if values.target.overlaps(indices.target):
            raise lw.LaunchError("the two arrays in argument `out` of `topk` share memory")
        target = values.target.merged(1).as_bits(), indices.target.merged(1)
        _first_of_rows(order, matrix, target, k)
    return values.finish(), indices.finish()


def _sort_rows(order: Order, source: Source, target: Target) -> None:
    """Sort tiles, and merge them until a row is one run. `target` may have shorter rows."""
    a = source[0]
    length = a.shape[1]
    run = tile_length(machine_of(a.device), order, length)
    if length <= run:
        sort_tiles(order, source, target, run)
        return
    passes = ((length - 1) // run).bit_length()
    # Passes go to and fro between two sets of arrays, so that the last one reads `sets[0]`.
    # The target can serve as the other set, since only the last pass writes the result to it.
    sets = [scratch(order, a, length)]
    if passes > 1:
        sets.append(scratch(order, a, length, spare=target))
    sort_tiles(order, source, sets[(passes - 1) % 2], run)
    for passes_after in reversed(range(passes)):
        merged = sets[(passes_after - 1) % 2] if passes_after else target
        merge_runs(order, sets[passes_after % 2], merged, run)
        run *= 2


def _first_of_rows(order: Order, a: Operand, target: Target, k: int) -> None:
    """Write the first `k` entries of each row, by the cheapest of three methods."""
    (rows, length), machine = a.shape, machine_of(a.device)
    policy = machine.policy.select
    if suits(machine, length, k):
        select_few(order, (a, None), target, k)
    elif length < policy.shortest_grouped * k:
        _sort_rows(order, (a, None), target)
    else:
        # This size makes about as many leaders as there are members in `k` groups.
        size = min(next_power_of_two(math.isqrt(length // k)), policy.largest_group)
        by_leader, by_column = (a.empty((rows, k), lw.i64) for _ in range(2))
        _first_of_rows(order, leaders(order, a, size), (None, by_leader), k)
        # The chosen groups go back into the row's order, so that the lowest index wins a tie.
        _sort_rows(_ASCENDING_INDICES, (by_leader.as_bits(), None), (by_column.as_bits(), None))
        _sort_rows(order, members(order, a, by_column, size), target)
