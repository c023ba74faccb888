"""The opaque handle behind which a host object that may change enters a compilation."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from weakref import WeakValueDictionary

Question = Callable[[object], object]

# During a compilation, this is its `Captures.ask`.
recording: ContextVar[Callable[[Question, Foreign], object] | None] = ContextVar(
    "lanewise_captures", default=None
)


class Foreign:
    """Stands for a host object that may change. An object has only one at a time."""

    def __init__(self, hidden: object) -> None:
        self.hidden = hidden
        if callable(hidden):  # messages name a function, and say where it is from
            self.__name__ = getattr(hidden, "__name__", type(hidden).__name__)
            self.__module__ = getattr(hidden, "__module__", None) or type(hidden).__module__

    def _ask(self, question: Question) -> object:
        ask = recording.get()
        return question(self.hidden) if ask is None else ask(question, self)

    def __bool__(self) -> bool:
        return bool(self._ask(bool))

    def __str__(self) -> str:
        return str(self._ask(str))

    def __repr__(self) -> str:
        return str(self._ask(repr))


class _ForeignCallable(Foreign):
    def __call__(self, *args: object, **kwargs: object) -> object:
        raise TypeError(f"`{self.__name__}` is not a function that a kernel can call")


_handles: WeakValueDictionary[int, Foreign] = WeakValueDictionary()


def hide(value: object) -> Foreign:
    """The handle that stands for `value`."""
    foreign = _handles.get(id(value))
    if foreign is None:
        foreign = _handles[id(value)] = (_ForeignCallable if callable(value) else Foreign)(value)
    return foreign
