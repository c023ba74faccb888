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
_COMPLEX_CODE = 5
DEFAULT_STREAMS = {"cuda": 1, "hip": 0}  # how `__dlpack__(stream=)` spells stream 0
_READ_ONLY, _IS_COPIED = 1, 2

_FLOAT8_CODES = range(7, 15)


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


def stream_handle(stream: object, device_type: int) -> int | None:
    """The driver's handle for `__dlpack__(stream=)`, or None if no ordering is wanted."""
    if stream == -1:
        return None
    if stream is None:
        return 0
    if device_type == CPU or not isinstance(stream, int) or stream < 0:
        raise BufferError(f"{stream!r} is not a stream of this array's device")
    return 0 if stream == DEFAULT_STREAMS[BACK_ENDS[device_type]] else stream


_DTYPES = {(dtype._foreign.dlpack_code, 8 * dtype.itemsize, 1): dtype for dtype in dtypes.ALL}


def dtype_of(tensor: Tensor) -> DType | None:
    return _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))


def name_of(tensor: Tensor) -> str:
    """A name for a dtype that we lack."""
    if tensor.code == _COMPLEX_CODE:
        return f"complex{tensor.bits}"
    return "float8" if tensor.code in _FLOAT8_CODES else f"code {tensor.code} of {tensor.bits} bits"


def is_versioned(capsule: Any) -> bool:
    return bool(_capsule_name(capsule) == b"dltensor_versioned")


def peek(capsule: Any) -> tuple[Tensor, bool]:
    """A capsule's tensor, and whether it may be written. The capsule keeps owning it."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":  # it has no flag for read-only memory, so any may be
        return Tensor.from_address(address), False
    if name != b"dltensor_versioned" or _Versioned.from_address(address).major != VERSION[0]:
        raise BufferError("its DLPack capsule is used up, or of an unknown version")
    managed = _Versioned.from_address(address)
    return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPIED)  # a copy's writes are lost


def mark_copied(capsule: Any) -> None:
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
