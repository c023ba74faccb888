"""`block.store`: its arguments, and the plain way, in which each thread stores what it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from lanewise import atomic
from lanewise._compiler.frontend import current, elementwise, extents, func, intrinsic
from lanewise._compiler.frontend.known import describe, static_value
from lanewise._compiler.frontend.values import KernelValue, Number
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Level
from lanewise._core.errors import CompileError
from lanewise._language import store as store_vector
from lanewise._language.hints import Elements, Scalars
from lanewise._language.toolkit import is_native, note_choice, require, together
from lanewise._tensors import overwrites, plain, tma_stores, windows
from lanewise._tensors.matrix import Matrix

_Write = Callable[[Elements, tuple[int, ...], Any], None]


@func
def _add(target: Elements, position: tuple[int, ...], values: Scalars) -> None:
    """Add to consecutive elements atomically, and skip those beyond the edges."""
    *row, column = position
    if all(0 <= index < size for index, size in zip(row, target.shape, strict=False)):
        if 0 <= column <= target.shape[-1] - len(values):
            atomic.add(target, position, values)
        else:
            for k, value in enumerate(values):
                if 0 <= column + k < target.shape[-1]:
                    atomic.add(target, (*row, column + k), value)


@func
def _write_if(is_own: bool, write: _Write, target: Elements, position: Any, values: Any) -> None:
    if is_own:
        write(target, position, values)


def _store_matrix(write: _Write, target: View, corner: list[Number], matrix: Matrix) -> None:
    rows, columns, own = matrix.spread.rows, matrix.spread.columns, matrix.own
    run = columns.lanes.run if columns.size % columns.lanes.run == 0 else 1
    starts = [*zip(columns.positions(), columns.inside(), strict=True)][::run]
    is_owner = matrix.spread.is_owner()
    for r, (row, is_real_row) in enumerate(zip(rows.positions(), rows.inside(), strict=True)):
        for j, (column, is_real_column) in enumerate(starts):
            is_own = extents.both(extents.both(is_owner, is_real_row), is_real_column)
            position = extents.plus(corner[0], row), extents.plus(corner[1], column)
            values = tuple(own.values[k] for k in own.positions()[r, j * run : (j + 1) * run])
            current().frame.call(_write_if, is_own, write, target, position, values)


@func
def _store_tile(write: _Write, target: Elements, corner: tuple[int, ...], tile: Elements) -> None:
    def copy(place: tuple[int, ...]) -> None:
        *row, column = place
        values = tuple(tile[*row, column : column + plain.piece_width(tile)])
        write(target, plain.moved(corner, place), values)

    plain.for_each_piece(tile, copy)


def _source(value: KernelValue) -> Matrix | View:
    view = elementwise.as_shaped(value) if elementwise.is_array(value) else None
    if isinstance(view, View) and view.origin.root.space == "shared":
        sizes = view.static_shape()
        axes = (axis._replace(size=n) for axis, n in zip(view.axes, sizes, strict=True))
        return View(view.dtype, view.origin, (*axes,))
    if not isinstance(value, Matrix):
        raise CompileError(
            f"`block.store` takes a matrix or a tile in shared memory, not {describe(value)}",
            "compute with `block.matrix` or `block.matmul`, or write a thread's own values "
            "with `lw.store`",
        )
    return value


@intrinsic
def store(array: KernelValue, given: KernelValue, value: KernelValue, op: KernelValue) -> None:
    target, source = windows.view_of(array, "block.store", ("global", "shared")), _source(value)
    require(
        static_value(op, "`op`") in (None, "add"), f"`op` is {describe(op)}", 'pass "add" or None'
    )
    require(
        len(target.axes) == len(source.shape),
        f"{describe(target)} has {len(target.axes)} axes, and the value has {len(source.shape)}",
        "index the array first, as in `out[head]`"
        if len(target.axes) > len(source.shape)
        else "keep the axis, as in `out[row : row + 1]`",
    )
    corner = windows.corner_in(target, given)
    write = cast(_Write, store_vector if op is None else _add)
    reasons = []
    if isinstance(source, View):
        together(target, (*corner,), source, what="the array, the corner and the tile")
        overwrites.await_reads(target.origin.root, Level.BLOCK)
        note_choice("copy", "plain stores" if op is None else "atomics")
        current().frame.call(_store_tile, write, target, (*corner,), source)
        return
    together(target, (*corner,), what="the array and the corner", level=source.spread.level)
    overwrites.await_reads(target.origin.root, source.spread.level)
    if is_native("tma") and op is None:
        if (reason := tma_stores.refusal(target, corner, source)) is None:
            note_choice("copy", "TMA")
            tma_stores.store(target, corner, source)
            return
        reasons.append(f"no TMA: {reason}")
    note_choice("copy", "plain stores" if op is None else "atomics", reasons)
    _store_matrix(write, target, corner, source)
