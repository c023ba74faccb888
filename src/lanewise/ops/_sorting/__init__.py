"""`sort`, `argsort` and `topk`: which kernels run, and on what scratch."""

from __future__ import annotations

import math
from typing import Any

import lanewise as lw
from lanewise.ops._host import Operand, Result, next_power_of_two, ready, whole_number
from lanewise.ops._sorting.groups import leaders, members
from lanewise.ops._sorting.matrices import Source, Target, scratch
from lanewise.ops._sorting.merge import merge_runs
from lanewise.ops._sorting.order import Order
from lanewise.ops._sorting.select import select_few, suits
from lanewise.ops._sorting.tiles import sort_tiles, tile_length

_SHORTEST_GROUPED = 32  # times `k`
_LARGEST_GROUP = 32
_ASCENDING_INDICES = Order(lw.u64, descending=False, stable=False)


@ready
def sort(a: Any, *, descending: bool = False, out: Any = None) -> Any:
    """`a` sorted along its last axis. `out` may be `a` itself.

    NaN goes last in both directions. Numbers keep their bits, and -0 counts as below +0.
    Scratch: none for rows that fit in a block (on an H100 36864 elements of up to 4 bytes, or 18432
    of 8), and the size of `a` for longer ones.
    """
    source = Operand.of(a, "sort")
    order = Order(source.dtype, bool(descending), stable=False)
    matrix = source.rows("sort").as_bits()
    result = Result("sort", source.shape, source.dtype, out, source)
    if source.size:
        _sort_rows(order, (matrix, None), (result.target.merged(1).as_bits(), None))
    return result.finish()


@ready
def argsort(a: Any, *, descending: bool = False, out: Any = None) -> Any:
    """The i64 indices that sort `a` along its last axis.

    Equal elements keep their order, and NaN goes last, in both directions. -0 equals +0.
    Scratch: none for rows that fit in a block (on an H100 36864 elements of up to 2 bytes, 18432
    of 4, or 8192 of 8). Longer ones take up to twice the size of `a`, and that of the result.
    """
    source = Operand.of(a, "argsort")
    order = Order(source.dtype, bool(descending), stable=True)
    matrix = source.rows("argsort").as_bits()
    result = Result("argsort", source.shape, lw.i64, out, source)
    if source.size:
        _sort_rows(order, (matrix, None), (None, result.target.merged(1)))
    return result.finish()


@ready
def topk(a: Any, k: int, *, out: Any = None) -> tuple[Any, Any]:
    """The `k` largest elements along the last axis, largest first, and their i64 indices.

    NaN counts as largest, -0 equals +0, and the lowest index wins a tie. `out` is a pair of arrays.
    Scratch: for `k` up to 16 (8 on the CPU), none for rows of up to 2048, and about `k` values and
    indices for each 2048 elements of longer ones. A larger `k` takes at most two of each per
    element.
    """
    source, k = Operand.of(a, "topk"), whole_number(k, "argument `k` of `topk`")
    order = Order(source.dtype, descending=True, stable=True, nan_first=True)
    matrix = source.rows("topk").as_bits()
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
    run = tile_length(order, a.device, length)
    if length <= run:
        sort_tiles(order, source, target, run)
        return
    passes = ((length - 1) // run).bit_length()
    # Passes go to and fro between two sets of arrays, so that the last one reads `sets[0]`.
    sets = [scratch(order, a, length, spare) for spare in ((None, None), target)[:passes]]
    sort_tiles(order, source, sets[(passes - 1) % 2], run)
    for left in reversed(range(passes)):
        merge_runs(order, sets[left % 2], sets[(left - 1) % 2] if left else target, run)
        run *= 2


def _first_of_rows(order: Order, a: Operand, target: Target, k: int) -> None:
    if suits(a, k):
        select_few(order, (a, None), target, k)
    elif a.shape[1] < _SHORTEST_GROUPED * k:
        _sort_rows(order, (a, None), target)
    else:
        # The groups with the first `k` leaders hold the answer. They are sorted for the ties' sake.
        size = min(next_power_of_two(math.isqrt(a.shape[1] // k)), _LARGEST_GROUP)
        ranked, chosen = (a.empty((a.shape[0], k), lw.i64) for _ in range(2))
        _first_of_rows(order, leaders(order, a, size), (None, ranked), k)
        _sort_rows(_ASCENDING_INDICES, (ranked.as_bits(), None), (chosen.as_bits(), None))
        _sort_rows(order, members(order, a, chosen, size), target)
