"""Telling whether two host values compile alike, quickly even when they are large."""

from __future__ import annotations

import ctypes
import enum
import marshal
from collections.abc import Collection, Hashable, MappingView
from contextlib import suppress
from itertools import chain
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir import Value

ATOMS = frozenset({bool, int, float, str, type(None)})

_OUR_PACKAGES = ("lanewise._compiler.frontend.", "lanewise._compiler.ir.")
_EXACT = ATOMS - {float} | {dtypes.DType}  # equal values of one of these types compile alike
_CONTAINERS = frozenset({tuple, list, dict, set, frozenset})
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_LARGE = 128  # a container with more items than this, at all depths, has its fingerprint kept
_MAX_KEPT = 64


def addresses(items: tuple[object, ...]) -> bytes:
    """The `id` of every item, copied from the tuple in one step instead of a loop."""
    return ctypes.string_at(id(items) + tuple.__basicsize__, len(items) * _POINTER_BYTES)


class Contents:
    """Notices when a container comes to hold other objects than it did when it was added."""

    def __init__(self) -> None:
        self.containers: list[Collection[object]] = []
        self._lengths: list[int] = []
        self._items: list[object] = []  # kept alive, so that no address is used again
        self._addresses = bytearray()

    def add(self, container: Collection[object]) -> None:
        items = tuple(container)
        self.containers.append(container)
        self._lengths.append(len(items))
        self._items += items
        self._addresses += addresses(items)

    def unchanged(self) -> bool:
        containers = self.containers
        if [*map(len, containers)] != self._lengths:
            return False
        items = tuple(containers[0] if len(containers) == 1 else chain(*containers))
        return self._addresses == addresses(items)


class _ByIdentity:
    """A key that compares an object with `is`, and keeps it alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


class _ByEquality:
    """A key that compares an object with `==`. Its hash stays the same if the object changes."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _ByEquality):
            return False
        with suppress(Exception):  # such as when it compares arrays
            return self.value is other.value or bool(self.value == other.value)
        return False

    def __hash__(self) -> int:
        return id(type(self.value))


def _equals_only_itself(x: object) -> bool:
    """Whether `==` on `x` is `is`. A dict's `values()` is left out: each call makes a new one."""
    kind = type(x)
    return kind.__eq__ is object.__eq__ and not isinstance(x, MappingView)


def has_value(x: object) -> bool:
    """Whether another object can have the fingerprint of `x`, and so share its code."""
    if isinstance(x, enum.Enum) or hasattr(type(x), "__dlpack__"):
        return False
    kind = type(x)
    has_equality = kind.__eq__ is not object.__eq__ and kind.__hash__ is not None
    return has_equality or kind in _CONTAINERS or isinstance(x, (tuple, list, MappingView))


# By the id of a large container, which is kept alive: it, its mutable parts and its fingerprint.
_kept: dict[int, tuple[object, Contents, Hashable]] = {}


class _Walk:
    """One pass through a value, which finds out whether its fingerprint can be kept."""

    def __init__(self) -> None:
        self._items = 0
        self._mutable: list[Collection[object]] = []
        self._unkeepable = 0  # objects whose state may change unseen, or that belong to a compile
        self._inside: set[int] = set()

    def of(self, value: Any, in_large: bool = False) -> Hashable:
        kind: Any = type(value)  # mypy takes a class's `__hash__` for that of its instances
        if kind in ATOMS or kind is bytes:
            return _encode(value)
        is_tuple = isinstance(value, tuple)
        if kind.__module__.startswith(_OUR_PACKAGES) and not is_tuple:
            self._unkeepable += 1
            return kind, value
        if kind.__hash__ is object.__hash__ and _equals_only_itself(value):
            return kind, value
        if isinstance(value, np.generic) and dtypes.from_numpy(value.dtype):
            return kind, value.tobytes()
        if isinstance(value, np.dtype) and value.isbuiltin:
            return kind, value.str
        if kind.__module__ == "lanewise.layout":
            return kind, repr(value)
        is_container = kind in _CONTAINERS or (is_tuple and not hasattr(value, "__dict__"))
        # The state of many objects is slow to read, and what a kernel reads of them is watched.
        is_one_of_many = in_large and not is_container and not isinstance(value, (tuple, list))
        if id(value) in self._inside or is_one_of_many or not has_value(value):
            return _ByIdentity(value)
        self._inside.add(id(value))
        key = self._container(value, in_large) if is_container else (kind, self._state(value))
        self._inside.remove(id(value))
        return key

    def _state(self, value: Any) -> Hashable:
        """All that the object holds, which may be more than its own `==` looks at."""
        self._unkeepable += 1
        if isinstance(value, MethodType | BuiltinMethodType):
            return getattr(value, "__func__", value.__name__), self.of(value.__self__)
        kind, attributes = type(value), getattr(value, "__dict__", None)
        if isinstance(value, tuple | list | MappingView):
            return self.of((*value, attributes))  # type: ignore[misc]
        try:
            arguments, *rest = value.__reduce_ex__(2)[1:3]
        except Exception:  # it cannot be copied, so its state cannot be seen
            return _ByIdentity(value)
        is_plain = len(arguments) == 1 and arguments[0] is kind and rest and rest[0] is attributes
        state = attributes if is_plain else (arguments, rest, attributes)
        return self.of(state), _ByEquality(value)

    def _container(self, value: Any, in_large: bool) -> Hashable:
        if (kept := _kept.get(id(value))) and kept[1].unchanged():
            self._mutable += kept[1].containers
            self._items += _LARGE + 1
            return kept[2]
        counted, first_mutable, unkeepable = self._items, len(self._mutable), self._unkeepable
        parts = (value.keys(), value.values()) if type(value) is dict else (value,)
        if not isinstance(value, (tuple, frozenset)):
            self._mutable += parts
        items = (*chain(*parts),)
        self._items += len(items)
        key: object
        if ATOMS.issuperset(map(type, items)):
            key = type(value), _encode(items)
        else:
            in_large |= len(items) > _LARGE
            key = type(value), *[self.of(item, in_large) for item in items]
        if self._items - counted <= _LARGE:
            return key
        key = frozenset([key])  # which computes its hash only once
        if self._unkeepable == unkeepable:
            _keep(value, self._mutable[first_mutable:], key)
        return key


def _encode(atoms: Any) -> bytes:
    return marshal.dumps(atoms, 2)  # in later versions, the bytes depend on reference counts


def _keep(value: object, mutable: list[Collection[object]], key: Hashable) -> None:
    contents = Contents()
    for container in mutable:
        contents.add(container)
    if len(_kept) >= _MAX_KEPT:
        _kept.clear()
    _kept[id(value)] = value, contents, key


def fingerprint(value: object) -> Hashable:
    """A key that is equal for values that compile alike. It tells 1 from 1.0, and 0.0 from -0.0."""
    kind: type = type(value)
    if isinstance(value, Value):
        return kind, value
    if kind in ATOMS:
        return _encode(value)
    if isinstance(value, tuple) and len(value) <= _LARGE and not hasattr(value, "__dict__"):
        kinds = (*map(type, value),)
        if _EXACT.issuperset(kinds):  # most `lw.Const` records are of this sort
            return kind, kinds, (*value,)
    return _Walk().of(value)
