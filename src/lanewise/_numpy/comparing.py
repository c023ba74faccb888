"""Comparing small arrays with each other, and the elements of one with their neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise._compiler.frontend import current, func, intrinsic
from lanewise._compiler.frontend.cells import Cell
from lanewise._compiler.frontend.elementwise import read
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import KernelValue
from lanewise._language import static
from lanewise._language.hints import Elements, Scalar
from lanewise._language.toolkit import require
from lanewise._numpy.arguments import Functions, axis_from
from lanewise._numpy.ufuncs import choose


@func
def isclose(
    a: Elements, b: Elements, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    b = np.multiply(b, 1.0)  # so that no difference of integers wraps
    is_near = np.less_equal(abs(np.subtract(a, b)), atol + rtol * abs(b)) & np.isfinite(b)
    return is_near | np.equal(a, b) | (np.isnan(a) & np.isnan(b) & equal_nan)


@func
def allclose(
    a: Elements, b: Elements, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@func
def array_equal(a1: Elements, a2: Elements) -> Any:
    a, b = np.array(a1), np.array(a2)
    return a.shape == b.shape and np.all(a == b)


@func
def diff(a: Elements, n: int = 1, axis: int = -1) -> Elements:
    require(n >= 0, "`np.diff` needs an `n` that is not negative", "correct it")
    if n == 0:
        return np.asarray(a)
    a = np.swapaxes(a, axis, 0)
    for _ in static(range(n)):
        a = a[1:] != a[:-1] if a.dtype.kind == "bool" else a[1:] - a[:-1]
    return np.swapaxes(a, axis, 0)


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order, one after another."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> k for k in range(level + 1)):
            for low in range(count - gap):
                is_first = bool(low & gap) == (gap < run)
                if is_first and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap


@func
def _in_order(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """NumPy puts NaN last."""
    swaps = (b < a) | (a != a)
    return choose(swaps, b, a), choose(swaps, a, b)


@intrinsic
def sort(a: KernelValue, axis: KernelValue = -1) -> Small:
    array = read(a) if axis is not None else read(a).reshaped([-1])
    lines = np.moveaxis(array.positions(), axis_from(axis or 0, len(array.shape)), -1)
    values: list[Any] = [*array.values]
    for line in lines.reshape(-1, lines.shape[-1]).tolist() if values else ():
        for low, high in _exchanges(len(line)):
            pair = current().frame.call(_in_order, values[line[low]], values[line[high]])
            assert isinstance(pair, tuple)
            values[line[low]], values[line[high]] = pair
    return Small(array.shape, values, cell=Cell(array.is_row_major()), empty=array.dtype)


FUNCTIONS: Functions = {f.__name__: f for f in (isclose, allclose, array_equal, diff, sort)}
