"""An access as typed on the command line.

    [OP:] INDEX, ... [, count=N] [, weight=W] [for NAME in range(...)]... [if CONDITION]

The indices may also be written `(i, j)`, `[i, j]`, `[i][j]` or `tile[i][j]`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from lanewise._cli import _spelling
from lanewise._cli._expression import LANE_NAMES, Expression, Reader

MAX_ACCESSES = 1024

Lanes = list[tuple[int, ...] | None]

_OP_PREFIX = re.compile(
    r"\s*([A-Za-z][\w.]*)\s*:|\s*(load|store|read|write|ldmatrix[\w.]*)\s", re.I
)
_NOBODY = ("none", "null", "_")


class Pattern:
    """One typed access, which its loops may turn into several."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self._reader = reader = Reader(self.text)
        self.op: str | None = None
        self.count: int | None = None
        self.weight: float = 1
        self._loops: dict[str, range] = {}
        self._conditions: list[Expression] = []

        if prefix := _OP_PREFIX.match(text):
            self.op = _spelling.op(reader.take())
            reader.position += prefix[1] is not None
        self.indices = self._read_indices()
        while reader.peek():
            self._read_clause()
        for name in sorted(reader.names - {"lane", *self._loops}):
            reader.fail(f"unknown name {name!r}; use lane, or add 'for {name} in range(...)'")

    def repeats(self) -> Iterator[dict[str, int]]:
        """The values of the loop variables in each repeat."""
        bindings: list[dict[str, int]] = [{}]
        for name, values in self._loops.items():
            if len(bindings) * len(values[: MAX_ACCESSES + 1]) > MAX_ACCESSES:
                self._reader.fail(f"its loops make over {MAX_ACCESSES} accesses")
            bindings = [{**outer, name: value} for outer in bindings for value in values]
        return iter(bindings)

    def lanes(self, count: int, repeat: Mapping[str, int]) -> Lanes:
        """The indices of each of `count` lanes, or None where a condition fails."""
        result: Lanes = []
        for lane in range(count):
            names = {**repeat, "lane": lane}
            if all(self._value(condition, names) for condition in self._conditions):
                result.append(tuple(self._value(index, names) for index in self._all_indices()))
            else:
                result.append(None)
        return result

    def listed(self) -> list[int | None]:
        """The indices taken as a list of constants, one for each lane."""
        if self._reader.names or self._conditions:
            self._reader.fail(
                "a list of addresses holds only numbers; for coordinates give --shape"
            )
        return [index and self._value(index, {}) for index in self.indices]

    def _all_indices(self) -> Iterator[Expression]:
        for index in self.indices:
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
        if reader.peek().isidentifier() and reader.peek(1) == "[":
            reader.take()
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
        else:
            reader.unexpected("an operator, a comma, 'count=', 'weight=', 'for' or 'if'")

    def _read_loop(self) -> None:
        reader = self._reader
        if not reader.peek().isidentifier() or reader.peek() in (*LANE_NAMES, *self._loops):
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
