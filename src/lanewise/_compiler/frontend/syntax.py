"""What a statement does to variables, as far as its text shows.

Unrolling asks about one statement again and again, so the answers are kept on its node.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection
from typing import TypeVar

from lanewise._compiler.frontend import source

Node = TypeVar("Node", bound=ast.AST)
R = TypeVar("R")


def _remembered(question: Callable[[Node], R]) -> Callable[[Node], R]:
    key = f"_lanewise_{question.__name__}"

    @functools.wraps(question)
    def ask(node: Node) -> R:
        answers = vars(node)
        if key not in answers:
            answers[key] = question(node)
        answer: R = answers[key]
        return answer

    return ask


assigned_names = _remembered(source.assigned_names)


def _contains(node: ast.AST, *kinds: type[ast.AST]) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


@_remembered
def may_return(node: ast.stmt) -> bool:
    return _contains(node, ast.Return)


@_remembered
def has_jump(node: ast.stmt) -> bool:
    return _contains(node, ast.Break, ast.Continue, ast.Return)


@_remembered
def mentioned_names(node: ast.stmt) -> Collection[str]:
    """The names that a statement reads or assigns."""
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _read_names(node: ast.AST) -> set[str]:
    found = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.AugAssign) and isinstance(inner.target, ast.Name):
            found.add(inner.target.id)
        elif isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load):
            found.add(inner.id)
    return found


@_remembered
def updated_names(node: ast.Assign | ast.AugAssign) -> Collection[str]:
    """The variables that a statement both reads and assigns."""
    read = _read_names(node)
    return [name for name in assigned_names(node) if name in read]


@_remembered
def renewed_names(loop: ast.For) -> Collection[str]:
    """The variables that every iteration assigns before it could read them, or leave."""
    renewed, read = set(assigned_names(loop.target)), set()
    for statement in loop.body:
        read |= _read_names(statement)
        if _contains(statement, ast.Break, ast.Continue):
            break
        if isinstance(statement, ast.Assign):
            renewed.update(name for name in assigned_names(statement) if name not in read)
    return renewed
