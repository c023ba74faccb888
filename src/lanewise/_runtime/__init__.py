"""Devices, memory, streams and launches. Nothing here sees IR."""

from lanewise._runtime.base import Device
from lanewise._runtime.device_array import DeviceArray, empty, to_device, zeros
from lanewise._runtime.registry import device, devices, synchronize

__all__ = [
    "Device",
    "DeviceArray",
    "device",
    "devices",
    "empty",
    "synchronize",
    "to_device",
    "zeros",
]
