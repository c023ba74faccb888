"""Binding values to variables, array elements and patterns such as `a, *rest`."""

from __future__ import annotations

import ast
from collections.abc import Callable

from lanewise._compiler.frontend import arrays, counters, literals, syntax
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, parts
from lanewise._compiler.frontend.known import is_static
from lanewise._compiler.frontend.values import Composite, KernelValue, Names, Range, Values
from lanewise._compiler.ir import Array
from lanewise._core.errors import CompileError

Evaluate = Callable[[ast.expr, Names], KernelValue]


def bind(target: ast.expr, value: KernelValue, names: Names, evaluate: Evaluate) -> None:
    """Lower `target = value`."""
    if isinstance(target, ast.Name):
        if type(value) not in USUAL_LEAVES:
            _name_arrays(value, target.id)
        names[target.id] = value
    elif isinstance(target, (ast.Tuple, ast.List)):
        targets = target.elts
        for inner, item in zip(targets, _unpacked(targets, counters.unroll(value)), strict=True):
            bind(inner.value if isinstance(inner, ast.Starred) else inner, item, names, evaluate)
    else:
        store(*element(target, names, evaluate), value)


def _name_arrays(value: KernelValue, name: str) -> None:
    """Give each new array in `value` the name by which messages know it."""
    if isinstance(value, Array):
        value.name = value.name or name
    elif isinstance(value, Range) and not is_static(value):
        raise CompileError("a run-time range cannot be stored", "write it in the `for` statement")
    elif (items := parts(value)) and not USUAL_LEAVES.issuperset(map(type, items)):
        for position, item in enumerate(items):
            _name_arrays(item, f"{name}[{position}]")


def _unpacked(targets: list[ast.expr], items: Values) -> Values:
    """One value for each target. A starred one gets a tuple of those that are left over."""
    for position, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            end = position + len(items) - len(targets) + 1
            items = (*items[:position], items[position:end], *items[end:])
    if len(items) != len(targets):
        raise CompileError(
            f"{len(items)} values cannot be unpacked into {len(targets)} targets",
            "give one target per value",
        )
    return items


def element(
    target: ast.expr, names: Names, evaluate: Evaluate
) -> tuple[Array | Composite, KernelValue]:
    """The container and the index of a target that is no variable."""
    if isinstance(target, ast.Subscript):
        container = evaluate(target.value, names)
        if isinstance(container, Composite):
            return container, evaluate(target.slice, names)
        if not isinstance(container, tuple):
            return arrays.require_array(container), evaluate(target.slice, names)
    raise CompileError(
        "only variables and array elements can be assigned to",
        "tuples and lists do not change in a kernel; use `lw.local` for values that do",
    )


def store(container: Array | Composite, index: KernelValue, value: KernelValue) -> None:
    """Lower `container[index] = value`."""
    if isinstance(container, Array):
        arrays.store(container, index, value)
    else:
        container.store(index, value)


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
    names.update(originals)
    return literals.settled(value)
