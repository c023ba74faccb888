"""Putting work off until it is needed."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# When `lanewise` was imported. Most of its modules are read later, and may have changed since.
IMPORTED_AT = time.time()


class lazy(Generic[T]):
    """`cached_property` without the lock that Python 3.11 holds for all instances at once.

    That lock is slow, makes threads compile in turn, and can be inherited held by a fork.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value
