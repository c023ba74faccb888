"""A matrix: a 2-D array that is spread over the registers of a block or of a subgroup.

Each thread's elements are a small array, so arithmetic and broadcasting are those of small arrays.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    arrays,
    current,
    elements,
    elementwise,
    extents,
    flow,
    func,
    intrinsic,
    picking,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.closures import Bound, Closure
from lanewise._compiler.frontend.distributed import Distributed, Perhaps
from lanewise._compiler.frontend.known import describe, static_int
from lanewise._compiler.frontend.shaped import MAX_ELEMENTS, Shaped, shape_text
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import KernelValue, Number, Operator, Values, is_number
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Level, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType
from lanewise._language import shared
from lanewise._language.toolkit import private_sync, require, together
from lanewise._numpy import creating
from lanewise._numpy.arguments import dtype_from, named
from lanewise._tensors import element_functions
from lanewise._tensors.element_functions import any_index, any_like, examine
from lanewise._tensors.spread import Share, Spread

_BLOCK_REGISTERS = 1 << 16  # of 32 bits, that a GPU has for one block
_LANE_REGISTERS = 256
# `.columns` is split among subgroups as its matrix is, and any other matrix of one row is not. If
# the two are combined, a loop might carry either, so `.columns` then gives that saving up.
_ROWS_MEET = "matrices of one row are combined"

# A matrix's methods, which also stand in for NumPy's functions. `reductions` adds its own.
METHODS: dict[str, Callable[..., object]] = {}


@dataclass(frozen=True, eq=False)
class Matrix(Distributed):
    """`own` has this thread's rows at this thread's columns."""

    spread: Spread
    own: Small

    @classmethod
    def of(cls, spread: Spread, values: Iterable[KernelValue]) -> Self:
        return cls(spread, Small(spread.own_shape, values))

    @classmethod
    def by_index(cls, spread: Spread, function: Callable[[Number, Number], KernelValue]) -> Self:
        """The matrix that has `function(row, column)` at each place."""
        rows, columns = spread.rows.indices(), spread.columns.indices()
        return cls.of(spread, [function(row, column) for row in rows for column in columns])

    @property
    def shape(self) -> tuple[int, int]:
        return self.spread.shape

    @property
    def dtype(self) -> DType:
        return self.own.dtype

    @property
    def rows(self) -> Matrix:
        return self.by_index(replace(self.spread, columns=Share(1)), lambda row, _: python.of(row))

    @property
    def columns(self) -> Matrix:
        return self.by_index(replace(self.spread, rows=Share(1)), _column)

    # As a composite

    def parts(self) -> Values:
        return (self.own,)

    def rebuilt(self, parts: Values) -> Self:
        return replace(self, own=parts[0])  # type: ignore[arg-type]  # it may be a stand-in

    def matches(self, other: Self) -> bool:
        return self.spread == other.spread

    def describe(self) -> str:
        return f"a {self.spread.level.noun}'s matrix of shape {shape_text(self.shape)}"

    def attribute(self, name: str) -> KernelValue:
        if name == "columns" and _ROWS_MEET in current().lessons:
            return self.by_index(Spread.of((1, self.shape[1]), self.spread.level), _column)
        if name in ("shape", "dtype", "rows", "columns"):
            found: KernelValue = getattr(self, name)
            return found
        if name in ("ndim", "size"):
            return 2 if name == "ndim" else math.prod(self.shape)
        if name in METHODS:
            return Bound(METHODS[name], self)
        raise self._refusal(f"has no attribute `{name}`")

    def length(self) -> Number:
        return self.shape[0]

    def operate(self, op: Operator, *operands: KernelValue) -> KernelValue:
        require(
            op is not operator.truth,
            f"{self.describe()} has no truth value",
            "test `.any()` or `.all()`, or choose element by element with `np.where`",
        )
        require(
            op is not operator.matmul,
            f"`@` does not apply to {self.describe()}",
            f"use `{self.spread.level.noun}.matmul(a, b)`, where `b` is in shared memory",
        )
        return elementwise.operate(op, *operands)

    def _refusal(self, problem: str) -> CompileError:
        return CompileError(
            f"{self.describe()} {problem}",
            "each thread holds only some of it. Use arithmetic with `.rows` and `.columns`, a "
            "reduction, `.map(f)` or `.items()`; or write it to memory with `block.store`",
        )

    # As a distributed array

    def apply(self, function: Callable[..., KernelValue], *operands: KernelValue) -> Matrix:
        given = [elementwise.as_shaped(x) if elementwise.is_array(x) else x for x in operands]
        spread = _common_spread(given)
        others = (x for x in given if not isinstance(x, Matrix))
        together(*others, what="what is combined with a matrix", level=spread.level)
        own = elementwise.apply(function, *(own_part(x, spread) for x in given))
        assert isinstance(own, Small)
        require(all(map(is_number, own.values)), *_NOT_NUMBERS)
        return Matrix(spread, own)

    def update(self, op: Operator, other: KernelValue) -> None:
        result = current().frame.operate(op, self, other)
        assert isinstance(result, Matrix)
        require(
            result.shape == self.shape,
            f"the result has the shape {result.shape}, so it cannot update {self.describe()}",
            "make a new matrix, as in `a = a + b`",
        )
        self.own.store(..., own_part(result, self.spread))

    def in_place_of(self, callee: object) -> Callable[..., object] | None:
        if callee is np.asarray:
            return asarray
        name = getattr(callee, "__name__", "")
        return METHODS.get(name) if getattr(np, name, None) is callee else None

    def require_agreement(self, *conditions: Value) -> None:
        together(*conditions, what="what chooses between matrices", level=self.spread.level)

    def each(self) -> list[tuple[Value, Number, Number, KernelValue]]:
        """For each of `own`: whether it is this thread's to store, its row, column and value."""
        rows, columns = self.spread.rows, self.spread.columns
        is_owner = self.spread.is_owner()
        places = itertools.product(
            zip(rows.positions(), [extents.both(is_owner, x) for x in rows.inside()], strict=True),
            zip(columns.positions(), columns.inside(), strict=True),
        )
        return [
            (extents.both(has_row, has_column), row, column, value)
            for ((row, has_row), (column, has_column)), value in zip(
                places, self.own.values, strict=True
            )
        ]


