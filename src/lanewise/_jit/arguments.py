"""Sorting a launch's arguments into what the code is specialised on, and what it is passed.

Code is specialised on kinds of argument, never on exact sizes or values, except for `lw.Const`.
Whatever is looked at here must also be in the key that `native/launcher.py` makes.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import Func, python_numbers
from lanewise._compiler.frontend.annotations import ArraySpec, ConstSpec
from lanewise._compiler.frontend.captures import adopt, fingerprint
from lanewise._compiler.ir import Array, Const, Param
from lanewise._core.errors import LaunchError
from lanewise._core.targets import VECTOR_BYTES
from lanewise._dtypes import DType, f64, i64, u64
from lanewise._runtime import frameworks
from lanewise._runtime.copies.repacking import Repacked
from lanewise._runtime.views import Misaligned, Unsupported, View

# Sizes, offsets and integers below this leave room to add two of them in 32 bits.
SMALL = 1 << 30
LONG_AXIS = 1 << 31  # a 32-bit index reaches every element of an axis up to this size
_LARGEST = 1 << 62
# A plain float within so many binary places of 1 is far from the ends of f32's range.
MODERATE_EXPONENT = 40
DIVISOR = 16


class ArrayKind(NamedTuple):
    dtype: DType
    aligned: bool
    small: bool
    last_size_multiple: int
    # Per axis: 0 for a stride of one element, else what the stride is a multiple of.
    stride_multiples: tuple[int, ...]
    long_axes: tuple[int, ...] = ()  # those above `LONG_AXIS`

    def bind(self, name: str, params: list[Param]) -> Array:
        def add(suffix: str, dtype: DType, multiple: int, bounds: tuple[int, int] | None) -> Param:
            params.append(Param(f"{name}.{suffix}", dtype, multiple, bounds))
            return params[-1]

        limit = (SMALL if self.small else _LARGEST) - 1
        address = add("address", u64, VECTOR_BYTES if self.aligned else self.dtype.itemsize, None)
        last = len(self.stride_multiples) - 1
        most = [limit if n in self.long_axes else min(limit, LONG_AXIS) for n in range(last + 1)]
        shape = tuple(
            add(f"shape{axis}", i64, self.last_size_multiple if axis == last else 1, (0, size))
            for axis, size in enumerate(most)
        )
        strides = tuple(
            add(f"stride{axis}", i64, multiple, (-limit, limit)) if multiple else Const(i64, 1)
            for axis, multiple in enumerate(self.stride_multiples)
        )
        return Array(
            name, self.dtype, "global", shape, strides=strides, address=address, small=self.small
        )


class ScalarKind(NamedTuple):
    dtype: DType | None  # None for a plain float
    small: bool = False  # an integer from 0 to `SMALL`, or a plain float that is 0 or moderate
    multiple_of: int = 1
    plain: bool = False  # a Python int or float, for a parameter with no annotation

    def bind(self, name: str, params: list[Param]) -> Any:
        bounds = (0, min(SMALL - 1, self.dtype.max)) if self.small and self.dtype else None
        params.append(Param(name, self.dtype or f64, self.multiple_of, bounds))
        exponents = MODERATE_EXPONENT if self.small and not self.dtype else None
        return python_numbers.argument(params[-1], exponents) if self.plain else params[-1]


@dataclass(frozen=True)
class ConstKind:
    key: Hashable
    value: object = field(compare=False)

    def bind(self, name: str, params: list[Param]) -> Any:
        return adopt(self.value)


ArgumentKind = ArrayKind | ScalarKind | ConstKind
_NONE = ConstKind(fingerprint(None), None)
_PLAIN_FLOATS = [ScalarKind(None, small, plain=True) for small in (False, True)]
_LEAST_MODERATE, _MODERATE_LIMIT = 2.0**-MODERATE_EXPONENT, 2.0**MODERATE_EXPONENT
_PLAIN_INTS = [[ScalarKind(i64, small, n, True) for n in (1, DIVISOR)] for small in (False, True)]
# Equal values of one of these types compile alike.
_SIMPLE_CONSTANTS = frozenset({int, bool, str, type(None), DType, Func})
_SIMPLE_KINDS = type, type(None)


def slot_format(params: Sequence[Param]) -> str:
    """The `struct` format of the slots. Floats narrower than f64 are passed as their bits."""
    return "".join(
        "d" if p.dtype is f64 else "q" if p.dtype.kind == "signed" else "Q" for p in params
    )


def _scalar(value: Any, annotation: DType | None, slots: list[object]) -> ScalarKind:
    dtype = annotation
    if dtype is None and type(value) is int and i64.min <= value <= i64.max:
        slots.append(value)
        return _PLAIN_INTS[0 <= value < SMALL][value % DIVISOR == 0]
    if isinstance(value, np.generic) and (own := dtypes.from_numpy(value.dtype)):
        dtype, value = dtype or own, float(value) if own.is_float else value.item()
    if not isinstance(value, (int, float)):
        if annotation is not None:
            raise Unsupported(f"must be a number, not a {type(value).__name__}")
        raise Unsupported(
            f"is a {type(value).__name__}; pass an array or a number, or annotate the parameter "
            "`lw.Const` to make it a compile-time value"
        )
    if dtype is None and isinstance(value, float):
        slots.append(value)
        return _PLAIN_FLOATS[value == 0 or _LEAST_MODERATE <= abs(value) < _MODERATE_LIMIT]
    plain = dtype is None and not isinstance(value, bool)  # an `IntEnum`, for example
    dtype = dtype or (i64 if plain else dtypes.bool)
    if dtype.is_float:
        if isinstance(value, int) and abs(value) > f64.max:
            raise Unsupported(f"does not fit in {dtype}")
        rounded = dtype(value)
        slots.append(float(rounded) if dtype is f64 else int(rounded.view(f"u{dtype.itemsize}")))
        return ScalarKind(dtype)
    if isinstance(value, float):
        raise Unsupported(f"must be {dtype}, but is the float {value}; convert it with `int()`")
    if not (0 <= value < 128 and dtype.is_integer) and not dtype.min <= value <= dtype.max:
        raise Unsupported(
            f"does not fit in {dtype}; annotate the parameter with a type that holds it"
        )
    slots.append(value)
    if not dtype.is_integer:
        return ScalarKind(dtype)
    return ScalarKind(dtype, 0 <= value < SMALL, 1 if value % DIVISOR else DIVISOR, plain)


class Arguments:
    """One launch's arguments."""

    __slots__ = (
        "array_names",
        "disjoint",
        "extents",
        "kinds",
        "misaligned",
        "repacked",
        "slots",
        "values",
        "views",
    )

    def __init__(
        self,
        parameters: Parameters,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        gather: bool = False,
        outputs: Collection[int] = (),
    ) -> None:
        """`gather` and `outputs` are as for `Repacked`."""
        self.values = parameters.bind(args, kwargs)
        self.misaligned: dict[int, np.ndarray[Any, Any]] = {}  # by position in `views`
        self.repacked: Repacked | None = None
        self._classify_all(parameters)
        if self.misaligned or (gather and any(view.gpu is None for view in self.views)):
            repacked = Repacked(self.views, self.misaligned, gather, outputs)
            if repacked.views:
                self.repacked = repacked
                self._classify_all(parameters)

    def _classify_all(self, parameters: Parameters) -> None:
        self.slots: list[object] = []
        self.views: list[View] = []
        self.array_names: list[str] = []
        self.extents: list[tuple[int, int]] = []
        kinds: list[ArgumentKind] = []
        for (name, annotation), value in zip(parameters.annotations, self.values, strict=True):
            try:
                if not isinstance(annotation, ConstSpec):
                    kinds.append(self._classify(name, annotation, value))
                elif type(value) in _SIMPLE_CONSTANTS and type(annotation.kind) in _SIMPLE_KINDS:
                    kinds.append(_simple_constant(value, annotation.kind))
                else:
                    kinds.append(_constant(value, annotation.kind))
            except Unsupported as error:
                raise LaunchError(f"argument `{name}` of `{parameters.kernel}` {error}") from None
        self.kinds = tuple(kinds)
        self.disjoint, end = True, 0
        for low, high in sorted(self.extents):
            self.disjoint &= end <= low
            end = high

    def check_writable(self, written: Sequence[bool]) -> None:
        if self.repacked is not None and (separated := self.repacked.separated(written)):
            names = " and ".join(f"`{self.array_names[position]}`" for position in separated)
            raise LaunchError(
                f"the kernel writes to {names}, whose elements overlap and are not aligned to "
                "their size; pass aligned copies"
            )
        for name, view, is_written in zip(self.array_names, self.views, written, strict=True):
            if not is_written:
                continue
            if 0 in view.strides and 0 not in view.shape:
                axes = zip(view.shape, view.strides, strict=True)
                if any(size > 1 and stride == 0 for size, stride in axes):
                    raise LaunchError(
                        f"the kernel writes argument `{name}`, which is a broadcast view whose "
                        "elements share memory; pass a copy"
                    )
            if not view.writable:
                raise LaunchError(
                    f"the kernel writes argument `{name}`, which is read-only; pass a writable copy"
                )
            if frameworks.needs_gradient(view.owner):
                raise LaunchError(
                    f"the kernel writes argument `{name}`, which needs a gradient, and autograd "
                    "cannot follow a kernel; launch under `torch.no_grad()`, or from a "
                    "`torch.autograd.Function` or a custom operator that gives the gradient"
                )

    def prepare_to_write(self, written: Sequence[bool]) -> None:
        """Refuse what may not be written, and tell PyTorch of the rest."""
        self.check_writable(written)
        for view in itertools.compress(self.views, written):
            if autograd := frameworks.autograd_of(view.owner):
                autograd.write_marker()([view.owner])

    def write_back(self, written: Sequence[bool]) -> None:
        if self.repacked is not None:
            self.repacked.write_back(written)

    def _classify(
        self, name: str, annotation: ArraySpec | DType | None, value: Any
    ) -> ArgumentKind:
        if value is None and annotation is None:  # an optional array, left out
            return _NONE
        read = frameworks.reader(value)
        if isinstance(annotation, ArraySpec) and read is None:
            raise Unsupported(f"must be an array, not a {type(value).__name__}")
        if read is None or isinstance(annotation, DType):
            assert not isinstance(annotation, ArraySpec)
            return _scalar(value, annotation, self.slots)
        try:
            view = read(value)
        except Misaligned:
            if not isinstance(value, np.ndarray):
                raise
            # A field of a packed record. This view holds its place until it has been copied.
            placeholder = np.broadcast_to(np.empty((), value.dtype), value.shape)
            view = read(placeholder)._replace(writable=value.flags.writeable)
            self.misaligned[len(self.views)] = value
        if self.repacked is not None:
            view = self.repacked.views.get(len(self.views), view)
        if annotation is not None and (
            mismatch := annotation.mismatch(view.dtype, len(view.shape))
        ):
            raise Unsupported(mismatch)
        self.views.append(view)
        self.array_names.append(name)
        address = view.address
        kind, slots, low, high = _layout(
            view.dtype, address % VECTOR_BYTES == 0, view.shape, view.strides
        )
        self.slots.append(address)
        self.slots += slots
        self.extents.append((address + low, address + high))
        return kind


