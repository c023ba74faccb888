"""NumPy arrays that a kernel finds in globals, which are constants to it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.foreign import Foreign
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import Complex, KernelValue
from lanewise._compiler.ir import Const
from lanewise._core.errors import CompileError


def _snapshot(array: NDArray[Any]) -> bytes:
    return f"{array.shape}{array.dtype.num}".encode() + array.tobytes()


def table_of(handle: Foreign) -> Small:
    """A host array's present elements. Every launch looks whether they have changed."""
    context, array = current(), handle.hidden
    assert isinstance(array, np.ndarray)
    if handle not in context.tables:
        context.captures.ask(_snapshot, handle)
        dtype = dtypes.require(array.dtype, CompileError)

        def constant(x: Any) -> KernelValue:
            if dtype._is_complex:
                return Complex(Const(dtype._part, x.real), Const(dtype._part, x.imag))
            return Const(dtype, x)

        table = context.tables[handle] = Small(array.shape, map(constant, array.flat), empty=dtype)
        table.cell.row_major = array.flags.c_contiguous
        context.constant_cells.append(table.cell)
    found = context.tables[handle]
    assert isinstance(found, Small)
    return found
