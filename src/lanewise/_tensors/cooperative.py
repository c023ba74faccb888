"""A product by Vulkan's cooperative matrices.

Vulkan does not say which lane holds which element of one, and loads it only from plain rows. So the
tiles become row-major, and each fragment of the product reaches its lanes through shared memory.
"""

from __future__ import annotations

import itertools
import math

from lanewise._compiler.frontend import current, extents, reshaping
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Attributes, Level, ops
from lanewise._core.matrix_units import MatrixInstruction
from lanewise._core.targets import VECTOR_BYTES, Target, place_shared
from lanewise._language.toolkit import emit, primitive
from lanewise._tensors.fragments import has_aligned_rows
from lanewise._tensors.matrix import Matrix, new_shared, staged
from lanewise._tensors.product import Method, Product
from lanewise._tensors.spread import Share, subgroup_count, subgroup_id

_NAME = "cooperative matrices"


def _exists_on(target: Target) -> bool:
    return target.matrix_unit is not None and target.matrix_unit.family == _NAME


def _form(product: Product) -> MatrixInstruction | None:
    """The instruction that has these dtypes, and whose steps make up the summed axis."""
    unit, names = current().target.matrix_unit, (product.a.dtype.name, product.b.dtype.name)
    assert unit is not None
    fitting = (x for x in unit.instructions if product.depth % x.depth.extent == 0)
    return next((form for form in fitting if (form.a, form.b) == names), None)


def _strides(view: View) -> tuple[int, ...] | None:
    """The elements from one row to the next and from one column to the next, if loads take them."""
    strides = [extents.known(reshaping.stride(view.origin, axis)) or 0 for axis in view.axes]
    root, itemsize = view.origin.root, view.dtype.itemsize
    is_plain = view.dtype is root.dtype and root.layout in ("auto", "row_major")
    if not (is_plain and min(strides) == itemsize and has_aligned_rows(view)):
        return None
    return tuple(stride // itemsize for stride in strides)


def _scratch_shape(product: Product) -> tuple[int, int, int]:
    spread = product.total.spread
    return subgroup_count(), spread.rows.lanes.extent, spread.columns.lanes.extent


def _refusal(product: Product) -> str | None:
    a, b, spread, context = product.a, product.b, product.total.spread, current()
    if _form(product) is None:
        return f"the device has no {_NAME} of {a.dtype} and {b.dtype} for {product.depth} terms"
    if any(x.size == 1 or x.padded != x.size for x in (spread.rows, spread.columns)):
        return f"{_NAME} do not divide the shape {spread.shape}"
    needed = [
        math.prod(x.static_shape) * x.dtype.itemsize
        for x in context.declared
        if x.space == "shared"
    ]
    needed.append(math.prod(_scratch_shape(product)) * product.total.dtype.itemsize)
    if isinstance(a, Matrix):
        row_bytes = a.spread.columns.padded * a.dtype.itemsize
        if spread.level is not Level.BLOCK or row_bytes % VECTOR_BYTES:
            return f"{_NAME} take `a` only from shared memory"
        needed.append(a.shape[0] * row_bytes)
    if not all(_strides(x) for x in (a, b) if isinstance(x, View)):
        return f"{_NAME} need plain rows that start on multiples of {VECTOR_BYTES} bytes"
    if place_shared(needed)[1] > context.target.max_shared_bytes:
        return f"{_NAME} need more shared memory than is left"
    return None


def _multiply(product: Product) -> Small:
    a, b = staged(product.a) if isinstance(product.a, Matrix) else product.a, product.b
    form, a_strides, b_strides = _form(product), _strides(a), _strides(b)
    assert form and a_strides and b_strides
    rows, columns = product.total.spread.rows, product.total.spread.columns
    result = new_shared(_scratch_shape(product), product.total.dtype).select(subgroup_id())
    for view in (a, b, result):
        view.origin.root.layout = "row_major"
    within = [Share(share.lanes.extent, share.lanes).positions() for share in (rows, columns)]
    total = [*map(rules.concrete, product.total.own.values)]
    places = product.total.own.positions()
    places = places.reshape(len(rows.fragments), -1, len(columns.fragments), len(within[1]))
    for (i, top), (j, left) in itertools.product(
        *(enumerate(x.fragments) for x in (rows, columns))
    ):
        first = a.select((extents.plus(rows.start(), top), 0)).origin
        second = b.select((0, extents.plus(columns.start(), left))).origin
        attrs: Attributes = {
            "source": first.root,
            "other": second.root,
            "array": result.origin.root,
            "form": form,
            "depth": product.depth,
            "strides": (a_strides, b_strides, (columns.lanes.extent, 1)),
            "guarded": True,
        }
        indices = [*first.indices(), *second.indices(), *result.origin.indices()]
        guard = extents.both(first.inside, second.inside)
        current().builder.emit(ops.COOPERATIVE_PRODUCT, [*indices, guard], attrs)
        primitive(ops.SUBGROUP_SYNC)
        for place, index in zip(places[i, :, j].flat, itertools.product(*within), strict=True):
            total[place] = emit(ops.ADD, total[place], result.load(index))
        primitive(ops.SUBGROUP_SYNC)
    return Small(product.total.own.shape, total)


COOPERATIVE = Method(_NAME, _exists_on, _refusal, _multiply)
