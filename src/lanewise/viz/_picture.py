"""`Picture`: one scene, drawn for wherever it is shown."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console, ConsoleOptions
from rich.text import Text

from lanewise._core.errors import LayoutError
from lanewise.viz import _svg, _terminal
from lanewise.viz._scene import Panel

_PLAIN_WIDTH = 140


class Picture:
    """What the functions of `lanewise.viz` return.

    A notebook shows it inline, `show` or Rich prints it in colour, and `str` gives plain text.
    """

    __module__ = "lanewise.viz"

    def __init__(self, panels: Sequence[Panel], caption: str = "") -> None:
        self._panels = tuple(panels)
        self._caption = caption

    def svg(self) -> str:
        """The picture as an SVG document."""
        return _svg.document(self._panels, self._caption)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an SVG file."""
        if Path(path).suffix.lower() != ".svg":
            raise LayoutError(f"pictures are saved as SVG, so {str(path)!r} must end in .svg")
        Path(path).write_text(self.svg(), encoding="utf-8", newline="\n")

    def show(self) -> None:
        """Print to the terminal, in colour if it has any."""
        Console().print(self)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        # Sixteen colours cannot tell the banks apart.
        coloured = console.color_system in ("256", "truecolor") and not console.no_color
        return _terminal.lines(self._panels, self._caption, options.max_width, coloured)

    def __repr__(self) -> str:
        lines = _terminal.lines(self._panels, self._caption, _PLAIN_WIDTH, coloured=False)
        return "\n".join(line.plain for line in lines)