def _column(row: Number, column: Number) -> Number:
    return python.of(column)


_NOT_NUMBERS = "each element of a matrix must be one real number", "use a matrix for each part"


def _common_spread(operands: Iterable[KernelValue]) -> Spread:
    """The spread of what these broadcast to."""
    arrays = [x for x in operands if isinstance(x, Matrix | Shaped)]
    spreads = [*dict.fromkeys(x.spread for x in arrays if isinstance(x, Matrix))]
    require(
        len({spread.level for spread in spreads}) == 1,
        "a block's matrix cannot be combined with a subgroup's",
        "make both with `block.matrix`, or both with `subgroup.matrix`",
    )
    shapes = [x.shape if isinstance(x, Matrix) else x.static_shape() for x in arrays]
    try:
        height, width = np.broadcast_shapes(*shapes)
    except ValueError:
        raise CompileError(
            f"the shapes {' and '.join(map(shape_text, shapes))} do not broadcast to a matrix",
            "give them the same extent on each of two axes, or an extent of 1",
        ) from None
    whole = [spread for spread in spreads if spread.shape == (height, width)]
    if len(whole) > 1:
        current().learn(_ROWS_MEET)
    return whole[0] if len(whole) == 1 else fitting_spread((height, width), spreads[0].level)


def own_part(x: KernelValue, spread: Spread) -> KernelValue:
    """This thread's elements of an operand that broadcasts to a spread. A number stays as it is."""
    if isinstance(x, Matrix):
        has_its_columns = x.shape[1] == 1 or x.spread.columns == spread.columns
        return x.own if has_its_columns else _row_in(x, spread)
    if not isinstance(x, Shaped):
        require(is_number(x), f"{describe(x)} cannot be combined with a matrix", "pass a number")
        return x
    shape = x.static_shape()
    rows, columns = (
        share if size > 1 else Share(1)
        for share, size in zip((spread.rows, spread.columns), (1, 1, *shape)[-2:], strict=True)
    )
    taken = Spread(spread.level, rows, columns)
    try:
        own = Matrix.by_index(taken, lambda *index: x.load(index[2 - len(shape) :])).own
    except CompileError:
        require(
            not isinstance(x, Small) or len(x.values) <= picking.MOST_COMPARED,
            f"{describe(x)} is too large to combine with a matrix: every thread would compute all "
            "of it, and then choose its own elements",
            "compute on a matrix, not on a view: for `2 * c[:n, :n]`, write "
            "`2 * block.matrix((n, n), c.dtype, lambda row, column: c[row, column])`",
        )
        raise
    if not isinstance(x, Small):
        examine(lambda: x.load((*any_index(shape),)), spread.level)
    return own


def _row_in(row: Matrix, spread: Spread) -> KernelValue:
    """This thread's columns of a matrix of one row, whose own are shared out in another way."""
    source, wanted = row.spread.columns, spread.columns
    if source.subgroups > 1 or source.padded != wanted.padded:
        return own_part(staged(row), spread)
    pieces = row.own.copy().reshaped((wanted.subgroups, 1, -1))
    return pieces.load(wanted.index())


def scratch(shape: tuple[int, ...], dtype: DType) -> View:
    """New shared memory, which any earlier iteration of a loop has finished reading."""
    if current().loop_depth:
        private_sync()
    return new_shared(shape, dtype)


def new_shared(shape: tuple[int, ...], dtype: DType) -> View:
    return View.of(arrays.require_array(current().frame.call(_declared, shape, dtype)))


@func
def _declared(shape: tuple[int, ...], dtype: DType) -> Any:
    """It is declared in a function of the library, so that private barriers order it."""
    return shared(shape, dtype)


