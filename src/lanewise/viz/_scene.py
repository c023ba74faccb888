"""What a picture shows, apart from how it is drawn: panels of labelled, coloured cells."""

from __future__ import annotations

import colorsys
from dataclasses import dataclass
from typing import NamedTuple

INK = "#1c2128"


class Cell(NamedTuple):
    text: str
    colour: str | None  # None leaves the cell empty
    marked: bool = False  # if any cell of a panel is marked, the others fade


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[Cell]
    sources: list[int] | None = None  # for each cell, the one in the row above that it takes
    keeps: bool = False  # whether each cell also takes the one straight above


@dataclass(frozen=True)
class Panel:
    title: str
    rows: list[Row]
    heading: Row | None = None

    @property
    def all_rows(self) -> list[Row]:
        return self.rows if self.heading is None else [self.heading, *self.rows]

    @property
    def columns(self) -> int:
        return max(len(row.cells) for row in self.all_rows)

    @property
    def label_length(self) -> int:
        return max(len(row.label) for row in self.all_rows)

    @property
    def text_length(self) -> int:
        return max(2, *(len(cell.text) for row in self.all_rows for cell in row.cells))

    @property
    def has_marks(self) -> bool:
        return any(cell.marked for row in self.rows for cell in row.cells)


def heading(label: str, texts: range) -> Row:
    return Row(label, [Cell(str(text), None) for text in texts])


def colour(position: float, count: int) -> str:
    """One of `count` colours in spectral order, light enough to carry dark text."""
    channels = colorsys.hls_to_rgb(0.86 * position / count, 0.74, 0.78)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
