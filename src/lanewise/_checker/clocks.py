"""Vector clocks as persistent tries.

A clock maps keys to times, and an absent key to 0. Clocks that derive from one another share their
unchanged branches, so a join costs only what differs: a chain of n releases takes O(n log n).
"""

from __future__ import annotations

from operator import is_
from typing import TypeAlias

# 0 for an empty branch, a time at a leaf, or else a tuple of branches.
Clock: TypeAlias = "int | tuple[Clock, ...]"

EMPTY: Clock = 0
_DIGIT_BITS = 3
_BRANCHES = 1 << _DIGIT_BITS


def join(a: Clock, b: Clock) -> Clock:
    """Make the clock with the later time for each key. If either operand is that, return it."""
    if a is b or not b:
        return a
    if not a:
        return b
    if isinstance(a, int):
        assert isinstance(b, int)  # all leaves lie at one depth
        return max(a, b)
    assert isinstance(b, tuple)
    joined = tuple(map(join, a, b))
    if all(map(is_, joined, a)):
        return a
    return b if all(map(is_, joined, b)) else joined


class Keys:
    """Makes and reads clocks whose keys are below `limit`."""

    def __init__(self, limit: int) -> None:
        self._shifts = range(0, limit.bit_length(), _DIGIT_BITS)

    def only(self, key: int, time: int) -> Clock:
        """Make a clock that has just this one key."""
        clock: Clock = time
        for shift in self._shifts if time else ():
            digit = key >> shift & _BRANCHES - 1
            clock = (EMPTY,) * digit + (clock,) + (EMPTY,) * (_BRANCHES - 1 - digit)
        return clock

    def time(self, clock: Clock, key: int) -> int:
        """Read the time that a clock has for a key."""
        for shift in reversed(self._shifts):
            if isinstance(clock, int):  # the branch is empty
                break
            clock = clock[key >> shift & _BRANCHES - 1]
        assert isinstance(clock, int)
        return clock
