"""`for` over iterators whose items the running kernel makes.

Such a loop is quickest when it counts its turns beforehand. That differs from Python if its body
takes items too, or if something later misses the item that `zip` drops on finding a later column
empty. A kernel in which either may happen is lowered again, and asks each column at each turn.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise._compiler.frontend import extents
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import Exit, Flow, branch, leave
from lanewise._compiler.frontend.iteration import Lockstep, Stream, has_streams, item, length
from lanewise._compiler.frontend.values import KernelValue, Names, Number

_SHARED = "a loop shares an iterator with other code"


def _columns(x: KernelValue) -> list[KernelValue]:
    """What a loop takes from, in Python's order."""
    if isinstance(x, Lockstep) and has_streams(x):
        return [column for part in x.columns for column in _columns(part)]
    return [x]


def _assembled(x: KernelValue, turn: Number, items: Iterator[KernelValue]) -> KernelValue:
    if isinstance(x, Lockstep) and has_streams(x):
        return x.item_of(turn, [_assembled(part, turn, items) for part in x.columns])
    return next(items)


def note_taking(stream: Stream) -> None:
    """Call this before taking from a stream, other than for a loop's own turn."""
    if stream.claim.is_held:
        current().learn(_SHARED)


def asks_each_turn(iterable: KernelValue) -> bool:
    return _SHARED in current().lessons and has_streams(iterable)


@contextmanager
def claiming(iterable: KernelValue) -> Iterator[None]:
    """Hold the streams of a loop while it is lowered, and for good those that may drop an item."""
    *earlier, last = columns = _columns(iterable)
    for stream in (x for x in columns if isinstance(x, Stream)):
        note_taking(stream)
        stream.claim.is_held = True
    if any(isinstance(x, Stream) and x.claim.loop_depth < current().loop_depth for x in earlier):
        current().learn(_SHARED)  # an outer loop may come here again
    yield
    if isinstance(last, Stream):
        last.claim.is_held = False


def take_turn(
    iterable: KernelValue, turn: Number, names: Names, body: Callable[[KernelValue], Flow]
) -> Flow:
    """Take from each column and run the body, or break at the first column that is empty."""
    columns = _columns(iterable)

    def after(items: list[KernelValue]) -> Flow:
        if len(items) == len(columns):
            return body(_assembled(iterable, turn, iter(items)))
        column = columns[len(items)]
        taken = 0 if isinstance(column, Stream) else turn
        return branch(
            extents.holds(operator.lt, taken, length(column)),
            lambda: after([*items, item(column, turn)]),
            lambda: leave(Exit.BREAK, names),
            names,
        )

    return after([])
