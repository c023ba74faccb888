"""`sort`, `argsort` and `topk`: which kernels run, and on what scratch."""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise.ops._host import Operand, Result, whole_number
from lanewise.ops._order import Order, Source, Target
from lanewise.ops._select import MOST_SELECTED, part_length, select
from lanewise.ops._sort_merge import merge_runs
from lanewise.ops._sort_tiles import sort_tiles, tile_length

_LONGEST_SORTED_FOR_FEW = 64  # selecting has a cost per row, which short rows do not repay


def sort(a: Any, *, descending: bool = False, out: Any = None) -> Any:
    """`a` sorted along its last axis. `out` may be `a` itself.

    NaN goes last in both directions. Elements keep their bits, and -0 counts as below +0.
    Scratch: none for rows that fit in a block (8192 elements of up to 4 bytes on a GPU, or 4096 of
    8), and the size of `a` for longer ones.
    """
    source = Operand.of(a, "sort")
    order = _order(source, bool(descending), stable=False)
    matrix = source.rows("sort").as_dtype(order.bits)
    result = Result("sort", source.shape, source.dtype, out, source)
    if source.size:
        _sort_rows(order, (matrix, None), (result.target.merged(1).as_dtype(order.bits), None))
    return result.finish()


def argsort(a: Any, *, descending: bool = False, out: Any = None) -> Any:
    """The i64 indices that sort `a` along its last axis.

    Equal elements keep their order, and NaN goes last, in both directions. -0 equals +0.
    Scratch: none for rows that fit in a block (on a GPU 8192 elements of up to 2 bytes, 4096 of 4,
    or 2048 of 8). Longer ones take up to twice the size of `a`, and that of the result.
    """
    source = Operand.of(a, "argsort")
    order = _order(source, bool(descending), stable=True)
    matrix = source.rows("argsort").as_dtype(order.bits)
    result = Result("argsort", source.shape, lw.i64, out, source)
    if source.size:
        _sort_rows(order, (matrix, None), (None, result.target.merged(1)))
    return result.finish()


def topk(a: Any, k: int, *, out: Any = None) -> tuple[Any, Any]:
    """The `k` largest elements along the last axis, largest first, and their i64 indices.

    NaN counts as largest, -0 equals +0, and the lowest index wins a tie. `out` is a pair of arrays.
    Scratch: none for rows of up to 2048. Longer ones take values and indices for `k` in about every
    thousand elements or more, and at most twice for every element when `k` is over 512.
    """
    source, k = Operand.of(a, "topk"), whole_number(k, "argument `k` of `topk`")
    order = _order(source, descending=True, stable=True)._replace(nan_first=True)
    matrix = source.rows("topk").as_dtype(order.bits)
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
        target = values.target.merged(1).as_dtype(order.bits), indices.target.merged(1)
        _first_of_rows(order, (matrix, None), target, k)
    return values.finish(), indices.finish()


def _order(a: Operand, descending: bool, stable: bool) -> Order:
    return Order(lw.u8 if a.dtype is lw.bool else a.dtype, descending, stable)


def _scratch(order: Order, a: Operand, length: int, spare: Target = (None, None)) -> Source:
    """Values, and indices if `order` has them, for rows of `length`. `spare` is used if it fits."""
    shape = a.shape[0], length
    values, indices = (x if x and x.shape == shape else None for x in spare)
    if order.stable:
        indices = indices or a.empty(shape, lw.i64)
    return values or a.empty(shape, order.bits), indices


def _sort_rows(order: Order, source: Source, target: Target) -> None:
    """Sort tiles, and merge them until a row is one run. `target` may have shorter rows."""
    a = source[0]
    length, run = a.shape[1], tile_length(order, a.device)
    if length <= run:
        sort_tiles(order, source, target)
        return
    passes = ((length - 1) // run).bit_length()
    # Passes go to and fro between two sets of arrays, so that the last one reads `sets[0]`.
    sets = [_scratch(order, a, length, spare) for spare in ((None, None), target)[:passes]]
    sort_tiles(order, source, sets[(passes - 1) % 2], run)
    for left in reversed(range(passes)):
        merge_runs(order, sets[left % 2], sets[(left - 1) % 2] if left else target, run)
        run *= 2


def _first_of_rows(order: Order, source: Source, target: Target, k: int) -> None:
    """Keep the first `k` of each part of a row, and so on among those, until one part is left.

    Equal elements stay in the order of their indices, so each round breaks ties rightly.
    """
    a = source[0]
    length = a.shape[1]
    few = k <= MOST_SELECTED and length > _LONGEST_SORTED_FOR_FEW
    part = part_length(order, k, length) if few else tile_length(order, a.device)
    if length > part >= 4 * k:
        survivors = _scratch(order, a, length // part * k + min(length % part, k))
        (select if few else sort_tiles)(order, source, survivors, k)
        _first_of_rows(order, survivors, target, k)
    elif few:
        select(order, source, target, k)
    else:
        _sort_rows(order, source, target)
