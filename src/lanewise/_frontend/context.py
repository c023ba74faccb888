"""The state of one compilation, which intrinsics reach through `current()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from lanewise._frontend.captures import Captures
from lanewise._ir import Builder
from lanewise._targets import Dim3, Target


@dataclass
class Context:
    target: Target
    block: Dim3
    # What stands in for Python's own functions and operators on run-time values.
    substitute: Callable[[Callable[..., Any]], Callable[..., Any] | None]
    builder: Builder = field(default_factory=Builder)
    captures: Captures = field(default_factory=Captures)
    statements: int = 0  # lowered so far, to catch runaway unrolling

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_active: ContextVar[Context | None] = ContextVar("lanewise_compilation", default=None)


def active() -> Context | None:
    return _active.get()


def current() -> Context:
    compilation = _active.get()
    assert compilation is not None
    return compilation
