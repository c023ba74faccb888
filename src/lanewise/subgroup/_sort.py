"""A bitonic sort across lanes."""

from __future__ import annotations

from lanewise._frontend import func
from lanewise._language import static
from lanewise._language.toolkit import Scalar, select, typed
from lanewise.subgroup._lanes import checked_width, invocation_id
from lanewise.subgroup._shuffles import shuffle, shuffle_xor
from lanewise.subgroup._votes import flatten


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


@func
def sort(
    key: Scalar, value: Scalar = None, width: int | None = None, descending: bool = False
) -> Scalar:
    """Sort `key` across each tile of `width` lanes; return it, or `(key, value)` given a `value`.

    NaN goes last in either direction. Tuple keys compare from the left. With a `value` the sort
    is stable.
    """
    lanes = checked_width(width)
    descending = static(descending)
    key = typed(key)
    lane = origin = invocation_id()
    for merge in static(range(1, lanes.bit_length())):
        for stage in static(range(merge - 1, -1, -1)):
            # A merge opens by mirroring its run, so that every run is sorted the same way.
            mask = (1 << merge) - 1 if stage == merge - 1 else 1 << stage
            lower = lane & 1 << stage == 0
            other = shuffle_xor(key, mask)
            if value is None:
                swap = _precedes(other, key, descending, not lower) == lower
            else:
                other_origin = shuffle_xor(origin, mask)
                swap = _precedes(other, key, descending, other_origin < origin) == lower
                origin = select(swap, other_origin, origin)
            key = select(swap, other, key)
    return key if value is None else (key, shuffle(value, origin))
