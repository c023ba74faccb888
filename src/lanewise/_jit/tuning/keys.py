"""Telling which launches share a choice."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence

import numpy as np

from lanewise._core.errors import LaunchError
from lanewise._jit.arguments import Arguments, Signature
from lanewise._jit.arguments.interface import Glance
from lanewise._jit.arguments.parameters import kind_of
from lanewise._jit.tables import BoundedTable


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


class Glances:
    """Keys for one kernel's arguments, which are far quicker to get than their facts."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._by_classes: dict[tuple[type, ...], list[Glance] | None] = BoundedTable()

    def key(self, values: Sequence[object]) -> Hashable | None:
        """It settles the arguments' facts, buckets and device. None says to read them in full."""
        classes = tuple(map(type, values))
        try:
            glances = self._by_classes[classes]
        except KeyError:
            glances = self._by_classes[classes] = self._glances_at(classes)
        try:
            return None if glances is None else (classes, *map(operator.call, glances, values))
        except Exception:  # reading them in full says what is wrong
            return None

    def _glances_at(self, classes: tuple[type, ...]) -> list[Glance] | None:
        pairs = zip(classes, self._signature.annotations, strict=True)
        glances = [kind_of(cls, annotation).glance_at(cls) for cls, annotation in pairs]
        return None if None in glances else [*filter(None, glances)]
