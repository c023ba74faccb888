"""What one kernel hands the next: a matrix of values, and one of their original indices."""

from __future__ import annotations

import lanewise as lw
from lanewise.ops._host import KernelArray, Operand
from lanewise.ops._sorting.order import Order

Source = tuple[Operand, Operand | None]  # with no indices, each value's column is its index
Target = tuple[Operand | None, Operand | None]  # None for what is not wanted
_InKernel = tuple[KernelArray | None, KernelArray | None]  # either, as a kernel sees it


@lw.func
def write(
    source: _InKernel, target: _InKernel, to: tuple[int, int], columns: tuple[int, ...]
) -> None:
    """Copy these columns of a row to consecutive ones, from the index `to` on."""
    row = to[0]
    for old, new in zip(source, target, strict=True):
        if new is not None:
            found = tuple(c if old is None else lw.load(old, (row, c))[0] for c in columns)
            lw.store(new, to, found)


def scratch(order: Order, a: Operand, length: int, spare: Target = (None, None)) -> Source:
    """Values, and indices if `order` has them, for rows of `length`. `spare` is used if it fits."""
    shape = a.shape[0], length
    values, indices = (x if x and x.shape == shape else None for x in spare)
    if order.stable:
        indices = indices or a.empty(shape, lw.i64)
    return values or a.empty(shape, order.bits), indices
