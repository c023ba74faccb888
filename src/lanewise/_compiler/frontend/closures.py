"""Functions that are values: a `lambda`, a nested `def`, and a method with its owner.

A closure reads the variables around it as they are when it is called, and not when it is defined.
So it stays *open*, holding none of them, while it is in a variable of the function that made it.
It is *closed* over their present values whenever it leaves: to be called, passed on or returned.
Nothing can assign to them until it is back, since there is no `nonlocal`.

One that is made inside another *inherits* variables from functions further out. It outlives the
call that made it, and each of those functions opens and closes it over its own variables in turn.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar, cast

from lanewise._compiler.frontend import syntax
from lanewise._compiler.frontend.annotations import Annotation
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, parts, rebuilt
from lanewise._compiler.frontend.functions import Func
from lanewise._compiler.frontend.values import Composite, KernelValue, Names, Unusable, Values
from lanewise._core.errors import CompileError

T = TypeVar("T")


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


class Home(NamedTuple):
    """Where a variable lives, as `Closure.frame` and `Closure.scope` say it."""

    frame: object
    scope: object


@dataclass(frozen=True, eq=False)
class Closure(Composite):
    """A function that is defined inside a kernel or a `@lw.func`."""

    definition: ast.FunctionDef
    outer: Func  # whose source and globals it shares
    frame: object  # the call that made it
    scope: object  # that frame, or else the comprehension whose variables it reads
    defaults: Names
    annotations: Mapping[str, Annotation]
    inherited: Mapping[str, Home]  # from calls further out that have not returned
    captured: Names | None = None  # None while it is open
    is_ajar: bool = False  # it lacks some of the inherited variables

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
        same_home = (is_settled or self.scope is other.scope) and self.inherited == other.inherited
        return self.definition is other.definition and mine == theirs and same_home

    def is_twin(self, other: KernelValue) -> bool:
        """Whether one call made both from one definition, so that they read the same variables."""
        is_alike = isinstance(other, Closure) and other.definition is self.definition
        return is_alike and cast(Closure, other).scope is self.scope

    def homes(self) -> dict[str, Home]:
        """Where each variable that it may read lives, unless that can no longer change."""
        own = syntax.free_names(self.definition) if self.frame else ()
        return {**dict.fromkeys(own, Home(self.frame, self.scope)), **self.inherited}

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
            names[name] = self if is_open(value) and self.is_twin(value) else value
        return names


def is_open(x: KernelValue) -> bool:
    return isinstance(x, Closure) and (x.captured is None or x.is_ajar)


def _map_closures(change: Callable[[Closure], KernelValue], x: KernelValue) -> KernelValue:
    items = parts(x)
    if items and not USUAL_LEAVES.issuperset(map(type, items)):
        x = rebuilt(x, [_map_closures(change, item) for item in items])
    return change(x) if isinstance(x, Closure) else x


def closed(x: KernelValue, frame: object, scopes: dict[object, Names], final: bool) -> KernelValue:
    """`x`, with each closure of `frame` closed over the variables of its scope.

    If `final`, the frame is returning, so nothing will open them again.
    """
    inside: list[Closure] = []  # a function may read its own name

    def close(closure: Closure) -> KernelValue:
        if closure.frame is frame:
            wanted = dict.fromkeys(syntax.free_names(closure.definition), closure.scope)
        else:
            wanted = _inherited_from(closure, frame)
            if not wanted or closure.captured is None:
                return closure
        if any(map(closure.is_twin, inside)):
            return replace(closure, captured=None)
        if not scopes.keys() >= {*wanted.values()}:
            raise CompileError(
                f"{closure.describe()} reads the variable of a comprehension that has ended, so "
                "it would see only its last value",
                "give it the variable as a default, as in `lambda x, k=k: ...`",
            )
        inside.append(closure)
        captured = _without(closure.captured or {}, wanted) | {
            name: _map_closures(close, scopes[scope][name])
            for name, scope in wanted.items()
            if name in scopes[scope]
        }
        inside.pop()
        closure = replace(closure, captured=captured, is_ajar=False)
        if final and closure.frame is frame:
            return replace(closure, frame=None)
        return replace(closure, inherited=_without(closure.inherited, wanted)) if final else closure

    return _map_closures(close, x)


def opened(x: KernelValue, frame: object) -> KernelValue:
    """`x`, which has come back to `frame`, with none of that frame's variables in its closures."""

    def reopen(closure: Closure) -> KernelValue:
        if closure.frame is frame:
            return replace(closure, captured=None)
        if closure.captured is None or not (names := _inherited_from(closure, frame)):
            return closure
        return replace(closure, captured=_without(closure.captured, names), is_ajar=True)

    return _map_closures(reopen, x)


def renewed_names(loop: ast.For, names: Names) -> Collection[str]:
    """As `syntax.renewed_names`, without those that a closure in `names` might read first."""
    renewed = {*syntax.renewed_names(loop)}

    def note(closure: Closure) -> Closure:
        renewed.difference_update(syntax.free_names(closure.definition))
        return closure

    if any(name in names for name in renewed):
        _map_closures(note, tuple(names.values()))
    return renewed | {*syntax.assigned_names(loop.target)}


def _inherited_from(closure: Closure, frame: object) -> dict[str, object]:
    """The scope of each variable that `closure` inherits from `frame`."""
    return {name: home.scope for name, home in closure.inherited.items() if home.frame is frame}


def _without(table: Mapping[str, T], names: Container[str]) -> dict[str, T]:
    return {name: value for name, value in table.items() if name not in names}
