"""A bitonic sort across lanes."""

from __future__ import annotations

import math
from typing import TypeVar, overload

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    func,
    intrinsic,
)
from lanewise._compiler.frontend.values import (
    KernelValue,
)
from lanewise._compiler.ir import Value
from lanewise._dtypes import DType
from lanewise._language import bitcast, static
from lanewise._language.hints import (
    Alike,
    Numbers,
    Scalar,
)
from lanewise._language.toolkit import (
    flatten,
    select,
    typed,
    untyped,
)
from lanewise.subgroup._lanes import checked_width, invocation_id
from lanewise.subgroup._shuffles import shuffle, shuffle_xor

Payload = TypeVar("Payload", bound=Numbers)  # what travels with a key


@func
def _before(a: Scalar, b: Scalar, descending: bool) -> bool:
    """Whether the number `a` sorts ahead of `b`. NaN goes last."""
    ordered = a > b if descending else a < b
    return ordered | ((b != b) & (a == a)) if a.dtype.is_float else ordered


@func
def _precedes(a: Numbers, b: Numbers, descending: bool, on_tie: bool) -> bool:
    """Whether key `a` sorts ahead of key `b`, comparing tuples from the left."""
    ahead = on_tie
    for x, y in zip(flatten(a)[::-1], flatten(b)[::-1], strict=True):
        ahead = _before(x, y, descending) | (ahead & (not _before(y, x, descending)))
    return ahead


@intrinsic
def _is_one_number(key: KernelValue) -> bool:
    return isinstance(key, Value) and key.dtype is not dtypes.bool


@intrinsic
def _network(width: int) -> tuple[tuple[int, int], ...]:
    """For each exchange, the partner's mask and the bit that is clear on the lower lane.

    A merge opens by mirroring its run, so that every run is sorted the same way. For 4 lanes
    the exchanges are (1, 1), then (3, 2) and (1, 1).
    """
    exchanges = []
    for merge in range(1, width.bit_length()):
        run = 1 << merge
        exchanges.append((run - 1, run // 2))
        exchanges += [(1 << stage, 1 << stage) for stage in reversed(range(merge - 1))]
    return tuple(exchanges)


@intrinsic
def _float_bits(dtype: DType) -> tuple[DType, int, int]:
    """The unsigned type of the same width, the sign bit, and how many NaNs have that bit set."""
    word, sign = dtypes.unsigned(dtype.bits), 1 << dtype.bits - 1
    # Without an infinity, NumPy gives the one NaN, which follows the largest number.
    highest = np.array(math.inf).astype(dtype.numpy)
    return word, sign, sign - 1 - int(highest.view(word.numpy)) + int(np.isnan(highest))


@func
def _sort_integers(key: Scalar, width: int, descending: bool) -> Scalar:
    for mask, bit in _network(width):
        other = shuffle_xor(key, mask, width)
        takes_least = (invocation_id() & bit == 0) != descending
        key = select(takes_least, min(key, other), max(key, other))
    return key


@func
def _sort_floats(key: Scalar, width: int, descending: bool) -> Scalar:
    """Sort floats as integers of the same order, since an exchange of those is one instruction."""
    word, sign, negative_nans = _float_bits(key.dtype)
    flip = sign if descending else 0
    bits: Scalar = bitcast(key, word) ^ flip
    # Subtracting wraps the NaNs that are below -inf round to the top, beside the others.
    code = select(bits & sign, ~bits, bits | sign) - negative_nans
    ordered = _sort_integers(code, width, False) + negative_nans
    bits = select(ordered & sign, ordered ^ sign, ~ordered) ^ flip
    result: Scalar = bitcast(bits, key.dtype)
    return result


@func
def _sort(key: Numbers, stable: bool, width: int, descending: bool) -> tuple[Numbers, int]:
    """The sorted key, and if `stable` the lane that it came from."""
    lane = origin = invocation_id()
    if not stable and _is_one_number(key):
        (number,) = flatten(key)
        sort_numbers = _sort_floats if number.dtype.is_float else _sort_integers
        return sort_numbers(number, width, descending), lane
    for mask, bit in _network(width):
        lower, other = lane & bit == 0, shuffle_xor(key, mask, width)
        if stable:
            other_origin = shuffle_xor(origin, mask, width)
            swap = _precedes(other, key, descending, other_origin < origin) == lower
            origin = select(swap, other_origin, origin)
        else:
            swap = _precedes(other, key, descending, not lower) == lower
        key = select(swap, other, key)
    return key, origin


@overload
def sort(
    key: Alike, value: None = ..., width: int | None = ..., descending: bool = ...
) -> Alike: ...
@overload
def sort(
    key: Alike, value: Payload, width: int | None = ..., descending: bool = ...
) -> tuple[Alike, Payload]: ...
@func
def sort(
    key: Numbers, value: Numbers | None = None, width: int | None = None, descending: bool = False
) -> Numbers:
    """Sort `key` across each group of `width` lanes; return it, or `(key, value)` given a `value`.

    NaN goes last in either direction. Tuple keys compare from the left. With a `value` the sort
    is stable.
    """
    lanes, downwards = checked_width(width), bool(static(descending))
    keys, origin = _sort(typed(key), value is not None, lanes, downwards)
    ordered = untyped(keys, key)
    return ordered if value is None else (ordered, shuffle(value, origin, lanes))
