"""Subscripts on arrays, tuples and lists: to read them, to assign, and to update in place."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from lanewise._compiler.frontend import (
    arrays,
    elementwise,
    extents,
    flow,
    literals,
    picking,
    static,
    subscripts,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import List, ListOrTuple, may_alias
from lanewise._compiler.frontend.choices import Choice
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import Distributed
from lanewise._compiler.frontend.elementwise import as_shaped, is_array
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, parts
from lanewise._compiler.frontend.known import describe, is_static, static_value, to_python
from lanewise._compiler.frontend.shaped import Shaped, require_few, shape_text
from lanewise._compiler.frontend.small import Small, spread
from lanewise._compiler.frontend.values import (
    Composite,
    KernelValue,
    Number,
    Operator,
    Values,
    is_number,
)
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Array
from lanewise._core.errors import CompileError

_PLAIN_INDICES = USUAL_LEAVES - {type(None)}


def _is_plain(array: KernelValue, index: KernelValue) -> bool:
    """Whether this is the usual subscript, with a number for each axis of an array in memory."""
    if type(array) is not Array:
        return False
    given = index if type(index) is tuple else (index,)
    return len(given) == array.ndim and _PLAIN_INDICES.issuperset(map(type, given))


def load(container: KernelValue, index: KernelValue) -> KernelValue:
    """`container[index]`."""
    if isinstance(container, Array) and _is_plain(container, index):
        return arrays.load(container, index)
    if type(container) is tuple and type(index) is int:
        return static.subscript(container, index)
    if static.is_host_array(container) and _names_known_element(container, index):
        return static.subscript(container, to_python(index))  # so that only that one is watched
    if is_array(container):
        array = as_shaped(container)
        return _gather(array, index) if has_arrays(index) else array.load(index)
    if isinstance(container, Composite):
        return container.load(index)
    if isinstance(container, tuple | range) and is_number(index) and not is_static(index):
        return _pick(static.unroll(container), index)
    item = static.subscript(container, to_python(index))
    is_list = isinstance(container, List) and isinstance(index, slice)
    return type(container).of(static.unroll(item)) if is_list else item  # type: ignore[union-attr]


def _names_known_element(table: KernelValue, index: KernelValue) -> bool:
    given = subscripts.entries(index)
    rank = current().captures.ask(getattr, table, "ndim")
    return len(given) == rank and all(is_number(x) and is_static(x) for x in given)


def _pick(items: Values, index: KernelValue) -> KernelValue:
    position = rules.require_integer(index, "an index")
    if not items:
        raise CompileError("an empty tuple or list cannot be indexed", "give it an item")
    extents.checked(position, len(items), subscripts.subject("tuple"), 0)
    return picking.pick(items, position)


def store(container: KernelValue, index: KernelValue, value: KernelValue) -> None:
    """`container[index] = value`."""
    if isinstance(container, Array) and _is_plain(container, index) and is_number(value):
        arrays.store(container, index, value)
    elif is_array(container) and (rows := _overlapped_rows(container, index, value)):
        for position, item in enumerate(static.unroll(value)):
            store(current().frame.fresh(rows), position, current().frame.fresh(item))
    elif is_array(container):
        # All of the value is read first, as NumPy does where the two overlap.
        array, given = as_shaped(container), elementwise.operand(value)
        if has_arrays(index):
            _scatter(array, index, given)
        else:
            array.store(index, given)
    elif isinstance(container, Composite):
        container.store(index, value)
    elif isinstance(container, List):
        change_list(container, "__setitem__", index, value)
    else:
        raise CompileError(
            f"{describe(container)} cannot be assigned to",
            "use a list or a small array that the kernel makes, or an argument",
        )


def _overlapped_rows(array: KernelValue, index: KernelValue, value: KernelValue) -> Shaped | None:
    """`array[index]`, if it is assigned a sequence that holds views of `array` itself.

    NumPy copies those one at a time, so that `a[:2] = [a[1], a[0]]` is no swap.
    """
    if not isinstance(value, tuple) or has_arrays(index):
        return None
    whole = as_shaped(array)
    if subscripts.names_element(index, len(whole.shape)) or not _may_overlap(whole, value):
        return None
    target = as_shaped(whole.load(index))
    return target if target.static_shape() == as_shaped(value).shape else None


def _may_overlap(a: KernelValue, b: KernelValue) -> bool:
    if isinstance(b, tuple | Choice):
        return any(_may_overlap(a, item) for item in parts(b) or ())
    if isinstance(a, Choice):
        return _may_overlap(b, a)
    if isinstance(a, Small) and isinstance(b, Small):
        return may_alias(a.cell, b.cell)
    first, second = (x.origin.root if isinstance(x, View) else x for x in (a, b))
    return first is second


def is_updated_in_place(x: KernelValue) -> bool:
    """Whether `x += y` changes `x` itself, and so all its aliases."""
    return type(x) not in USUAL_LEAVES and (isinstance(x, List | Distributed) or is_array(x))


def update(target: KernelValue, op: Operator, other: KernelValue) -> None:
    """`target += other`, or the like, on an array or a list."""
    frame = current().frame
    if isinstance(target, List):
        right = static.unroll(other) if op is operator.add else other
        items = static.unroll(frame.operate(op, tuple(target), right))
        change_list(target, "__setitem__", slice(None), items)
    elif isinstance(target, Distributed):
        target.update(op, other)
    else:
        store(target, ..., combined(target, op, other))


def combined(old: KernelValue, op: Operator, other: KernelValue) -> KernelValue:
    """What an update in place stores in the array `old`, whose shape it must keep."""
    before = elementwise.read(old)
    result = current().frame.operate(op, literals.starting(before), other)
    if isinstance(result, Small) and result.shape != before.shape:
        raise CompileError(
            f"the result has the shape {shape_text(result.shape)}, so it cannot update an array "
            f"of shape {shape_text(before.shape)} in place",
            "make a new array, as in `a = a + b`",
        )
    return result


def change_list(target: List, method: str, *args: KernelValue) -> KernelValue:
    """Call one of the methods that change a list."""
    if isinstance(target, ListOrTuple):
        raise CompileError(
            "this is a list on only some paths, so it cannot be changed in place",
            "make it a list on every path",
        )
    given = [*args]
    if args and method in ("__setitem__", "insert", "pop"):
        index = args[0]
        bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else index
        if not is_static(bounds):
            raise CompileError(
                "a list can be changed only at an index that is known at compile time",
                "loop with `lw.static(range(...))`, or use a small array or `lw.local`",
            )
        given[0] = static_value(index, "an index")
    if args and (method == "extend" or isinstance(args[0], slice)):
        given[-1] = static.unroll(args[-1])
    items = [*target]
    try:
        result: KernelValue = getattr(items, method)(*given)
    except (IndexError, TypeError, ValueError) as error:
        raise CompileError(f"this fails on {describe(target)}: {error}", "correct it") from None
    # Counting a long list's items at every `append` would take quadratic time.
    is_long = len(items) > max(len(target) + 1, 0) or len(items) > static.MAX_UNROLL
    current().frame.change(target.cell, static.bounded(tuple(items)) if is_long else tuple(items))
    return result


# Arrays as indices


def has_arrays(index: KernelValue) -> bool:
    """Whether a subscript has an array or a list of indices, as `a[[2, 0]]` has."""
    return any(isinstance(x, tuple) or is_array(x) for x in subscripts.entries(index))


def scattered(array: Shaped, index: KernelValue) -> tuple[Sequence[Values], tuple[int, ...], int]:
    """The plain subscripts that one with arrays stands for, their shape, and where that goes."""
    entries = subscripts.expanded(index, array, len(array.shape))
    taken = [k for k, x in enumerate(entries) if x is not None and not isinstance(x, slice)]
    first, last = taken[0], taken[-1] + 1
    if len(taken) != last - first:
        raise CompileError(
            "arrays of indices, and any numbers beside them, must stand next to each other",
            "index in two steps, as in `a[i][:, columns]`",
        )
    sizes = array.shape[sum(x is not None for x in entries[:first]) :]
    indices = [*map(_from_start, entries[first:last], sizes)]
    if any(isinstance(x, Small) and any(map(rules.is_bool, x.values)) for x in indices):
        raise CompileError(
            "a mask cannot index an array, since the result's length is unknown at compile time",
            "choose element by element, with `np.where(mask, a, b)`; only `a[mask] = x` works",
        )
    shape = elementwise.broadcast_shape(*indices)
    require_few(shape)
    rows = [*zip(*(spread(x, shape) for x in indices), strict=True)]
    if not rows:
        raise CompileError("an array of indices cannot be empty", "give it an element")
    return [(*entries[:first], *row, *entries[last:]) for row in rows], shape, first


def _from_start(entry: KernelValue, size: Number) -> KernelValue:
    """An index or an array of them, with each negative literal counted from the axis's start."""
    if isinstance(entry, tuple):
        entry = tuple(
            subscripts.position(x, size) if type(x) is subscripts.FromEnd else x for x in entry
        )
    return elementwise.operand(entry)


