"""Whatever NumPy would take for an array, and applying a function to each of its elements."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from lanewise._compiler.frontend import elements, literals, python_floats, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import Cell
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import Distributed
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, copied, map_leaves, parts, rebuilt
from lanewise._compiler.frontend.known import describe, known_number
from lanewise._compiler.frontend.shaped import Shaped, require_few, shape_text
from lanewise._compiler.frontend.small import Small, spread
from lanewise._compiler.frontend.tables import table_of
from lanewise._compiler.frontend.values import Complex, KernelValue, Operator, Range, is_number
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Array, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType

# What NumPy does in place of these on arrays of bools.
_ON_BOOLS: dict[Operator, Operator] = {operator.add: operator.or_, operator.mul: operator.and_}


def is_array(x: object) -> bool:
    """Whether `x` is an array of any sort: in memory, in registers or of the host."""
    return isinstance(x, (Array, Shaped)) or static.is_host_array(x)


def is_scalar(x: object) -> bool:
    return is_number(x) or isinstance(x, Complex)


def as_shaped(x: KernelValue) -> Shaped:
    """`np.asarray(x)`. An array is neither read nor copied."""
    if isinstance(x, Shaped):
        return x
    if isinstance(x, Array):
        return View.of(x)
    if static.is_host_array(x):
        return table_of(x)
    if is_scalar(x):
        return Small((), elements.alike([x]))
    if isinstance(x, Distributed):
        raise x._refusal("cannot stand for an ordinary array")
    if not isinstance(x, tuple | range | Range):
        raise CompileError(
            f"expected an array or a number, not {describe(x)}", "pass one, or a tuple of them"
        )
    items = static.unroll(x)
    if all(map(is_scalar, items)):
        return Small((len(items),), elements.alike(items))
    rows = [*map(read, items)]
    if len(shapes := dict.fromkeys(row.shape for row in rows)) > 1:
        raise CompileError(
            f"items of the shapes {' and '.join(map(shape_text, shapes))} make no array",
            "give every item the same shape",
        )
    values = elements.alike([value for row in rows for value in row.values])
    return Small((len(rows), *rows[0].shape), values, empty=rows[0].dtype)


def read(x: KernelValue) -> Small:
    """The elements that `x` has now. A small array is given back as it is."""
    array = as_shaped(x)
    if isinstance(array, Small):
        return array
    shape = array.static_shape()
    cell = Cell(row_major=len(shape) <= 1)
    return Small(shape, array.elements(), cell=cell, empty=array.dtype)


def operand(x: KernelValue) -> KernelValue:
    """A number as it is, so that a literal stays one, and anything else as a small array."""
    return x if is_scalar(x) else read(x)


def detached(x: KernelValue) -> KernelValue:
    """`x`, with each array in it read into a small one that is an alias of nothing."""

    def with_elements(x: KernelValue) -> KernelValue:
        if is_array(x):
            return read(x)
        if isinstance(x, Distributed):
            raise x._refusal("is no operand for this function")
        items = parts(x)
        if not items or USUAL_LEAVES.issuperset(map(type, items)):
            return x
        return rebuilt(x, map(with_elements, items))

    return x if type(x) in USUAL_LEAVES else copied(with_elements(x))


def broadcast_shape(*operands: KernelValue) -> tuple[int, ...]:
    shapes = [x.shape for x in operands if isinstance(x, Small)]
    if len(set(shapes)) <= 1:
        return shapes[0] if shapes else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise CompileError(
            f"arrays of the shapes {' and '.join(map(shape_text, shapes))} do not broadcast",
            "give them the same extent on each axis, counted from the last, or an extent of 1; "
            "`a[:, None]` adds an axis",
        ) from None


def apply(
    function: Callable[..., KernelValue], *operands: KernelValue, dtype: DType | None = None
) -> KernelValue:
    """`function` on each element of `operands`, broadcast together. `dtype` is the result's."""
    for x in operands:
        if isinstance(x, Distributed):
            return x.apply(function, *operands)
    given = [*map(operand, operands)]
    arrays = [x for x in given if isinstance(x, Small)]
    if not arrays:
        return function(*given)
    shape, growth, results = broadcast_shape(*arrays), current().growth, []
    require_few(shape)
    if any(x.loose for x in arrays) and any(map(_is_narrow_float, given)):
        given = [*map(_without_literals, given)]
    for row in zip(*(spread(x, shape) for x in given), strict=True):
        growth.count_statement()
        results.append(literals.settled(function(*row)))
    if not shape:
        return results[0]
    if any(type(x) is int for x in results):  # NumPy's would be an i64, which no u8 narrows
        results = [elements.as_integer(x) if type(x) is int else x for x in results]
    # NumPy lays a result out as its operands are.
    cell = Cell(row_major=len(shape) == 1 or all(x.is_row_major() for x in arrays))
    return Small(shape, results, cell=cell, empty=dtype or arrays[0].dtype)


def _is_narrow_float(x: KernelValue) -> bool:
    dtype = x.dtype if isinstance(x, Small) else elements.fixed_type(x)
    return dtype is not None and dtype._is_narrow_float


def _without_literals(x: KernelValue) -> KernelValue:
    """`x`, for a use beside a narrow float. An array's elements stand for f64, so they widen it."""
    return map_leaves(literals.counted, x) if isinstance(x, Small) else x


def _is_over_python_zero(*numbers: KernelValue) -> bool:
    """Whether Python would raise for a quotient of floats, which in an array is infinite or NaN."""
    if len(numbers) != 2 or any(rules.is_fixed(x) or not is_number(x) for x in numbers):
        return False
    return known_number(rules.require_number(numbers[1])) == 0 and any(map(rules.is_float, numbers))


def operate(op: Operator, *operands: KernelValue) -> KernelValue:
    """One of Python's operators, with NumPy's meaning."""
    frame = current().frame

    def on_numbers(*numbers: KernelValue) -> KernelValue:
        if op is operator.truediv and _is_over_python_zero(*numbers):
            return python_floats.binary(
                ops.DIV, *(python.of(rules.require_number(x)) for x in numbers)
            )
        if not all(map(rules.is_bool, numbers)):
            return frame.operate(op, *numbers)
        if op is operator.sub or op is operator.neg:
            raise CompileError(
                "NumPy has no `-` on arrays of bools", "use `^` or `~`, or cast them"
            )
        if op is operator.invert:
            return frame.operate(operator.eq, *numbers, False)
        return numbers[0] if op is abs else frame.operate(_ON_BOOLS.get(op, op), *numbers)

    return apply(on_numbers, *operands)
