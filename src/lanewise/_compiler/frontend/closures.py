"""Functions that are values: a `lambda`, a nested `def`, and a method with its owner.

A closure reads the variables around it as they are when it is called, and not when it is defined.
So it stays *open*, holding none of them, while it is in a variable of the function that made it.
It is *closed* over their present values whenever it leaves: to be called, passed on or returned.
Nothing can assign to them until it is back, since there is no `nonlocal`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from lanewise._compiler.frontend import syntax
from lanewise._compiler.frontend.annotations import Annotation
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, parts, rebuilt
from lanewise._compiler.frontend.functions import Func
from lanewise._compiler.frontend.values import Composite, KernelValue, Names, Unusable, Values
from lanewise._core.errors import CompileError


@dataclass(frozen=True, eq=False)
class Bound(Composite):
    """A method, with the value that is its first argument."""

    function: KernelValue
    owner: KernelValue

    def parts(self) -> Values:
        return (self.owner,)

    def rebuilt(self, parts: Values) -> Self:
        return replace(self, owner=parts[0])

    def matches(self, other: Self) -> bool:
        return self.function is other.function

    def describe(self) -> str:
        return f"the method `{getattr(self.function, '__name__', '')}`"

    def __call__(self) -> None:
        """Only a kernel calls it. With this, messages advise the missing `()`."""


@dataclass(frozen=True, eq=False)
class Closure(Composite):
    """A function that is defined inside a kernel or a `@lw.func`."""

    definition: ast.FunctionDef
    outer: Func  # whose source and globals it shares
    frame: object  # the call that made it
    scope: object  # that frame, or else the comprehension whose variables it reads
    defaults: Names
    annotations: Mapping[str, Annotation]
    captured: Names | None = None  # None while it is open

    def parts(self) -> Values:
        return (*self.defaults.values(), *(self.captured or {}).values())

    def rebuilt(self, parts: Values) -> Self:
        given = iter(parts)
        defaults = {name: next(given) for name in self.defaults}
        captured = self.captured and {name: next(given) for name in self.captured}
        return replace(self, defaults=defaults, captured=captured)

    def matches(self, other: Self) -> bool:
        mine, theirs = (None if x.captured is None else [*x.captured] for x in (self, other))
        # Once a call has returned, nothing tells its closures from another call's.
        is_settled = self.frame is None and other.frame is None
        same_home = is_settled or self.scope is other.scope
        return self.definition is other.definition and mine == theirs and same_home

    def describe(self) -> str:
        name = self.definition.name
        return f"the {'lambda' if name == '<lambda>' else f'function `{name}`'}" + (
            f" on line {self.definition.lineno}"
        )

    def __call__(self) -> None:
        """Only a kernel calls it."""

    def variables(self) -> Names:
        """What its body can read besides its parameters."""
        assert self.captured is not None
        unset = Unusable("is unset here", "assign it before this line", None)
        names: Names = dict.fromkeys(syntax.assigned_names(self.definition), unset)
        for name, value in self.captured.items():
            is_itself = isinstance(value, Closure) and value.definition is self.definition
            names[name] = self if is_itself and is_open(value) else value
        return names


def is_open(x: KernelValue) -> bool:
    return isinstance(x, Closure) and x.captured is None


def _map_closures(change: Callable[[Closure], KernelValue], x: KernelValue) -> KernelValue:
    items = parts(x)
    if items and not USUAL_LEAVES.issuperset(map(type, items)):
        x = rebuilt(x, [_map_closures(change, item) for item in items])
    return change(x) if isinstance(x, Closure) else x


def closed(x: KernelValue, frame: object, scopes: dict[object, Names], final: bool) -> KernelValue:
    """`x`, with each closure of `frame` closed over the variables of its scope.

    If `final`, the frame is returning, so nothing will open them again.
    """
    inside: list[ast.FunctionDef] = []  # a function may read its own name

    def close(closure: Closure) -> KernelValue:
        if closure.frame is not frame:
            return closure
        if closure.definition in inside:
            return replace(closure, captured=None)
        if closure.scope not in scopes:
            raise CompileError(
                f"{closure.describe()} reads the variable of a comprehension that has ended, so "
                "it would see only its last value",
                "give it the variable as a default, as in `lambda x, k=k: ...`",
            )
        names = scopes[closure.scope]
        inside.append(closure.definition)
        read = (name for name in syntax.free_names(closure.definition) if name in names)
        captured = {name: _map_closures(close, names[name]) for name in read}
        inside.pop()
        return replace(closure, captured=captured, frame=None if final else frame)

    return _map_closures(close, x)


def opened(x: KernelValue, frame: object) -> KernelValue:
    """`x`, which has come back to `frame`, with that frame's closures open again."""
    return _map_closures(lambda f: replace(f, captured=None) if f.frame is frame else f, x)
