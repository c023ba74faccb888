"""Finding and parsing a function's source."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import tokenize
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import FunctionType

from lanewise._compiler.frontend import loaded
from lanewise._compiler.frontend.loaded import Text
from lanewise._core.errors import CompileError, Span
from lanewise._core.lazy import lazy

# The modules that make up the language. Errors skip their frames, and their globals never change.
LIBRARY = tuple(
    f"lanewise.{name}"
    for name in (
        "_builtins",
        "_language",
        "_numpy",
        "_tensors",
        "atomic",
        "block",
        "math",
        "random",
        "subgroup",
    )
)


def assigned_names(node: ast.AST) -> Collection[str]:
    """The variables that `node` assigns, in order. An inner scope has its own."""
    found: dict[str, None] = {}
    top, pending = node, [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id] = None
        elif isinstance(node, ast.FunctionDef) and node is not top:
            found[node.name] = None
        elif not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            pending += ast.iter_child_nodes(node)
    return found


class Source:
    """The text that Python made a function from, parsed on first use."""

    def __init__(self, function: FunctionType) -> None:
        self._code = code = function.__code__
        self._places: dict[ast.AST, tuple[object, ...]] = {}
        self.in_library = str(function.__module__).startswith(LIBRARY)
        self._globals = function.__globals__
        if self.in_library:
            self._texts = [Text(linecache.getlines(code.co_filename, self._globals), True)]
        else:
            self._texts = loaded.texts(function)
        if not self._texts:
            raise self._missing()
        self._lines = self._texts[0].lines

    @lazy
    def tree(self) -> ast.FunctionDef:
        for text in self._texts:
            for block, node in self._definitions(text.lines):
                if self.in_library or loaded.matches(self._code, self._globals, text, block, node):
                    self._lines = text.lines
                    return node
        if all(text.is_as_loaded for text in self._texts) and not any(
            self._definitions(self._lines)
        ):
            raise self._missing()
        raise CompileError(
            f"{self._code.co_filename} has changed since Python loaded `{self._code.co_name}`, so "
            "its source is lost",
            "reload the module, or start the program again",
        )

    def _definitions(self, lines: list[str]) -> Iterator[tuple[str, ast.FunctionDef]]:
        """The function's text and its tree, by each way of finding where it ends."""
        lines = lines[self._code.co_firstlineno - 1 :]
        # The tokenizer is slow, and needed only if a string or a bracket hides the end.
        for find_block in (self._indented_block, inspect.getblock):
            with suppress(SyntaxError, IndexError, ValueError, tokenize.TokenError):
                block = "".join(find_block(lines))
                node = self._parse(block)
                if isinstance(node, ast.FunctionDef) and node.name == self._code.co_name:
                    yield block, node

    def _indented_block(self, lines: list[str]) -> list[str]:
        """The lines before the first one, past all the code, that is not indented under `def`."""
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
        """Where `node` is, when the function is inlined at `caller`."""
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
