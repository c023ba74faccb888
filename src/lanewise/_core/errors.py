"""The exceptions, and the source locations that compile errors point at."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """A part of one source line, with the chain of inlined calls that led to it."""

    file: str
    function: str
    line: int
    text: str
    start: int  # UTF-8 byte columns, as `ast` counts them
    end: int
    in_library: bool
    caller: Span | None

    def user_frames(self) -> list[Span]:
        """The frames in the user's code, outermost first."""
        frames = []
        span: Span | None = self
        while span is not None:
            frames.append(span)
            span = span.caller
        return [frame for frame in reversed(frames) if not frame.in_library] or frames[-1:]

    def user_frame(self) -> Span:
        """The innermost frame in the user's code."""
        return self.user_frames()[-1]

    def render(self) -> str:
        """A traceback through the user's code, with carets under each frame."""
        return "\n".join(frame._render_frame() for frame in self.user_frames())

    def _render_frame(self) -> str:
        line = self.text.rstrip().encode()
        before = line[: self.start].decode(errors="replace").lstrip()
        marked = line[self.start : self.end].decode(errors="replace")
        return (
            f'  File "{self.file}", line {self.line}, in {self.function}\n'
            f"    {self.text.strip()}\n"
            f"    {' ' * len(before)}{'^' * max(len(marked), 1)}"
        )


class Error(Exception):
    """The base of every error that Lanewise raises."""

    __module__ = "lanewise"


class CompileError(Error):
    """A kernel breaks a rule of the language. The message shows the line, the cause and the fix."""

    __module__ = "lanewise"

    def __init__(
        self,
        cause: str,
        fix: str | None = None,
        span: Span | None = None,
        notes: Iterable[tuple[str, Span]] = (),
    ) -> None:
        super().__init__(cause)
        self._cause = cause
        self._fix = fix
        self._span = span
        self._notes = tuple(notes)

    def _locate(self, span: Span | None) -> None:
        """Point at `span`, unless a more precise place is already known."""
        self._span = self._span or span

    def __str__(self) -> str:
        parts = [self._cause]
        if self._span is not None:
            parts.append(self._span.render())
        for note, span in self._notes:
            parts += [note, span.render()]
        if self._fix is not None:
            parts.append(f"Fix: {self._fix}")
        return "\n".join(parts)


class LaunchError(Error):
    """A launch's grid, block or arguments are not valid."""

    __module__ = "lanewise"


class DeviceError(Error):
    """A device is missing, or its driver reported a failure."""

    __module__ = "lanewise"


class LayoutError(Error):
    """A layout, swizzle or bank problem is malformed, or an operation on it has no answer."""

    __module__ = "lanewise"
