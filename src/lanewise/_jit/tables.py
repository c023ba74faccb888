"""The tables in which a kernel keeps its code."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MAX_ENTRIES = 512


class BoundedTable(dict[K, V]):
    """A dict that forgets its oldest entries, since `lw.Const` values may never repeat."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > MAX_ENTRIES:
            for old in list(self)[:-MAX_ENTRIES]:
                self.pop(old, None)
