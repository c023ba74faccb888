"""DLPack's C structures, as `dlpack.h` 1.x lays them out."""

from __future__ import annotations

import ctypes

from lanewise import _dtypes as dtypes
from lanewise._dtypes import DType

# The types of device.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
ROCM, ROCM_HOST = 10, 11
VERSION = (1, 0)
_COMPLEX_CODE = 5
_FLOAT8_CODES = range(7, 15)
_READ_ONLY, _IS_COPIED = 1, 2  # flags


class DLTensor(ctypes.Structure):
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
        ("tensor", DLTensor),
    )


class _Exchange(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("previous", ctypes.c_void_p),
        ("unused", ctypes.c_void_p * 3),
        ("describe", ctypes.c_void_p),  # `dltensor_from_py_object_no_sync`, which is optional
        ("current_stream", ctypes.c_void_p),
    )


EXCHANGE_DESCRIBE, EXCHANGE_CURRENT_STREAM = (
    _Exchange.describe.offset,
    _Exchange.current_stream.offset,
)

# Prototypes of our own, since those on `ctypes.pythonapi` are shared with other libraries.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


_DTYPES = {
    (dtype._foreign.dlpack_code, 8 * dtype.itemsize, 1): dtype for dtype in dtypes.WITH_COMPLEX
}


def dtype_of(tensor: DLTensor) -> DType | None:
    return _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))


def dtype_name(tensor: DLTensor) -> str:
    """A name for a tensor's dtype, where kernels have no such dtype."""
    if tensor.code == _COMPLEX_CODE:
        return f"complex{tensor.bits}"
    return "float8" if tensor.code in _FLOAT8_CODES else f"code {tensor.code} of {tensor.bits} bits"


def is_versioned(capsule: object) -> bool:
    return bool(_capsule_name(capsule) == b"dltensor_versioned")


def peek(capsule: object) -> tuple[DLTensor, bool]:
    """A capsule's tensor, and whether it may be written. The capsule keeps owning it."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":  # it has no flag for read-only memory, so any may be
        return DLTensor.from_address(address), False
    if name != b"dltensor_versioned" or _Versioned.from_address(address).major != VERSION[0]:
        raise BufferError("its DLPack capsule is used up, or of an unknown version")
    managed = _Versioned.from_address(address)
    return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPIED)  # a copy's writes are lost


def mark_copied(capsule: object) -> None:
    if (name := _capsule_name(capsule)) == b"dltensor_versioned":
        _Versioned.from_address(_capsule_pointer(capsule, name)).flags |= _IS_COPIED


def exchange_table(kind: type) -> int | None:
    """The address of the `DLPackExchangeAPI` with which C code can read arrays of this class."""
    try:
        capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
        address: int = _capsule_pointer(capsule, b"dlpack_exchange_api")
    except ValueError:
        return None
    table = _Exchange.from_address(address)
    return address if table.major == VERSION[0] and table.describe else None
