"""Binding values to variables, array elements and patterns such as `a, *rest`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from lanewise._compiler.frontend import (
    counters,
    indexing,
    literals,
    operators,
    subscripts,
    syntax,
)
from lanewise._compiler.frontend.cells import List
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, parts
from lanewise._compiler.frontend.known import is_static
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import (
    KernelValue,
    Names,
    Range,
    Values,
    is_number,
)
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Array
from lanewise._core.errors import CompileError


class Evaluator(Protocol):
    """The frame in which targets and comprehensions are evaluated."""

    def evaluate(self, node: ast.expr, names: Names) -> KernelValue: ...
    def condition(self, node: ast.expr, names: Names) -> KernelValue: ...
    def iterable(self, node: ast.expr, names: Names) -> KernelValue: ...
    def index(self, node: ast.expr, container: KernelValue, names: Names) -> KernelValue: ...
    def fresh(self, x: KernelValue) -> KernelValue: ...
    def update(self, names: Names) -> None: ...
    def sealing(self, place: str) -> AbstractContextManager[None]: ...
    def inside(self, comprehension: ast.expr, names: Names) -> AbstractContextManager[Names]: ...


def bind(target: ast.expr, value: KernelValue, names: Names, frame: Evaluator) -> None:
    """Lower `target = value`."""
    if isinstance(target, ast.Name):
        if type(value) not in USUAL_LEAVES:
            value = frame.fresh(value)
            _name_arrays(value, target.id)
        names[target.id] = value
    elif isinstance(target, (ast.Tuple, ast.List)):
        targets, items = target.elts, counters.unroll(frame.fresh(value))
        for inner, item in zip(targets, _unpacked(targets, items), strict=True):
            bind(inner.value if isinstance(inner, ast.Starred) else inner, item, names, frame)
    else:
        container, index = element(target, names, frame)
        indexing.store(container, index, frame.fresh(value))
        frame.update(names)


def _name_arrays(value: KernelValue, name: str) -> None:
    """Give each new array in `value` the name by which messages know it."""
    if isinstance(value, View):
        value = value.origin.root
    if isinstance(value, Array):
        value.name = value.name or name
    elif isinstance(value, Range) and not is_static(value):
        raise CompileError("a run-time range cannot be stored", "write it in the `for` statement")
    elif (items := parts(value)) and not USUAL_LEAVES.issuperset(map(type, items)):
        for position, item in enumerate(items):
            _name_arrays(item, f"{name}[{position}]")


def _unpacked(targets: list[ast.expr], items: Values) -> Values:
    """One value for each target. A starred one gets a list of those that are left over."""
    for position, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            end = position + len(items) - len(targets) + 1
            items = (*items[:position], List.of(items[position:end]), *items[end:])
    if len(items) != len(targets):
        raise CompileError(
            f"{len(items)} values cannot be unpacked into {len(targets)} targets",
            "give one target per value",
        )
    return items


def element(target: ast.expr, names: Names, frame: Evaluator) -> tuple[KernelValue, KernelValue]:
    """The container and the index of a target that is no variable."""
    if not isinstance(target, ast.Subscript):
        raise CompileError(
            "an attribute cannot be assigned to in a kernel",
            "for an array, write `a.field[...] = x`; for a number, make a new record with "
            "`_replace` or `dataclasses.replace`",
        )
    outer: Values = ()
    if isinstance(target.value, ast.Subscript):
        container, index = element(target.value, names, frame)
        # A row that a run-time index picks from a small array is a copy, so take `m[i][j]` whole.
        if isinstance(container, Small) and is_number(index) and len(container.shape) > 1:
            outer = (index,)
        else:
            container = operators.subscript(container, index)
    else:
        container = frame.evaluate(target.value, names)
    index = frame.index(target.slice, container, names)
    current().frame.subscripted = (
        target.value.value if outer and isinstance(target.value, ast.Subscript) else target.value
    )
    return frame.fresh(container), (*outer, *subscripts.entries(index)) if outer else index


def updated(
    node: ast.Assign | ast.AugAssign, names: Names, evaluate: Callable[[], KernelValue]
) -> KernelValue:
    """The value of an assignment. A literal that it updates may be the start of a sum."""
    originals = {}
    for name in syntax.updated_names(node):
        if name in names and (start := literals.starting(names[name])) is not names[name]:
            originals[name], names[name] = names[name], start
    if not originals:
        return evaluate()
    value = evaluate()
    names.update(originals)  # each is about to be assigned
    return literals.settled(value)
