"""Finding and parsing a function's source."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import tokenize
from collections.abc import Collection
from contextlib import suppress
from types import FunctionType

from lanewise._errors import CompileError, Span
from lanewise._lazy import lazy

# The modules that make up the language. Errors skip their frames, and their globals never change.
_LIBRARY = tuple(
    f"lanewise.{name}" for name in ("_builtins", "_language", "atomic", "block", "math", "subgroup")
)


def assigned_names(node: ast.AST) -> Collection[str]:
    """The variables that `node` assigns, in order. Those of a comprehension are its own."""
    found: dict[str, None] = {}
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id] = None
        elif not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            pending += ast.iter_child_nodes(node)
    return found


class Source:
    """A function's text as it stood when it was defined, parsed on first use."""

    def __init__(self, function: FunctionType) -> None:
        self._code = code = function.__code__
        self._places: dict[ast.AST, tuple[object, ...]] = {}
        self.in_library = str(function.__module__).startswith(_LIBRARY)
        if not self.in_library:
            linecache.checkcache(code.co_filename)
        self._lines = linecache.getlines(code.co_filename, function.__globals__)
        if not self._lines:
            try:
                self._lines = inspect.findsource(code)[0]  # the interactive prompt, since 3.13
            except OSError:
                raise self._missing() from None

    @lazy
    def tree(self) -> ast.FunctionDef:
        lines = self._lines[self._code.co_firstlineno - 1 :]
        # The tokenizer is slow, and needed only if a string or a bracket hides the end.
        for block in (self._indented_block, inspect.getblock):
            with suppress(SyntaxError, IndexError, tokenize.TokenError):
                node = self._parse("".join(block(lines)))
                if isinstance(node, ast.FunctionDef) and node.name == self._code.co_name:
                    return node
        raise self._missing()

    def _indented_block(self, lines: list[str]) -> list[str]:
        """Up to the first line, past all the code, that is indented no more than the `def`."""
        first = self._code.co_firstlineno
        last = max(line or first for _, _, line in self._code.co_lines())
        inside = re.compile(rf"\s*(#|$)|\s{{{len(lines[0]) - len(lines[0].lstrip()) + 1}}}")
        ends = (end for end in range(last - first + 1, len(lines)) if not inside.match(lines[end]))
        return lines[: next(ends, None)]

    def _parse(self, text: str) -> ast.stmt:
        # Wrapping an indented definition, unlike dedenting it, keeps its columns and strings.
        indented = text[:1].isspace()
        before = "\n" * (self._code.co_firstlineno - 1 - indented) + "if 1:\n" * indented
        node = ast.parse(before + text).body[0]
        return node.body[0] if indented and isinstance(node, ast.If) else node

    @lazy
    def assigned(self) -> Collection[str]:
        """The function's local variables."""
        return assigned_names(self.tree)

    def span(self, node: ast.expr | ast.stmt, caller: Span | None) -> Span:
        place = self._places.get(node)
        if place is None:
            code, text = self._code, self._lines[node.lineno - 1]
            end = node.end_col_offset if node.end_lineno == node.lineno else len(text.encode())
            line = code.co_filename, code.co_name, node.lineno, text
            place = self._places[node] = *line, node.col_offset, end, self.in_library
        return tuple.__new__(Span, (*place, caller))

    def _missing(self) -> CompileError:
        return CompileError(
            f"the source of `{self._code.co_name}` cannot be read from {self._code.co_filename}",
            "define it with `def` in a file or a notebook cell; write generated code to a file "
            "and import that, instead of passing it to `exec`",
        )
