"""Panels as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.text import Text

from lanewise.viz._scene import INK, Panel

_GAP = 4


def lines(panels: Sequence[Panel], caption: str, width: int, coloured: bool) -> Iterator[Text]:
    """As many panels side by side as fit in `width` columns."""
    blocks = [_block(panel, width, coloured) for panel in panels]
    pitch = max(len(line) for block in blocks for line in block) + _GAP
    across = max((width + _GAP) // pitch, 1)
    for start in range(0, len(blocks), across):
        if start:
            yield Text()
        for parts in zip_longest(*blocks[start : start + across], fillvalue=Text()):
            line = Text()
            for number, part in enumerate(parts):
                line.pad_right(number * pitch - len(line) if part else 0)
                line.append_text(part)
            yield line
    if caption:
        yield Text(caption, "dim")


def _block(panel: Panel, width: int, coloured: bool) -> list[Text]:
    """The lines of one panel, with its title."""
    room = width - panel.label_length - 1
    pitch = panel.text_length + 1
    fits_only_without_gaps = pitch * panel.columns > room >= (pitch - 1) * panel.columns
    if coloured and fits_only_without_gaps:
        pitch -= 1  # colour alone can part the cells
    fitting = max(room // pitch, 1)
    # A panel that is too wide continues below, cut at a power of two.
    step = panel.columns if fitting >= panel.columns else 1 << (fitting.bit_length() - 1)
    block = [Text(panel.title, "bold")]
    for start in range(0, panel.columns, step):
        block += [Text()] * bool(start)
        block += _strip(panel, slice(start, start + step), pitch, coloured)
    return block


def _strip(panel: Panel, columns: slice, pitch: int, coloured: bool) -> Iterator[Text]:
    """The lines that show some columns of a panel, at `pitch` characters to a cell."""
    margin, has_marks = panel.label_length + coloured, panel.has_marks
    tight = pitch == panel.text_length
    for row in panel.all_rows:
        if row.keeps and row.sources is not None:
            partners = "".join(str(source).rjust(pitch) for source in row.sources[columns])
            yield Text(("with" + " " * coloured).rjust(margin) + partners, "dim")
        line = Text.assemble(((row.label + " " * coloured).rjust(margin), "dim"))
        for number, cell in enumerate(row.cells[columns]):
            # Where numbers would touch, every other one is left out or shaded.
            parted = tight and number % 2 == 1
            if row is panel.heading:
                line.append(("" if parted else cell.text).rjust(pitch), "dim")
            elif coloured and cell.colour is None:
                line.append(".".rjust(pitch), "dim")
            elif coloured and has_marks and not cell.marked:
                line.append(("■" if tight else cell.text).rjust(pitch), f"dim {cell.colour}")
            elif coloured and cell.colour is not None:
                background = _darker(cell.colour) if parted else cell.colour
                line.append(cell.text.rjust(pitch), f"{INK} on {background}")
            else:
                line.append(("*" * cell.marked + (cell.text or ".")).rjust(pitch))
        yield line


def _darker(colour: str) -> str:
    return "#" + bytes(channel * 4 // 5 for channel in bytes.fromhex(colour[1:])).hex()
