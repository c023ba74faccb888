"""Making small arrays. One that is made with no `dtype` from Python numbers holds those."""

from __future__ import annotations

import math
import operator
from functools import partial

import numpy as np

from lanewise._compiler.frontend import cells, current, elements, elementwise, extents, intrinsic
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.elementwise import as_shaped, is_array, read
from lanewise._compiler.frontend.known import static_int, static_value, static_values
from lanewise._compiler.frontend.small import Small, spread, static_extent
from lanewise._compiler.frontend.values import KernelValue
from lanewise._dtypes import DType, c128, f64, i64
from lanewise._language.toolkit import require
from lanewise._numpy.arguments import Functions, dtype_from, named, shape_from

_RETYPED = cells.Doubt(
    "may share its elements with an array that has since been changed in place, since NumPy would "
    "have held both in one dtype",
    "give the first array that `dtype` where it is made, or copy it with `np.array`",
)


def _converted(x: KernelValue, dtype: DType) -> KernelValue:
    """Each number is converted by itself, so that none is first rounded to its neighbours' type."""
    if isinstance(x, tuple):
        return tuple(_converted(item, dtype) for item in x)
    return elementwise.apply(partial(elements.cast, dtype=dtype), x, dtype=dtype)


@intrinsic
def array(object: KernelValue, dtype: KernelValue = None) -> Small:
    source = read(object if dtype is None else _converted(object, dtype_from(dtype)))
    made = source.copy()
    made.cell.row_major = source.is_row_major()
    return made


@intrinsic
def asarray(a: KernelValue, dtype: KernelValue = None) -> KernelValue:
    if not is_array(a):
        return array(a, dtype)
    given = as_shaped(a)
    if dtype is None:
        return a
    wanted = dtype_from(dtype)
    if not (isinstance(given, Small) and given.loose):
        return a if wanted is given.dtype else array(a, dtype)
    made = array(a, dtype)
    # NumPy holds Python numbers in its widest dtypes, and gives such an array back as it is.
    is_its_own = wanted in (f64, i64, c128) and wanted.is_float == given.dtype.is_float
    return made.in_cell(cells.perhaps(given.cell, _RETYPED)) if is_its_own else made


@intrinsic
def astype(a: KernelValue, dtype: KernelValue, /, *, copy: KernelValue = True) -> KernelValue:
    if not is_array(a):
        return elements.cast(a, dtype_from(dtype))
    return array(a, dtype) if static_value(copy, "`copy`") else asarray(a, dtype)


@intrinsic
def full(shape: KernelValue, fill_value: KernelValue, dtype: KernelValue = None) -> Small:
    sizes, fill = shape_from(shape), array(fill_value, dtype)
    return Small(sizes, spread(fill, sizes), empty=fill.dtype)


@intrinsic
def full_like(a: KernelValue, fill_value: KernelValue, dtype: KernelValue = None) -> Small:
    model = as_shaped(a)
    if dtype is None and isinstance(model, Small) and model.loose:
        pairs = zip(spread(read(fill_value), model.shape), model.values, strict=True)
        made = Small(model.shape, [model.stored(*pair) for pair in pairs], loose=True)
    else:
        made = full(model.static_shape(), fill_value, dtype or model.dtype)
    made.cell.row_major = len(made.shape) <= 1 or (
        isinstance(model, Small) and model.is_row_major()
    )
    return made


def _filled_with(name: str, number: int) -> Functions:
    def of_shape(shape: KernelValue, dtype: KernelValue = None) -> Small:
        return full(shape, float(number), dtype)

    def like(a: KernelValue, dtype: KernelValue = None) -> Small:
        return full_like(a, number, dtype)

    return {name: named(name, of_shape), f"{name}_like": named(f"{name}_like", like)}


@intrinsic
def eye(
    N: KernelValue, M: KernelValue = None, k: KernelValue = 0, dtype: KernelValue = None
) -> Small:
    rows, columns = shape_from((N, N if M is None else M))
    ones = np.eye(rows, columns, static_int(k, "`k`"))
    return array(Small(ones.shape, ones.ravel().tolist()), dtype)


@intrinsic
def identity(n: KernelValue, dtype: KernelValue = None) -> Small:
    return eye(n, dtype=dtype)


@intrinsic
def arange(
    start: KernelValue, stop: KernelValue = None, step: KernelValue = 1, dtype: KernelValue = None
) -> Small:
    first, end = map(rules.require_number, (0, start) if stop is None else (start, stop))
    stride = static_value(rules.require_number(step), "the step of `np.arange`")
    assert isinstance(stride, int | float)
    require(stride != 0, "the step of `np.arange` cannot be zero", "change the step")
    if any(map(rules.is_float, (first, end, stride))):
        low, high = static_values((first, end), "a float that bounds `np.arange`")
        assert isinstance(low, int | float) and isinstance(high, int | float)
        require(math.isfinite(high - low + stride), "a bound is not finite", "correct it")
        shape_from(max(math.ceil((high - low) / stride), 0))
        return array(tuple(np.arange(low, high, stride).tolist()), dtype)
    distance = extents.difference(end, first)
    if distance is None:
        distance = static_extent(extents.minus(end, first))
    (count,) = shape_from(max(-(-distance // int(stride)), 0))
    numbers = (extents.plus(first, k * int(stride)) for k in range(count))
    return array(Small((count,), map(elements.as_integer, numbers)), dtype)


@intrinsic
def linspace(
    start: KernelValue, stop: KernelValue, num: KernelValue = 50, endpoint: KernelValue = True
) -> Small:
    (count,), operate = shape_from(num), current().frame.operate
    low, high = map(elements.as_float, (start, stop))
    steps = count - bool(static_value(endpoint, "`endpoint`"))
    step = operate(operator.truediv, operate(operator.sub, high, low), max(steps, 1))
    points = (operate(operator.add, operate(operator.mul, k, step), low) for k in range(count))
    return array(tuple(high if 0 < k == steps else x for k, x in enumerate(points)))


FUNCTIONS: Functions = {
    **{f.__name__: f for f in (array, asarray, astype, full, full_like, eye, identity)},
    **{f.__name__: f for f in (arange, linspace)},
    **_filled_with("zeros", 0),
    **_filled_with("ones", 1),
    **_filled_with("empty", 0),
}
