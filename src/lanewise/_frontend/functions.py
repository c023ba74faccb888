"""The two kinds of function that a kernel can call: inlined ones and intrinsics."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

from lanewise._errors import CompileError
from lanewise._frontend import context
from lanewise._frontend.annotations import Annotation, interpret
from lanewise._frontend.source import Source

P = ParamSpec("P")
R = TypeVar("R")


def _kernel_only(name: str) -> CompileError:
    return CompileError(
        f"`{name}` runs only inside a kernel", "call it from a `@lw.kernel` or a `@lw.func`"
    )


class Func(Generic[P, R]):
    """A function in the kernel language."""

    def __init__(self, function: Callable[P, R], scope: Mapping[str, Any]) -> None:
        """`scope` holds the local names around the definition, which annotations may mention."""
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise CompileError(f"{function!r} is not a Python function", "define it with `def`")
        functools.update_wrapper(self, function)
        self.function: FunctionType = function
        self.name = function.__name__
        self.source = Source(function)
        self.annotations = {} if self.source.in_library else self._read_annotations(scope)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    def _read_annotations(self, scope: Mapping[str, Any]) -> dict[str, Annotation]:
        found = {}
        for name, annotation in self.function.__annotations__.items():
            try:
                for _ in range(2):  # a quoted annotation is quoted twice under `__future__`
                    if isinstance(annotation, str):
                        annotation = eval(annotation, self.function.__globals__, dict(scope))
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                raise CompileError(
                    f"the annotation of `{name}` in `{self.name}` cannot be evaluated: {error}",
                    "import the names that it uses, or remove it",
                ) from None
            found[name] = interpret(annotation)
        return found

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        raise _kernel_only(self.name)

    def __repr__(self) -> str:
        return f"<lanewise.func {self.function.__qualname__}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__


def func(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from kernels. It is inlined, so it can take arrays and functions."""
    return Func(function, sys._getframe(1).f_locals)


class Intrinsic(Generic[P, R]):
    """Plain Python that runs during compilation, on front-end values, and may emit IR."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = function.__name__

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.active() is None:
            raise _kernel_only(self.name)
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<lanewise function {self.name}>"


def intrinsic(function: Callable[P, R]) -> Callable[P, R]:
    return Intrinsic(function)


class _HostAndKernel(Intrinsic[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)


def host_and_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """An intrinsic that ordinary Python may call too."""
    return _HostAndKernel(function)