def _gather(array: Shaped, index: KernelValue) -> KernelValue:
    places, shape, before = scattered(array, index)
    items = [elementwise.operand(array.load(place)) for place in places]
    inner = elementwise.broadcast_shape(items[0])
    require_few((*shape, *inner))
    loose = array.loose if isinstance(array, Small) else None
    stacked = Small((*shape, *inner), [x for item in items for x in spread(item, inner)], loose)
    moved = np.moveaxis(stacked.positions(), range(len(shape)), range(before, before + len(shape)))
    result = stacked.at(moved).copy()
    result.cell.row_major = moved.ndim <= 1
    return result if moved.ndim else result.values[0]


def _store_where(whole: Small | View, outer: Values, mask: Small, value: KernelValue) -> None:
    """`whole[*outer, mask] = value`. Memory is not touched where the mask is false."""
    array = as_shaped(whole.load((*outer, ...)))
    shape, rank = array.static_shape(), len(mask.shape)
    if shape[:rank] != mask.shape:
        raise CompileError(
            f"a mask of shape {shape_text(mask.shape)} does not fit the shape {shape_text(shape)}",
            "give it the shape of the array's first axes",
        )
    if isinstance(value, Small) and math.prod(value.shape[: rank - len(shape) or None]) > 1:
        raise CompileError(
            f"a mask cannot be assigned {describe(value)}, since the number of elements that it "
            "takes is unknown at compile time",
            "choose element by element, as in `a[:] = np.where(mask, b, a)`",
        )
    row = Small(shape[rank:], spread(value, shape[rank:]))
    if isinstance(array, Small):
        flags = [flag for flag in mask.values for _ in row.values]
        given = zip(flags, spread(row, shape), array.values, strict=True)
        new = [picking.either(rules.truth(on), array.stored(x, old), old) for on, x, old in given]
        whole.store((*outer, ...), Small(shape, new))
        return
    for place, flag in zip(np.ndindex(mask.shape), mask.values, strict=True):
        write = partial(array.store, place, row if row.shape else row.values[0])
        flow.choose(rules.truth(flag), write, lambda: None)


def _scatter(array: Shaped, index: KernelValue, value: KernelValue) -> None:
    *outer, last = subscripts.entries(index)
    is_mask = is_array(last) and as_shaped(last).dtype.kind == "bool"
    if is_mask and isinstance(array, Small | View) and all(map(is_number, outer)):
        _store_where(array, tuple(outer), elementwise.read(last), value)
        return
    places, shape, before = scattered(array, index)
    is_element = subscripts.names_element(places[0], len(array.shape))
    inner = () if is_element else as_shaped(array.load(places[0])).static_shape()
    whole = (*inner[:before], *shape, *inner[before:])
    given = Small(whole, spread(value, whole))
    positions = np.moveaxis(
        given.positions(), range(before, before + len(shape)), range(len(shape))
    )
    for place, own in zip(places, positions.reshape(len(places), *inner), strict=True):
        fresh = current().frame.fresh(array)
        assert isinstance(fresh, Shaped)
        fresh.store(place, spread(value, whole)[own] if is_element else given.at(own))
