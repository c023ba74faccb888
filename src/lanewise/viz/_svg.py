"""Panels as an SVG document that needs no script, style sheet or particular font."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from html import escape

from lanewise.viz._scene import INK, Panel, Row

_MUTED = "#59636e"
_EMPTY = "#f0f2f4"
_MARGIN = 16
_GAP = 28
_WIRE_HEIGHT = 44
_TITLE_SIZE = 14
_CAPTION_SIZE = 12
_ADVANCE = 0.61  # the width of a monospace character, as a share of the font's size
_MAX_WIDTH = 1400


def document(panels: Sequence[Panel], caption: str) -> str:
    drawings = [_Drawing(panel) for panel in panels]
    pitch = max(drawing.width for drawing in drawings) + _GAP
    across = max(min(_MAX_WIDTH // pitch, len(drawings), 2), 1)
    width, y = 2 * _MARGIN + across * pitch - _GAP, _MARGIN
    body = []
    for start in range(0, len(drawings), across):
        shelf = drawings[start : start + across]
        for number, drawing in enumerate(shelf):
            place = f"translate({_MARGIN + number * pitch} {y})"
            body += [f'<g transform="{place}" font-size="{drawing.font}">', *drawing.parts, "</g>"]
        y += max(drawing.height for drawing in shelf) + _GAP
    y -= _GAP
    for line in textwrap.wrap(caption, int((width - 2 * _MARGIN) / _ADVANCE / _CAPTION_SIZE)):
        y += 20
        body.append(_text(_MARGIN, y, line, f'font-size="{_CAPTION_SIZE}" fill="{_MUTED}"'))
    height = y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" style="max-width:100%;height:auto" fill="{INK}" '
            'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">',
            f"<title>{escape('; '.join(panel.title for panel in panels))}</title>",
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            *body,
            "</svg>\n",
        ]
    )


class _Drawing:
    """One panel, with its top left corner at the origin."""

    def __init__(self, panel: Panel) -> None:
        roomy = any(row.sources for row in panel.rows)
        self.font, self.cell_height, padding = (13, 26, 12) if roomy else (10, 17, 6)
        self.cell_width = round(panel.text_length * self.font * _ADVANCE) + padding
        self.left = round(panel.label_length * self.font * _ADVANCE) + 8
        self.has_marks = panel.has_marks
        title_style = f'font-size="{_TITLE_SIZE}" font-weight="bold"'
        self.parts = [_text(0, _TITLE_SIZE, panel.title, title_style)]
        self.height = _TITLE_SIZE + 10
        self.width = max(
            self.left + panel.columns * self.cell_width,
            round(len(panel.title) * _TITLE_SIZE * _ADVANCE),
        )
        self._outlines: list[str] = []
        if panel.heading is not None:
            self._texts(panel.heading, is_heading=True)
        for above, row in zip([None, *panel.rows], panel.rows, strict=False):
            if above is not None and row.sources is not None:
                self._wires(above, row.sources, row.keeps)
            self._boxes(row)
            self._texts(row)
        if self._outlines:
            path = "".join(self._outlines)
            self.parts.append(f'<path d="{path}" fill="none" stroke="{INK}" stroke-width="1.2"/>')

    def _centre(self, column: int) -> float:
        return self.left + (column + 0.5) * self.cell_width - 0.5

    def _boxes(self, row: Row) -> None:
        width, height = self.cell_width - 1, self.cell_height - 1
        for column, cell in enumerate(row.cells):
            box = (
                f"M{self.left + column * self.cell_width} {self.height}h{width}v{height}h-{width}z"
            )
            faded = ' opacity=".45"' if self.has_marks and not cell.marked else ""
            self.parts.append(f'<path d="{box}" fill="{cell.colour or _EMPTY}"{faded}/>')
            if cell.marked:
                self._outlines.append(box)

    def _texts(self, row: Row, is_heading: bool = False) -> None:
        y = round(self.height + self.cell_height / 2 + 0.32 * self.font, 1)
        self.parts.append(_text(self.left - 6, y, row.label, f'text-anchor="end" fill="{_MUTED}"'))
        self.parts.append(
            f'<g text-anchor="middle" fill="{_MUTED if is_heading or self.has_marks else INK}">'
        )
        for column, cell in enumerate(row.cells):
            if cell.text:
                style = f'fill="{INK}" font-weight="bold"' if cell.marked else ""
                self.parts.append(_text(self._centre(column), y, cell.text, style))
        self.parts.append("</g>")
        self.height += self.cell_height

    def _wires(self, above: Row, sources: list[int], keeps: bool) -> None:
        """Draw a line to each cell of the next row from those that it takes in `above`."""
        top, bottom = self.height - 1, self.height + _WIRE_HEIGHT
        straight = [(column, column) for column in range(len(sources)) if keeps]
        for column, source in [*straight, *enumerate(sources)]:
            self.parts.append(
                f'<path d="M{self._centre(source):g} {top}L{self._centre(column):g} {bottom}" '
                f'stroke="{above.cells[source].colour}" stroke-width="2"/>'
            )
        self.height = bottom


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:g}" y="{y:g}"{" " * bool(style)}{style}>{escape(text)}</text>'
