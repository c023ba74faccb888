"""Pictures of XOR as a permutation: of a sequence, and of the lanes in a reduction."""

from __future__ import annotations

import reprlib
from numbers import Integral
from string import ascii_lowercase

from lanewise._core.errors import LayoutError
from lanewise.viz._picture import Picture
from lanewise.viz._scene import Cell, Panel, Row, colour, heading

MAX_LENGTH = 64


def xor_sequence(*masks: int, length: int = 16) -> Picture:
    """What each mask does to 0, 1, ... `length - 1`. By default, the masks with one bit."""
    bits = _log2(length, "length")
    if len(masks) > MAX_LENGTH:
        raise LayoutError(f"a picture holds at most {MAX_LENGTH} masks")
    cells = [Cell(str(i), colour(i, length)) for i in range(length)]
    panels: list[Panel] = []
    for mask in masks or [1 << bit for bit in range(bits)]:
        if not (isinstance(mask, Integral) and 0 <= mask < length):
            raise LayoutError(f"a mask is from 0 to {length - 1}, not {reprlib.repr(mask)}")
        sources = [i ^ mask for i in range(length)]
        after = Row("i ^ mask", [cells[source] for source in sources], sources)
        panels.append(Panel(f"Mask {mask} (0b{mask:0{bits}b})", [Row("i", cells), after]))
    return Picture(panels)


def butterfly(lanes: int = 8) -> Picture:
    """The stages of an all-reduce, in which each lane adds the value of lane `lane ^ mask`."""
    stages = _log2(lanes, "lanes")
    names = ascii_lowercase if lanes <= len(ascii_lowercase) else range(lanes)

    def held(lane: int, count: int) -> Cell:
        first = lane // count * count
        rest = f"{'+' if count == 2 else '..'}{names[first + count - 1]}"
        text = f"{names[first]}{rest if count > 1 else ''}"
        return Cell(text, colour(first + (count - 1) / 2, lanes))

    rows = [Row("start", [held(lane, 1) for lane in range(lanes)])]
    for mask in (1 << stage for stage in range(stages)):
        cells = [held(lane, 2 * mask) for lane in range(lanes)]
        rows.append(Row(f"mask {mask}", cells, [lane ^ mask for lane in range(lanes)], keeps=True))
    return Picture(
        [Panel(f"Butterfly over {lanes} lanes", rows, heading("lane", range(lanes)))],
        "Each lane adds the value of lane ^ mask. A cell names the inputs in its sum.",
    )


def _log2(count: int, what: str) -> int:
    if not (isinstance(count, Integral) and 2 <= count <= MAX_LENGTH and not count & (count - 1)):
        raise LayoutError(
            f"{what} must be a power of two from 2 to {MAX_LENGTH}, not {reprlib.repr(count)}"
        )
    return int(count).bit_length() - 1
