"""An access as typed on the command line.

    [OP:] INDEX, ... [, count=N] [, weight=W] [for NAME in range(...)]... [if CONDITION]

The indices may also be written `(i, j)`, `[i, j]` or `[i][j]`, or be those of a pasted statement.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, NoReturn

from lanewise._core.targets import MAX_BLOCK_THREADS
from lanewise._tools.cli import _spelling
from lanewise._tools.cli._expression import Expression, TokenReader, is_name
from lanewise._tools.cli._statement import Statement, Subscript
from lanewise._tools.cli._threads import AXES, Geometry, Thread, block_size_axis, role

MAX_REPEATS = 1024

Lanes = list[tuple[int, ...] | None]

_OP_PREFIX = re.compile(
    r"\s*([A-Za-z][\w.]*)\s*:(?!:)|\s*(load|store|read|write|ldmatrix[\w.]*)\s(?!\s*=)", re.I
)
_NOBODY = ("none", "null", "_")


class TileUse(NamedTuple):
    """One load or store in the text of an access. Only a statement can have several."""

    text: str
    op: str | None
    indices: list[Expression | None]
    width: int | None  # in bytes, if a cast gives it


class Pattern:
    """One access from the command line. Its loops and the block's subgroups may repeat it."""

    def __init__(self, text: str, geometry: Geometry, array: str | None, rank: int) -> None:
        self.text = text.strip()
        self._reader = reader = TokenReader(self.text, geometry.constant)
        self.count: int | None = None
        self.weight: float = 1
        self._loops: dict[str, range] = {}
        self._conditions: list[Expression] = []

        op = None
        if prefix := _OP_PREFIX.match(text):
            op = _spelling.op(reader.take())
            reader.position += prefix[1] is not None
        statement = Statement(reader, array, rank)
        self.uses = [self._use(found, op) for found in statement.subscripts]
        reader.start(statement.bare_indices + statement.clauses)
        in_brackets = reader.peek() == "["
        if not self.uses:
            self.uses = [TileUse(self.text, op, self._read_indices(), None)]
        index_names = set(reader.names)
        self.is_subscript = bool(statement.subscripts or (in_brackets and index_names))
        """Whether the indices are an array's, and so count elements."""
        self.scale = None if self.is_subscript else self._scale()
        """The size of an element, if the index is a byte address made with `sizeof`."""
        while reader.peek():
            self._read_clause()

        self.assumption: str | None = None
        """What had to be assumed about the block."""
        self.subgroups = geometry.subgroups(self._take_axes(geometry, index_names))
        self._roles = {
            name: role(name) or self._unknown(name)
            for name in sorted(reader.names - set(self._loops))
        }
        self.loops_over_threads = bool(index_names) and not self._roles
        """Whether it looks as if loops stood for threads: its names are all loop variables."""

    def repeats(self) -> Iterator[dict[str, int]]:
        """The values of the loop variables in each repeat."""
        bindings: list[dict[str, int]] = [{}]
        for name, values in self._loops.items():
            if len(bindings) * len(values[: MAX_REPEATS + 1]) > MAX_REPEATS:
                self._reader.fail(f"its loops make over {MAX_REPEATS} accesses")
            bindings = [{**outer, name: value} for outer in bindings for value in values]
        return iter(bindings)

    def lanes(self, use: TileUse, threads: list[Thread], repeat: Mapping[str, int]) -> Lanes:
        """The indices of each thread of a subgroup, or None where a condition fails."""
        result: Lanes = []
        indices = list(self._all_indices(use))
        for thread in threads:
            names = {**repeat, **{name: getattr(thread, of) for name, of in self._roles.items()}}
            if all(self._value(condition, names) for condition in self._conditions):
                result.append(tuple(self._value(index, names) for index in indices))
            else:
                result.append(None)
        return result

    def listed(self, use: TileUse) -> list[int | None]:
        """The indices taken as a list of constants, one for each lane."""
        if self.is_subscript:
            self.fail(f"{len(use.indices)} indices need the tile's --shape")
        if self._reader.names or self._conditions:
            self._reader.fail(
                "a list of addresses holds only numbers; for coordinates give --shape"
            )
        return [index and self._value(index, {}) for index in use.indices]

    def elements(self, use: TileUse, itemsize: int) -> int | None:
        """How many elements a lane moves, if `count=` or a cast says so."""
        if use.width is None:
            return self.count
        count, spare = divmod(use.width, itemsize)
        if spare:
            self.fail(f"its cast moves {use.width} bytes, and an element has {itemsize}")
        if self.count not in (None, count):
            self.fail(f"its cast moves {count} elements, not {self.count}")
        return count

    def fail(self, cause: str) -> NoReturn:
        self._reader.fail(cause)

    def _use(self, subscript: Subscript, op: str | None) -> TileUse:
        if op and subscript.op and (op == "store") != (subscript.op == "store"):
            self.fail(f"the statement makes a {subscript.op}, so leave out '{op}:'")
        self._reader.start(subscript.tokens)
        return TileUse(subscript.text, op or subscript.op, self._read_indices(), subscript.width)

    def _scale(self) -> int | None:
        """The size of an element, if the index uses `sizeof` to turn elements into bytes.

        Dividing by a `sizeof` does the reverse, and gives None.
        """
        reader = self._reader
        divides = re.search(r"/ (\( )*sizeof", " ".join(reader.tokens[: reader.position]))
        return None if divides else min(reader.sizes, default=None)

    def _take_axes(self, geometry: Geometry, index_names: set[str]) -> list[range]:
        """The values of x, y and z. A loop over one of them describes the block, and is no repeat.

        Without `--block`, loops describe the block only if one is over x, and the index has no
        other name for the thread: `tx, ty for tx in range(32) for ty in range(8)`.
        """
        looped = {role(name): name for name in self._loops if role(name) in AXES}
        if geometry.block is not None:
            axes = list(map(range, geometry.block))
            for axis, values in zip(AXES, axes, strict=True):
                if axis in looped and self._loops.pop(looped[axis]) != values:
                    self.fail(f"--block runs {looped[axis]} over {len(values)}; drop its loop")
            return axes
        others = {role(name) for name in index_names - set(self._loops)}
        unbound = {role(name) for name in self._reader.names - set(self._loops)}
        axes = [range(geometry.subgroup_size), range(1), range(1)]
        if "x" in looped and not others & {"x", "number", "lane"}:
            given = {axis: self._loops.pop(name) for axis, name in looped.items()}
            sizes = [len(values[: MAX_BLOCK_THREADS + 1]) for values in given.values()]
            if math.prod(sizes) > MAX_BLOCK_THREADS:
                self.fail(f"a block has at most {MAX_BLOCK_THREADS:,} threads")
            rows = -(-geometry.subgroup_size // len(given["x"])) if "y" in unbound else 1
            axes = [given["x"], given.get("y", range(rows)), given.get("z", range(1))]
        elif "x" in unbound and "y" in looped:
            unbound.add("y")
        if unbound & {"y", "z", "subgroup"}:
            self.assumption = (
                f"The block is taken to be {len(axes[0])} threads wide. "
                "Give its shape, as in --block 16x16, to count all its subgroups."
            )
        return axes

    def _unknown(self, name: str) -> NoReturn:
        if block_size_axis(name) is not None:
            self.fail(f"{name} needs the block's shape, as in --block 32x8")
        self.fail(
            f"unknown name {name!r}. If it differs between threads, define it first from lane, "
            f"tid, tx or ty, as in '{name} = tx; ...'. If they all share it, begin with "
            f"'{name} = 4; ...', or end with 'for {name} in range(4)'"
        )

    def _all_indices(self, use: TileUse) -> Iterator[Expression]:
        for index in use.indices:
            yield index or self._reader.fail("to leave lanes out, add a condition: 'if lane < 16'")

    def _value(self, expression: Expression, names: Mapping[str, int]) -> int:
        try:
            return expression(names)
        except (ValueError, ZeroDivisionError) as error:
            cause = "division by zero" if isinstance(error, ZeroDivisionError) else str(error)
            where = ", ".join(f"{name} = {value}" for name, value in names.items())
            self._reader.fail(f"{cause} (at {where})" if where else cause)

    def _read_indices(self) -> list[Expression | None]:
        reader = self._reader
        if self._at_tuple():
            reader.take()
            indices = self._read_list()
            reader.expect(")")
            return indices
        if reader.peek() != "[":
            return self._read_list()
        indices = []
        while reader.accept("["):
            indices += self._read_list()
            reader.expect("]")
        return indices

    def _at_tuple(self) -> bool:
        """Whether a bracket opens here that has a comma of its own."""
        depth = 0
        for token in self._reader.tokens[self._reader.position :]:
            depth += (token == "(") - (token == ")")
            if depth == 0 or (depth == 1 and token == ","):
                return depth == 1
        return False

    def _read_list(self) -> list[Expression | None]:
        reader, items = self._reader, list[Expression | None]()
        while True:
            if reader.peek().lower() in _NOBODY:
                reader.take()
                items.append(None)
            else:
                items.append(reader.expression())
            if reader.peek()[:1].isdigit() and not reader.names:
                continue  # a pasted list of numbers, parted by spaces
            if not reader.accept(",") or reader.peek() in ("", ")", "]") or reader.peek(1) == "=":
                return items

    def _read_clause(self) -> None:
        reader = self._reader
        if reader.accept(",", ";"):
            return
        if reader.peek(1) == "=" and reader.peek() in reader.tokens[: reader.position]:
            reader.fail(f"{reader.peek()}= is given twice")
        if reader.accept("if"):
            self._conditions.append(reader.expression())
        elif reader.accept("for"):
            self._read_loop()
        elif reader.accept("count"):
            reader.expect("=")
            self.count = self._read_constant()
        elif reader.accept("weight"):
            reader.expect("=")
            if re.fullmatch(r"[0-9]+\.[0-9]*|[0-9.]+[eE][0-9]+", reader.peek()):
                self.weight = self._read_float()
            else:
                self.weight = self._read_constant()
        elif reader.peek(-1) == ";":
            reader.fail("give each statement as an access of its own")
        else:
            reader.unexpected("an operator, a comma, 'count=', 'weight=', 'for' or 'if'")

    def _read_loop(self) -> None:
        reader = self._reader
        if role(reader.peek()) in ("lane", "number"):
            reader.fail(f"{reader.peek()} needs no loop; for a whole block, give --block 256")
        if not is_name(reader.peek()) or reader.peek() in self._loops:
            reader.unexpected("a new name after 'for'")
        name = reader.take()
        for token in ("in", "range", "("):
            reader.expect(token)
        limits = [self._read_constant()]
        while len(limits) < 3 and reader.accept(","):
            limits.append(self._read_constant())
        reader.expect(")")
        if limits[2:] == [0] or not range(*limits):
            reader.fail(f"the range of {name} is empty")
        self._loops[name] = range(*limits)

    def _read_constant(self) -> int:
        reader = self._reader
        outside, reader.names = reader.names, set()
        expression = reader.expression()
        for name in sorted(reader.names):
            if role(name) is None and name not in self._loops:
                self.fail(f"{name} has no value here; write a number, or begin '{name} = 4; ...'")
        if reader.names:
            reader.fail(
                f"a count, weight or range is constant, so it cannot use {min(reader.names)}"
            )
        reader.names = outside
        return self._value(expression, {})

    def _read_float(self) -> float:
        try:
            return float(self._reader.take())
        except ValueError:
            self._reader.fail("the weight is not a number")
