"""Encoding a kernel's tensor maps, at each launch.

The maps are passed by value, so a launch or a graph has its own, and none can go stale.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._backends.cuda.driver.api import PrimaryContext, address_of, call, driver, failure
from lanewise._backends.cuda.driver.faults import clear_apart
from lanewise._core.errors import DeviceError
from lanewise._core.tensor_maps import MAP_BYTES, MAX_RANK, SWIZZLES, TensorMap

# These are `CUtensorMapDataType`s. A type matters only to a copy that adds, so any other dtype goes
# as the unsigned integer of its size.
_TYPES = {"i32": 3, "f16": 6, "f32": 7, "f64": 8, "bf16": 9}
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_NOT_INTERLEAVED, _L2_FETCHES_128_BYTES, _FILLS_WITH_ZEROS = 0, 2, 0
_ONES = (ctypes.c_uint32 * MAX_RANK)(*[1] * MAX_RANK)
_Encode = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 12)


class Column(enum.IntEnum):
    """Positions among the words that describe one map."""

    TYPE = 0
    ITEMSIZE = 1
    RANK = 2
    SWIZZLE = 3
    BOX = 4  # the address of 32-bit numbers, as the next is
    STEPS = 5
    SPARE = 6  # the address that stands in for an empty array's
    ADDRESS = 7  # this and the rest are positions of slots
    SIZES = 8
    STRIDES = SIZES + MAX_RANK
    COUNT = STRIDES + MAX_RANK


def encode_map(encode: Any, row: Any, slots: Any, sizes: Any, strides: Any, output: int) -> Any:
    """Call `cuTensorMapEncodeTiled`, and give its status. `sizes` and `strides` are room to work.

    The native launcher is compiled from this same source, so it keeps to the subset of
    `_jit/native/translation.py`.
    """
    rank = row[Column.RANK]
    is_empty = False
    for dimension in range(rank):
        is_empty |= slots[row[Column.SIZES + dimension]] == 0
    for dimension in range(rank):
        sizes[dimension] = 1 if is_empty else slots[row[Column.SIZES + dimension]]
    # An axis with at most one element has a stride of zero in its slot, which the driver accepts.
    for dimension in range(rank - 1):
        strides[dimension] = slots[row[Column.STRIDES + dimension]] * row[Column.ITEMSIZE]
    return encode(
        output,
        row[Column.TYPE],
        rank,
        row[Column.SPARE] if is_empty else slots[row[Column.ADDRESS]],
        sizes,
        strides,
        row[Column.BOX],
        row[Column.STEPS],
        _NOT_INTERLEAVED,
        row[Column.SWIZZLE],
        _L2_FETCHES_128_BYTES,
        _FILLS_WITH_ZEROS,
    )


class SpareMemory:
    """What the map of an empty array describes, since a map must have an element."""

    def __init__(self, context: PrimaryContext) -> None:
        self._context = context

    @cached_property
    def _start(self) -> int:
        with self._context.current():
            start = int(call("cuMemAlloc", 2 * MAP_BYTES))
            clear_apart(start, 2 * MAP_BYTES)
        return start

    def address(self, writes: bool) -> int:
        """Stores have an element of their own, so that the one for loads stays zero."""
        return self._start + MAP_BYTES * writes


class MapEncoder:
    """One kernel's maps. `table` has a row for each, which the native launcher reads too."""

    def __init__(self, maps: Sequence[TensorMap], spare: SpareMemory) -> None:
        self.function = address_of("cuTensorMapEncodeTiled")
        self._encode = _Encode(self.function)
        self._boxes = [(ctypes.c_uint32 * MAX_RANK)(*x.box) for x in maps]
        self._rows = [_row(x, box, spare) for x, box in zip(maps, self._boxes, strict=True)]
        words = [word for row in self._rows for word in row]
        self.table = (ctypes.c_uint64 * len(words))(*words)
        self._sizes, self._strides = ((ctypes.c_uint64 * MAX_RANK)() for _ in range(2))
        self._room = ctypes.create_string_buffer(2 * MAP_BYTES)
        self._output = -(-ctypes.addressof(self._room) // MAP_BYTES) * MAP_BYTES

    def encode(self, slots: Sequence[object]) -> list[bytes]:
        """The maps for a launch. Only one thread may be here, with the device's context current."""
        encoded = []
        for row in self._rows:
            status = encode_map(self._encode, row, slots, self._sizes, self._strides, self._output)
            if status:
                rank = row[Column.RANK]
                action = (
                    f"describing to TMA an array of sizes {self._sizes[:rank]}, with strides of "
                    f"{self._strides[: rank - 1]} bytes,"
                )
                raise failure(action, driver().CUresult(status))
            encoded.append(ctypes.string_at(self._output, MAP_BYTES))
        return encoded


def _row(described: TensorMap, box: ctypes.Array[ctypes.c_uint32], spare: SpareMemory) -> list[int]:
    itemsize = dtypes.require(described.dtype, DeviceError).itemsize
    row = [0] * Column.COUNT
    row[Column.TYPE] = _TYPES.get(described.dtype, _UNSIGNED_TYPES[itemsize])
    row[Column.ITEMSIZE], row[Column.RANK] = itemsize, len(described.box)
    row[Column.SWIZZLE] = SWIZZLES.index(described.swizzle_bytes)
    row[Column.BOX], row[Column.STEPS] = ctypes.addressof(box), ctypes.addressof(_ONES)
    row[Column.SPARE], row[Column.ADDRESS] = spare.address(described.writes), described.address
    for start, slots in ((Column.SIZES, described.sizes), (Column.STRIDES, described.strides)):
        row[start : start + len(slots)] = slots
    return row
