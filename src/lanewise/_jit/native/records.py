"""What Python hands to the native launcher."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise._dtypes import DType

MAX_PARAMETERS = 64

# A function, and the address of a DLPack exchange table or None. With a table, the function says
# whether the table would misdescribe an array. Without one, it gives the array's `View`.
Reader = tuple[Callable[[Any], object], int | None]


class Role(enum.IntEnum):
    """What a parameter's annotation asks for."""

    ANY = 0
    CONST = 1
    TYPED = 2  # an array, an integer type or f64
    SINGLE = 3  # a float is rounded to f32
    HALF = 4  # left to the plain path


class Native(NamedTuple):
    """The launcher's functions, and all that they read for one kernel."""

    subscript: Callable[..., Callable[..., None] | None]
    launch: Callable[..., None]
    attempt: Callable[..., object]
    resume: Callable[..., None]  # the plain path, for `launch` to call
    plans: dict[object, object]  # by key
    complete: int  # as in `Parameters`
    roles: bytes  # three words for each parameter: its `Role`, and its lowest and highest int
    readers: dict[type, Reader]
    scalars: dict[type, bytes]  # NumPy's. Two words: a mask of the value's bits, and of its sign
    itemsizes: dict[DType, int]
    misses: tuple[type[Exception], ...]  # errors in reading, which the plain path is to explain
    hooks: dict[str, object]  # a namespace, in which
    supervisor: str  # this name must be None
