"""Reading layouts and swizzles as CuTe prints them."""

from __future__ import annotations

import re
import reprlib
from typing import NoReturn

from lanewise._core.errors import LayoutError
from lanewise.layout import _tuples
from lanewise.layout._compose import compose
from lanewise.layout._layout import Layout
from lanewise.layout._swizzle import Swizzle, SwizzledLayout, XorMap
from lanewise.layout._tuples import IntTuple

MAX_TEXT = 4096

_NUMBER = r"_?-?(?:0[xX][0-9a-fA-F]+|[0-9]+)"
_TOKEN = re.compile(rf"{_NUMBER}|[A-Za-z]+|\{{\}}|\S")
_SWIZZLE_NAMES = ("s", "sw", "swizzle")
_XOR_NAMES = ("xor", "xormap")
_CLOSERS = {"(": ")", "<": ">", "[": "]"}


def parse(text: str) -> Layout | XorMap | SwizzledLayout:
    """Read a layout, a swizzle or a composition; `parse(str(value)) == value`.

    Spaces and the underscores of static integers are optional, and a shape alone is compact:
    `(_8,_64):(_64,_1)`, `(8, 64)`, `Swizzle<3,3,3>`, `Sw<3,3,3> o _0 o (8,64):(64,1)`.
    """
    if not isinstance(text, str):
        raise LayoutError(f"parse takes a string, not {reprlib.repr(text)}")
    if len(text) > MAX_TEXT:
        raise LayoutError(f"a layout's text may have at most {MAX_TEXT} characters")
    return _Parser(text).whole()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _TOKEN.findall(text.replace("−", "-"))[::-1]

    def whole(self) -> Layout | XorMap | SwizzledLayout:
        swizzle: XorMap | None = None
        while self.peek().lower() in _SWIZZLE_NAMES + _XOR_NAMES:
            swizzle = self.swizzle() if swizzle is None else compose(swizzle, self.swizzle())
            if not self.tokens:
                return swizzle
            self.expect("o", "∘")
            # CuTe prints the offset that it adds between the two parts.
            if self.tokens[-2:-1] in (["o"], ["∘"]):
                if self.number() != 0:
                    raise LayoutError(f"{self.text!r}: an offset other than 0 is not supported")
                self.expect("o", "∘")
        layout = Layout(self.nested(), self.nested() if self.accept(":") else None)
        if self.tokens:
            self.fail("the end")
        return layout if swizzle is None else SwizzledLayout(swizzle, layout)

    def swizzle(self) -> XorMap:
        name = self.tokens.pop().lower()
        closers = [_CLOSERS[self.expect("<", "(")]]
        if name in _XOR_NAMES and self.accept("["):
            closers.insert(0, "]")
        numbers = [] if self.peek() == closers[0] else [self.number()]
        while self.accept(","):
            numbers.append(self.number())
        for closer in closers:
            self.expect(closer)
        self.accept("{}")
        if name in _XOR_NAMES:
            return XorMap(numbers)
        if len(numbers) != 3:
            raise LayoutError(f"{self.text!r}: a swizzle has three numbers: bits, base and shift")
        return Swizzle(*numbers)

    def nested(self, depth: int = 0) -> IntTuple:
        if not self.accept("("):
            return self.number()
        if depth == _tuples.MAX_DEPTH:
            raise LayoutError(f"a layout may nest at most {_tuples.MAX_DEPTH} deep")
        items = [self.nested(depth + 1)]
        while self.accept(",") and self.peek() != ")":
            items.append(self.nested(depth + 1))
        self.expect(")")
        return tuple(items)

    def number(self) -> int:
        if not re.fullmatch(_NUMBER, self.peek()):
            self.fail("a number")
        digits = self.tokens.pop().lstrip("_").lower()
        return int(digits, 16 if "x" in digits else 10)

    def peek(self) -> str:
        return str(self.tokens[-1]) if self.tokens else ""

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.tokens.pop())

    def expect(self, *choices: str) -> str:
        if self.peek() not in choices:
            self.fail(" or ".join(map(repr, choices)))
        return str(self.tokens.pop())

    def fail(self, wanted: str) -> NoReturn:
        found = repr(self.peek()) if self.tokens else "the end"
        raise LayoutError(
            f"cannot read {self.text[:80]!r} as a layout: expected {wanted}, found {found}"
        )
