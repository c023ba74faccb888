"""NumPy's arrays, which are in host memory."""

from __future__ import annotations

import numpy as np

from lanewise._core.errors import DeviceError
from lanewise._dtypes import DType
from lanewise._runtime.frameworks.interface import Framework
from lanewise._runtime.views import Misaligned, NumPyArray, Unsupported, View, in_elements, new_view


def _view(array: NumPyArray) -> View:
    if hasattr(array, "mask"):
        raise Unsupported("is a masked array; pass its `.data` or `.filled()`")
    address, read_only = array.__array_interface__["data"]
    shape = array.shape
    dtype, strides = in_elements(array.dtype, shape, array.strides)
    if address % dtype.itemsize:
        raise Misaligned
    return new_view((address, shape, strides, dtype, not read_only, None, 0, array, False))


def _empty_like(model: NumPyArray, shape: tuple[int, ...], dtype: DType) -> NumPyArray:
    try:
        return np.empty(shape, dtype.numpy)
    except (MemoryError, ValueError):
        raise DeviceError(f"an array of {dtype}{list(shape)} cannot be allocated") from None


FRAMEWORK = Framework(
    owns=lambda cls: issubclass(cls, np.ndarray), view=_view, empty_like=_empty_like
)
