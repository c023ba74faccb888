"""Reading the arguments that many of NumPy's functions share."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import Intrinsic, intrinsic
from lanewise._compiler.frontend.captures import reveal
from lanewise._compiler.frontend.known import static_int
from lanewise._compiler.frontend.shaped import require_few
from lanewise._compiler.frontend.small import static_extent
from lanewise._compiler.frontend.values import KernelValue
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType
from lanewise._language.toolkit import require

Functions = dict[str, Callable[..., object]]

_PYTHON_TYPES = {bool: dtypes.bool, int: dtypes.i64, float: dtypes.f64, complex: dtypes.c128}


def named(name: str, function: Callable[..., object]) -> Callable[..., object]:
    """`function` as an intrinsic that messages know by this name."""
    made = intrinsic(function)
    assert isinstance(made, Intrinsic)
    made.__name__ = name
    return made


def dtype_from(given: KernelValue) -> DType:
    spec = reveal(given)
    found = _PYTHON_TYPES.get(spec) if isinstance(spec, type) else None
    return found or dtypes.require(spec, CompileError)


def shape_from(given: KernelValue) -> tuple[int, ...]:
    shape = tuple(map(static_extent, given if isinstance(given, tuple) else (given,)))
    require(min(shape, default=0) >= 0, f"{shape} is not a shape", "give no negative extent")
    require_few(shape)
    return shape


def axis_from(given: KernelValue, rank: int) -> int:
    axis = static_int(given, "`axis`")
    require(
        -rank <= axis < rank, f"an array of rank {rank} has no axis {axis}", "count axes from 0"
    )
    return axis % rank


def axes_from(given: KernelValue, rank: int) -> list[int]:
    """One axis or several. None stands for all."""
    if given is None:
        return [*range(rank)]
    axes = [axis_from(x, rank) for x in (given if isinstance(given, tuple) else (given,))]
    require(len(set(axes)) == len(axes), "an axis is named twice", "name each once")
    return axes