@lru_cache(maxsize=1024)
def _layout(
    dtype: DType, aligned: bool, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[ArrayKind, tuple[int, ...], int, int]:
    """An array's kind, its slots after the address, and its extent from that address."""
    per_vector = VECTOR_BYTES // dtype.itemsize
    slots, multiples = list(shape), []
    for axis, stride in enumerate(strides, 1 - len(shape)):
        if shape[axis - 1] <= 1 or 0 in shape:  # this stride is never used, so take the best
            stride = 0 if axis else 1
        if stride == 1:
            multiples.append(0)
        else:
            multiples.append(1 if stride % per_vector else per_vector)
            slots.append(stride)
    low, high = View(0, shape, strides, dtype, False, None, 0, None).extent()
    last = shape[-1] if shape else 1
    kind = ArrayKind(
        dtype,
        aligned,
        high - low < SMALL * dtype.itemsize and max(shape, default=0) < SMALL,
        (1 if last % per_vector else per_vector) if last % DIVISOR else DIVISOR,
        tuple(multiples),
        tuple(axis for axis, size in enumerate(shape) if size > LONG_AXIS),
    )
    return kind, tuple(slots), low, high


def _constant(value: Any, kind: Any) -> ConstKind:
    if frameworks.reader(value) is not None:
        raise Unsupported("is a `lw.Const`, which cannot be an array; pass a number or a tuple")
    if isinstance(value, np.generic) and kind in (int, float, bool):
        value = value.item()
    if kind is float and isinstance(value, int):
        value = float(value)
    if kind in (int, float, bool, str) and not isinstance(value, kind):
        raise Unsupported(f"must be a constant {kind.__name__}, not {value!r}")
    return ConstKind(fingerprint(value), value)


_simple_constant = lru_cache(maxsize=1024, typed=True)(_constant)


class Parameters:
    """A kernel's parameters."""

    def __init__(self, func: Func[..., Any]) -> None:
        self.kernel = func.name
        self.signature = func.signature
        parameters = self.signature.parameters
        self.annotations = [(name, func.annotations.get(name)) for name in parameters]
        # So many arguments, all given by position, need no binding.
        named_only = any(p.kind == p.KEYWORD_ONLY for p in parameters.values())
        self.complete = -1 if named_only else len(parameters)
        self._defaults = [p.default for p in parameters.values()]
        self._orders: dict[tuple[object, ...], list[int]] = {}

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter, in order."""
        if not kwargs and len(args) == self.complete:
            return args
        form = len(args), *kwargs
        if form not in self._orders:
            self._orders[form] = self._order(len(args), kwargs)
        offered = *args, *kwargs.values(), *self._defaults
        return tuple([offered[position] for position in self._orders[form]])

    def _order(self, count: int, keywords: Collection[str]) -> list[int]:
        """Where each parameter's value is, among the arguments and then the defaults."""
        named = {name: position for position, name in enumerate(keywords, count)}
        names = self.signature.parameters
        try:
            given = self.signature.bind(*range(count), **named).arguments
        except TypeError as error:
            call = f"{self.kernel}({', '.join(names)})"
            raise LaunchError(f"`{call}` cannot be launched so: {error}") from None
        return [given.get(name, default) for default, name in enumerate(names, count + len(named))]
