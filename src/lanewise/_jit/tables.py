"""The tables in which a kernel keeps its code."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MAX_ENTRIES = 512


class BoundedTable(dict[K, V]):
    """Forgets its oldest entries, since a program may never repeat its `lw.Const` values."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > MAX_ENTRIES:
            for old in list(self)[:-MAX_ENTRIES]:
                self.pop(old, None)
