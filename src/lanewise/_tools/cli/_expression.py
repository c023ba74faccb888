"""Integer expressions, as C or Python spells them. They are parsed, never executed."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import NoReturn

from lanewise._core.errors import LayoutError
from lanewise._tools.cli import _spelling

Expression = Callable[[Mapping[str, int]], int]

MAX_TEXT = 1000
MAX_DEPTH = 40
MAX_TERMS = 200
MAX_BITS = 64

_TOKEN = re.compile(r"\d[\w.]*|[A-Za-z_][\w.]*|//|\*\*|<<|>>|[<>=!]=|&&|\|\||\S")
_INTEGER = re.compile(r"(0x[0-9a-f_]+|0b[01_]+|[0-9_]+)(u?l{0,2}|l{1,2}u)")
_LOOKALIKES = str.maketrans("×−–⊕", "*--^", "\ufeff\u200b")
# `//` starts a comment only at the start of a line or after a statement. Elsewhere it divides.
_COMMENT = re.compile(r"/\*.*?\*/|#[^\n]*|(?:(?<=[;{}])|^)[ \t]*//[^\n]*", re.S | re.M)
_OUR_IDS = re.compile(r"(?:lw\.)?block\.thread_id\(([012]?)\)")
_OUR_LANE = re.compile(r"(?:lw\.)?subgroup\.invocation_id\(\)")
_END_OF_LINE = re.compile(r"(?<=[\w)\]])[ \t\r]*\n\s*(?=[A-Za-z_])")


def _divide(a: int, b: int) -> int:
    if b and a % b and (a < 0) != (b < 0):
        raise ValueError(f"C and Python round {a} / {b} differently; write // to round down")
    return a // b


def _small(amount: int) -> int:
    if not 0 <= amount < MAX_BITS:
        raise ValueError(f"a shift or an exponent must be from 0 to {MAX_BITS - 1}, not {amount}")
    return amount


# Loosest first. C and Python agree on this order, except between comparisons and bit operators.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"or": operator.or_, "||": operator.or_},
    {"and": operator.and_, "&&": operator.and_},
    {"==": operator.eq, "!=": operator.ne}
    | {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"<<": lambda a, b: a << _small(b), ">>": lambda a, b: a >> _small(b)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "//": operator.floordiv, "%": operator.mod},
    {"**": lambda a, b: int(a ** _small(b))},
]
_LEVEL_OF = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
_OR, _AND, _COMPARE, _BITWISE, _POWER = 0, 1, 2, (3, 4, 5), len(_LEVELS) - 1
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}
_FUNCTIONS = {"min": min, "max": max}


def is_name(token: str) -> bool:
    return token[:1].isidentifier()


class TokenReader:
    """A parser of expressions and the punctuation around them. `names` has the variables used.

    `constant` gives the value of a name that is no variable, and None for the others.
    """

    def __init__(self, text: str, constant: Callable[[str], int | None] = lambda _: None) -> None:
        if len(text) > MAX_TEXT:
            raise LayoutError(f"an access may have at most {MAX_TEXT} characters, not {len(text)}")
        self.text = text
        self.names: set[str] = set()
        self.sizes: set[int] = set()  # what each `sizeof` gave
        self._constant = constant
        code = _COMMENT.sub(" ", text.translate(_LOOKALIKES))
        code = _OUR_IDS.sub(lambda call: f"threadIdx.{'xyz'[int(call[1] or 0)]}", code)
        code = _OUR_LANE.sub("lane", code)
        self.start(_TOKEN.findall(_END_OF_LINE.sub(";", code)))

    def start(self, tokens: list[str]) -> None:
        """Go on with `tokens`, which stand for a part of the text."""
        self.tokens = tokens
        self.position = 0
        self._depth = self._terms = 0

    def peek(self, ahead: int = 0) -> str:
        return "".join(self.tokens[self.position + ahead : self.position + ahead + 1])

    def take(self) -> str:
        self.position += 1
        return self.peek(-1)

    def accept(self, *choices: str) -> bool:
        return self.peek() in choices and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.unexpected(repr(token))

    def unexpected(self, wanted: str) -> NoReturn:
        self.fail(f"expected {wanted}, found {repr(self.peek()) if self.peek() else 'the end'}")

    def fail(self, cause: str) -> NoReturn:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        raise LayoutError(f"in {shown!r}: {cause}")

    def expression(self) -> Expression:
        condition = self._binary(_OR)
        if not self.accept("?"):
            return condition
        then = self.expression()
        self.expect(":")
        otherwise = self.expression()
        return lambda names: (then if condition(names) else otherwise)(names)

    def _binary(self, loosest: int, compared: bool = False) -> Expression:
        """Read operators of level `loosest` or tighter. `compared` means right of a comparison."""
        left, previous = self._operand(), None
        while (level := _LEVEL_OF.get(self.peek(), -1)) >= loosest:
            bits_after_comparison = level in _BITWISE and compared
            comparison_after_either = level == _COMPARE and previous in (_COMPARE, *_BITWISE)
            if bits_after_comparison or comparison_after_either:
                self.fail("C and Python group this comparison differently; add brackets")
            apply = _LEVELS[level][self.take()]
            right_level = level if level == _POWER else level + 1  # only `**` groups to the right
            right = self._binary(right_level, compared or level == _COMPARE)
            left, previous = _combined(level, apply, left, right), level
        return left

    def _operand(self) -> Expression:
        self._depth, self._terms = self._depth + 1, self._terms + 1
        if self._depth > MAX_DEPTH or self._terms > MAX_TERMS:
            self.fail(f"at most {MAX_TERMS} terms, nested {MAX_DEPTH} deep")
        result = self._unary() if self.peek() in (*_UNARY, "not") else self._atom()
        self._depth -= 1
        return result

    def _unary(self) -> Expression:
        symbol = self.take()
        apply = _UNARY.get(symbol, operator.not_)
        operand = self._binary(_COMPARE if symbol == "not" else _POWER)
        return lambda names: int(apply(operand(names)))

    def _atom(self) -> Expression:
        token = self.peek()
        if self.tokens[self.position : self.position + 3] == ["(", "int", ")"]:
            self.position += 3
            return self._operand()
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if token[:1].isdigit():
            value = self._integer(self.take())
            return lambda _: value
        if not is_name(token) or token in ("if", "for", "in", *_LEVEL_OF):
            self.unexpected("a number or a name")
        self.take()
        if self.accept("("):
            return self._call(token)
        if self.peek() == "[":
            self.fail(f"an index or a condition cannot depend on data, such as {token}[...]")
        if (constant := self._constant(token)) is not None:
            return lambda _: constant
        self.names.add(token)
        return operator.itemgetter(token)

    def _size_of(self) -> Expression:
        words = []
        while self.peek() not in (")", ""):
            words.append(self.take())
        self.expect(")")
        size = _spelling.size_of("".join(words))
        self.sizes.add(size)
        return lambda _: size

    def _call(self, name: str) -> Expression:
        if name == "sizeof":
            return self._size_of()
        if name not in _FUNCTIONS:
            self.fail(f"unknown function {name!r}; there are {', '.join(_FUNCTIONS)} and sizeof")
        first = self.expression()
        self.expect(",")
        second = self.expression()
        self.expect(")")
        return lambda names: _FUNCTIONS[name](first(names), second(names))

    def _integer(self, token: str) -> int:
        match = _INTEGER.fullmatch(token.lower())
        try:
            value = int(match[1] if match else "", 0)
        except ValueError:
            self.fail(f"{token!r} is not an integer in decimal, hex or binary")
        if value.bit_length() > MAX_BITS:
            self.fail(f"a number has over {MAX_BITS} bits")
        return value


def _combined(
    level: int, apply: Callable[[int, int], int], left: Expression, right: Expression
) -> Expression:
    if level == _OR:
        return lambda names: int(bool(left(names) or right(names)))
    if level == _AND:
        return lambda names: int(bool(left(names) and right(names)))

    def evaluate(names: Mapping[str, int]) -> int:
        value = int(apply(left(names), right(names)))
        if value.bit_length() > MAX_BITS:
            raise ValueError(f"a value has over {MAX_BITS} bits")
        return value

    return evaluate
