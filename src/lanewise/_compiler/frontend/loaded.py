"""Telling whether a text is the one from which Python made a function.

Python keeps a function's bytecode but not its text, and the file may have been saved again since.
So the text is compiled once more, and must give that bytecode. Where bytecode cannot settle it,
the file must also be known not to have changed.
"""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import os
import struct
import sys
import time
import warnings
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import chain
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import NamedTuple

from lanewise._compiler.frontend.fingerprints import fingerprint
from lanewise._core.lazy import IMPORTED_AT

# These instructions name what the text does, in every Python and whoever rewrites the function.
_TELLING = ("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP", "RETURN_CONST")


class Text(NamedTuple):
    """The lines of a file or a notebook cell."""

    lines: list[str]
    is_as_loaded: bool  # whether anything but bytecode says that Python loaded these lines


# By file: what stands for one run of its module, and the lines that the module was loaded from.
_remembered: dict[str, tuple[object, list[str]]] = {}


def texts(function: FunctionType) -> list[Text]:
    """What `function` may have been made from, the likeliest first."""
    code, scope = function.__code__, function.__globals__
    path = code.co_filename
    linecache.checkcache(path)
    lines = linecache.getlines(path, scope)
    if not lines:
        with suppress(OSError):
            lines = inspect.findsource(function)[0]  # the interactive prompt, since 3.13
    present = Text(lines, bool(lines) and _is_as_loaded(path, scope))
    run = path == scope.get("__file__") and (scope.get("__spec__") or scope.get("__loader__"))
    earlier_run, earlier = _remembered.get(path, (None, []))
    if run and run is earlier_run:
        # If two texts both seem to have been loaded, only bytecode can tell them apart.
        is_sure = earlier == lines or not present.is_as_loaded
        return [Text(earlier, is_sure), Text(lines, False)]
    if run and present.is_as_loaded:
        _remembered[path] = run, lines
    return [present] if lines else []


def _is_as_loaded(path: str, scope: dict[str, object]) -> bool:
    if linecache.cache.get(path, ())[1:2] in ((), (None,)):
        return True  # the lines have no file's time, so they are a notebook's cell or the like
    try:
        status = os.stat(path)
    except OSError:
        return False
    if not IMPORTED_AT < status.st_ctime <= time.time():
        return True
    # It was saved after `lanewise` was imported. Python may or may not have read it since.
    stamps = [*_stamps(path, scope)]
    if (int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF) in stamps:
        return True
    is_main = scope.get("__name__") == "__main__"
    is_script = is_main and isinstance(scope.get("__loader__"), SourceFileLoader)
    if is_script or (stamps and not sys.dont_write_bytecode):
        return False
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_globals is scope and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    return frame is not None  # the module is being imported now


def _stamps(path: str, scope: dict[str, object]) -> Iterator[tuple[int, int]]:
    """The time and size of the source that each of the module's `.pyc` files records (PEP 552)."""
    if cached := getattr(scope.get("__spec__"), "cached", None):
        folder, stem = os.path.dirname(cached), os.path.splitext(os.path.basename(path))[0]
        prefix = f"{stem}.{sys.implementation.cache_tag}"  # hooks such as pytest's add to it
        with suppress(OSError, struct.error):
            for name in [name for name in os.listdir(folder) if name.startswith(prefix)]:
                with open(os.path.join(folder, name), "rb") as file:
                    _, has_hash, modified, size = struct.unpack("<4I", file.read(16))
                if not has_hash:
                    yield modified, size


def _is_rewritten(code: CodeType, scope: dict[str, object]) -> bool:
    """Whether `code` came through a hook, such as pytest's, that may have added instructions."""
    loader = scope.get("__loader__")
    home = (loader if isinstance(loader, type) else type(loader)).__module__
    is_hook = loader is not None and "importlib" not in home and home != "zipimport"
    return "@pytest_ar" in code.co_names or (is_hook and code.co_filename == scope.get("__file__"))