def with_fixed_type(matrix: Matrix) -> Matrix:
    """A matrix of Python numbers in NumPy's dtype for them, and any other as it is."""
    if not matrix.own.loose:
        return matrix
    dtype = dtypes.f64 if matrix.dtype.is_float else dtypes.i64
    return Matrix.of(matrix.spread, [elements.cast(x, dtype) for x in matrix.own.values])


def staged(matrix: Matrix) -> View:
    """A block's matrix in shared memory, ready for every thread to read."""
    matrix = with_fixed_type(matrix)
    rows, columns = matrix.spread.rows, matrix.spread.columns
    tile = scratch((rows.padded, columns.padded), matrix.dtype)

    def write() -> None:
        places = itertools.product(rows.positions(), columns.positions())
        for place, value in zip(places, matrix.own.values, strict=True):
            tile.store(place, value)

    flow.choose(matrix.spread.is_owner(), write, lambda: None)
    private_sync()
    return tile.select((slice(rows.size), slice(columns.size)))


def fitting_spread(shape: tuple[int, int], level: Level, itemsize: int = 2) -> Spread:
    """The spread of a new matrix, whose elements the threads must have room for."""
    context = current()
    most = MAX_ELEMENTS
    if context.target.is_gpu:  # a thread needs a few registers for other things too
        registers = min(_LANE_REGISTERS, _BLOCK_REGISTERS // math.prod(context.block)) - 8
        most = registers * 4 // max(itemsize, 2)

    def held(height: int, width: int) -> int:
        spread = Spread.of((height, width), level)
        shares = spread.rows, spread.columns
        return math.prod(x.padded // (x.subgroups * x.lanes.places) for x in shares)

    if (needed := held(*shape)) <= most:
        return Spread.of(shape, level)
    height, width = shape
    while held(height, width) > most:
        height, width = (height // 2, width) if height > width else (height, width // 2)
    raise CompileError(
        f"a matrix of shape {shape} is too large for this {level.noun}: each thread would hold "
        f"{needed} elements, and has room for {most} on {context.target.name}",
        f"use a smaller shape, such as {(height, width)}",
    )


def _element(function: KernelValue, *args: KernelValue) -> KernelValue:
    result = element_functions.call(function, *args)
    require(is_number(result), *_NOT_NUMBERS)
    return result


@intrinsic
def new_matrix(shape: KernelValue, dtype: KernelValue, fill: KernelValue, level: Level) -> Any:
    """`block.matrix`, or `subgroup.matrix`."""
    given = shape if isinstance(shape, tuple) else (shape,)
    sizes = [static_int(size, "the size of a matrix") for size in given]
    require(
        len(sizes) == 2 and min(sizes) > 0,
        f"a matrix cannot have the shape {shape_text(sizes)}",
        "give it two axes, with a positive size on each",
    )
    element = dtype_from(dtype)
    require(not element._is_complex, *_NOT_NUMBERS)
    spread = fitting_spread((sizes[0], sizes[1]), Level(level), element.itemsize)
    if not (callable(fill) or isinstance(fill, Closure | Bound)):
        require(
            is_number(fill),
            f"a matrix cannot be filled with {describe(fill)}",
            "pass a number, or a function such as `lambda row, column: a[row, column]`",
        )
        together(fill, what="the number that fills a matrix", level=level)
        return Matrix.of(spread, [elements.assign(fill, element)] * math.prod(spread.own_shape))

    def filled(*index: Number) -> KernelValue:
        return elements.assign(_element(fill, *map(python.of, index)), element)

    together(level=level)
    matrix = Matrix.by_index(spread, filled)
    examine(lambda: filled(*any_index(sizes)), spread.level)
    return matrix


@intrinsic
def astype(matrix: Matrix, dtype: KernelValue, /) -> Matrix:
    return matrix.apply(partial(elements.cast, dtype=dtype_from(dtype)), matrix)


@intrinsic
def asarray(matrix: Matrix, /, dtype: KernelValue = None) -> Matrix:
    """What `np.float32(matrix)` means too. It is an alias if there is nothing to convert."""
    together(level=matrix.spread.level)
    return matrix.rebuilt((creating.asarray(matrix.own, dtype),))


@intrinsic
def copy(matrix: Matrix, /) -> Matrix:
    return replace(matrix, own=matrix.own.copy())


def _map(matrix: Matrix, function: KernelValue, /, *others: KernelValue) -> Matrix:
    calls: list[Values] = []

    def element(*numbers: KernelValue) -> KernelValue:
        calls.append(numbers)
        return _element(function, *numbers)

    result = matrix.apply(element, matrix, *others)
    # A number among `others` stays as it is, so that a literal is one here too.
    kept = [False, *map(is_number, others)]
    given = [*zip(calls[0], kept, strict=True)]
    examine(
        lambda: _element(function, *(x if is_kept else any_like(x) for x, is_kept in given)),
        matrix.spread.level,
    )
    return result


@intrinsic
def items(matrix: Matrix, /) -> Values:
    return tuple(
        Perhaps(is_own, (python.of(row), python.of(column), value))
        for is_own, row, column, value in matrix.each()
    )


METHODS |= {"astype": astype, "copy": copy, "items": items, "map": named("map", _map)}
