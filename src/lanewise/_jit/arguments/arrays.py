"""Arrays as arguments. One takes a slot for its address, each size, and each stride but a 1."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, MutableSequence, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from lanewise._compiler.frontend.annotations import Annotation, ArraySpec
from lanewise._compiler.frontend.values import KernelValue
from lanewise._compiler.frontend.views import ComplexArgument
from lanewise._compiler.ir import Array, Const, Value
from lanewise._core.targets import VECTOR_BYTES
from lanewise._core.tensor_maps import STRIDE_LIMIT, Regularity
from lanewise._dtypes import DType, i64, u64
from lanewise._jit.arguments.interface import (
    DIVISOR,
    SMALL,
    ArgumentKind,
    Binder,
    Glance,
    OtherKind,
    Reading,
    is_multiple,
    of_no_kind,
)
from lanewise._jit.arguments.records import STRUCTURED
from lanewise._runtime import Device, frameworks
from lanewise._runtime.views import Misaligned, Unsupported, View

LONG_AXIS = 1 << 31  # a 32-bit index reaches every element of an axis up to this size
_LARGEST = 1 << 62


class LayoutFact(enum.IntEnum):
    """Positions in the list of an array's facts. `AxisFact`s follow these, axis by axis."""

    RANK = 0
    IS_ALIGNED = 1  # to `VECTOR_BYTES`
    IS_SMALL = 2  # every size and offset is below `SMALL`
    LAST_SIZE_MULTIPLE = 3
    REGULARITY = 4
    COUNT = 5


class AxisFact(enum.IntEnum):
    """Positions among the facts of one axis."""

    STRIDE_MULTIPLE = 0  # it is 0 for a stride of one element, which takes no slot
    IS_LONG = 1
    COUNT = 2


def facts_before(axis: int) -> int:
    """How many facts come before those of `axis`. For the rank, that is how many there are."""
    return LayoutFact.COUNT + AxisFact.COUNT * axis


def describe_layout(
    misalignment: int,
    span: int,
    itemsize: int,
    rank: int,
    shape: Sequence[int],
    strides: Sequence[int],
    facts: MutableSequence[int],
    slots: MutableSequence[int],
) -> int:
    """Fill in an array's facts and the slots after its address, and return how many slots.

    `span` is the bytes from its first to its last. The native launcher is compiled from this same
    source, so it keeps to the subset of `native/translation.py`.
    """
    per_vector = VECTOR_BYTES // itemsize
    is_small = span < SMALL * itemsize
    slot_count = rank
    regularity = Regularity.REGULAR if misalignment == 0 else Regularity.ODD_ADDRESS
    for axis in range(rank):
        size = shape[axis]
        slots[axis] = size
        is_small &= size < SMALL
        stride = strides[axis]
        if size == 1 or span == 0:  # the stride is never used, so take the best one
            stride = 1 if axis == rank - 1 else 0
        elif regularity == Regularity.REGULAR and (
            stride <= 0 or stride >= STRIDE_LIMIT // itemsize
        ):
            regularity = Regularity.WAYWARD_STRIDE
        multiple = 0
        if stride != 1:
            multiple = per_vector if is_multiple(stride, per_vector) else 1
            if multiple != per_vector and regularity > Regularity.ODD_STRIDE:
                regularity = Regularity.ODD_STRIDE
            slots[slot_count] = stride
            slot_count += 1
        facts[facts_before(axis) + AxisFact.STRIDE_MULTIPLE] = multiple
        facts[facts_before(axis) + AxisFact.IS_LONG] = size > LONG_AXIS
    last_size = shape[rank - 1] if rank else 1
    last_multiple = per_vector if is_multiple(last_size, per_vector) else 1
    if is_multiple(last_size, DIVISOR):
        last_multiple = DIVISOR
    facts[LayoutFact.RANK] = rank
    facts[LayoutFact.IS_ALIGNED] = misalignment == 0
    facts[LayoutFact.IS_SMALL] = is_small
    facts[LayoutFact.LAST_SIZE_MULTIPLE] = last_multiple
    facts[LayoutFact.REGULARITY] = regularity
    return slot_count


class ArrayFacts(NamedTuple):
    dtype: DType
    layout: tuple[int, ...]  # as `describe_layout` fills it


