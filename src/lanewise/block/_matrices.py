"""The block's matrices, and their products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from lanewise._compiler.frontend import func
from lanewise._compiler.ir import Level
from lanewise.subgroup._matrices import tensors


@func
def matrix(
    shape: tuple[int, int], dtype: object, fill: float | Callable[[int, int], float] = 0
) -> Any:
    """A 2-D array that is spread over the registers of the block's threads.

    `fill` is a number, or a function of `(row, column)`, which may read memory.
    """
    return tensors().new_matrix(shape, dtype, fill, Level.BLOCK)


@func
def matmul(a: Any, b: Any, acc: Any = None, *, precision: Literal["full", "tf32"] = "full") -> Any:
    """`acc + a @ b`, as a matrix. `b` is in shared memory, and `a` is there too or is a matrix.

    Narrow floats accumulate in f32, and bytes in i32. With `precision="tf32"`, tensor cores may
    cut f32 operands to 10 bits of fraction.
    """
    return tensors().multiply(a, b, acc, precision, Level.BLOCK)
