"""Sorting networks on a thread's tuple of entries.

The recursion runs in the compiler. What is left is a fixed list of exchanges between registers.
"""

from __future__ import annotations

import lanewise as lw
from lanewise.ops._host import Scalar
from lanewise.ops._order import precedes


@lw.func
def ordered(a: Scalar, b: Scalar) -> Scalar:
    if len(a) == 1:
        return (min(a[0], b[0]),), (max(a[0], b[0]),)
    return (a, b) if precedes(a, b) else (b, a)


@lw.func
def keep(a: Scalar, b: Scalar, earlier: Scalar) -> Scalar:
    """The earlier of each pair if `earlier`, else the later."""
    if len(a[0]) == 1:
        pairs = tuple(ordered(x, y) for x, y in zip(a, b, strict=True))
        return tuple(first if earlier else second for first, second in pairs)
    return tuple(x if precedes(x, y) == earlier else y for x, y in zip(a, b, strict=True))


@lw.func
def _merge(a: Scalar, b: Scalar) -> Scalar:
    """Batcher's odd-even merge of two sorted runs, of any lengths."""
    if len(a) * len(b) <= 1:
        return ordered(a[0], b[0]) if len(a) == len(b) else a + b
    even, odd = _merge(a[::2], b[::2]), _merge(a[1::2], b[1::2])
    middle = tuple(x for pair in zip(odd, even[1:], strict=False) for x in ordered(*pair))
    return even[:1] + middle + odd[len(even) - 1 :] + even[len(odd) + 1 :]


@lw.func
def sort(entries: Scalar) -> Scalar:
    half = len(entries) // 2
    return _merge(sort(entries[:half]), sort(entries[half:])) if half else entries


@lw.func
def sort_bitonic(entries: Scalar) -> Scalar:
    """Sort entries that rise and then fall, or a rotation of such.

    Exchanging across the halves leaves each half like that, and all of one ahead of the other.
    """
    if len(entries) % 2:
        return sort(entries)
    half = len(entries) // 2
    pairs = tuple(ordered(entries[i], entries[half + i]) for i in range(half))
    early, late = zip(*pairs, strict=True)
    return sort_bitonic(early) + sort_bitonic(late)
