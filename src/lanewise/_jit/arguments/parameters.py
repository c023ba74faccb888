"""A kernel's parameters: which value of a call each one gets, and of which kind that value is."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from lanewise._compiler.frontend import Func
from lanewise._compiler.frontend.annotations import Annotation
from lanewise._core.errors import LaunchError
from lanewise._jit.arguments.arrays import ARRAY
from lanewise._jit.arguments.constants import CONSTANT
from lanewise._jit.arguments.interface import ArgumentKind
from lanewise._jit.arguments.numbers import NUMBER
from lanewise._jit.arguments.records import COMPLEX, RECORD

# The first kind that takes a value has it. `ARRAY` takes everything, so it stays last.
KINDS: list[ArgumentKind[Any]] = [CONSTANT, COMPLEX, NUMBER, RECORD, ARRAY]


def kind_of(cls: type, annotation: Annotation) -> ArgumentKind[Any]:
    return next(kind for kind in KINDS if kind.takes(cls, annotation))


class KindsByClass(dict[type, ArgumentKind[Any]]):
    """The kind of each class of value that one parameter has been given."""

    def __init__(self, annotation: Annotation) -> None:
        self._annotation = annotation

    def __missing__(self, cls: type) -> ArgumentKind[Any]:
        kind = self[cls] = kind_of(cls, self._annotation)
        return kind


class Signature:
    """A kernel's parameters, prepared so that a call is matched to them quickly."""

    def __init__(self, func: Func, left_out: Collection[str] = ()) -> None:
        """Parameters that are `left_out` are not the caller's to give, as a tuner's are not."""
        kept = [p for p in func.signature.parameters.values() if p.name not in left_out]
        self.kernel = func.name
        self.declared: inspect.Signature = func.signature.replace(parameters=kept)
        self.names = [parameter.name for parameter in kept]
        self.annotations: list[Annotation] = [func.annotations.get(name) for name in self.names]
        kinds = map(KindsByClass, self.annotations)
        self.parameters = [*zip(self.names, self.annotations, kinds, strict=True)]
        # So many arguments, all given by position, need no binding.
        named_only = any(parameter.kind == parameter.KEYWORD_ONLY for parameter in kept)
        self.complete = -1 if named_only else len(kept)
        self._defaults = [parameter.default for parameter in kept]
        self._orders: dict[tuple[object, ...], list[int]] = {}  # by the form of the call

    def bind(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> tuple[object, ...]:
        """A value for each parameter, in order."""
        if not kwargs and len(args) == self.complete:
            return args
        form = len(args), *kwargs
        if form not in self._orders:
            self._orders[form] = self._order(len(args), kwargs)
        offered = *args, *kwargs.values(), *self._defaults
        return tuple([offered[position] for position in self._orders[form]])

    def _order(self, count: int, keywords: Collection[str]) -> list[int]:
        """Where each parameter's value is, among the arguments and then the defaults."""
        named = {name: position for position, name in enumerate(keywords, count)}
        try:
            given = self.declared.bind(*range(count), **named).arguments
        except TypeError as error:
            call = f"{self.kernel}({', '.join(self.names)})"
            raise LaunchError(f"`{call}` cannot be launched so: {error}") from None
        first_default = count + len(named)
        return [given.get(name, default) for default, name in enumerate(self.names, first_default)]
