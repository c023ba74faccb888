"""Arrays that live on a device, for programs that use no other array library."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._core.errors import DeviceError
from lanewise._dtypes import DType
from lanewise._runtime import frameworks, registry
from lanewise._runtime.frameworks import cuda_interface, dlpack, dlpack_abi
from lanewise._runtime.interface import Device
from lanewise._runtime.views import NumPyArray, Unsupported, View, row_major_strides


def _checked_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    except TypeError:
        sizes = (-1,)
    if min(sizes, default=0) < 0:
        raise DeviceError(f"a shape is made of non-negative ints, and {shape!r} is not")
    return sizes


class DeviceArray:
    """A contiguous array on one device. Get one from `lw.empty`, `lw.zeros` or `lw.to_device`.

    Other libraries take it with no copy, through their `from_dlpack` or, on CUDA, `asarray`.
    """

    def __init__(self, shape: int | Sequence[int], dtype: Any, device: Device | str | None) -> None:
        self._device = place = registry.device(device)
        sizes, element = _checked_shape(shape), dtypes.require(dtype, DeviceError)
        memory = place._allocate(math.prod(sizes) * element.itemsize)
        strides = row_major_strides(sizes)
        self._view = View(memory.address, sizes, strides, element, True, place._gpu, 0, memory)

    @property
    def _lanewise_view(self) -> View:
        return self._view

    @property
    def _bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """Its size along each axis."""
        return self._view.shape

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._view.dtype

    @property
    def ndim(self) -> int:
        """Its number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """Its number of elements."""
        return math.prod(self.shape)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy in host memory, made once the device's queued work is done."""
        return _to_host(self._view).copy() if self._view.gpu is None else _to_host(self._view)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """`np.asarray(a)` is `a.numpy()`."""
        if copy is False:
            raise ValueError("NumPy gets a copy of a `DeviceArray`; on the CPU, use `from_dlpack`")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        """Its size along the first axis."""
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's type and number for its device."""
        if self.device._dlpack_device is None:
            raise BufferError(f"other libraries cannot use memory on {self.device}; use `.numpy()`")
        return self.device._dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. Work that is then queued on `stream` sees all that we have queued."""
        array, here = self, self.__dlpack_device__()
        place = here if dl_device is None else tuple(dl_device)
        if place != here and (copy is False or place != (dlpack_abi.CPU, 0)):
            raise BufferError(f"this array is on {self.device}; move it with `lw.to_device`")
        if copy or place != here:
            array = to_device(self, self.device if place == here else "cpu")
        view = array._view
        array.device._export(view.owner, dlpack.stream_handle(stream, place[0]))
        return dlpack.export(view, place, max_version, is_copy=array is not self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Version 3 of that protocol. Only an array on a CUDA device has it."""
        place = self.device._dlpack_device
        if place is None or place[0] != dlpack_abi.CUDA:
            raise AttributeError(f"an array on {self.device} has no `__cuda_array_interface__`")
        # Some consumers, such as PyTorch, ignore the stream that the interface names.
        self.device._export_to_current_streams(self._view.owner)
        return cuda_interface.export(self._view)

    def __copy__(self) -> DeviceArray:
        """The same memory. `copy.deepcopy` and `pickle` copy the elements, through the host."""
        alias = object.__new__(DeviceArray)
        vars(alias).update(vars(self))
        return alias

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<lanewise.DeviceArray {self.dtype}{list(self.shape)} on {self.device}>"


def _to_host(view: View) -> NumPyArray:
    """The array as NumPy's: its own memory if that is the host's, and otherwise a copy."""
    if view.gpu is None:
        return view.as_numpy()
    source = registry.gpu(view.gpu)
    low, high = view.extent()
    fetched = np.empty(high - low, np.uint8)
    source._wait()
    if high > low:
        source._download(fetched.ctypes.data, low, high - low)
    address = fetched.ctypes.data + view.address - low
    return view._replace(address=address, owner=fetched, writable=True).as_numpy()


def empty(
    shape: int | Sequence[int], dtype: Any = dtypes.f32, device: Device | str | None = None
) -> DeviceArray:
    """An array with unset elements, on `device`; by default on the best one present."""
    return DeviceArray(shape, dtype, device)


def zeros(
    shape: int | Sequence[int], dtype: Any = dtypes.f32, device: Device | str | None = None
) -> DeviceArray:
    """An array of zeros, on `device`; by default on the best one present."""
    array = DeviceArray(shape, dtype, device)
    if array._bytes:
        array.device._zero_array(array._view)
    return array


def to_device(a: Any, device: Device | str | None = None) -> DeviceArray:
    """A contiguous copy of any array, on `device`; by default on the best one present."""
    read = frameworks.reader(a)
    try:
        if read is None:
            raise Unsupported(f"is a {type(a).__name__}, and not an array; use `np.asarray` first")
        is_aligned = getattr(getattr(a, "flags", None), "aligned", True)
        source = read(a if is_aligned else a.copy())
    except Unsupported as error:
        raise DeviceError(f"the argument of `to_device` {error}") from None
    array = DeviceArray(source.shape, source.dtype, device)
    if array._bytes:
        host = np.ascontiguousarray(_to_host(source))
        array.device._upload(array._view.address, host.ctypes.data, array._bytes)
    array.device._raise_fault()  # afterwards, since the copy waits for earlier launches
    return array
