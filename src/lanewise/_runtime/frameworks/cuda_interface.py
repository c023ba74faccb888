"""Arrays that have `__cuda_array_interface__`, such as Numba's, and that interface for our own."""

from __future__ import annotations

import operator

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._core import back_ends
from lanewise._core.errors import DeviceError
from lanewise._runtime.frameworks.interface import ForeignArray, Framework
from lanewise._runtime.indexing import is_contiguous
from lanewise._runtime.interface import LEGACY_STREAM
from lanewise._runtime.views import Misaligned, Unsupported, View, in_elements, row_major_strides

ATTRIBUTE = "__cuda_array_interface__"


def framework_if_set_on(value: object) -> Framework | None:
    """This protocol, if one object has been given the interface without its class."""
    return FRAMEWORK if ATTRIBUTE in getattr(value, "__dict__", ()) else None


def _view(array: ForeignArray) -> View:
    try:
        interface = array.__cuda_array_interface__
        address, read_only = interface["data"]
        address, shape = int(address or 0), tuple(map(operator.index, interface["shape"]))
        spec = np.dtype(interface["typestr"])
        if spec.kind == "V" and (named := dtypes.find(getattr(array, "dtype", None))):
            spec = named.numpy  # the types of ml-dtypes have no type strings of their own
        byte_strides = interface.get("strides")
        if byte_strides is None:
            byte_strides = [stride * spec.itemsize for stride in row_major_strides(shape)]
        dtype, strides = in_elements(spec, shape, tuple(map(operator.index, byte_strides)))
        stream = operator.index(interface.get("stream") or 0)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise Unsupported(f"has a `{ATTRIBUTE}` that cannot be read: {error!r}") from None
    if interface.get("mask") is not None:
        raise Unsupported("is a masked array; pass its data alone")
    if min(stream, 0, *shape) < 0 or (not address and 0 not in shape):
        raise Unsupported(f"has a `{ATTRIBUTE}` with an impossible shape, stream or address")
    if address % dtype.itemsize:
        raise Misaligned
    cuda_driver = back_ends.load("cuda", "driver")
    try:
        gpu = f"cuda:{cuda_driver.gpu_holding(address) if address else cuda_driver.current_gpu()}"
    except DeviceError as error:
        raise Unsupported(f"is not in memory that CUDA knows: {error}") from None
    stream = 0 if stream == LEGACY_STREAM else stream
    return View(address, shape, strides, dtype, not read_only, gpu, stream, array, borrowed=True)


def export(view: View) -> dict[str, object]:
    """Version 3 of the interface, for an array whose work is on the default stream."""
    return {
        "version": 3,
        "shape": view.shape,
        "strides": None if is_contiguous(view) else view.byte_strides(),
        "typestr": view.dtype.numpy.str,
        "data": (0 if 0 in view.shape else view.address, False),
        "stream": LEGACY_STREAM,
    }


FRAMEWORK = Framework(owns=lambda cls: hasattr(cls, ATTRIBUTE), view=_view)
