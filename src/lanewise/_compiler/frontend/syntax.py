"""What a statement does to variables, as far as its text shows.

Unrolling asks about one statement again and again, so the answers are kept on its node.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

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
def mentioned_names(node: ast.AST) -> Collection[str]:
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
def rebound_names(node: ast.stmt) -> Collection[str]:
    """The variables that a statement assigns, other than by `+=` and its like."""
    in_place = {id(x.target) for x in ast.walk(node) if isinstance(x, ast.AugAssign)}
    targets = (x for x in ast.walk(node) if isinstance(x, ast.Name) and id(x) not in in_place)
    rebound = {x.id for x in targets if isinstance(x.ctx, ast.Store)}
    return [name for name in assigned_names(node) if name in rebound]


@_remembered
def modified_names(node: ast.stmt) -> Collection[str]:
    """The variables at the root of a target such as the `a` of `a[i] = x` or of `a += x`."""
    found = set()
    for inner in ast.walk(node):
        is_element = isinstance(inner, ast.Subscript) and isinstance(inner.ctx, ast.Store)
        if is_element or isinstance(inner, ast.AugAssign):
            root = inner.target if isinstance(inner, ast.AugAssign) else inner
            while isinstance(root, ast.Subscript | ast.Attribute):
                root = root.value
            if isinstance(root, ast.Name):
                found.add(root.id)
    return found


@_remembered
def free_names(node: ast.FunctionDef) -> Collection[str]:
    """The names that a nested function, or one inside it, may take from the scope around it."""
    own = {*assigned_names(node), *(x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg))}
    return sorted({name for line in node.body for name in _read_names(line)} - own)


@_remembered
def has_fixed_length(node: ast.Slice) -> bool:
    """Whether a slice is `x:x + n`, with an `x` that calls nothing and so need not be repeated."""
    lower, upper = node.lower, node.upper
    if lower is None or not isinstance(upper, ast.BinOp) or not isinstance(upper.op, ast.Add):
        return False
    return ast.dump(upper.left) == ast.dump(lower) and not _contains(lower, ast.Call)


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


@_remembered
def as_definition(node: ast.Lambda) -> ast.FunctionDef:
    """The `def` that a `lambda` stands for."""
    fields: dict[str, Any] = {"name": "<lambda>", "args": node.args, "decorator_list": []}
    body = ast.copy_location(ast.Return(node.body), node.body)
    return ast.copy_location(ast.FunctionDef(body=[body], **fields), node)


@_remembered
def signature_of(node: ast.FunctionDef) -> inspect.Signature:
    """The parameters of a nested function. Each default is its node."""
    args, parameter = node.args, inspect.Parameter
    kinds = [parameter.POSITIONAL_ONLY] * len(args.posonlyargs) + [
        parameter.POSITIONAL_OR_KEYWORD
    ] * len(args.args)
    defaults = [None] * (len(kinds) - len(args.defaults)) + [*args.defaults]
    rows: list[tuple[ast.arg, Any, ast.expr | None]] = [
        *zip(args.posonlyargs + args.args, kinds, defaults, strict=True)
    ]
    rows += [(args.vararg, parameter.VAR_POSITIONAL, None)] if args.vararg else []
    rows += [
        (x, parameter.KEYWORD_ONLY, default)
        for x, default in zip(args.kwonlyargs, args.kw_defaults, strict=True)
    ]
    return inspect.Signature(
        [parameter(x.arg, kind, default=default or parameter.empty) for x, kind, default in rows]
    )


def negative_literal(node: ast.expr | None) -> int | None:
    """The value of a node such as `-1`."""
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    number = getattr(node.operand, "value", None) if isinstance(node, ast.UnaryOp) else None
    return -number if is_negation and type(number) is int and number else None


@_remembered
def own_names(comprehension: ast.expr) -> set[str]:
    """The variables of a comprehension."""
    clauses = getattr(comprehension, "generators", ())
    return {name for clause in clauses for name in assigned_names(clause.target)}
