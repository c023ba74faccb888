"""Building the native launcher, and telling it which launches it may repeat."""

from __future__ import annotations

import ctypes
import enum
import itertools
import struct
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend.annotations import Annotation, ConstSpec
from lanewise._compiler.frontend.fingerprints import fingerprint
from lanewise._compiler.frontend.records import fields_of, is_record_class
from lanewise._core.critical import python_stages
from lanewise._core.errors import DeviceError
from lanewise._dtypes import DType
from lanewise._jit import checking, programs
from lanewise._jit.arguments import Arguments, Known, Signature
from lanewise._jit.arguments.arrays import ARRAY
from lanewise._jit.arguments.constants import CONSTANT
from lanewise._jit.arguments.numbers import NUMBER
from lanewise._jit.arguments.records import RECORD, PartsFacts, fields
from lanewise._jit.native.plans import make_plan
from lanewise._jit.native.records import MAX_PARAMETERS, Form, Native, Reader, Role
from lanewise._jit.tables import BoundedTable
from lanewise._jit.variants import Variants
from lanewise._runtime import frameworks, views
from lanewise._runtime.device_array import DeviceArray
from lanewise._runtime.host_code import linker

# Loading the launcher from the disk cache takes about as long as this many plain launches.
LAUNCHES_BEFORE_BUILDING = 1000

# The kinds that `reading` has code for. A launch with an argument of any other kind leaves no plan.
# The key tells the two apart, since it holds each value's class, and the class decides the kind.
_READABLE_KINDS = frozenset({ARRAY, CONSTANT, NUMBER})

_MISSES = (views.Unsupported, BufferError, RuntimeError, TypeError, ValueError)
_VARARGS, _FAST_WITH_KEYWORDS = 0x1, 0x82  # CPython's calling conventions
_FUNCTIONS = {"subscript": _VARARGS, "launch": _FAST_WITH_KEYWORDS, "attempt": _VARARGS}

# The classes of ml-dtypes are left out, since they are slow to import.
_SCALARS = {
    x.numpy.type: struct.pack("2Q", 256**x.itemsize - 1, -x.min if x.kind == "signed" else 0)
    for x in dtypes.ALL
    if x._foreign.in_numpy
}

_launches = itertools.count(1)
_readers: dict[type, Reader] = {}
_forms: dict[type, Form | None] = {}


class Shortcuts:
    """One kernel's launches that the plain path has accepted."""

    def __init__(self, signature: Signature, resume: Callable[..., None]) -> None:
        self.native: Native | None = None
        self._signature, self._resume = signature, resume

    def learn(self, key: object, arguments: Arguments, variants: Variants) -> None:
        """Record a launch that has succeeded, and for which `attempt` gave `key`."""
        if self.native is None and next(_launches) < LAUNCHES_BEFORE_BUILDING:
            return
        if not _are_readable(arguments.values, arguments.known):
            return
        if not variants.are_direct or any(x.gpu is None or x.borrowed for x in arguments.views):
            return
        native = self.native = self.native or self._prepare()
        if native is None:
            return
        for _, value in arguments.arrays:
            if type(value) not in _readers and (framework := frameworks.of(value)):
                _readers[type(value)] = _reader(framework, type(value))
        if key is not None:
            native.plans[key] = make_plan(variants, arguments.views, native.plans.get(key))

    def _prepare(self) -> Native | None:
        with python_stages:
            functions = _build()
        if functions is None or len(self._signature.annotations) > MAX_PARAMETERS:
            return None
        subscript, launch, attempt = functions
        return Native(
            subscript=subscript,
            launch=launch,
            attempt=attempt,
            resume=self._resume,
            plans=BoundedTable(),
            complete=self._signature.complete,
            roles=_roles(self._signature.annotations),
            readers=_readers,
            own_class=DeviceArray,
            device_attribute=sys.intern("_device"),
            forms=_forms,
            scalars=_SCALARS,
            fingerprint=fingerprint,
            itemsizes={dtype: dtype.itemsize for dtype in dtypes.ALL},
            misses=_MISSES,
            hooks=vars(checking),
            supervisor="supervisor",
        )


def _are_readable(values: Iterable[object], known: Iterable[Known]) -> bool:
    """Whether `reading` has code for these arguments. It is told the form of any new record."""
    for value, (kind, facts) in zip(values, known, strict=True):
        cls: type = type(value)
        if isinstance(value, enum.Enum):
            _forms[cls] = None
        if kind is RECORD and isinstance(facts, PartsFacts):
            _forms[cls] = _forms.get(cls) or _form(cls)
            if not _are_readable((part for _, part, _ in fields(value)), facts.parts):
                return False
        elif kind not in _READABLE_KINDS:
            return False
    return True


def _form(cls: type) -> Form:
    if not is_record_class(cls):
        return Form(tuple, _roles([None]), 0)
    annotations = fields_of(cls)
    getter: Callable[[Any], tuple[object, ...]] = tuple
    if not issubclass(cls, tuple) or cls.__iter__ is not tuple.__iter__:

        def getter(record: Any) -> tuple[object, ...]:
            return tuple([getattr(record, name) for name in annotations])

    return Form(getter, _roles(annotations.values()), 3)


def _roles(annotations: Iterable[Annotation]) -> bytes:
    words = [*itertools.chain(*map(_role, annotations))]
    return struct.pack(f"{len(words)}q", *words)


def _reader(framework: frameworks.Framework, cls: type) -> Reader:
    layout = framework.tensor_layout(cls) if framework.tensor_layout else None
    return struct.pack(f"{len(layout)}Q", *layout) if layout else framework.view


def _role(annotation: Annotation) -> tuple[int, int, int]:
    """A parameter's `Role`, and the lowest and the highest int that it takes as it stands."""
    if isinstance(annotation, ConstSpec):
        return Role.CONST, 0, 0
    dtype = annotation if isinstance(annotation, DType) else dtypes.i64
    if dtype.is_float:  # no int is in this range, so converting one is left to the plain path
        return {64: Role.TYPED, 32: Role.SINGLE}.get(dtype.bits, Role.NARROW), 1, 0
    return Role.ANY if annotation is None else Role.TYPED, dtype.min, min(dtype.max, dtypes.i64.max)


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _build() -> list[Callable[..., Any]] | None:
    """The launcher's `_FUNCTIONS` as built-in ones, or None where this Python cannot have them."""
    import sysconfig

    from lanewise._jit.native import launcher, translation

    # It relies on the GIL, and on 64-bit CPython's objects.
    if sys.implementation.name != "cpython" or sys.maxsize < 1 << 32:
        return None
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    text, imports = translation.translate(getattr(launcher, name) for name in _FUNCTIONS)
    binary = programs.host_binary(text)
    try:
        symbols = {x: ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, x)) for x in imports}
        library = linker.link(binary, _FUNCTIONS, symbols)
    except (DeviceError, ValueError):  # a system that forbids new code, or a missing symbol
        return None
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    create, functions = prototype(("PyCFunction_NewEx", ctypes.pythonapi)), []
    for name, convention in _FUNCTIONS.items():
        definition = _MethodDefinition(name.encode(), library[name], convention, None)
        # As the function's `self`, the definition and the code last as long as it does.
        functions.append(create(ctypes.byref(definition), (definition, library), None))
    return functions