def matches(
    code: CodeType, scope: dict[str, object], text: Text, block: str, tree: ast.FunctionDef
) -> bool:
    """Whether `code` was made from `block`, a part of `text` that parses as `tree`."""
    if not text.is_as_loaded and _says_more_than_bytecode(tree):
        return False
    compiled_again = partial(_compiled_again, code, scope, text, block)
    # Places show that an annotation was removed, and some notebooks move them on purpose.
    exactly = partial(_exactly, with_places=not text.is_as_loaded)
    if exactly(code) in map(exactly, compiled_again()):
        return True
    if not text.is_as_loaded:
        return False
    has_columns = any(place[2] is not None for place in code.co_positions())
    held = _roughly(code, has_columns)
    if _is_rewritten(code, scope):  # pytest replaces assertions, so they are left out
        return any(_roughly(again, has_columns) <= held for again in compiled_again(optimize=1))
    # Another release of Python, which compiles a little differently, may have made the `.pyc`.
    cached = getattr(scope.get("__spec__"), "cached", None) or ""
    return os.path.exists(cached) and any(
        _roughly(x, has_columns) == held for x in compiled_again()
    )


def _says_more_than_bytecode(tree: ast.FunctionDef) -> bool:
    """Whether `tree` has what Python drops: annotations of locals, and assertions under `-O`."""
    dropped = (ast.AnnAssign, ast.Assert) if sys.flags.optimize else ast.AnnAssign
    return any(isinstance(node, dropped) for node in ast.walk(tree))


def _compiled_again(
    code: CodeType, scope: dict[str, object], text: Text, block: str, optimize: int = -1
) -> Iterator[CodeType]:
    """The function as compiled in each setting that it may have had, the quickest first."""
    indent = block[: len(block) - len(block.lstrip())]
    if indent:
        own = "pass" if code.co_name in code.co_freevars else f"global {code.co_name}"
        block = f"def outer({', '.join(code.co_freevars)}):\n{indent}{own}\n{block}"
    first = 3 if indent else 1
    # Calls on imported names compile differently, except in a notebook, which compiles piecemeal.
    modules = [
        name for name, x in [*scope.items()] if type(x) is ModuleType and name.isidentifier()
    ]
    imports = "".join(f"\nimport {name}" for name in modules if name in block)
    flags = code.co_flags & __future__.annotations.compiler_flag
    settings = (block + imports, first), (block, first), ("".join(text.lines), code.co_firstlineno)
    for source, line in settings:
        with suppress(SyntaxError, ValueError):
            with warnings.catch_warnings(action="ignore"):  # Python has given them already
                module = compile(source, code.co_filename, "exec", flags, True, optimize)
            for inner in _nested(module):
                if (inner.co_name, inner.co_firstlineno) == (code.co_name, line):
                    yield inner


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _exactly(code: CodeType, with_places: bool) -> list[object]:
    """The instructions of `code` and their operands. Places are counted from its first line."""
    constants = [
        _exactly(x, with_places) if isinstance(x, CodeType) else _constant(x)
        for x in code.co_consts
    ]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return [code.co_code, with_places and code.co_linetable, constants, names, counts]


def _constant(x: object) -> Hashable:
    return frozenset(map(fingerprint, x)) if isinstance(x, frozenset) else fingerprint(x)


def _roughly(code: CodeType, with_columns: bool) -> set[Hashable]:
    """The names, constants and operators in `code`, each with its place."""
    found: set[Hashable] = set()
    for step in chain(*map(dis.get_instructions, _nested(code))):
        place, is_telling = step.positions, step.opname.startswith(_TELLING)
        if place and place.lineno and is_telling and not isinstance(step.argval, CodeType | None):
            column = place.col_offset if with_columns else None
            found.add((place.lineno - code.co_firstlineno, column, _constant(step.argval)))
    return found
