"""Telling which launches share a choice."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from lanewise._core.errors import LaunchError
from lanewise._core.targets import VECTOR_BYTES
from lanewise._jit.arguments import DIVISOR, Arguments, ScalarKind
from lanewise._runtime import Device, frameworks


def size_buckets(arguments: Arguments) -> Hashable:
    sizes = [size for view in arguments.views for size in view.shape]
    for kind, value in zip(arguments.kinds, arguments.values, strict=True):
        if type(kind) is ScalarKind and kind.dtype is not None and kind.dtype.is_integer:
            sizes.append(int(value))
    return tuple(map(int.bit_length, sizes))


def _plain(key: Any) -> Hashable:
    if isinstance(key, tuple | list):
        return tuple(map(_plain, key))
    if isinstance(key, np.generic):
        key = key.item()
    if not isinstance(key, int | float | str | None):
        raise LaunchError(
            f"`key` must give numbers, strings, None or tuples of them, not a {type(key).__name__}"
        )
    return key


def as_text(key: Any) -> str:
    """The user's key, as text that is the same in every process and tells 1 from 1.0."""
    return repr(_plain(key))


def glance(value: Any) -> tuple[Any, ...]:
    """Facts that settle an argument's kind, buckets and device, and are far quicker to get."""
    kind = type(value)
    if kind is int:
        return value.bit_length(), value < 0, value % DIVISOR == 0
    framework = frameworks.of(value)
    if framework and framework.glance:
        address, layout = framework.glance(value)
        return address % VECTOR_BYTES, layout
    if framework is None:
        return kind, value if isinstance(value, int | np.integer) else None
    view, device = framework.view(value), getattr(value, "device", None)
    place = device if isinstance(device, Device) else view.gpu
    return view.dtype, view.shape, view.strides, view.address % VECTOR_BYTES, place
