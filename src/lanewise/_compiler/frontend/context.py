"""The state of one compilation, which intrinsics reach through `current()`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextvars import ContextVar, copy_context

from lanewise._compiler.frontend.captures import Captures
from lanewise._compiler.frontend.foreign import recording
from lanewise._compiler.frontend.growth import Growth
from lanewise._compiler.frontend.precedents import Precedents
from lanewise._compiler.frontend.values import KernelValue
from lanewise._compiler.ir import Builder, Op
from lanewise._core.targets import Dim3, Target

# Gives what stands in for one of Python's own functions and operators on run-time values.
Substitute = Callable[[object], Callable[..., object] | None]


class Context:
    """Everything that the front end keeps while it lowers one kernel."""

    def __init__(self, target: Target, block: Dim3, substitute: Substitute) -> None:
        self.target = target
        self.block = block
        self.substitute = substitute
        self.builder = Builder()
        self.captures = Captures()
        self.growth = Growth()
        self.precedents = Precedents()  # of the loops inside the present one
        self.widened: list[Op] = []  # this becomes `Function.widened`
        # What each mention of a global or of its attribute gave. It gives the same all through.
        self.globals: dict[ast.expr, KernelValue] = {}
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
        variables.run(recording.set, self.captures.ask)
        variables.run(lower)


_active: ContextVar[Context | None] = ContextVar("lanewise_compilation", default=None)


def active() -> Context | None:
    """The compilation that this thread is running, if any."""
    return _active.get()


def current() -> Context:
    """The compilation that this thread is running."""
    compilation = _active.get()
    assert compilation is not None
    return compilation
