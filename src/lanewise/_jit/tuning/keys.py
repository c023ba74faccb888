"""Telling which launches share a choice."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from lanewise._core.errors import LaunchError
from lanewise._jit.arguments import Arguments, Signature


def size_buckets(arguments: Arguments) -> Hashable:
    """Between which powers of two each size lies: 100 and 127 share a bucket, and 128 does not."""
    sizes = [size for view in arguments.views for size in view.shape]
    for (kind, facts), value in zip(arguments.known, arguments.values, strict=True):
        sizes += kind.sizes(value, facts)
    return tuple(map(int.bit_length, sizes))


def _plain(key: object) -> Hashable:
    if isinstance(key, tuple | list):
        return tuple(map(_plain, key))
    if isinstance(key, np.generic):
        key = key.item()
    if not isinstance(key, int | float | str | None):
        raise LaunchError(
            f"`key` must give numbers, strings, None or tuples of them, not a {type(key).__name__}"
        )
    return key


def as_text(key: object) -> str:
    """The user's key, as text that is the same in every process and tells 1 from 1.0."""
    return repr(_plain(key))


def glance(signature: Signature, values: Sequence[object]) -> Hashable | None:
    """A key that settles the arguments' facts, buckets and device, or None if none is at hand."""
    keys: list[Hashable] = []
    try:
        for kinds, value in zip(signature.kinds, values, strict=True):
            kind = kinds[type(value)]
            if (key := kind.glance(value)) is None:
                return None
            keys += kind, key
    except Exception:  # reading them in full says what is wrong
        return None
    return tuple(keys)
