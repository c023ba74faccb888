"""The limits on compile-time values, and foreseeing a call that would break them.

Every value is kept within the limits, so a call whose result is about as large as its operands is
quick. This module lists the others: those that a small number can make enormous.
"""

from __future__ import annotations

import math
import operator
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import takewhile
from numbers import Rational
from types import BuiltinMethodType, ModuleType
from typing import SupportsIndex

from lanewise._compiler.frontend.captures import MAX_ITEMS
from lanewise._compiler.frontend.values import PythonNumber
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError

MAX_INTEGER_BITS = 1 << 16
MAX_LENGTH = 1 << 16
_BITS_PER_ITEM = 8
_MAX_POWER_STEPS = 1 << 35  # of a modular power, in products of bits
_PERCENT_FIELD = re.compile(r"%(?:\(.*?\))?[-+ #0]*(\*|\d*)(?:\.(\*|\d*))?.", re.DOTALL)
# These take no longer for a long tuple or range than for a short one.
_NEVER_ITERATING = (bool, len, operator.getitem)
_WEIGHTLESS = frozenset({Value, Const, PythonNumber, float})  # these add nothing to a tuple's size
_SEARCHES = ("count", "index")


def too_large() -> CompileError:
    return CompileError(
        "this constant is too large to compute",
        f"keep integers within {MAX_INTEGER_BITS} bits, tuples within {MAX_LENGTH} items, and "
        f"strings, nested tuples and the ranges that are searched or sorted within {MAX_ITEMS}",
    )


def _size(value: object) -> int:
    """The items and characters in `value`, at all depths. Counting stops soon past the limit."""
    total, pending = 0, [value]
    while pending and total <= MAX_ITEMS:
        x = pending.pop()
        if isinstance(x, tuple):
            total += len(x)
            if total <= MAX_ITEMS and not _WEIGHTLESS.issuperset(map(type, x)):
                pending += x
        elif isinstance(x, str):
            total += len(x)
        elif isinstance(x, int):
            total += max(x.bit_length() - 64, 0) // _BITS_PER_ITEM
    return total


def check_result(value: object) -> int:
    """The size of `value`, which must be within the limits."""
    if isinstance(value, (tuple, str, int)):
        items = _size(value)
    else:
        items = 0 if isinstance(value, range) else _length(value)
    if isinstance(value, tuple):
        is_too_long = len(value) > MAX_LENGTH
    else:
        is_too_long = _bits(value) > MAX_INTEGER_BITS
    if items > MAX_ITEMS or is_too_long:
        raise too_large()
    return items


def _bits(x: object) -> int:
    """About the base-2 logarithm of an exact number. A float cannot grow, so it counts as 0."""
    if not isinstance(x, Rational):
        return 0
    return max(max(abs(int(x.numerator)), int(x.denominator)) - 1, 0).bit_length()


def _count(x: object) -> int:
    """`x` as a number of repeats or digits."""
    if isinstance(x, Rational):
        return int(x.numerator) // int(x.denominator)
    return int(x) if isinstance(x, SupportsIndex) else 0


def _length(x: object) -> int:
    if isinstance(x, range):
        return MAX_ITEMS + 1 if x[MAX_ITEMS:] else len(x)
    return len(x) if isinstance(x, Sized) else 0


# Each of these takes a function's arguments, and says whether the call is too large.


def _multiply(a: object, b: object) -> bool:
    return max(_length(a) * _count(b), _length(b) * _count(a)) > MAX_ITEMS


def _power(base: object, exp: object, mod: object = None) -> bool:
    if mod is not None:
        return _bits(exp) * _bits(mod) ** 2 > _MAX_POWER_STEPS
    times = _count(exp) if isinstance(base, int) else abs(_count(exp))
    return _bits(base) * times > 2 * MAX_INTEGER_BITS


def _shift(a: object, b: object) -> bool:
    return _count(b) > MAX_INTEGER_BITS


def _round(number: object, ndigits: object = None) -> bool:
    digits = -_count(ndigits) if isinstance(number, int) else abs(_count(ndigits))
    return isinstance(number, Rational) and _power(10, digits)


def _permutations(n: object, k: object = None) -> bool:
    n, k = _count(n), _count(n if k is None else k)
    return k <= n and _power(n, k)


