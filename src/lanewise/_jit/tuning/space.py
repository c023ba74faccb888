"""What `lw.autotune` was given, checked: the configurations, the grid and the key."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence

from lanewise._compiler.frontend import Func
from lanewise._compiler.frontend.annotations import ConstSpec
from lanewise._core.errors import LaunchError
from lanewise._core.rounding import cdiv
from lanewise._core.targets import Dim3
from lanewise._jit.arguments import Signature
from lanewise._jit.geometry import dim3

Values = tuple[object, ...]

_NAMED = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


class Space:
    """The configurations of one tuned kernel.

    A launch's `values` are the caller's arguments, followed by one configuration's settings.
    """

    def __init__(
        self,
        func: Func,
        configurations: Sequence[Mapping[str, object]],
        grid: object,
        key: Callable[..., Hashable] | None,
    ) -> None:
        self._declared = declared = func.signature.parameters
        self.names = list(dict.fromkeys(["block", *(x for c in configurations for x in c)]))
        self.settings = [_settings(func, self.names, each) for each in configurations]
        given = [name for name in declared if name not in self.names]
        everything = [*given, *self.names]
        self.has_grid = grid is not None
        self._grid = _by_name(grid if callable(grid) else lambda: grid, "grid", everything)
        self.key = None if key is None else _by_name(key, "key", given)
        for_grid = _parameters_of(grid, "grid") if callable(grid) else ()
        for name in self.names:
            if not isinstance(func.annotations.get(name), ConstSpec) and (
                name in declared or name not in ("block", *for_grid)
            ):
                raise LaunchError(
                    f"a configuration sets `{name}`, which is not a `lw.Const` parameter of "
                    f"`{func.name}`, nor a name that only `grid` takes"
                )
        self._places = [everything.index(name) for name in declared]
        self._keywords = [name for name, p in declared.items() if p.kind == p.KEYWORD_ONLY]
        self.signature = Signature(func, left_out=self.names)

    def grid(self, values: Values, threads: Dim3 | None) -> object:
        """The grid that `lw.autotune` was given, or else one that has so many threads."""
        if threads is None:
            return self._grid(values)
        return tuple(map(cdiv, threads, dim3(values[-len(self.names)], "block", 1)))

    def kernel_values(self, values: Values) -> Values:
        """A value for each of the plain kernel's parameters, in order."""
        return tuple(map(values.__getitem__, self._places))

    def kernel_arguments(self, values: Values) -> tuple[Values, dict[str, object]]:
        """The same values as those of `kernel_values`, as a call must give them."""
        args = self.kernel_values(values)
        if not self._keywords:
            return args, {}
        split = -len(self._keywords)
        return args[:split], dict(zip(self._keywords, args[split:], strict=True))

    def describe(self, index: int) -> str:
        pairs = zip(self.names, self.settings[index], strict=True)
        return ", ".join(f"{name}={value!r}" for name, value in pairs)

    def for_grid_alone(self, index: int) -> list[object]:
        """The settings of a configuration that the kernel itself does not take."""
        pairs = zip(self.names, self.settings[index], strict=True)
        return [value for name, value in pairs if name not in self._declared]


def _settings(func: Func, names: list[str], configuration: Mapping[str, object]) -> Values:
    parameters = func.signature.parameters.items()
    complete = {name: p.default for name, p in parameters if p.default is not p.empty}
    complete |= configuration
    for name in names:
        if name not in complete:
            raise LaunchError(f"the configuration {configuration!r} does not set `{name}`")
    dim3(complete["block"], "block", 1)
    return tuple(complete[name] for name in names)


def _parameters_of(function: Callable[..., object], what: str) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise LaunchError(f"`{what}` must be a Python function, not {function!r}") from None


def _by_name(
    function: Callable[..., object], what: str, known: list[str]
) -> Callable[[Values], object]:
    """`function`, made to pick the arguments that it names out of values that are called `known`.

    With `known` as a, n, block, `lambda n, block: ...` is given the second value and the third.
    """
    places = []
    for name, parameter in _parameters_of(function, what).items():
        if name in known and parameter.kind in _NAMED:
            places.append((name, known.index(name)))
        elif parameter.default is parameter.empty:
            raise LaunchError(
                f"`{what}` takes `{parameter}`, but can only take, by name: {', '.join(known)}"
            )
    return lambda values: function(**{name: values[place] for name, place in places})
