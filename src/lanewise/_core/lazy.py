"""Putting work off until it is needed."""

from __future__ import annotations

import time
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")

# When `lanewise` was imported. Most of its modules are read later, and may have changed since.
IMPORTED_AT = time.time()


class lazy(cached_property[T]):
    """A `cached_property` without the lock that Python 3.11 holds for all instances at once.

    That lock is slow, makes threads compile in turn, and can be inherited held by a fork.
    """

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
