"""What Python hands to the native launcher."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise._dtypes import DType
from lanewise._runtime.frameworks.interface import Sign
from lanewise._runtime.views import View

MAX_PARAMETERS = 64


Reader = bytes | Callable[[Any], View]  # the bytes are a packed `TensorLayout`


class Role(enum.IntEnum):
    """What a parameter's annotation asks for."""

    ANY = 0
    CONST = 1
    TYPED = 2  # an array, an integer type or f64
    SINGLE = 3  # a float is rounded to f32
    HALF = 4  # left to the plain path


class Plan(NamedTuple):
    """How to repeat a launch, and when that is right. Arrays are known by their positions."""

    direct: bytes  # a packed `DirectLaunch`
    unchanged: Callable[[], bool]  # whether the globals that the kernel read are
    # If every sign holds, and none of these attributes of the arrays' owners is true, all is well.
    signs: tuple[Sign, ...]
    flags: tuple[tuple[int, str], ...]
    review: Callable[[int, list[Any]], bool]  # if not, this decides, from the stream and the owners
    # For each autograd, its function that marks arrays as written, and the arrays to give it.
    marks: tuple[tuple[Callable[[list[Any]], None], tuple[int, ...]], ...]
    launcher: object  # which keeps the code loaded


class Native(NamedTuple):
    """The launcher's functions, and all that they read for one kernel."""

    subscript: Callable[..., Callable[..., None] | None]
    launch: Callable[..., None]
    attempt: Callable[..., object]
    resume: Callable[..., None]  # the plain path, for `launch` to call
    plans: dict[object, Plan]  # by key
    complete: int  # as in `Signature`
    roles: bytes  # three words for each parameter: its `Role`, and its lowest and highest int
    readers: dict[type, Reader]
    scalars: dict[type, bytes]  # NumPy's. Two words: a mask of the value's bits, and of its sign
    fingerprint: Callable[[object], object]  # for a `lw.Const`
    itemsizes: dict[DType, int]
    misses: tuple[type[Exception], ...]  # errors in reading, which the plain path is to explain
    hooks: dict[str, object]  # a namespace, in which
    supervisor: str  # this name must be None
