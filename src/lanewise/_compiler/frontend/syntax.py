"""What a statement does to variables, as far as its text shows.

Unrolling asks about one statement again and again, so the answers are kept on its node.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from lanewise._compiler.frontend import source

F = TypeVar("F", bound=Callable[..., Any])


def _remembered(function: F) -> F:
    @functools.wraps(function)
    def ask(node: ast.AST, *args: Any) -> Any:
        answers = vars(node).setdefault("_answers", {})
        if (function, *args) not in answers:
            answers[function, *args] = function(node, *args)
        return answers[function, *args]

    return ask  # type: ignore[return-value]


assigned_names = _remembered(source.assigned_names)


@_remembered
def contains(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


def _read_names(node: ast.AST) -> set[str]:
    updates = (inner.target for inner in ast.walk(node) if isinstance(inner, ast.AugAssign))
    loads = (x for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load))
    return {x.id for x in (*updates, *loads) if isinstance(x, ast.Name)}


@_remembered
def updated_names(node: ast.Assign | ast.AugAssign) -> Collection[str]:
    """The variables that a statement both reads and assigns."""
    return [name for name in assigned_names(node) if name in _read_names(node)]


@_remembered
def renewed_names(loop: ast.For) -> Collection[str]:
    """The variables that every iteration assigns before it could read them, or leave."""
    renewed, read = set(assigned_names(loop.target)), set()
    for statement in loop.body:
        read |= _read_names(statement)
        if contains(statement, ast.Break, ast.Continue):
            break
        if isinstance(statement, ast.Assign):
            renewed.update(name for name in assigned_names(statement) if name not in read)
    return renewed
