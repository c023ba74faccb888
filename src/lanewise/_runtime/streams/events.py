"""What ordering and lifetimes need from a driver that has streams. Stream 0 is the default one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import SupportsInt

Event = SupportsInt  # a driver's handle


class Events(ABC):
    """One GPU's events and captures. All but `current` need that GPU to be the current one."""

    @abstractmethod
    def current(self) -> AbstractContextManager[None]:
        """Make the GPU current for a while, in a mode in which waiting spoils no capture."""

    @abstractmethod
    def record(self, stream: int) -> Event:
        """A new event, which happens after all that is now queued on `stream`."""

    @abstractmethod
    def make_wait(self, stream: int, event: Event) -> None:
        """Make later work on `stream` wait for `event`."""

    @abstractmethod
    def has_happened(self, event: Event) -> bool:
        """Whether `event` has happened. After a fault it counts so, since nothing runs any more."""

    @abstractmethod
    def wait_for(self, event: Event) -> None:
        """Make the host wait for `event`."""

    @abstractmethod
    def destroy(self, event: Event) -> None: ...

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether work queued on `stream` goes into a graph, instead of running."""

    @abstractmethod
    def capture_number(self, stream: int) -> int:
        """A number that tells this stream's capture from every other one in the process."""

    @abstractmethod
    def watch_graph(self, stream: int) -> Callable[[], bool] | None:
        """A test of whether the graph that `stream` is capturing can never run again.

        Once the test has said so, it must not be called again. If the driver cannot tell, there is
        no test.
        """

    @abstractmethod
    def finish_default_stream(self) -> None:
        """In mid-capture, wait for the default stream if a replay could overtake its work."""

    def order(self, first: int, then: int) -> None:
        """Make stream `then` wait for what is queued on stream `first`."""
        event = self.record(first)
        try:
            self.make_wait(then, event)
        finally:
            self.destroy(event)
