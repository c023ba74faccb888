"""A statement pasted from a kernel, reduced to the tile's subscripts and the clauses of an access.

    int r = tid / 8; if (r < 2) out[i] = tile[r][0];

gives one load at `[(tid / 8)][0]`, and the clause `if (tid / 8) < 2`. The rest of the statement
is skipped, unless it could change which lanes touch which bytes: then the statement is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise._tools.cli import _spelling
from lanewise._tools.cli._expression import MAX_TEXT, TokenReader, is_name

Tokens = list[str]

_OPENERS, _CLOSERS = ("(", "["), (")", "]")
_UPDATES = ("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>")
_SHARED_NAME = re.compile(r"(?i).*(tile|smem|shmem|shared).*|lds|sh?|sdata|s_\w+|\w+_s")
# These match tokens joined by spaces.
_CAST = re.compile(r"(?:\( ([\w: ]+) \* \)|_cast < ([\w: ]+) \* >)(?: \()? &$")
_REFERENCE_CAST = re.compile(r"(?:\( ([\w: ]+) & \)|_cast < ([\w: ]+) & >)(?: \()?$")
_POINTER = re.compile(r"(?:\* [>)]|(?:^|[(=] )\*)(?: \()? ([\w.]+)")
_C_LOOP = re.compile(
    r"(?:\w+ )*(?P<name>\w+) = (?P<start>[^;]+) ; (?P=name) (?P<test><=?) (?P<stop>[^;]+) ; "
    r"(?:(?P=name) \+ \+|\+ \+ (?P=name)|(?P=name) \+ = (?P<step>[^;,]+))"
)


class Subscript(NamedTuple):
    """One load or store of the tile."""

    text: str
    op: str | None  # None if the text does not say
    tokens: Tokens  # the indices, with their brackets
    width: int | None  # the bytes of the type that its address is cast to


class Statement:
    """The rest of `reader`, taken apart. `array` names the tile, and `rank` counts its axes."""

    def __init__(self, reader: TokenReader, array: str | None, rank: int) -> None:
        self._reader = reader
        self._tokens = reader.tokens[reader.position :]
        self._definitions: dict[str, Tokens] = {}
        self._scope_is_clear = True  # false after a header with no brace
        self.clauses: Tokens = []
        while self._take_header() or self._take_definition():
            pass
        end = self._end_of_body()
        self._body, rest = self._tokens[:end], self._tokens[end:]
        starts = self._tile_positions(array, rank)
        self.subscripts = [found for start in starts for found in self._subscripts_at(start)]
        self.bare_indices = [] if starts else self._expanded(self._tokens)
        """All that follows the definitions and headers, if no array is named."""
        if starts:
            self.clauses += self._expanded([token for token in rest if token != "}"])

    def _take_header(self) -> bool:
        """Turn a leading `for` or `if`, of C or of Python, into a clause."""
        tokens = self._tokens
        while tokens[:1] in ([";"], ["{"]):
            del tokens[0]
        if tokens[:1] not in (["for"], ["if"]):
            return False
        outside = dict(_outside_brackets(tokens))
        colon = next((at for at, token in outside.items() if token in (":", "?", "=")), None)
        if colon is not None and tokens[colon] == ":" and tokens[colon + 1 : colon + 2] != [":"]:
            clause, end = tokens[:colon], colon
        elif tokens[1:2] == ["("]:
            end = self._closing(tokens, 1)
            clause = tokens[: end + 1] if tokens[0] == "if" else self._c_loop(tokens[2:end])
        else:
            self._reader.fail(f"put the '{tokens[0]}' after the indices")
        self.clauses += [";", *self._expanded(clause)]
        del tokens[: end + 1]
        self._scope_is_clear = tokens[:1] == ["{"]
        return True

    def _c_loop(self, header: Tokens) -> Tokens:
        loop = _C_LOOP.fullmatch(" ".join(header))
        if loop is None:
            self._reader.fail("a loop must count up, as in 'for (int k = 0; k < 32; k += 8)'")
        stop = f"( {loop['stop']} ) + {int(loop['test'] == '<=')}"
        limits = f"{loop['start']} , {stop} , {loop['step'] or 1}"
        return f"for {loop['name']} in range ( {limits} )".split()

    def _take_definition(self) -> bool:
        """Note a leading `int row = ...;` that has no subscript, if more follows it."""
        tokens = self._tokens
        line = tokens[: tokens.index(";")] if ";" in tokens else []
        if "=" not in line or "[" in line or not all(map(is_name, line[: line.index("=")])):
            return False
        if not self._scope_is_clear:
            self._reader.fail("put definitions before 'for' and 'if', or inside their braces")
        commas = [at for at, token in _outside_brackets(line) if token == ","]
        for start, end in zip([-1, *commas], [*commas, len(line)], strict=True):
            part = line[start + 1 : end]
            if "=" not in part[1:]:
                self._reader.fail(f"cannot read {' '.join(part)!r} as a definition")
            name, value = part[part.index("=") - 1], part[part.index("=") + 1 :]
            if name in self._definitions or name in self.clauses:
                self._reader.fail(f"{name} is defined twice, or after its use")
            self._definitions[name] = ["(", *self._expanded(value), ")"]
        del tokens[: len(line)]
        return True

    def _expanded(self, tokens: Tokens) -> Tokens:
        expanded = [part for token in tokens for part in self._definitions.get(token, [token])]
        if len(expanded) > MAX_TEXT:
            self._reader.fail(f"its definitions make it over {MAX_TEXT} symbols long")
        return expanded

    def _end_of_body(self) -> int:
        for at, token in _outside_brackets(self._tokens):
            # The `if` of Python's `a if c else b` is part of the body.
            chooses = token == "if" and "else" in self._tokens[at:]
            if token in (",", ";", "}", "for", "if") and not chooses:
                return at
        return len(self._tokens)

    def _tile_positions(self, array: str | None, rank: int) -> list[int]:
        """Where the body names the tile. A body may name other arrays too."""
        body = self._body
        starts = [at for at in range(len(body) - 1) if is_name(body[at]) and body[at + 1] == "["]
        names = {body[at] for at in starts} | set(filter(is_name, _POINTER.findall(" ".join(body))))
        if not names:
            return []
        if array is None:
            fitting = {body[at] for at in starts if self._rank_at(at) == rank}
            guesses = names, set(filter(_SHARED_NAME.fullmatch, names)), fitting
            array = next((min(guess) for guess in guesses if len(guess) == 1), None)
        if array not in names:
            self._reader.fail(f"say which of {', '.join(sorted(names))} is the tile, with --array")
        return [at for at, token in enumerate(body) if token == array]

    def _end_of_subscript(self, start: int) -> int:
        end = start + 1
        while self._body[end : end + 1] == ["["]:
            end = self._closing(self._body, end) + 1
        return end

    def _rank_at(self, start: int) -> int:
        depth = rank = 0
        for token in self._body[start + 1 : self._end_of_subscript(start)]:
            depth += (token in _OPENERS) - (token in _CLOSERS)
            rank += depth == 1 and token in ("[", ",")
        return rank

    def _subscripts_at(self, start: int) -> Iterator[Subscript]:
        body, end = self._body, self._end_of_subscript(start)
        if end == start + 1:
            self._reader.fail(
                f"{body[start]} is used as a pointer; write '{body[start]}[i]', "
                f"or for a vector '*(float4 *)&{body[start]}[4 * i]'"
            )
        if body[end : end + 1] == ["."]:
            self._reader.fail("to access one member, give the members' dtype and index them")
        text, indices = "".join(body[start:end]), self._expanded(body[start + 1 : end])
        width = self._cast_width(start, end)
        for op in self._ops(start, end, is_cast=width is not None):
            yield Subscript(text, op, indices, width)

    def _cast_width(self, start: int, end: int) -> int | None:
        """The size of `T` in `*(T *)&tile[i]` or `reinterpret_cast<T *>(&tile[i])[0]`."""
        body = self._body
        before, after = " ".join(body[:start]), " ".join(body[end:])
        cast = _CAST.search(before) or _REFERENCE_CAST.search(before)
        if cast and re.match(r"(\) )*(\[ 0 \] ?)?($|[^-+.\[)]|[-+] =|\)$)", after):
            return _spelling.size_of(cast[1] or cast[2])
        takes_address = re.search(r"(^|[(,=] |\* \) )&$", before) and (start, end) != (1, len(body))
        # A macro such as FLOAT4 usually hides a cast.
        hidden = re.search(r"\b[A-Z_]+\d+\w* \($|\* [>)]( \()?$|(^|[(=] )\*( \()?$", before)
        if takes_address or hidden or "atomic" in before.lower():
            self._reader.fail(
                "only plain loads and stores are modelled; for a vector, "
                f"write '*(float4 *)&{body[start]}[...]' or add 'count=4'"
            )
        return None

    def _ops(self, start: int, end: int, is_cast: bool) -> Sequence[str | None]:
        """What the statement does to the subscript from `start` to `end`: load, store or both."""
        body = self._body
        outside = dict(_outside_brackets(body))
        assignments = [at for at, token in outside.items() if token == "="]
        if {"".join(body[end : end + 2]), "".join(body[:start][-2:])} & {"++", "--"}:
            return "load", "store"
        following = next((at for at in assignments if at >= end), None)
        if following is not None and (is_cast or set(body[end:following]) <= {*_UPDATES, ")"}):
            return ("load", "store") if body[following - 1] in _UPDATES else ("store",)
        if {"?", "&&", "||", "and", "or"} & set(body[:start]) or "else" in body:
            self._reader.fail("only some lanes make this load; say which with a final 'if ...'")
        return ("load",) if assignments else (None,)

    def _closing(self, tokens: Tokens, opening: int) -> int:
        depth = 0
        for at in range(opening, len(tokens)):
            depth += (tokens[at] in _OPENERS) - (tokens[at] in _CLOSERS)
            if depth == 0:
                return at
        self._reader.fail(f"expected {_CLOSERS[_OPENERS.index(tokens[opening])]!r}, found the end")


def _outside_brackets(tokens: Tokens) -> Iterator[tuple[int, str]]:
    depth = 0
    for at, token in enumerate(tokens):
        depth += (token in _OPENERS) - (token in _CLOSERS)
        if depth == 0:
            yield at, token
