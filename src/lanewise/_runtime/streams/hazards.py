"""Which launches on different streams must not overtake each other."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._runtime.views import Extent


def _overlap(a: Extent, b: Extent) -> bool:
    return a[0] < b[1] and b[0] < a[1]


class ArrayUse(NamedTuple):
    """What one launch does with one array."""

    extent: Extent
    written: bool
    stream: int
    signals: tuple[Extent, ...] = ()  # the arrays through which it may take turns with another

    def must_follow(self, earlier: ArrayUse) -> bool:
        """Whether this use has to wait for an unfinished earlier one."""
        if not _overlap(self.extent, earlier.extent):
            return False
        # One handle may name several streams, as that of each thread's own default stream does.
        if self.stream == earlier.stream:
            return True
        return (self.written or earlier.written) and not self._takes_turns_with(earlier)

    def _takes_turns_with(self, earlier: ArrayUse) -> bool:
        """Whether the two kernels signal each other, and so would hang if one waited for the other.

        A launch on the default stream has not asked to run beside anything, so it always waits.
        """
        return bool(self.stream) and any(
            _overlap(ours, theirs) for ours in self.signals for theirs in earlier.signals
        )
