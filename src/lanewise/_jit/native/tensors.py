"""Finding where PyTorch keeps the facts about a tensor that the native launcher needs.

Asking through its methods would cost half a microsecond for each tensor. The places differ between
its versions, so they are found by looking for known values in sample tensors.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Sequence
from typing import Any

from lanewise._jit.native.records import TensorReader
from lanewise._runtime import dlpack

_BODY_WORDS, _STORAGE_WORDS = 26, 8  # how far to look in a `TensorImpl` and a `StorageImpl`


def tensor_reader(kind: type) -> bytes | None:
    """A packed `TensorReader`, or None if the arrays of this class must be read in Python."""
    torch = sys.modules.get("torch")
    # A subclass may mean something else by its memory.
    if torch is None or kind not in (torch.Tensor, torch.nn.Parameter):
        return None
    table = dlpack.exchange_table(kind)
    if table is None:
        return None
    try:
        return struct.pack(f"{len(TensorReader._fields)}Q", *_survey(torch, table))
    except (AttributeError, LookupError, RuntimeError):
        return None


def _survey(torch: Any, table: int) -> TensorReader:
    plain, longer = (torch.empty(size, dtype=torch.int16, device="cpu") for size in (1001, 2003))
    tensors = plain, torch._neg_view(longer[5:])
    storages = [tensor.untyped_storage() for tensor in tensors]
    bodies, stores = [x._cdata for x in tensors], [x._cdata for x in storages]
    keys = [torch._C._dispatch_keys(tensor).raw_repr() for tensor in tensors]
    return TensorReader(
        table,
        body=_position([*map(id, tensors)], bodies, torch.Tensor.__basicsize__ // 8),
        keys=_position(bodies, keys, _BODY_WORDS),
        storage=_position(bodies, stores, _BODY_WORDS),
        start=_position(stores, [storage.data_ptr() for storage in storages], _STORAGE_WORDS),
        size=_position(stores, [storage.nbytes() for storage in storages], _STORAGE_WORDS),
    )


def _position(objects: Sequence[int], values: list[int], words: int) -> int:
    """The first word at which the object at each address holds its value."""
    for position in range(words):
        if [ctypes.c_uint64.from_address(x + 8 * position).value for x in objects] == values:
            return position
    raise LookupError