@lru_cache(maxsize=1024)
def _describe(
    dtype: DType, misalignment: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[ArrayFacts, tuple[int, ...], int, int]:
    """An array's facts, its slots after the address, and its extent from that address."""
    rank = len(shape)
    low, high = View(0, shape, strides, dtype, False, None, 0, None).extent()
    layout, slots = [0] * facts_before(rank), [0] * 2 * rank
    count = describe_layout(
        misalignment, high - low, dtype.itemsize, rank, shape, strides, layout, slots
    )
    return ArrayFacts(dtype, tuple(layout)), tuple(slots[:count]), low, high


class ArrayKind(ArgumentKind[ArrayFacts]):
    def takes(self, cls: type, annotation: Annotation) -> bool:
        # An object can be an array though its class is not, so this kind takes all that is left.
        return True

    def read(self, value: object, name: str, annotation: Annotation, into: Reading) -> ArrayFacts:
        framework = frameworks.of(value)
        if framework is None:
            if annotation is None:
                raise of_no_kind(value)
            raise Unsupported(f"must be an array, not a {type(value).__name__}")
        try:
            view = framework.view(value)
        except Unsupported as error:
            if isinstance(value, np.ndarray) and value.dtype.names:
                raise OtherKind(STRUCTURED) from None
            if not (isinstance(value, np.ndarray) and isinstance(error, Misaligned)):
                raise
            # A field of a packed record. This view holds its place until it has been copied.
            placeholder = np.broadcast_to(np.empty((), value.dtype), value.shape)
            view = framework.view(placeholder)._replace(writable=value.flags.writeable)
            into.misaligned[len(into.views)] = value
        if type(annotation) is ArraySpec and (
            mismatch := annotation.mismatch(view.dtype, len(view.shape))
        ):
            raise Unsupported(mismatch)
        return self._read_view(view, value, name, into)

    def _read_view(self, view: View, value: object, name: str, into: Reading) -> ArrayFacts:
        if view.dtype._is_complex:
            raise OtherKind(_COMPLEX_ROWS if view.strides[-1:] == (1,) else _COMPLEX_PAIRS)
        if into.stand_ins:
            view = into.stand_ins.get(len(into.views), view)
        address, shape, strides, dtype = view[:4]
        facts, slots, low, high = _describe(dtype, address % VECTOR_BYTES, shape, strides)
        into.slots.append(address)
        into.slots += slots
        into.views.append(view)
        into.extents.append((address + low, address + high))
        into.arrays.append((name, value))
        return facts

    def bind(self, facts: ArrayFacts, name: str, binder: Binder) -> KernelValue:
        dtype, layout = facts
        rank, is_small = layout[LayoutFact.RANK], bool(layout[LayoutFact.IS_SMALL])
        limit = (SMALL if is_small else _LARGEST) - 1

        def size(axis: int) -> Value:
            is_long = layout[facts_before(axis) + AxisFact.IS_LONG]
            multiple = layout[LayoutFact.LAST_SIZE_MULTIPLE] if axis == rank - 1 else 1
            largest = limit if is_long else min(limit, LONG_AXIS)
            return binder.slot(f"{name}.shape{axis}", i64, multiple, (0, largest))

        def stride(axis: int) -> Value:
            multiple = layout[facts_before(axis) + AxisFact.STRIDE_MULTIPLE]
            if not multiple:
                return Const(i64, 1)
            return binder.slot(f"{name}.stride{axis}", i64, multiple, (-limit, limit))

        alignment = VECTOR_BYTES if layout[LayoutFact.IS_ALIGNED] else dtype.itemsize
        address = binder.slot(f"{name}.address", u64, alignment)
        shape = tuple(map(size, range(rank)))
        strides = tuple(map(stride, range(rank)))
        array = Array(
            name, dtype, "global", shape, strides=strides, address=address, small=is_small
        )
        binder.arrays.append(array)
        binder.regularities[address] = Regularity(layout[LayoutFact.REGULARITY])
        return array

    def without_multiples(self, facts: ArrayFacts) -> ArrayFacts:
        layout = [*facts.layout]
        layout[LayoutFact.IS_ALIGNED] = layout[LayoutFact.LAST_SIZE_MULTIPLE] = 0
        layout[LayoutFact.REGULARITY] = 0
        for axis in range(layout[LayoutFact.RANK]):
            position = facts_before(axis) + AxisFact.STRIDE_MULTIPLE
            layout[position] = min(layout[position], 1)  # whether it takes a slot still counts
        return facts._replace(layout=tuple(layout))

    def glance_at(self, cls: type) -> Glance | None:
        framework = frameworks.of_class(cls)
        if framework is None:
            return None
        return framework.glance or partial(_glance_by_view, framework.view)


class ComplexArrayKind(ArrayKind):
    """An array of complex numbers is passed as one of floats, which the kernel views as complex.

    If its rows are contiguous, they are twice as long. Otherwise it has one more axis, of two.
    """

    def __init__(self, in_rows: bool) -> None:
        self._in_rows = in_rows

    def _read_view(self, view: View, value: object, name: str, into: Reading) -> ArrayFacts:
        floats = view.in_parts()
        if self._in_rows:
            shape, strides = (*view.shape[:-1], 2 * view.shape[-1]), (*floats.strides[:-2], 1)
            floats = floats._replace(shape=shape, strides=strides)
        elif isinstance(value, np.ndarray) and len(into.views) in into.misaligned:
            into.misaligned[len(into.views)] = value[..., None].view(floats.dtype.numpy)
        return super()._read_view(floats, value, name, into)

    def bind(self, facts: ArrayFacts, name: str, binder: Binder) -> KernelValue:
        floats = super().bind(facts, name, binder)
        assert isinstance(floats, Array)
        return ComplexArgument(floats, self._in_rows)


def _glance_by_view(read: Callable[[object], View], array: object) -> Hashable:
    view, device = read(array), getattr(array, "device", None)
    place = device if isinstance(device, Device) else view.gpu
    return view.dtype, view.shape, view.strides, view.address % VECTOR_BYTES, place


ARRAY = ArrayKind()
_COMPLEX_ROWS, _COMPLEX_PAIRS = ComplexArrayKind(in_rows=True), ComplexArrayKind(in_rows=False)
