"""Giving a view another shape, wherever NumPy could do so without a copy.

Neighbouring axes are merged into one, which is then split. Two can merge if the outer one's stride
spans the inner one. The merged axis moves as the inner one did, and runs on past the end of a row.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from lanewise._compiler.frontend import extents
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.accesses import Axis, Origin, element_strides
from lanewise._compiler.frontend.flattening import same
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.shaped import Shaped, shape_text
from lanewise._compiler.frontend.values import Number
from lanewise._core.errors import CompileError


def taking_over(origin: Origin, axes: Iterable[Axis]) -> Origin:
    """The origin of a view that will itself keep indices within these axes."""
    whole = {axis.along for axis in axes if axis.whole and axis.along is not None}
    return replace(origin, vouched=origin.vouched | whole) if whole else origin


def fully_checked(origin: Origin, axes: Sequence[Axis]) -> Origin:
    """`origin`, once the indices that were left for the root to check have been checked."""
    root, moving = origin.root, {axis.along for axis in axes}
    for k, (start, size) in enumerate(zip(origin.starts, root.shape, strict=True)):
        if k not in origin.vouched and k not in moving:
            origin = origin.where(extents.checked(start, python.size(size), root.name, k))
    return replace(origin, vouched=origin.vouched | (set(range(root.ndim)) - moving))


def stride(origin: Origin, axis: Axis) -> Number:
    """The bytes from one element of an axis to the next."""
    if axis.along is None:
        return 0
    root = origin.root
    unit = origin.unit if axis.along == root.ndim - 1 else root.dtype.itemsize
    return extents.product([axis.step, unit, element_strides(root)[axis.along]])


def reshaped(
    origin: Origin, axes: Sequence[Axis], shape: Sequence[Number], view: Shaped
) -> tuple[Origin, tuple[Axis, ...]]:
    """The map of `view.reshape(shape)`."""
    origin, sizes = _resolved(origin, [axis.size for axis in axes], shape, view)
    kept = [axis for axis in axes if not same(axis.size, 1)]
    origin = taking_over(origin, [axis for axis in axes if same(axis.size, 1)])
    made: list[Axis] = []
    for old, new in _groups(kept, [size for size in sizes if not same(size, 1)]):
        if len(old) == 1 == len(new):
            made.append(old[0]._replace(size=new[0]) if isinstance(new[0], int) else old[0])
            continue
        origin, merged = taking_over(origin, old), old[-1] if old else Axis(1)
        for outer in old[-2::-1]:
            origin = _merging(origin, kept, outer, merged, view)
            merged = merged._replace(size=extents.times(outer.size, merged.size))
        steps = (extents.product([merged.step, *new[k + 1 :]]) for k in range(len(new)))
        made += [Axis(size, merged.along, step) for size, step in zip(new, steps, strict=True)]
    if origin.overruns:
        origin, made = taking_over(origin, made), [axis._replace(whole=False) for axis in made]
        origin = replace(origin, vouched=frozenset(range(origin.root.ndim)))
    remaining = iter(made)
    return origin, tuple(Axis(1) if same(size, 1) else next(remaining) for size in sizes)


def _resolved(
    origin: Origin, old: Sequence[Number], shape: Sequence[Number], view: Shaped
) -> tuple[Origin, list[Number]]:
    """The new shape with its -1 worked out. A view whose sizes disagree touches nothing."""
    problem = f"{describe(view)}, of shape {shape_text(old)}, cannot take the shape "
    problem, fix = problem + shape_text(shape), "keep the number of elements"
    given: list[Number] = [size if isinstance(size, int) else python.of(size) for size in shape]
    gaps = [k for k, size in enumerate(given) if same(size, -1)]
    if len(gaps) > 1:
        raise CompileError("a shape can have only one -1", "give the other extents")
    left, factors = [*old], []
    for size in (size for k, size in enumerate(given) if k not in gaps):
        if python.type_of(size).low < 0:
            origin = origin.where(
                extents.require(extents.holds(operator.ge, size, 0), problem, fix)
            )
        if (twin := next((k for k, x in enumerate(left) if same(x, size)), None)) is None:
            factors.append(size)
        else:
            del left[twin]
    have, need = extents.product(left), extents.product(factors)
    if gaps:
        given[gaps[0]] = extents.quotient(have, extents.at_least(need, 1))
        need = extents.times(need, given[gaps[0]])
    return origin.where(extents.require(extents.equal(have, need), problem, fix)), given


def _groups(
    old: Sequence[Axis], new: Sequence[Number]
) -> Iterator[tuple[Sequence[Axis], Sequence[Number]]]:
    """The shortest runs of old and new axes that are known to hold equally many elements."""
    for i, j in itertools.product(range(1, len(old) + 1), range(1, len(new) + 1)):
        if _hold_as_many(old[:i], new[:j]):
            yield old[:i], new[:j]
            yield from _groups(old[i:], new[j:])
            return
        if _hold_as_many(old[-i:], new[-j:]):
            yield from _groups(old[:-i], new[:-j])
            yield old[-i:], new[-j:]
            return
    if old or new:
        yield old, new


def _hold_as_many(axes: Sequence[Axis], sizes: Sequence[Number]) -> bool:
    return same(extents.product(axis.size for axis in axes), extents.product(sizes))


def _merging(
    origin: Origin, axes: Sequence[Axis], outer: Axis, inner: Axis, view: Shaped
) -> Origin:
    """The origin of a view in which two axes are one. They must follow each other in memory."""
    spans = extents.equal(stride(origin, outer), extents.times(inner.size, stride(origin, inner)))
    # The stride of an axis with at most one element says nothing.
    spans = extents.either(spans, extents.holds(operator.le, outer.size, 1))
    spans = extents.either(spans, extents.holds(operator.le, inner.size, 0))
    origin = origin.where(
        extents.require(
            spans,
            f"{describe(view)} is not contiguous, so `reshape` would copy it",
            "pass a contiguous array, or reshape a `.copy()`",
        )
    )
    if outer.along == inner.along:
        return origin
    return replace(fully_checked(origin, axes), overruns=True)
