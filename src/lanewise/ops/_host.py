"""The host's side of a ready kernel: viewing the caller's arrays, and making results and scratch.

This is the only file in `ops` that looks under the public API, and it holds no tuned kernel.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar

import numpy as np

import lanewise as lw
from lanewise import _dtypes as dtypes
from lanewise import atomic, grid
from lanewise._runtime import allocation, frameworks, registry
from lanewise._runtime.frameworks import reader, untraced
from lanewise._runtime.views import Misaligned, Unsupported, View, row_major_strides

P = ParamSpec("P")
R = TypeVar("R")

VECTOR_BYTES = 16
Scalar = Any  # a number in a kernel, or a tuple of them
_THREADS = 256
_MOST_BLOCKS = 1 << 16
_MOST_SLACK = 4  # a result may keep alive so many times its own memory


def ready(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a public function. `torch.compile` calls it as it is, and does not trace it."""

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        frameworks.refuse_tracing(f"ops.{function.__name__}")
        return function(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = untraced(run)(*args, **kwargs)
        return result

    return call


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def whole_number(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise lw.LaunchError(f"{what} must be an int, not {value!r}") from None


def sum_dtypes(dtype: lw.DType) -> tuple[lw.DType, lw.DType]:
    """The type that a sum accumulates in, and the type that NumPy gives it."""
    if dtype.is_float:
        return lw.f64 if dtype is lw.f64 else lw.f32, dtype
    whole = lw.u64 if dtype.kind == "unsigned" else lw.i64
    return whole, whole


class Operand:
    """An array of any library, which can be reshaped with no copy and passed to a kernel."""

    __slots__ = ("_lanewise_view", "array", "device", "dtype", "ndim", "shape", "size", "strides")

    def __init__(self, view: View, device: lw.Device, array: Any) -> None:
        self._lanewise_view = view
        self.device = device
        self.array = array  # what it is a view of
        self.shape, self.strides, self.dtype = view.shape, view.strides, view.dtype
        self.ndim, self.size = len(view.shape), math.prod(view.shape)

    @classmethod
    def of(cls, array: Any, function: str, name: str = "a") -> Operand:
        """The argument `name` of `function`, which errors mention."""
        read = reader(array)
        try:
            if read is None:
                raise Unsupported(f"must be an array, not a {type(array).__name__}")
            try:
                view = read(array)
            except Misaligned:
                if name == "out" or not isinstance(array, np.ndarray):
                    raise
                view = read(array.copy())
            if frameworks.needs_gradient(array):
                raise Unsupported(
                    "needs a gradient, and `lanewise.ops` has none yet; pass its `.detach()`, "
                    "call under `torch.no_grad()`, or use PyTorch's own function"
                )
        except Unsupported as error:
            raise lw.LaunchError(f"argument `{name}` of `{function}` {error}") from None
        device = getattr(array, "device", None)
        if not isinstance(device, lw.Device):
            device = registry.gpu(view.gpu) if view.gpu else lw.device("cpu")
        return cls(view, device, array)

    def beside(self, array: Any, function: str, name: str, shape: tuple[int, ...]) -> Operand:
        """Another argument, which must have this shape and be on the same device."""
        other = Operand.of(array, function, name)
        what = f"argument `{name}` of `{function}`"
        if other._lanewise_view.gpu != self._lanewise_view.gpu:
            raise lw.LaunchError(f"{what} is on {other.device}, but the input is on {self.device}")
        if other.shape != shape:
            raise lw.LaunchError(f"{what} must have shape {shape}, not {other.shape}")
        other.device = self.device
        return other

    # Views

    def _viewed(self, **changes: Any) -> Operand:
        return Operand(self._lanewise_view._replace(**changes), self.device, self.array)

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Operand:
        """Any view of the same memory. `strides` and `offset` count elements."""
        address = self._lanewise_view.address + offset * self.dtype.itemsize
        return self._viewed(address=address, shape=tuple(shape), strides=tuple(strides))

    def as_dtype(self, dtype: lw.DType) -> Operand:
        """The same bits. A wider `dtype` joins elements of a row, and needs `is_aligned`."""
        ratio = dtype.itemsize // self.dtype.itemsize
        if ratio == 1:
            return self._viewed(dtype=dtype)
        assert self.is_aligned(dtype.itemsize)
        shape = (*self.shape[:-1], self.shape[-1] // ratio)
        strides = (*(stride // ratio for stride in self.strides[:-1]), 1)
        return self._viewed(dtype=dtype, shape=shape, strides=strides)

    def as_bits(self) -> Operand:
        """As unsigned integers, so that code which only moves elements is compiled once a width."""
        return self.as_dtype(getattr(lw, f"u{8 * self.dtype.itemsize}"))

    def is_aligned(self, width: int = VECTOR_BYTES, ragged: bool = False) -> bool:
        """Whether rows are aligned vectors of `width` bytes. If `ragged`, the last may be cut."""
        steps = [s for size, s in zip(self.shape[:-1], self.strides, strict=False) if size > 1]
        spans = math.gcd(0 if ragged else self.shape[-1], *steps) * self.dtype.itemsize
        return self.strides[-1] == 1 and math.gcd(self._lanewise_view.address, spans) % width == 0

    def _merged_stride(self, axes: int) -> int | None:
        """The stride of the first `axes` axes taken as one, if they have one."""
        used = [x for x in zip(self.shape[:axes], self.strides, strict=False) if x[0] > 1]
        pairs = pairwise(used)
        if self.size and any(outer != size * inner for (_, outer), (size, inner) in pairs):
            return None
        return used[-1][1] if used else 1

    def merged(self, kept: int) -> Operand:
        """All axes but the last `kept` as one. It is a copy if the strides do not allow that."""
        leading = self.ndim - kept
        stride = self._merged_stride(leading)
        if stride is None:
            return self.copy().merged(kept)
        shape = (math.prod(self.shape[:leading]), *self.shape[leading:])
        return self.strided(shape, (stride, *self.strides[leading:]))

    def flat(self) -> Operand:
        return self.merged(0)

    def one_row(self) -> Operand:
        """All the elements, as the only row of a matrix."""
        flat = self.flat()
        return flat.strided((1, self.size), (0, *flat.strides))

    def rows(self, function: str) -> Operand:
        """A matrix whose rows lie along the last axis."""
        if not self.ndim:
            raise lw.LaunchError(f"`{function}` works on the last axis, and its input has none")
        return self.merged(1)

    def along(self, axis: Any, function: str) -> Operand:
        """The rows for a NumPy `axis`, which is None or the last."""
        if axis is None:
            return self.one_row()
        if whole_number(axis, f"`axis` of `{function}`") not in (-1, self.ndim - 1):
            raise lw.LaunchError(
                f"`{function}` takes `axis=None` or the last axis, not {axis} of {self.ndim}; "
                "pass a view that has your axis last"
            )
        return self.rows(function)

    def overlaps(self, other: Operand) -> bool:
        (low, high), (start, end) = self._lanewise_view.extent(), other._lanewise_view.extent()
        return low < end and start < high

    # New arrays, which come from the same library and so follow its streams and its graphs

    def empty(self, shape: Sequence[int], dtype: lw.DType) -> Operand:
        array = allocation.empty_like(self.array, self.device, tuple(shape), dtype)
        view = Operand.of(array, "empty")._lanewise_view
        return Operand(view._replace(strides=row_major_strides(shape)), self.device, array)

    def zeros(self, size: int, dtype: lw.DType) -> Operand:
        array = self.empty((size,), dtype)
        _clear[_grid(size), _THREADS](array)
        return array

    def copy(self) -> Operand:
        array = self.empty(self.shape, self.dtype)
        array.fill_from(self)
        return array

    def fill_from(self, source: Operand) -> None:
        _copy[_grid(self.size), _THREADS](source.as_bits(), self.as_bits())

    def fits_in(self, dtype: Any) -> bool:
        """Whether converting to `dtype` would change no element. It waits for the device."""
        changed = self.zeros(1, lw.u32)
        _find_changed[_grid(self.size), _THREADS](self.flat(), dtype, changed)
        return not changed.first()

    def first(self) -> Any:
        """The first element, once the work queued before is done."""
        view, number = self._lanewise_view, np.empty((), self.dtype.numpy)
        self.device._wait_for_array(view)
        self.device._download(number.ctypes.data, view.address, number.itemsize)
        return number.item()


class Result:
    """Where a function's result goes. Kernels write `target`, and `finish` gives the answer.

    `target` is contiguous and overlaps no input. If `out` is not so, it is filled at the end.
    """

    def __init__(
        self, function: str, shape: Sequence[int], dtype: lw.DType, out: Any, *inputs: Operand
    ) -> None:
        self._function = function
        self._source = source = inputs[0]
        self._out = given = None if out is None else source.beside(out, function, "out", (*shape,))
        if given is not None:
            _check_out(given, function, dtype)
        if (
            given is None
            or given._merged_stride(given.ndim) != 1
            or any(map(given.overlaps, inputs))
        ):
            self.target = source.empty(shape, dtype)
        else:
            self.target = self._out = given.strided(shape, row_major_strides(shape))

    def finish(self, count: int | None = None) -> Any:
        """`count` keeps only so many elements, of a result of one axis."""
        target, out = self.target, self._out
        if out is not None and out is not target:
            shape = target.shape if count is None else (count,)
            out.strided(shape, out.strides).fill_from(target.strided(shape, target.strides))
        array = target.array if out is None else out.array
        if count is not None and count < target.size:
            array = allocation.first_elements(array, count)
            if out is None and count < target.size // _MOST_SLACK:
                array = target.strided((count,), (1,)).copy().array
        return self._handed_over(array) if out is None else array

    def _handed_over(self, array: Any) -> Any:
        """By default JAX has no 64-bit types, and keeps the low half of each element."""
        theirs = allocation.hand_over(self._source.array, array)
        wide, narrow = self.target.dtype, None if theirs is array else dtypes.find(theirs.dtype)
        if narrow in (None, wide) or Operand.of(array, self._function).fits_in(narrow):
            return theirs
        raise lw.LaunchError(
            f"the result of `{self._function}` needs {wide}, and JAX would narrow it to {narrow}; "
            'turn on its 64-bit mode with `jax.config.update("jax_enable_x64", True)`'
        )


def _check_out(out: Operand, function: str, dtype: lw.DType) -> None:
    what = f"argument `out` of `{function}`"
    if out.dtype is not dtype:
        raise lw.LaunchError(f"{what} must have dtype {dtype}, not {out.dtype}")
    if not out._lanewise_view.writable or (out.size and _may_repeat(out)):
        raise lw.LaunchError(
            f"{what} is read-only or a broadcast view, or overlaps itself; pass a writable array"
        )


def _may_repeat(array: Operand) -> bool:
    """Whether some axis steps by less than the shorter steps can reach."""
    reach = 0
    for step, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += (size - 1) * step
    return False


def _grid(size: int) -> int:
    return min(ceil_div(size, _THREADS), _MOST_BLOCKS)


@lw.kernel
def _clear(array: lw.Array) -> None:
    for position in range(grid.thread_id(), array.size, grid.size() * _THREADS):
        array[position] = 0


@lw.kernel
def _find_changed(array: lw.Array, dtype: lw.Const, changed: lw.Array) -> None:
    for position in range(grid.thread_id(), array.size, grid.size() * _THREADS):
        if array.dtype(dtype(array[position])) != array[position]:
            atomic.store(changed, 0, 1)


@lw.kernel
def _copy(source: lw.Array, target: lw.Array) -> None:
    for position in range(grid.thread_id(), source.size, grid.size() * _THREADS):
        index: Scalar = ()
        rest = position
        for axis in lw.static(range(source.ndim - 1, -1, -1)):
            index = (rest % source.shape[axis] if axis else rest, *index)
            rest //= source.shape[axis]
        target[index] = source[index]
