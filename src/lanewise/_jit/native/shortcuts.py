"""Building the native launcher, and telling it which launches it may repeat."""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise import _targets
from lanewise._critical import python_stages
from lanewise._dtypes import DType
from lanewise._errors import DeviceError
from lanewise._frontend.annotations import Annotation, ConstSpec
from lanewise._frontend.captures import Captures
from lanewise._jit import cache as disk
from lanewise._jit.arguments import Arguments, Parameters
from lanewise._jit.tables import BoundedTable
from lanewise._runtime import dlpack, linker, views
from lanewise._runtime.base import Launcher

# Building takes as long as some thousands of plain launches, and loading from the disk cache some
# hundreds. So a short script does neither.
LAUNCHES_BEFORE_BUILDING = 256

# What reading an unsuitable argument raises. The plain path then says what is wrong with it.
MISSES = (views.Unsupported, BufferError, OverflowError, RuntimeError, TypeError, ValueError)

_launches = itertools.count(1)
_readers: dict[type, tuple[Callable[[Any], object], int | None]] = {}
_METH_FASTCALL = 0x80


class Shortcuts:
    """One kernel's launches that the plain path has accepted."""

    def __init__(self, parameters: Parameters) -> None:
        self.launch: Callable[..., Any] | None = None
        """Once it is built, `launcher.launch` from its `device` argument on."""
        self._annotations = [annotation for _, annotation in parameters.annotations]
        self._plans: dict[object, object] = BoundedTable()

    def learn(
        self, key: object, arguments: Arguments, launcher: Launcher, captures: Captures
    ) -> None:
        """Record a launch that has succeeded, and for which `launch` gave `key`."""
        if self.launch is None and next(_launches) < LAUNCHES_BEFORE_BUILDING:
            return
        direct = getattr(launcher, "direct", None)
        if direct is None or any(x.gpu is None or x.borrowed for x in arguments.views):
            return
        if self.launch is None:
            self.launch = _bind(self._plans, self._annotations)
        for annotation, value in zip(self._annotations, arguments.values, strict=True):
            if isinstance(annotation, ConstSpec):
                if not _is_told_apart(value):
                    return
            elif type(value) not in _readers and (read := views.reader(value)):
                _readers[type(value)] = _tensor_reader(type(value)) or (read, None)
        if key is not None:
            words = struct.pack(f"{len(direct)}Q", *direct)
            self._plans[key] = words, captures.unchanged, launcher  # which keeps the code loaded


def _is_told_apart(constant: object) -> bool:
    """Whether the key distinguishes this constant from all others that compile differently."""
    if isinstance(constant, tuple):
        return all(map(_is_told_apart, constant))
    return type(constant) is float or not isinstance(constant, float | np.generic | list | dict)


def _tensor_reader(kind: type) -> tuple[Callable[[Any], object], int] | None:
    """PyTorch describes a tensor to C, but not whether it is lazily negated. Subclasses may lie."""
    torch = sys.modules.get("torch")
    if torch is None or kind not in (torch.Tensor, torch.nn.Parameter):
        return None
    table = dlpack.exchange_table(kind)
    return (torch.Tensor.is_neg, table) if table else None


def _role(annotation: Annotation) -> tuple[int, int, int]:
    from lanewise._jit.native.launcher import Role

    if isinstance(annotation, ConstSpec):
        return Role.CONST, 0, 0
    dtype = annotation if isinstance(annotation, DType) else dtypes.i64
    if dtype.is_float:  # no int is in this range, so converting one is left to the plain path
        return {64: Role.PLAIN, 32: Role.SINGLE, 16: Role.HALF}[dtype.bits], 1, 0
    return Role.PLAIN, dtype.min, min(dtype.max, dtypes.i64.max)


def _bind(plans: object, annotations: Sequence[Annotation]) -> Callable[..., Any] | None:
    from lanewise._jit.native.launcher import MAX_PARAMETERS

    with python_stages:
        function = _build()
    if function is None or len(annotations) > MAX_PARAMETERS:
        return None
    roles = b"".join(struct.pack("3q", *_role(annotation)) for annotation in annotations)
    return partial(function, _readers, plans, roles, "itemsize")


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _build() -> Callable[..., Any] | None:
    """`launcher.launch` as a built-in function, or None where this Python cannot have it."""
    import sysconfig

    from lanewise._codegen import toolchain
    from lanewise._jit.native import launcher, translation

    # It relies on the GIL, and on 64-bit CPython's objects.
    if sys.implementation.name != "cpython" or sys.maxsize < 1 << 32:
        return None
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    text, imports = translation.translate(launcher)
    tools = toolchain.for_target(_targets.CPU)
    binary = disk.fetch(f"{tools}\n{text}", lambda: tools.binary(text))
    try:
        symbols = {x: ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, x)) for x in imports}
        library = linker.link(binary, "launch", symbols)
    except (DeviceError, ValueError):  # a system that forbids new code, or a missing symbol
        return None
    definition = _MethodDefinition(b"launch", library["launch"], _METH_FASTCALL, None)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    create = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    # As the function's `self`, the definition and the code last as long as it does.
    function: Callable[..., Any] = create(ctypes.byref(definition), (definition, library), None)
    return function
