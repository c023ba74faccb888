"""Reading any library's array, with no copy."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._core import back_ends
from lanewise._core.errors import DeviceError
from lanewise._dtypes import DType
from lanewise._runtime import dlpack, pytorch
from lanewise._runtime.events import LEGACY_STREAM

_CUDA_INTERFACE = "__cuda_array_interface__"


class Unsupported(Exception):
    """Says what is wrong with an array. The caller adds which one it is."""


class Misaligned(Unsupported):
    def __init__(self) -> None:
        super().__init__("has elements that are not aligned to their size; pass a copy")


class View(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: DType
    writable: bool
    gpu: str | None  # the name of its device, such as "cuda:0", or None for host memory
    stream: int | None  # where its library queues work on it, or None if it does not say
    owner: object
    # Its library may reuse the memory as soon as `owner` is dropped, with no regard to streams.
    borrowed: bool = False

    def extent(self) -> tuple[int, int]:
        """The addresses of its first byte and one past its last."""
        low = high = 0
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 0:
                return self.address, self.address
            if stride < 0:
                low += stride * (size - 1)
            else:
                high += stride * (size - 1)
        itemsize = self.dtype.itemsize
        return self.address + low * itemsize, self.address + (high + 1) * itemsize

    def as_numpy(self) -> np.ndarray[Any, Any]:
        """An array over the same addresses, which keeps the owner alive."""
        itemsize = self.dtype.itemsize
        interface = {
            "version": 3,
            "shape": self.shape,
            "strides": tuple(stride * itemsize for stride in self.strides),
            "typestr": f"=u{itemsize}",
            "data": (self.address or itemsize, not self.writable),  # an empty one may be at 0
        }
        holder = SimpleNamespace(__array_interface__=interface, owner=self.owner)
        return np.asarray(holder).view(self.dtype.numpy)


_new_view = partial(tuple.__new__, View)  # in half the time that `View(...)` takes


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _unsupported_dtype(dtype: object) -> Unsupported:
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        order = "big" if sys.byteorder == "little" else "little"
        return Unsupported(
            f"holds {order}-endian data; convert it with `a.astype(a.dtype.newbyteorder('='))`"
        )
    if "complex" in str(dtype):
        return Unsupported(
            f"has dtype {dtype}, and kernels have no complex numbers; pass its `.real` and "
            "`.imag`, which are views of the same memory"
        )
    if "float8" in str(dtype):
        return Unsupported(
            f"has dtype {dtype}, and kernels have no 8-bit floats; convert it to bf16, or view it "
            "as uint8 and decode the bits in the kernel"
        )
    return Unsupported(
        f"has dtype {dtype}; the supported ones are {', '.join(map(str, dtypes.ALL))}"
    )


@lru_cache(maxsize=1024)
def _elements(
    spec: np.dtype[Any], shape: tuple[int, ...], byte_strides: tuple[int, ...]
) -> tuple[DType, tuple[int, ...]]:
    dtype = dtypes.from_numpy(spec)
    if dtype is None:
        raise _unsupported_dtype(spec)
    if any(s % dtype.itemsize and n > 1 for s, n in zip(byte_strides, shape, strict=True)):
        raise Misaligned
    return dtype, tuple([stride // dtype.itemsize for stride in byte_strides])


def _from_byte_strides(a: Any, address: int, writable: bool, gpu: str | None, stream: int) -> View:
    shape = a.shape
    dtype, strides = _elements(a.dtype, shape, a.strides)
    if address % dtype.itemsize:
        raise Misaligned
    return _new_view((address, shape, strides, dtype, writable, gpu, stream, a, False))


def _numpy(a: np.ndarray[Any, Any]) -> View:
    if hasattr(a, "mask"):
        raise Unsupported("is a masked array; pass its `.data` or `.filled()`")
    address, read_only = a.__array_interface__["data"]
    return _from_byte_strides(a, address, not read_only, None, 0)


@cache
def _gpu_name(on_hip: object, ordinal: int) -> str:
    return f"{'hip' if on_hip else 'cuda'}:{ordinal}"


def _cupy(a: Any) -> View:
    memory = a.data
    ordinal, cuda = memory.device_id, sys.modules["cupy"].cuda
    gpu = _gpu_name(cuda.runtime.is_hip, ordinal)
    stream = cuda.get_current_stream(ordinal).ptr
    return _from_byte_strides(a, memory.ptr, True, gpu, 0 if stream == LEGACY_STREAM else stream)


_torch_dtype = cache(dtypes.find)


def _torch(t: Any) -> View:
    torch, dtype = sys.modules["torch"], _torch_dtype(t.dtype)
    if dtype is None:
        raise _unsupported_dtype(t.dtype)
    if t.layout is not torch.strided or t.is_nested or t.is_neg():
        raise Unsupported("is sparse, nested or lazily negated; pass a plain dense tensor")
    if not t.is_meta and not pytorch.has_memory(t):
        raise Unsupported(
            "is a tensor with no memory of its own: it is fake, freed or a wrapper; pass a plain "
            "dense tensor, such as a DTensor's `to_local()`"
        )
    if t.is_cuda:  # on ROCm too
        ordinal = t.get_device()
        gpu = _gpu_name(torch.version.hip, ordinal)
        stream = torch._C._cuda_getCurrentRawStream(ordinal)
    elif t.is_cpu:
        gpu, stream = None, 0
    else:
        raise Unsupported(f"is on PyTorch's device {t.device}, which has no back end here")
    address = t.data_ptr() if t.numel() else 0
    if address % dtype.itemsize:
        raise Misaligned
    return _new_view((address, tuple(t.shape), t.stride(), dtype, True, gpu, stream, t, False))


def _dlpack(a: Any) -> View:
    try:
        kind, ordinal = a.__dlpack_device__()
        back_end = dlpack.BACK_ENDS.get(kind)
        if back_end is None and kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST):
            raise Unsupported(f"is on DLPack device type {int(kind)}, which has no back end here")
        options = {"stream": dlpack.DEFAULT_STREAMS[back_end]} if back_end else {}
        try:
            capsule = a.__dlpack__(max_version=dlpack.VERSION, **options)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = a.__dlpack__(**options)
        tensor, writable = dlpack.peek(capsule)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Unsupported(f"cannot be shared through DLPack: {error}") from None
    dtype = dlpack.dtype_of(tensor)
    if dtype is None:
        raise _unsupported_dtype(getattr(a, "dtype", None) or dlpack.name_of(tensor))
    address = (tensor.data or 0) + tensor.byte_offset
    if address % dtype.itemsize:
        raise Misaligned
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major_strides(shape)
    if type(a).__module__.startswith("jax"):  # its arrays are immutable, whatever it exports
        writable = False
    elif back_end == "cuda" and not dlpack.is_versioned(capsule) and hasattr(a, _CUDA_INTERFACE):
        return _cuda_interface(a)  # which can say that it may be written
    gpu = f"{back_end}:{int(ordinal)}" if back_end else None
    return View(address, shape, strides, dtype, writable, gpu, None, capsule, borrowed=True)


def _cuda_interface(a: Any) -> View:
    try:
        interface = a.__cuda_array_interface__
        address, read_only = interface["data"]
        address, shape = int(address or 0), tuple(map(operator.index, interface["shape"]))
        spec = np.dtype(interface["typestr"])
        if spec.kind == "V" and (named := dtypes.find(getattr(a, "dtype", None))):
            spec = named.numpy  # the types of ml-dtypes have no type strings of their own
        byte_strides = interface.get("strides")
        if byte_strides is None:
            byte_strides = [stride * spec.itemsize for stride in row_major_strides(shape)]
        dtype, strides = _elements(spec, shape, tuple(map(operator.index, byte_strides)))
        stream = operator.index(interface.get("stream") or 0)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise Unsupported(f"has a `{_CUDA_INTERFACE}` that cannot be read: {error!r}") from None
    if interface.get("mask") is not None:
        raise Unsupported("is a masked array; pass its data alone")
    if min(stream, 0, *shape) < 0 or (not address and 0 not in shape):
        raise Unsupported(f"has a `{_CUDA_INTERFACE}` with an impossible shape, stream or address")
    if address % dtype.itemsize:
        raise Misaligned
    cuda_driver = back_ends.load("cuda", "driver")
    try:
        gpu = f"cuda:{cuda_driver.gpu_holding(address) if address else cuda_driver.current_gpu()}"
    except DeviceError as error:
        raise Unsupported(f"is not in memory that CUDA knows: {error}") from None
    stream = 0 if stream == LEGACY_STREAM else stream
    return View(address, shape, strides, dtype, not read_only, gpu, stream, a, borrowed=True)


def reader(x: object) -> Callable[[Any], View] | None:
    """The function that views `x`, or None if it is not an array."""
    kind: type = type(x)
    read = _class_reader(kind)
    # An object may have been given the interface, which is only a dict, without its class.
    return read or (_cuda_interface if _CUDA_INTERFACE in getattr(x, "__dict__", ()) else None)


@cache
def _class_reader(kind: type) -> Callable[[Any], View] | None:
    if issubclass(kind, np.ndarray):
        return _numpy
    if hasattr(kind, "_lanewise_view"):
        return operator.attrgetter("_lanewise_view")
    for module, name, read in (("torch", "Tensor", _torch), ("cupy", "ndarray", _cupy)):
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return read
    if hasattr(kind, "__dlpack__"):
        return _dlpack
    return _cuda_interface if hasattr(kind, _CUDA_INTERFACE) else None
