"""Host values that a kernel reads while it compiles, and noticing when they change."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._errors import CompileError
from lanewise._ir import Const, Value

MISSING = object()
_PLAIN = {int, float, bool, str, ModuleType, Value}


class _ByIdentity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def fingerprint(value: object) -> Hashable:
    """Equal for host values that compile alike. Unlike `==`, it tells 1 from 1.0 and 0 from -0."""
    if isinstance(value, tuple | list):
        return (type(value), *map(fingerprint, value))
    if isinstance(value, dict):
        return (dict, *map(fingerprint, value.items()))
    if isinstance(value, float | np.generic):
        return type(value).__name__, repr(value)
    try:
        hash(value)
    except TypeError:
        return _ByIdentity(value)
    return type(value), value


def adopt(value: Any) -> Any:
    """A host value as the front end holds it."""
    if type(value) in _PLAIN or (callable(value) and not isinstance(value, (type, enum.Enum))):
        return value
    if isinstance(value, np.generic) and (dtype := dtypes.from_numpy(value.dtype)):
        return Const(dtype, value)
    if isinstance(value, enum.Enum) and isinstance(value, int | float):
        return value.value
    if isinstance(value, tuple | list):
        items = map(adopt, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, dict):
        return MappingProxyType({key: adopt(item) for key, item in value.items()})
    if hasattr(value, "__dlpack__") and not isinstance(value, type):
        raise CompileError(
            "an array cannot be a compile-time value",
            "pass it to the kernel as an argument, or make it a tuple",
        )
    return value if isinstance(value, str) else dtypes.find(value) or value


def _can_change(value: object) -> bool:
    """Whether `value` can come to hold something else, while staying the same object."""
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return isinstance(value, list | dict)


class Captures:
    """Every global, closure variable and attribute that went into a compiled kernel."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._watched: list[tuple[Callable[[], Any], object, Hashable]] = []

    def watch(self, owner: object, name: str, read: Callable[[], Any]) -> Any:
        """What `read` gives now. It must keep `owner` alive."""
        value = read()
        if (id(owner), name) not in self._seen:
            self._seen.add((id(owner), name))
            identity = object() if _can_change(value) else value
            self._watched.append((read, identity, fingerprint(value)))
        return value

    def unchanged(self) -> bool:
        """Every launch asks this."""
        for read, identity, expected in self._watched:
            if read() is not identity and fingerprint(read()) != expected:
                return False
        return True
