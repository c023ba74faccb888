"""DLPack's C structures, as `dlpack.h` 1.x lays them out."""

from __future__ import annotations

import ctypes
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._dtypes import DType

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
ROCM, ROCM_HOST = 10, 11
VERSION = (1, 0)
BACK_ENDS = {CUDA: "cuda", CUDA_MANAGED: "cuda", ROCM: "hip"}
DEFAULT_STREAMS = {"cuda": 1, "hip": 0}  # how `__dlpack__(stream=)` spells stream 0
_READ_ONLY = 1

_KIND_CODES = {"signed": 0, "unsigned": 1, "float": 2, "bool": 6}
_BFLOAT_CODE = 4


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


# Prototypes of our own, since those on `ctypes.pythonapi` are shared with other libraries.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def type_code(dtype: DType) -> int:
    return _BFLOAT_CODE if dtype is dtypes.bf16 else _KIND_CODES[dtype.kind]


_DTYPES = {(type_code(dtype), 8 * dtype.itemsize, 1): dtype for dtype in dtypes.ALL}


def dtype_of(tensor: Tensor) -> DType | None:
    return _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))


def peek(capsule: Any) -> tuple[Tensor, bool]:
    """A capsule's tensor, and whether it may be written. The capsule keeps owning it."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return Tensor.from_address(address), True
    if name != b"dltensor_versioned" or _Versioned.from_address(address).major != VERSION[0]:
        raise BufferError("its DLPack capsule is used up, or of an unknown version")
    managed = _Versioned.from_address(address)
    return managed.tensor, not managed.flags & _READ_ONLY
