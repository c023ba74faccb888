"""Errors for names that people bring from NumPy and other kernel languages."""

from __future__ import annotations

import math
from importlib import import_module
from types import ModuleType

from lanewise._errors import CompileError
from lanewise._frontend.values import describe

_OUR_NAMES = {
    "lane_id": "subgroup.invocation_id()",
    "laneid": "subgroup.invocation_id()",
    "size": "subgroup.group_size()",
    "warp_size": "subgroup.group_size()",
    "warpsize": "subgroup.group_size()",
    "syncthreads": "block.sync()",
    "syncwarp": "subgroup.sync()",
    "sum": "subgroup.reduce(x)` or `block.reduce(x)",
    "cdiv": "-(-n // size)",
}
_FOR_NUMPY = {
    "absolute": "abs(x)",
    "clip": "min(max(x, low), high)",
    "empty": "lw.local(shape, dtype)",
    "finfo": "x.dtype.max",
    "iinfo": "x.dtype.max",
    "maximum": "max(x, y)",
    "minimum": "min(x, y)",
    "power": "x ** y",
    "where": "x if condition else y",
    "zeros": "lw.local(shape, dtype)",
}


def no_attribute(owner: object, name: str) -> CompileError:
    import difflib  # slow to import, and only errors need it

    label = getattr(owner, "__name__", describe(owner))
    public = [n for n in dir(owner) if not n.startswith("_")]
    guesses = difflib.get_close_matches(name, public, n=1)
    if isinstance(owner, ModuleType) and label.split(".")[0] in ("lanewise", "math"):
        guesses = _elsewhere(name) or guesses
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


def foreign_function(callee: object) -> CompileError:
    name = getattr(callee, "__name__", describe(callee))
    homes = (getattr(x, "__module__", None) or "" for x in (callee, type(callee)))
    if not any(home.split(".")[0] == "numpy" for home in homes):
        return CompileError(
            f"`{name}` is not a function that a kernel can call",
            "decorate it with `@lw.func`, or call it outside the kernel and pass the result in",
        )
    in_math = getattr(math, name.replace("arc", "a"), None)
    ours = f"math.{in_math.__name__}" if callable(in_math) else _FOR_NUMPY.get(name)
    return CompileError(
        f"NumPy's `{name}` cannot be called in a kernel",
        f"write `{ours}`" if ours else "call it outside the kernel and pass the result in",
    )
