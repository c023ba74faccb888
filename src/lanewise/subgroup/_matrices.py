"""The subgroup's matrices, and their products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from lanewise._compiler.frontend import func, intrinsic
from lanewise._compiler.ir import Level


@intrinsic
def tensors() -> Any:
    """The library of matrices. It is loaded late, since it is itself written with subgroups."""
    from lanewise import _tensors

    return _tensors


@func
def matrix(
    shape: tuple[int, int], dtype: object, fill: float | Callable[[int, int], float] = 0
) -> Any:
    """As `block.matrix`, for a matrix that one subgroup holds."""
    return tensors().new_matrix(shape, dtype, fill, Level.SUBGROUP)


@func
def matmul(a: Any, b: Any, acc: Any = None, *, precision: Literal["full", "tf32"] = "full") -> Any:
    """As `block.matmul`, within one subgroup. Each may have its own operands."""
    return tensors().multiply(a, b, acc, precision, Level.SUBGROUP)
