"""New arrays of the same library as a given one, on its device and from its allocator."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lanewise._core.errors import DeviceError
from lanewise._dtypes import DType
from lanewise._runtime.base import Device
from lanewise._runtime.device_array import DeviceArray


def _is_a(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def empty_like(model: Any, device: Device, shape: tuple[int, ...], dtype: DType) -> Any:
    """A contiguous array that can be written. It is a `DeviceArray` if the library has none."""
    if _is_a(model, "torch", "Tensor"):
        torch = sys.modules["torch"]
        element = getattr(torch, dtype._foreign.name)
        return torch.empty(shape, dtype=element, device=model.device)
    if _is_a(model, "cupy", "ndarray"):
        with model.device:
            return sys.modules["cupy"].empty(shape, dtype.numpy)
    if not isinstance(model, np.ndarray):
        return DeviceArray(shape, dtype, device)
    try:
        return np.empty(shape, dtype.numpy)
    except (MemoryError, ValueError):
        raise DeviceError(f"an array of {dtype}{list(shape)} cannot be allocated") from None


def hand_over(model: Any, array: Any) -> Any:
    """What `empty_like` gave, now filled, as the model's library has it: JAX's, for example."""
    if isinstance(array, DeviceArray) and hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(array)
    return array


def first_elements(array: Any, count: int) -> Any:
    """The start of a one-dimensional array, sharing its memory."""
    if not isinstance(array, DeviceArray):
        return array[:count]
    start = object.__new__(DeviceArray)
    vars(start).update(vars(array), _view=array._view._replace(shape=(count,)))
    return start
