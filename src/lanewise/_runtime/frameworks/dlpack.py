"""Arrays of any library that has `__dlpack__`, and the capsules in which we export our own."""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._runtime.frameworks import cuda_interface
from lanewise._runtime.frameworks import dlpack_abi as abi
from lanewise._runtime.frameworks.interface import ForeignArray, Framework
from lanewise._runtime.views import (
    Misaligned,
    Unsupported,
    View,
    row_major_strides,
    unsupported_dtype,
)

_PLATFORMS = {abi.CUDA: "cuda", abi.CUDA_MANAGED: "cuda", abi.ROCM: "hip"}  # by device type
_HOST_TYPES = abi.CPU, abi.CUDA_HOST, abi.ROCM_HOST
_DEFAULT_STREAMS = {"cuda": 1, "hip": 0}  # how `__dlpack__(stream=)` spells stream 0


def view_of_capsule(array: ForeignArray) -> View:
    """Have `array` exported, in order with the default stream. The capsule is the view's owner."""
    try:
        device_type, ordinal = array.__dlpack_device__()
        platform = _PLATFORMS.get(device_type)
        if platform is None and device_type not in _HOST_TYPES:
            raise Unsupported(
                f"is on DLPack device type {int(device_type)}, which has no back end here"
            )
        options = {"stream": _DEFAULT_STREAMS[platform]} if platform else {}
        try:
            capsule = array.__dlpack__(max_version=abi.VERSION, **options)
        except TypeError:  # the protocol says to ask a producer from before DLPack 1.0 again
            capsule = array.__dlpack__(**options)
        tensor, writable = abi.peek(capsule)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Unsupported(f"cannot be shared through DLPack: {error}") from None
    dtype = abi.dtype_of(tensor)
    if dtype is None:
        raise unsupported_dtype(getattr(array, "dtype", None) or abi.dtype_name(tensor))
    address = (tensor.data or 0) + tensor.byte_offset
    if address % dtype.itemsize:
        raise Misaligned
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major_strides(shape)
    gpu = f"{platform}:{int(ordinal)}" if platform else None
    return View(address, shape, strides, dtype, writable, gpu, None, capsule, borrowed=True)


def _view(array: ForeignArray) -> View:
    view = view_of_capsule(array)
    on_cuda = view.gpu is not None and view.gpu.startswith("cuda")
    # A capsule from before DLPack 1.0 cannot say that it may be written, and the interface can.
    if on_cuda and not abi.is_versioned(view.owner) and hasattr(array, cuda_interface.ATTRIBUTE):
        return cuda_interface.FRAMEWORK.view(array)
    return view


def stream_handle(stream: object, device_type: int) -> int | None:
    """The driver's handle for `__dlpack__(stream=)`, or None if no ordering is wanted."""
    if stream == -1:
        return None
    if stream is None:
        return 0
    if device_type == abi.CPU or not isinstance(stream, int) or stream < 0:
        raise BufferError(f"{stream!r} is not a stream of this array's device")
    return 0 if stream == _DEFAULT_STREAMS[_PLATFORMS[device_type]] else stream


def export(
    view: View, device: tuple[int, ...], max_version: tuple[int, int] | None, is_copy: bool
) -> object:
    """A capsule that keeps `view`'s owner alive. `device` is DLPack's type and number for it."""
    # NumPy builds the capsule and its deleter, without reading the memory. We correct the rest.
    same_size = view.dtype if view.dtype._is_complex else dtypes.unsigned(8 * view.dtype.itemsize)
    words = view._replace(dtype=same_size).as_numpy()
    capsule = words.__dlpack__(max_version=max_version)
    tensor, _ = abi.peek(capsule)
    tensor.code = view.dtype._foreign.dlpack_code
    tensor.device_type, tensor.device_id = device
    tensor.data = None if 0 in view.shape else view.address
    if is_copy:
        abi.mark_copied(capsule)
    return capsule


FRAMEWORK = Framework(owns=lambda cls: hasattr(cls, "__dlpack__"), view=_view)
