"""The door through which host values enter a compilation, and noticing when they change.

`adopt` gives either a value that cannot change, or a `Foreign`, which hides the object. To learn
anything about that object, the front end must use `Captures.ask`. Every launch asks those same
questions again, and the code stands only while the answers do. For example, `"bias" in FEATURES`
leaves two questions: what `FEATURES` names, and whether that object holds "bias".
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import lru_cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend.fingerprints import ATOMS, Contents, addresses, fingerprint
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError

__all__ = ["MISSING", "Captures", "Foreign", "adopt", "fingerprint", "recording"]

MISSING = object()

# What has more items than this, at all depths, stays foreign, so that only what is read is watched.
MAX_ITEMS = 1 << 18
_LIST_ITEM_COST, _LIST_COST = 4, 64  # in items; every launch looks at all that a list holds

_OUR_PACKAGES = tuple(f"lanewise.{name}" for name in ("_dtypes", "_compiler", "layout"))
_UNCHANGING = ATOMS | {range, slice, type(...), Value, Const}
# Only the attributes of these can change, and their operators are Python's own.
_NAMESPACES = frozenset({ModuleType, FunctionType, type})

_TEXT_METHODS = frozenset({"__format__", "__repr__", "__str__"})
_OPERATORS = frozenset(
    {name for kind in (int, float, str, list) for name in dir(kind) if name.startswith("__")}
    - {"__class_getitem__", "__doc__", "__getnewargs__", "__init__", "__init_subclass__", "__new__"}
    - {"__delattr__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__", "__setattr__"}
    - {"__class__", *_TEXT_METHODS}
)

recording: ContextVar[Captures | None] = ContextVar("lanewise_captures", default=None)


class Foreign:
    """Stands for a host object that may change. An object has only one at a time."""

    def __init__(self, hidden: Any) -> None:
        self.hidden = hidden
        if callable(hidden):  # messages name a function, and say where it is from
            self.__name__ = getattr(hidden, "__name__", type(hidden).__name__)
            self.__module__ = getattr(hidden, "__module__", None) or type(hidden).__module__

    def _ask(self, question: Callable[[Any], Any]) -> Any:
        captures = recording.get()
        return question(self.hidden) if captures is None else captures.ask(question, self)

    def __bool__(self) -> bool:
        return bool(self._ask(bool))

    def __str__(self) -> str:
        return str(self._ask(str))

    def __repr__(self) -> str:
        return str(self._ask(repr))


class _ForeignCallable(Foreign):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"`{self.__name__}` is not a function that a kernel can call")


_foreigners: WeakValueDictionary[int, Foreign] = WeakValueDictionary()


def _hide(value: object) -> Foreign:
    foreign = _foreigners.get(id(value))
    if foreign is None:
        foreign = _foreigners[id(value)] = (_ForeignCallable if callable(value) else Foreign)(value)
    return foreign


def reveal(x: Any) -> Any:
    """`x` with the host's objects in place of what stands for them."""
    if isinstance(x, Foreign):
        return x.hidden
    if isinstance(x, tuple) and not ATOMS.issuperset(map(type, x)):
        return _refill(x, [*map(reveal, x)])
    return x.scalar if isinstance(x, Const) else x


def _refill(original: Any, items: list[Any]) -> Any:
    """A tuple of `items`, which keeps the fields and methods of a named `original`."""
    if not hasattr(original, "_fields"):
        return tuple(items)
    named: Any = tuple.__new__(type(original), items)
    if hasattr(original, "__dict__"):
        named.__dict__ = original.__dict__
    return named


@lru_cache(maxsize=512)
def _redefines(kind: type, names: frozenset[str]) -> bool:
    """Whether any of these special methods of `kind` is written outside Python's own classes."""
    methods = (x for base in kind.__mro__ for name, x in vars(base).items() if name in names)
    return any(getattr(x, "__module__", None) not in (None, "collections", "enum") for x in methods)


def is_ours(x: object) -> bool:
    """Whether `x` is an instance of one of the compiler's classes, all of which are immutable."""
    return type(x).__module__.startswith(_OUR_PACKAGES) and not isinstance(x, Foreign)


def is_inert(x: Any) -> bool:
    """Whether Python's operators and functions, given the adopted `x`, run no code of the host."""
    kind: type = type(x)
    if kind in _UNCHANGING:
        return True
    if isinstance(x, tuple):
        items_are = ATOMS.issuperset(map(type, x)) or all(map(is_inert, x))
        return items_are and (kind is tuple or not _redefines(kind, _TEXT_METHODS))
    if isinstance(x, int | float | str):
        return not _redefines(kind, _TEXT_METHODS)
    return is_ours(x)


def _is_sequence(value: object) -> bool:
    kind: type = type(value)
    if kind is tuple or kind is list:
        return True
    plain = isinstance(value, tuple | list) and not isinstance(value, enum.Enum)
    return plain and not _redefines(kind, _OPERATORS)


