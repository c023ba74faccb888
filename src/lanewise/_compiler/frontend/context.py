"""The state of one compilation, which intrinsics reach through `current()`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

from lanewise._compiler.frontend.captures import Captures, recording
from lanewise._compiler.frontend.growth import Growth
from lanewise._compiler.ir import Builder, Op
from lanewise._core.targets import Dim3, Target

# Gives what stands in for one of Python's own functions and operators on run-time values.
Substitute = Callable[[Callable[..., Any]], Callable[..., Any] | None]


class Context:
    def __init__(self, target: Target, block: Dim3, substitute: Substitute) -> None:
        self.target = target
        self.block = block
        self.substitute = substitute
        self.builder = Builder()
        self.captures = Captures()
        self.growth = Growth()
        self.widened: list[Op] = []  # as in `Function`
        self.loop_depth = 0  # run-time loops around what is being lowered

    @property
    def in_library(self) -> bool:
        """Whether what is being lowered is part of the language, and not the user's code."""
        span = self.builder.span
        return span is not None and span.in_library

    def run(self, lower: Callable[[], object]) -> None:
        """Call `lower` with this as the current compilation."""
        variables = copy_context()  # so that there is nothing to undo, however it ends
        variables.run(_active.set, self)
        variables.run(recording.set, self.captures)
        variables.run(lower)


_active: ContextVar[Context | None] = ContextVar("lanewise_compilation", default=None)


def active() -> Context | None:
    return _active.get()


def current() -> Context:
    compilation = _active.get()
    assert compilation is not None
    return compilation
