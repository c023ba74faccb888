"""A product by plain multiply-adds, which any target can run at any shape."""

from __future__ import annotations

from typing import Any

from lanewise._compiler.frontend import current, elementwise, func, intrinsic
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import KernelValue, Number
from lanewise._compiler.ir import ops
from lanewise._language import local
from lanewise._language.hints import Elements
from lanewise._language.toolkit import emit
from lanewise._tensors.matrix import Matrix
from lanewise._tensors.product import Method, Product
from lanewise._tensors.spread import lane, place_on
from lanewise.subgroup._shuffles import shuffle


@intrinsic
def _multiply_add(left: Small, right: Small, total: Small) -> Any:
    def of_integers(a: KernelValue, b: KernelValue, c: KernelValue) -> KernelValue:
        return emit(ops.ADD, emit(ops.MUL, a, b), c)

    def of_floats(a: KernelValue, b: KernelValue, c: KernelValue) -> KernelValue:
        return emit(ops.MULADD, a, b, c)

    return elementwise.apply(of_floats if total.dtype.is_float else of_integers, left, right, total)


@func
def _of_tiles(a: Elements, b: Elements, total: Elements, rows: Elements, columns: Elements) -> Any:
    for k in range(len(b)):
        left, right = a[rows, k], b[k, columns]
        total = _multiply_add(left.astype(total.dtype), right.astype(total.dtype), total)
    return total


@intrinsic
def _holder(a: Matrix, column: Number) -> Any:
    """Which lane has a column of this lane's rows, and where among its own columns."""
    lanes = a.spread.columns.lanes
    frame = current().frame
    return frame.call(_find, column, lane(), place_on(lanes), lanes.shift, lanes.places, lanes.run)


@func
def _find(column: int, own: int, place: int, shift: int, count: int, run: int) -> tuple[int, int]:
    holder = own + (column // run % count - place) * (1 << shift)
    return holder, column // (run * count) * run + column % run


@func
def _of_matrix(a: Any, own: Elements, b: Elements, total: Elements, columns: Elements) -> Any:
    """Registers take no run-time index, so the thread's part of `a` goes to a local array."""
    held = local(own.shape, total.dtype)
    held[:] = own.astype(total.dtype)
    for k in range(len(b)):
        holder, position = _holder(a, k)
        left, right = shuffle(held[:, position, None].copy(), holder), b[k, columns]
        total = _multiply_add(left, right.astype(total.dtype), total)
    return total


def _multiply(product: Product) -> Small:
    a, b, total = product.a, product.b, product.total
    frame, columns = current().frame, total.columns.own
    if isinstance(a, Matrix):
        result = frame.call(_of_matrix, a, a.own, b, total.own, columns)
    else:
        result = frame.call(_of_tiles, a, b, total.own, total.rows.own, columns)
    assert isinstance(result, Small)
    return result


MULTIPLY_ADDS = Method("multiply-adds", lambda target: True, lambda product: None, _multiply)
