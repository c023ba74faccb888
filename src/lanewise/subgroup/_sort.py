"""A bitonic sort across lanes."""

from __future__ import annotations

import math

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import func, intrinsic
from lanewise._compiler.ir import Value
from lanewise._dtypes import DType
from lanewise._language import bitcast, static
from lanewise._language.toolkit import Scalar, flatten, select, typed, untyped
from lanewise.subgroup._lanes import checked_width, invocation_id
from lanewise.subgroup._shuffles import shuffle, shuffle_xor


@func
def _before(a: Scalar, b: Scalar, descending: bool) -> Scalar:
    ordered = a > b if descending else a < b
    return ordered | ((b != b) & (a == a)) if a.dtype.is_float else ordered


@func
def _precedes(a: Scalar, b: Scalar, descending: bool, on_tie: Scalar) -> Scalar:
    """Whether key `a` sorts ahead of key `b`, comparing tuples from the left."""
    ahead = on_tie
    for x, y in reversed(zip(flatten(a), flatten(b), strict=True)):  # type: ignore[call-overload]
        ahead = _before(x, y, descending) | (ahead & (not _before(y, x, descending)))
    return ahead


@intrinsic
def _is_one_number(key: Scalar) -> bool:
    return isinstance(key, Value) and key.dtype is not dtypes.bool


@intrinsic
def _network(width: int) -> tuple[tuple[int, int], ...]:
    """For each exchange, the partner's mask and the bit that is clear on the lower lane.

    A merge opens by mirroring its run, so that every run is sorted the same way.
    """
    return tuple(
        ((1 << merge) - 1 if stage == merge - 1 else 1 << stage, 1 << stage)
        for merge in range(1, width.bit_length())
        for stage in reversed(range(merge))
    )


@intrinsic
def _float_bits(dtype: DType) -> tuple[DType, int, int]:
    """The unsigned type of the same width, the sign bit, and how many NaNs have that bit set."""
    word, sign = dtypes.unsigned(dtype.bits), 1 << dtype.bits - 1
    return word, sign, sign - 1 - int(dtype(math.inf).view(word.numpy))


@func
def _sort_integers(key: Scalar, width: int, descending: bool) -> Scalar:
    for mask, bit in _network(width):
        other = shuffle_xor(key, mask)
        takes_least = (invocation_id() & bit == 0) != descending
        key = select(takes_least, min(key, other), max(key, other))
    return key


@func
def _sort_floats(key: Scalar, width: int, descending: bool) -> Scalar:
    """Sort ranks instead, since an exchange of integers is one instruction."""
    word, sign, negative_nans = _float_bits(key.dtype)
    bits = bitcast(key, word) ^ sign * descending
    # Subtracting wraps the NaNs that are below -inf round to the top, beside the others.
    rank = select(bits & sign, ~bits, bits | sign) - negative_nans
    ordered = _sort_integers(rank, width, False) + negative_nans
    return bitcast(select(ordered & sign, ordered ^ sign, ~ordered) ^ sign * descending, key.dtype)


@func
def _sort(key: Scalar, stable: bool, width: int, descending: bool) -> Scalar:
    """The sorted key, and if `stable` the lane that it came from."""
    lane = origin = invocation_id()
    if not stable and _is_one_number(key):
        return (_sort_floats if key.dtype.is_float else _sort_integers)(
            key, width, descending
        ), lane
    for mask, bit in _network(width):
        lower, other = lane & bit == 0, shuffle_xor(key, mask)
        if stable:
            other_origin = shuffle_xor(origin, mask)
            swap = _precedes(other, key, descending, other_origin < origin) == lower
            origin = select(swap, other_origin, origin)
        else:
            swap = _precedes(other, key, descending, not lower) == lower
        key = select(swap, other, key)
    return key, origin


@func
def sort(
    key: Scalar, value: Scalar = None, width: int | None = None, descending: bool = False
) -> Scalar:
    """Sort `key` across each tile of `width` lanes; return it, or `(key, value)` given a `value`.

    NaN goes last in either direction. Tuple keys compare from the left. With a `value` the sort
    is stable.
    """
    lanes, downwards = checked_width(width), bool(static(descending))
    keys, origin = _sort(typed(key), value is not None, lanes, downwards)
    return untyped(keys, key) if value is None else (untyped(keys, key), shuffle(value, origin))
