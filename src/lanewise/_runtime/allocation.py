"""New arrays of the same library as a given one, on its device and from its allocator."""

from __future__ import annotations

from lanewise._dtypes import DType
from lanewise._runtime import frameworks
from lanewise._runtime.device_array import DeviceArray
from lanewise._runtime.frameworks import ForeignArray
from lanewise._runtime.interface import Device


def empty_like(model: object, device: Device, shape: tuple[int, ...], dtype: DType) -> ForeignArray:
    """A contiguous array that can be written. It is a `DeviceArray` if the library has none."""
    framework = frameworks.of(model)
    if framework is None or framework.empty_like is None:
        return DeviceArray(shape, dtype, device)
    return framework.empty_like(model, shape, dtype)


def hand_over(model: object, array: ForeignArray) -> ForeignArray:
    """What `empty_like` gave, now filled, as the model's library has it: JAX's, for example."""
    if isinstance(array, DeviceArray) and hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(array)
    return array
