"""Reading globals, closure variables, attributes and defaults from the host."""

from __future__ import annotations

import builtins
from functools import partial
from types import CellType, ModuleType
from typing import Any

from lanewise._errors import CompileError
from lanewise._frontend import advice, static
from lanewise._frontend.captures import MISSING, adopt
from lanewise._frontend.context import current
from lanewise._frontend.functions import Func

_STABLE_MODULES = ("lanewise", "math", "numpy")


def _read_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def read_name(func: Func[..., Any], name: str) -> Any:
    """The global, closure variable or built-in that `name` means inside `func`."""
    function, source = func.function, func.source
    code, scope = function.__code__, function.__globals__
    if name in source.assigned:
        raise CompileError(f"`{name}` is unset here", "assign it before this line")
    owner: object = scope
    read = partial(scope.get, name, MISSING)
    if function.__closure__ and name in code.co_freevars:
        owner = cell = function.__closure__[code.co_freevars.index(name)]
        read = partial(_read_cell, cell)
    value = read() if source.in_library else current().captures.watch(owner, name, read)
    if value is MISSING and owner is scope:
        value = getattr(builtins, name, MISSING)
    if value is MISSING:
        raise CompileError(f"`{name}` is not defined", "define or import it before the launch")
    return adopt(value)


def read_attribute(func: Func[..., Any], owner: Any, name: str) -> Any:
    """An attribute of a compile-time value, as `func` reads it."""
    read = partial(getattr, owner, name, MISSING)
    stable = isinstance(owner, ModuleType) and owner.__name__.split(".")[0] in _STABLE_MODULES
    if stable or func.source.in_library or static.is_immutable(owner):
        value = read()
    else:
        value = current().captures.watch(owner, name, read)
    if value is MISSING:
        raise advice.no_attribute(owner, name)
    return adopt(value)


def read_default(func: Func[..., Any], name: str) -> Any:
    """The default value of the parameter `name` of `func`."""
    return adopt(func.signature.parameters[name].default)
