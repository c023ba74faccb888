"""Errors for names that people bring from NumPy and other kernel languages."""

from __future__ import annotations

import math
from importlib import import_module
from types import ModuleType

from lanewise._compiler.frontend.captures import reveal
from lanewise._compiler.frontend.known import describe
from lanewise._core import missing as _missing
from lanewise._core.errors import CompileError

_OUR_NAMES = {
    "lane_id": "subgroup.invocation_id()",
    "laneid": "subgroup.invocation_id()",
    "size": "subgroup.group_size()",
    "warp_size": "subgroup.group_size()",
    "warpsize": "subgroup.group_size()",
    "syncthreads": "block.sync()",
    "syncwarp": "subgroup.sync()",
    "sum": "subgroup.reduce(x)` or `block.reduce(x)",
    "cdiv": "lw.cdiv",
}
_FOR_NUMPY = {
    "finfo": "x.dtype.max",
    "iinfo": "x.dtype.max",
    "einsum": "a @ b` or `(a * b).sum(axis)",
}
_MISSING_PACKAGES = {
    "ctypes": _missing.FOREIGN_CODE,
    "_cffi_backend": _missing.FOREIGN_CODE,
    "numpy.random": _missing.RANDOM,
    "random": _missing.RANDOM,
    "_random": _missing.RANDOM,
    "secrets": _missing.RANDOM,
}


def lacking(what: str, missing: _missing.Missing) -> CompileError:
    return CompileError(f"{what} is not available: {missing.cause}", missing.instead)


def undefined(name: str) -> CompileError:
    """The name may be the user's own, so the usual fix comes first."""
    fix = "define or import it before the launch"
    if missing := _missing.find(name):
        fix += f". It is none of ours, as {missing.cause}: {missing.instead}"
    elif name != "size" and (ours := _OUR_NAMES.get(name.strip("_").lower())):
        fix += f", or write `{ours}`"
    return CompileError(f"`{name}` is not defined", fix)


def not_indexable(container: object) -> CompileError:
    if _is_kernel(reveal(container)):
        return lacking(f"launching {describe(container)}", _missing.LAUNCHES)
    return CompileError(
        f"{describe(container)} cannot be indexed", "index an array, a tuple or a dict"
    )


def _is_kernel(value: object) -> bool:
    """By name, since kernels are defined in a later layer."""
    kind = type(value)
    return kind.__module__.startswith("lanewise") and kind.__name__.endswith("Kernel")


def no_array_attribute(name: str) -> CompileError:
    cause = f"an array has no attribute `{name}` in a kernel"
    if missing := _missing.find(name):
        return CompileError(f"{cause}: {missing.cause}", missing.instead)
    return CompileError(cause, "docs/arrays.md lists those that it has")


def no_attribute(owner: object, name: str) -> CompileError:
    import difflib  # slow to import, and only errors need it

    label = getattr(owner, "__name__", describe(owner))
    public = [n for n in dir(owner) if not n.startswith("_")]
    guesses = difflib.get_close_matches(name, public, n=1)
    if isinstance(owner, ModuleType) and label.split(".")[0] in ("lanewise", "math"):
        if missing := _missing.find(name, label):
            return lacking(f"`{label}.{name}`", missing)
        successor = _missing.RENAMED.get(f"{label}.{name}")
        guesses = [successor] if successor else _elsewhere(name) or guesses
    return CompileError(
        f"{label} has no attribute `{name}`",
        f"did you mean `{guesses[0]}`?" if guesses else "check the spelling",
    )


def _elsewhere(name: str) -> list[str]:
    if name in _OUR_NAMES:
        return [_OUR_NAMES[name]]
    spellings = {
        f"lw.{module}.{member}": (member, f"{module}_{member}")
        for module in ("math", "subgroup", "block", "atomic")
        for member in import_module(f"lanewise.{module}").__all__
    }
    return [ours for ours, theirs in spellings.items() if name in theirs]


def _missing_callee(callee: object, name: str, homes: list[str]) -> _missing.Missing | None:
    for package, missing in _MISSING_PACKAGES.items():
        if any(f"{home}.".startswith(f"{package}.") for home in homes):
            return missing
    packages = {home.split(".")[0] for home in homes}
    if packages & {"numpy", "ml_dtypes", "torch"}:
        return None if name in _FOR_NUMPY else _missing.find(name)
    if "lanewise" in packages:
        return _missing.LAUNCHES if _is_kernel(callee) else None
    return _missing.CLASSES if isinstance(callee, type) and homes[0] != "builtins" else None


def foreign_function(callee: object) -> CompileError:
    name = getattr(callee, "__name__", describe(callee))
    callee = reveal(callee)
    owners = callee, type(callee), type(getattr(callee, "__self__", None))
    homes = [getattr(owner, "__module__", None) or "" for owner in owners]
    if missing := _missing_callee(callee, name, homes):
        return CompileError(
            f"`{name}` is not a function that a kernel can call: {missing.cause}", missing.instead
        )
    if homes[0].split(".")[0] == "lanewise":
        return CompileError(
            f"`{name}` runs on the host, so it is not a function that a kernel can call",
            "call it outside the kernel and pass the result in; inside, `lw.local` and "
            "`lw.shared` make arrays, and `lw.block` and `lw.subgroup` have the collectives",
        )
    if not any(home.split(".")[0] == "numpy" for home in homes):
        return CompileError(
            f"`{name}` is not a function that a kernel can call",
            "decorate it with `@lw.func`, or call it outside the kernel and pass the result in",
        )
    in_math = getattr(math, name.replace("arc", "a"), None)
    ours = f"math.{in_math.__name__}" if callable(in_math) else _FOR_NUMPY.get(name)
    return CompileError(
        f"NumPy's `{name}` cannot be called in a kernel",
        f"write `{ours}`"
        if ours
        else "write it with the functions that docs/arrays.md lists; or, if its arguments are "
        "known beforehand, call it outside the kernel and pass the result in",
    )
