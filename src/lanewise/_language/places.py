"""The elements that an atomic operation names, in any array or view."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from lanewise._compiler.frontend import (
    arrays,
    elementwise,
    extents,
    indexing,
    reshaping,
    subscripts,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.choices import Choice
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.shaped import require_few
from lanewise._compiler.frontend.small import Small, spread
from lanewise._compiler.frontend.values import KernelValue, Values, is_number
from lanewise._compiler.frontend.views import View
from lanewise._core.errors import CompileError


def in_memory(a: KernelValue, function: Callable[[View], KernelValue]) -> KernelValue:
    """What `function` gives for `a` as a view. A choice of arrays becomes a branch."""
    if isinstance(a, Choice):
        return a.each(lambda option: in_memory(option, function))
    if isinstance(a, Small):
        raise CompileError(
            f"{describe(a)} is in registers, and this needs one in memory", "index it directly"
        )
    return function(a if isinstance(a, View) else View.of(arrays.require_array(a)))


def at_each(
    function: Callable[..., KernelValue], a: KernelValue, index: KernelValue, *data: KernelValue
) -> KernelValue:
    """`function(element, *numbers)` on each element that `a[index]` names, as a view of no axes.

    `data` is broadcast to those. If they are one and it has several, they go to consecutive ones.
    """
    given = [*map(elementwise.operand, data)]

    def on_view(view: View) -> KernelValue:
        places, shape = _places(view, index, elementwise.broadcast_shape(*given))
        results = [*map(function, places, *(spread(x, shape) for x in given))]
        return (
            Small(shape, results, empty=view.dtype) if shape and None not in results else results[0]
        )

    return in_memory(a, on_view)


def _places(
    view: View, index: KernelValue, data_shape: tuple[int, ...]
) -> tuple[list[View], tuple[int, ...]]:
    is_listed = (
        isinstance(index, tuple) and len(index) == len(view.shape) and all(map(is_number, index))
    )
    entries: Values = (
        tuple(index) if isinstance(index, tuple) and is_listed else subscripts.entries(index)
    )
    if indexing.has_arrays(entries):
        indices, shape, _ = indexing.scattered(view, entries)
        chosen = [_elements(view.select(x)) for x in indices]
        return [x for places, _ in chosen for x in places], (*shape, *chosen[0][1])
    if data_shape and entries and subscripts.names_element(entries, len(view.shape)):
        start = rules.require_integer(view.exact(entries[-1], view.axes[-1]), "an index")
        entries = (*entries[:-1], slice(start, extents.plus(start, data_shape[-1])))
    return _elements(view.select(entries))


def _elements(view: View) -> tuple[list[View], tuple[int, ...]]:
    shape = view.static_shape()
    require_few(shape)
    origin, places = reshaping.taking_over(view.origin, view.axes), []
    for position in itertools.product(*map(range, shape)):
        place = origin
        for axis, distance in zip(view.axes, position, strict=True):
            place = place.moved(axis, distance)
        places.append(View(view.dtype, place, ()))
    return places, shape