def _combinations(n: object, k: object) -> bool:
    n, k = _count(n), min(_count(k), _count(n) - _count(k))
    return k > 0 and _power(n // k, k)


def _product(*columns: Iterable[object], start: object = 1) -> bool:
    factors = [start, *(x for column in columns for x in column)]
    if any(isinstance(x, Sized) for x in factors):  # a product would repeat it
        return True
    return len(columns) == 1 and sum(map(_bits, takewhile(bool, factors))) > 2 * MAX_INTEGER_BITS


def _least_multiple(*integers: int) -> bool:
    result = 1
    for x in integers:
        result = math.lcm(result, x)
        if result.bit_length() > MAX_INTEGER_BITS:
            return True
    return False


def _format(value: object, spec: str = "") -> bool:
    return any(int(digits[:20]) > MAX_ITEMS for digits in re.findall(r"[^\D0]\d*", spec))


def _percent(template: object, values: object) -> bool:
    text = template.decode("latin-1") if isinstance(template, bytes | bytearray) else template
    if not isinstance(text, str):
        return False
    widths = [width for field in _PERCENT_FIELD.findall(text) for width in field]
    total = sum(int(width.lstrip("0")[:20] or 0) for width in widths if width != "*")
    if "*" in widths and isinstance(values, tuple):
        total += sum(abs(_count(x)) for x in values)
    return total > MAX_ITEMS


class _Measuring(string.Formatter):
    """Formats field by field, and stops at the first that goes past the limit."""

    total = 0

    def format_field(self, value: object, format_spec: str) -> str:
        if _format(value, format_spec) or self.total > MAX_ITEMS:
            raise too_large()
        text = format(value, format_spec)
        self.total += len(text)
        return text


def _template(text: str, /, *args: object, **kwargs: object) -> bool:
    return len(_Measuring().vformat(text, args, kwargs)) > MAX_ITEMS


def _template_of_mapping(text: str, mapping: Mapping[str, object]) -> bool:
    return len(_Measuring().vformat(text, (), mapping)) > MAX_ITEMS


def _padding(owner: object, length: object = 1, *_: object, **__: object) -> bool:
    return _count(length) > MAX_ITEMS


def _tabs(text: str, tabsize: object = 8) -> bool:
    return text.count("\t") * _count(tabsize) > MAX_ITEMS


def _replace(text: str, old: str, new: str, count: int = -1) -> bool:
    return text.count(old) * len(new) > MAX_ITEMS and not 0 <= count * len(new) <= MAX_ITEMS


def _join(text: str, pieces: object) -> bool:
    return len(text) * _length(pieces) > MAX_ITEMS


def _translate(text: str, table: Mapping[int, str]) -> bool:
    return sum(len(x.translate(table)) * text.count(x) for x in set(text)) > MAX_ITEMS


_FUNCTIONS: dict[object, Callable[..., bool]] = {
    operator.mul: _multiply,
    operator.pow: _power,
    operator.lshift: _shift,
    operator.mod: _percent,
    pow: _power,
    round: _round,
    format: _format,
    math.factorial: _permutations,
    math.perm: _permutations,
    math.comb: _combinations,
    math.prod: _product,
    math.lcm: _least_multiple,
    getattr(math, "sumprod", math.prod): _product,  # new in Python 3.12
}
_METHODS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "to_bytes"), _padding),
    "expandtabs": _tabs,
    "format": _template,
    "format_map": _template_of_mapping,
    "join": _join,
    "replace": _replace,
    "translate": _translate,
}


def _items_visited(function: object, operands: tuple[object, ...]) -> int:
    """How many items a call may go through. A method's owner is the first of its `operands`."""
    if function in _NEVER_ITERATING:
        return 0
    for x in operands:
        if isinstance(x, Iterator):
            raise CompileError(
                f"{x!r} is an iterator, which reading would use up",
                "make it a tuple outside the kernel",
            )
    is_search = function is operator.contains or getattr(function, "__name__", "") in _SEARCHES
    if is_search and isinstance(operands[0], range) and type(operands[-1]) in (int, bool):
        return 0  # Python works out the answer, though for a float it tries every item
    if function in (operator.eq, operator.ne) and any(isinstance(x, range) for x in operands):
        return 0
    if any(isinstance(x, range) and x[MAX_ITEMS:] for x in operands):
        raise too_large()
    return sum(len(x) for x in operands if isinstance(x, (tuple, range, str)))


def check_call(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> int:
    """Refuse a call that would take too long or too much memory. Gives a measure of its work."""
    owner = getattr(function, "__self__", math)
    if isinstance(owner, ModuleType):
        is_too_large = _FUNCTIONS.get(function)
    else:
        name = function.__name__ if isinstance(function, BuiltinMethodType) else ""
        is_too_large, args = _METHODS.get(name), (owner, *args)
    work = _items_visited(function, (*args, *kwargs.values()))
    if is_too_large is not None:
        # The call itself reports what is wrong with its arguments.
        with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            if is_too_large(*args, **kwargs):
                raise too_large()
    return work