def _fits(sequence: Any) -> bool:
    """Whether it is small enough to become a tuple. One that holds itself is not."""
    cost, pending = 0, [sequence]
    while pending and cost <= MAX_ITEMS + _LIST_COST:
        items = pending.pop()
        cost += len(items) * _LIST_ITEM_COST + _LIST_COST if isinstance(items, list) else len(items)
        if cost <= MAX_ITEMS + _LIST_COST and not ATOMS.issuperset(map(type, items)):
            pending += filter(_is_sequence, items)
    return cost <= MAX_ITEMS + _LIST_COST


def _as_tuple(sequence: Any, lists: list[list[Any]]) -> Any:
    if isinstance(sequence, list):
        lists.append(sequence)
    elif type(sequence) is tuple and _UNCHANGING.issuperset(map(type, sequence)):
        return sequence
    items = [_as_tuple(x, lists) if _is_sequence(x) else adopt(x) for x in sequence]
    return _refill(sequence, items)


def _is_trusted_function(value: Any) -> bool:
    """Whether it is a function or a bound method whose result only its arguments decide."""
    if type(value) is BuiltinFunctionType:
        owner = value.__self__
        return isinstance(owner, ModuleType) or (owner is not None and is_inert(owner))
    if type(value) is MethodType:
        return str(value.__module__).startswith("lanewise.") and is_inert(value.__self__)
    return False


def adopt(value: Any, lists: list[list[Any]] | None = None) -> Any:
    """A host value as the front end holds it. The lists that become tuples are added to `lists`."""
    kind: type = type(value)
    if kind in _UNCHANGING or kind in _NAMESPACES:
        return value if kind is not type else dtypes.find(value) or value
    if isinstance(value, Foreign) or is_ours(value) or value is MISSING:
        return value
    if kind is enum.EnumType and value.__module__.startswith(_OUR_PACKAGES):
        return value
    if _is_sequence(value):
        return _as_tuple(value, [] if lists is None else lists) if _fits(value) else _hide(value)
    if isinstance(value, np.generic) and (dtype := dtypes.from_numpy(value.dtype)):
        return Const(dtype, value)
    if isinstance(value, np.str_):
        return str(value)
    if isinstance(value, int | float | str):
        return _hide(value) if _redefines(kind, _OPERATORS) else value
    if hasattr(kind, "__dlpack__"):
        raise CompileError(
            "an array cannot be a compile-time value",
            "pass it to the kernel as an argument, or make it a tuple",
        )
    return value if _is_trusted_function(value) else dtypes.find(value) or _hide(value)


def failure(error: Exception) -> CompileError:
    """The error for an exception that Python raised at compile time."""
    if isinstance(error, ZeroDivisionError):
        return CompileError("division by zero", "the divisor is a constant; change it")
    return CompileError(
        f"this fails at compile time, with {type(error).__name__}: {error}",
        "correct the constant operands",
    )


def _same_answer(new: Any, old: Any) -> bool:
    """Later questions go to the old answer, so the two are compared as they both stand now."""
    if type(new) is tuple and type(old) is tuple and addresses(new) == addresses(old):
        return True
    return fingerprint(new) == fingerprint(old)


def _identify(x: Any) -> Hashable:
    """A cheap key for an operand, which stands while the question keeps that operand alive."""
    return (x,) if type(x) in (int, str) else id(x)


class Captures:
    """Every question about the host whose answer went into a compiled kernel."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[object, Any]] = {}
        self._questions: dict[Hashable, tuple[Callable[[], Any], Any]] = {}
        self._contents = Contents()  # of the lists that became tuples

    def watch(self, key: Hashable, read: Callable[[], Any], *alive: object) -> Any:
        """What `read` gives, adopted. `key` names the question, by ids of what is kept `alive`."""
        if key not in self._answers:
            answer = read()
            self._questions[key] = read, answer
            self._answers[key] = alive, self.adopt(answer)
        return self._answers[key][1]

    def adopt(self, value: Any) -> Any:
        """Like `adopt`, and it watches the lists that become tuples."""
        lists: list[list[Any]] = []
        adopted = adopt(value, lists)
        for each in lists:
            self._contents.add(each)
            self._questions.setdefault(id(self._contents), (self._contents.unchanged, True))
        return adopted

    def ask(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The result of calling `function` on the objects behind adopted values."""
        operands = function, *args, *kwargs.values()
        key = (*map(_identify, operands), *kwargs)
        keywords = {name: reveal(value) for name, value in kwargs.items()}
        call = partial(reveal(function), *map(reveal, args), **keywords)
        try:
            return self.watch(key, call, operands)
        except (CompileError, RecursionError):
            raise
        except Exception as error:
            raise failure(error) from None

    def include(self, other: Captures) -> None:
        """Also watch all that `other` does."""
        self._answers = other._answers | self._answers
        self._questions = other._questions | self._questions

    def unchanged(self) -> bool:
        """Whether every question still has its answer. Each launch calls this."""
        try:
            for read, old in self._questions.values():
                new = read()
                if new is not old and not _same_answer(new, old):
                    return False
        except Exception:  # compiling again reports it, at the line that asks
            return False
        return True
