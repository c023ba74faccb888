"""Pictures of shared memory: a tile by bank, and one access pass by pass."""

from __future__ import annotations

import math
import reprlib

import numpy as np

from lanewise import banks
from lanewise._core.bank_models import WORD_BYTES
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise.layout import Layout, Swizzle, SwizzledLayout
from lanewise.viz._picture import Picture
from lanewise.viz._scene import Cell, Panel, Row, colour, heading

_MAX_CELLS = 64  # along each side
_WANTED_COLUMNS = 32


def tile(solution: banks.Solution, access: banks.Access | None = None) -> Picture:
    """The bank of each element of a tile: row-major, and then under `solution`.

    With `access`, the elements that it touches are marked. Leading axes are stacked as rows, a
    flat tile is wrapped, and a large one is cut to its first 64 rows and cells.
    """
    if not isinstance(solution, banks.Solution):
        raise LayoutError(f"tile takes what banks.solve returns, not {reprlib.repr(solution)}")
    if solution.target is None:
        raise LayoutError("this solution has no target, so it has no banks to show")
    priced = solution
    if access is not None:
        priced = banks.solve(
            solution.shape, solution.dtype, [access], solution.target, layout=solution.layout
        )
    grid, plain = _Grid(solution, solution.target, access), Layout.row_major(solution.shape)
    panels = [grid.panel("Row-major", plain, priced.row_major)]
    if solution.layout != plain:
        panels.append(grid.panel(_name(solution), solution.layout, priced.wavefronts))
    return Picture(panels, grid.caption())


def passes(explanation: banks.Explanation) -> Picture:
    """One access as the hardware might serve it: a row for each pass, a column for each bank."""
    if not isinstance(explanation, banks.Explanation):
        raise LayoutError(f"passes takes a banks.Explanation, not {reprlib.repr(explanation)}")
    count = explanation.bank_count
    columns = range(0, count, max(explanation.width // WORD_BYTES, 1))
    rows = []
    for number, phase in enumerate(explanation.phases):
        for depth in range(phase.wavefronts):
            cells = [Cell("", None)] * len(columns)
            for column, bank in enumerate(columns):
                words = phase.banks.get(bank, ())
                if depth < len(words):
                    first, *others = words[depth]
                    cells[column] = Cell(f"{first}{'+' * bool(others)}", colour(bank, count))
            rows.append(Row("" if depth else f"phase {number}", cells))
    served = "a bank serves" if columns.step == 1 else f"{columns.step} banks serve"
    caption = f"A row is one pass, and a cell the lane that {served} in it."
    if any(cell.text.endswith("+") for row in rows for cell in row.cells):
        caption += " With +, other lanes share the word."
    title = f"{_wavefronts(explanation.wavefronts)}, ideal {explanation.ideal}"
    return Picture([Panel(title, rows, heading("bank", columns))], caption)


class _Grid:
    """A tile cut into the cells of a picture. A cell stands for `group` neighbouring elements."""

    def __init__(self, solution: banks.Solution, target: str, access: banks.Access | None) -> None:
        self.shape, self.dtype = solution.shape, solution.dtype
        self.bank_count = banks.explain([], target=target).bank_count
        self.size = math.prod(self.shape)
        bank_row = self.bank_count * WORD_BYTES // self.dtype.itemsize
        self.width = self.shape[-1] if len(self.shape) > 1 else min(self.size, bank_row)

        coords, count = ((), 1) if access is None else (access.coords, access.count)
        if access is not None and access.op.startswith("ldmatrix"):
            count = VECTOR_BYTES // self.dtype.itemsize
        # A cell is a word or a vector, or more in a wide tile, if those elements stay together.
        wanted = max(count, WORD_BYTES // self.dtype.itemsize, self.width / _WANTED_COLUMNS)
        self.group = 1
        while self.group < min(wanted, solution.vector) and self.width % (2 * self.group) == 0:
            self.group *= 2
        self.rows = range(0, self.size, self.width)[:_MAX_CELLS]
        self.columns = range(0, self.width, self.group)[:_MAX_CELLS]
        plain = Layout.row_major(self.shape)
        self.marked = {(plain(at) + k) // self.group for at in coords if at for k in range(count)}

    def panel(self, name: str, layout: Layout | SwizzledLayout, cost: float) -> Panel:
        bank_of = layout.offsets().ravel() * self.dtype.itemsize // WORD_BYTES % self.bank_count
        rows = []
        for start in self.rows:
            elements = [start + column for column in self.columns if start + column < self.size]
            cells = [
                Cell(str(bank), colour(bank, self.bank_count), at // self.group in self.marked)
                for at, bank in zip(elements, bank_of[elements].tolist(), strict=True)
            ]
            outer = ",".join(map(str, np.unravel_index(start, self.shape)[:-1]))
            rows.append(Row(outer or str(start), cells))
        title = f"{name}: {_wavefronts(cost)}" if cost else name
        return Panel(title, rows, heading("", self.columns))

    def caption(self) -> str:
        cell = "an element" if self.group == 1 else f"{self.group} elements"
        bank = "first bank" if self.group * self.dtype.itemsize > WORD_BYTES else "bank"
        text = f"{'×'.join(map(str, self.shape))} {self.dtype}: a cell is {cell}, with its {bank}."
        if self.marked:
            text += " The access touches the marked cells."
        rows, columns = len(self.rows), len(self.columns) * self.group
        if rows * columns < self.size:
            text += f" Only the first {rows} rows and {columns} columns are shown."
        return text


def _name(solution: banks.Solution) -> str:
    if solution.swizzle is None:
        return str(solution.layout)
    name = repr(solution.swizzle) if isinstance(solution.swizzle, Swizzle) else "XOR map"
    return f"{name}, padded" if solution.padding_bytes else name


def _wavefronts(count: float) -> str:
    return f"{count:.10g} wavefront{'s' * (count != 1)}"
