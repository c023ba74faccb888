"""The two kinds of function that a kernel can call: inlined ones and intrinsics."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

from lanewise._compiler.frontend import context
from lanewise._compiler.frontend.annotations import Annotation, interpret
from lanewise._compiler.frontend.source import LIBRARY, Source
from lanewise._compiler.frontend.values import KernelValue, Names
from lanewise._core.errors import CompileError
from lanewise._core.lazy import lazy

P = ParamSpec("P")
R = TypeVar("R")


def by_parameter(
    signature: inspect.Signature, args: Sequence[KernelValue], kwargs: Names, problem: str, fix: str
) -> Names:
    """The arguments of a call, without defaults. In an error, the parameters follow `fix`."""
    try:
        return dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        parameters = signature.parameters.values()
        forms = (x.name + "=..." * (x.kind is x.KEYWORD_ONLY) for x in parameters)
        raise CompileError(f"{problem}: {error}", f"{fix}({', '.join(forms)})") from None


class Func:
    """A function in the kernel language, as the compiler sees it: a kernel, or one to inline."""

    def __init__(self, function: Callable[..., object], scope: Mapping[str, object]) -> None:
        """`scope` holds the local names around the definition, which annotations may mention."""
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise CompileError(f"{function!r} is not a Python function", "define it with `def`")
        self.function: FunctionType = function
        self.name = function.__name__
        self.source = Source(function)
        self.annotations = {} if self.source.in_library else self._read_annotations(scope)

    @lazy
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, follow_wrapped=False)

    def _read_annotations(self, scope: Mapping[str, object]) -> dict[str, Annotation]:
        found, which = {}, "an annotation"
        try:
            # Since Python 3.14, asking for them evaluates them.
            for name, annotation in self.function.__annotations__.items():
                which = f"the annotation of `{name}`"
                for _ in range(2):  # a quoted annotation is quoted twice under `__future__`
                    if isinstance(annotation, str):
                        annotation = eval(annotation, self.function.__globals__, dict(scope))
                found[name] = interpret(annotation)
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise CompileError(
                f"{which} in `{self.name}` cannot be evaluated: {error}",
                "import the names that it uses, or remove it",
            ) from None
        return found


class KernelCallable(Generic[P, R]):
    """What users hold of a function that only kernels call. It has no public attributes."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]
    _is_elementwise = False  # it takes numbers, and is applied to each element of arrays

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function)

    @lazy
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__, follow_wrapped=False)

    @lazy
    def _positional(self) -> tuple[list[str], range]:
        """The parameters that take one positional argument, and how many a call may give them."""
        parameters = self._signature.parameters.values()
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        needed = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_POSITIONAL]
        usable = all(p.name in names for p in needed)
        return names, range(len(needed), len(names) + 1 if usable else 0)

    @lazy
    def _by_value(self) -> frozenset[str]:
        """The library's parameters that take numbers in any form, and so an array's elements."""
        function = self.__wrapped__
        hints = function.__annotations__.items() if function.__module__.startswith(LIBRARY) else ()
        return frozenset(name for name, hint in hints if str(hint).startswith(("Alike", "Numbers")))

    def _check_call(self, args: Sequence[KernelValue], kwargs: Names) -> None:
        """Refuse a call whose arguments do not fit the parameters."""
        if kwargs or len(args) not in self._positional[1]:
            self._bind(args, kwargs)

    def _bind(self, args: Sequence[KernelValue], kwargs: Names) -> Names:
        """The arguments of a call, by parameter, without defaults."""
        names, counts = self._positional
        if not kwargs and len(args) in counts:
            return dict(zip(names, args, strict=False))
        problem, fix = f"`{self.__name__}` cannot be called so", f"call it as {self.__name__}"
        return by_parameter(self._signature, args, kwargs, problem, fix)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        raise CompileError(
            f"`{self.__name__}` runs only inside a kernel",
            "call it from a `@lw.kernel` or a `@lw.func`",
        )


class Inlined(KernelCallable[P, R]):
    """A `@lw.func`, whose body is lowered anew at each call."""

    def __init__(self, function: Callable[P, R], scope: Mapping[str, object]) -> None:
        definition = Func(function, scope)
        super().__init__(function)
        self._func = definition

    @lazy
    def _signature(self) -> inspect.Signature:
        return self._func.signature

    @lazy
    def _is_method(self) -> bool:
        """Whether it was defined in the body of a class."""
        *outer, _ = self.__qualname__.split(".")
        return bool(outer) and outer[-1] != "<locals>"

    def __repr__(self) -> str:
        return f"<lanewise.func {self.__qualname__}>"

    def __reduce__(self) -> str:
        return self.__qualname__


def func(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from kernels. It is inlined, so it can take arrays and functions."""
    return Inlined(function, sys._getframe(1).f_locals)


class Intrinsic(KernelCallable[P, R]):
    """Plain Python that runs during compilation, on front-end values, and may emit IR."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        run = super().__call__ if context.active() is None else self.__wrapped__
        return run(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<lanewise function {self.__name__}>"


def intrinsic(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` an `Intrinsic`."""
    return Intrinsic(function)


def intrinsic_giving(seen_as: type[R]) -> Callable[[Callable[P, object]], Callable[P, R]]:
    """`intrinsic`, for a function whose result kernels know by another type.

    Where the function returns an `ir.Value`, say, mypy should tell the kernel that it has a number.
    """

    def decorate(function: Callable[P, Any]) -> Callable[P, R]:
        return Intrinsic(function)

    return decorate


class _HostAndKernel(Intrinsic[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)


def host_and_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """An intrinsic that ordinary Python may call too."""
    return _HostAndKernel(function)


def take_arrays(*functions: object) -> None:
    """Have these functions of numbers take arrays too, element by element."""
    for function in functions:
        assert isinstance(function, KernelCallable)
        function._is_elementwise = True
