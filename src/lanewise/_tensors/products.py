"""`block.matmul` and `subgroup.matmul`: their rules, and the choice of an instruction."""

from __future__ import annotations

import math
from typing import Any

from lanewise._compiler.frontend import current, elementwise, extents, intrinsic
from lanewise._compiler.frontend.choices import Choice
from lanewise._compiler.frontend.known import describe, static_value
from lanewise._compiler.frontend.shaped import shape_text
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.small import spread as broadcast
from lanewise._compiler.frontend.values import KernelValue
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Const, Level
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32, f64, i32
from lanewise._language.toolkit import note_choice, require, together
from lanewise._tensors.cooperative import COOPERATIVE
from lanewise._tensors.matrix import Matrix, fitting_spread, own_part, staged, with_fixed_type
from lanewise._tensors.multiply_adds import MULTIPLY_ADDS
from lanewise._tensors.product import Method, Product
from lanewise._tensors.spread import Spread
from lanewise._tensors.tensor_cores import TENSOR_CORES
from lanewise._tensors.tiles import release_unnamed
from lanewise._tensors.wgmma import WGMMA

# The fastest comes first, and the last refuses nothing.
METHODS: tuple[Method, ...] = (WGMMA, *TENSOR_CORES, COOPERATIVE, MULTIPLY_ADDS)


def _tile(x: KernelValue, name: str) -> View:
    """An operand in shared memory, with a static shape."""
    view = elementwise.as_shaped(x) if elementwise.is_array(x) else None
    require(
        not isinstance(view, Choice),
        f"`{name}` may be one of several arrays, and a product needs to know which",
        "make them slices of one shared array, such as `tiles[k % 2]`",
    )
    if not isinstance(view, View) or view.origin.root.space != "shared":
        raise CompileError(
            f"`{name}` must be {'a matrix or ' * (name == 'a')}a tile in shared memory, and is "
            f"{describe(x)}",
            "fetch it with `block.load`, or fill a `lw.shared` array and call `block.sync()`",
        )
    sizes = [*map(extents.known, view.shape)]
    require(
        len(sizes) == 2 and all(sizes),
        f"`{name}` has the shape {shape_text(view.shape)}, and a product needs two axes whose "
        "lengths are positive and known at compile time",
        "take a slice of a fixed shape, such as `tile[i:i + 16, :]`",
    )
    return view


def _total_type(a: DType, b: DType) -> DType:
    are_bytes = a.bits == b.bits == 8 and a.is_float == b.is_float
    require(
        a is b or are_bytes,
        f"a product cannot take {a} on the left and {b} on the right",
        "give both one dtype; a matrix has `.astype`",
    )
    require(
        a.is_float or are_bytes,
        f"there is no matrix product of {a}",
        "use a float dtype, `lw.i8` or `lw.u8`",
    )
    return i32 if a.is_integer else f64 if a is f64 else f32


def _start(acc: KernelValue, spread: Spread, dtype: DType) -> Matrix:
    """What a product is added to."""
    if acc is None:
        return Matrix.of(spread, [Const(dtype, 0)] * math.prod(spread.own_shape))
    noun = spread.level.noun
    fix = f"pass `{noun}.matrix({spread.shape}, lw.{dtype})`, or the result of another product"
    if not (
        isinstance(acc, Matrix)
        and acc.spread.level is spread.level
        and all(size in (1, full) for size, full in zip(acc.shape, spread.shape, strict=True))
    ):
        raise CompileError(
            f"the product is a {noun}'s matrix of shape {spread.shape}, and `acc` is "
            f"{describe(acc)}",
            fix,
        )
    held = with_fixed_type(acc).dtype
    require(held is dtype, f"this product accumulates in {dtype}, and `acc` holds {held}", fix)
    return Matrix.of(spread, broadcast(own_part(with_fixed_type(acc), spread), spread.own_shape))


def _product(
    a: KernelValue, b: KernelValue, acc: KernelValue, precision: KernelValue, level: Level
) -> Product:
    asked = static_value(precision, "`precision`")
    require(asked in ("full", "tf32"), f"{describe(asked)} is no precision", 'use "full" or "tf32"')
    left: View | Matrix = with_fixed_type(a) if isinstance(a, Matrix) else _tile(a, "a")
    right = _tile(b, "b")
    height, depth = left.shape if isinstance(left, Matrix) else left.static_shape()
    require(
        depth == right.static_extent(0),
        f"the shapes {(height, depth)} and {right.static_shape()} do not multiply",
        "give `a` as many columns as `b` has rows; `.T` transposes a tile",
    )
    dtype = _total_type(left.dtype, right.dtype)
    spread = fitting_spread((height, right.static_extent(1)), level, dtype.itemsize)
    tiles = (x for x in (left, right) if isinstance(x, View))
    together(*tiles, what="the tiles of a product", level=level)
    if isinstance(left, Matrix):
        require(
            left.spread.level is level,
            f"`{level.noun}.matmul` cannot take {describe(left)}",
            f"use `{left.spread.level.noun}.matmul`",
        )
        left.spread.ask_for_whole_rows()
        left = staged(left) if left.spread.across > 1 else left
    return Product(left, right, _start(acc, spread, dtype), "tf32" if asked == "tf32" else "full")


@intrinsic
def multiply(
    a: KernelValue, b: KernelValue, acc: KernelValue, precision: KernelValue, level: Level
) -> Any:
    """`acc + a @ b`, by the fastest method that can serve."""
    product, reasons = _product(a, b, acc, precision, Level(level)), []
    for method in (x for x in METHODS if x.exists_on(current().target)):
        if (refusal := method.refusal(product)) is None:
            break
        reasons.append(refusal)
    note_choice("product", method.name, [*reasons, *method.remarks(product)])
    own: Small = method.multiply(product)
    if product.total.spread.level is Level.BLOCK:
        release_unnamed()
    return Matrix.of(product.total.spread, own.values)
