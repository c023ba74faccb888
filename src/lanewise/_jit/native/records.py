"""What Python hands to the native launcher."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise._dtypes import DType
from lanewise._runtime.frameworks.interface import ForeignArray, Sign
from lanewise._runtime.views import View

MAX_PARAMETERS = 64
MAX_CHAINED_PLANS = 32  # for one key, each for other lengths of short axes


Reader = bytes | Callable[[ForeignArray], View]  # the bytes are a packed `TensorLayout`


class Role(enum.IntEnum):
    """What a parameter's annotation asks for."""

    ANY = 0
    CONST = 1
    TYPED = 2  # an array, an integer type or f64
    SINGLE = 3  # a float is rounded to f32
    NARROW = 4  # a float of 16 bits or fewer, which is left to the plain path


class Form(NamedTuple):
    """How to read the parts of a tuple or a record."""

    getter: Callable[[Any], tuple[object, ...]]
    roles: bytes  # as in `Native`
    role_words: int  # 3, or 0 if one role serves for any number of parts


class LaunchPlan(NamedTuple):
    """How to repeat a launch, and when that is right. Arrays are known by their positions."""

    premises: bytes  # a packed table of them
    directs: dict[int, bytes]  # a packed `DirectLaunch` for each set of broken premises
    unchanged: Callable[[], bool]  # whether the host values that the kernel read are as they were
    # The launch goes ahead if every sign holds and no flag is set. A flag is an array's position
    # and an attribute of its owner, such as (2, "requires_grad").
    signs: tuple[Sign, ...]
    flags: tuple[tuple[int, str], ...]
    # Otherwise this slower test decides, given the stream and the arrays' owners.
    review: Callable[[int, list[ForeignArray]], bool]
    # For each autograd, its function that marks arrays as written, and the arrays to give it.
    marks: tuple[tuple[Callable[[list[ForeignArray]], None], tuple[int, ...]], ...]
    launchers: object  # which keep the code loaded
    lengths: bytes  # packed: a count, and then each slot with the length that it must hold
    other: LaunchPlan | None  # the plan to try if one does not


class Native(NamedTuple):
    """The launcher's functions, and all that they read for one kernel."""

    subscript: Callable[..., Callable[..., None] | None]
    launch: Callable[..., None]
    attempt: Callable[..., object]
    resume: Callable[..., None]  # the plain path, for `launch` to call
    plans: dict[object, LaunchPlan]  # by key
    complete: int  # as in `Signature`
    roles: bytes  # three words for each parameter: its `Role`, and its lowest and highest int
    readers: dict[type, Reader]
    own_class: type  # of the arrays that have a `Device`, under the next name
    device_attribute: str
    forms: dict[type, Form | None]  # None is for an enum, whose members are constants
    # For each class of NumPy's scalars, two words: a mask of the value's bits, and one of its sign.
    scalars: dict[type, bytes]
    fingerprint: Callable[[object], object]  # for a `lw.Const`
    itemsizes: dict[DType, int]
    misses: tuple[type[Exception], ...]  # errors in reading, which the plain path is to explain
    # The launcher stands aside unless `hooks[supervisor]` is None, so that a checker sees launches.
    hooks: dict[str, object]
    supervisor: str
