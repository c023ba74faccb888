"""Keeping memory and code alive for as long as queued work, or a graph, may use them.

A driver cannot call Python when work ends: its thread would wait for the GIL, while the GIL's
holder might be waiting for the driver. So a thread of ours polls, for as long as anything is kept.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from lanewise._core.errors import DeviceError
from lanewise._runtime.streams.events import Event, Events
from lanewise._runtime.streams.hazards import ArrayUse
from lanewise._runtime.views import View

_POLL_SECONDS = 0.002
_GRAPH_POLL_SECONDS = 0.1
_IDLE_POLLS = 50  # starting the thread again costs more than a launch, so it lingers
# A host that runs far ahead of a stream would fill the GPU with arrays that it has dropped.
_MOST_KEPT_BYTES = 4 << 30
_LEAST_KEPT_LAUNCHES = 2  # so that the GPU has work while the host waits


class GpuMemory:
    """Memory that Lanewise has allocated, and whose users it therefore keeps in order."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.shared = False  # with a library or a graph, whose uses we do not see


class _Launch(NamedTuple):
    """An unfinished launch, whose arrays are held until its event has happened."""

    event: Event
    views: Sequence[View]
    uses: Sequence[ArrayUse]
    size: int  # of the views, in bytes


class Graph:
    """A captured graph, with all that must last as long as it does."""

    def __init__(self, is_gone: Callable[[], bool] | None) -> None:
        self.is_gone = is_gone  # None if the driver cannot tell
        self.kept: dict[int, object] = {}  # by `id`
        self.last_streams: dict[GpuMemory, int] = {}  # where the capture last used each

    def keep(self, things: Iterable[object]) -> None:
        self.kept |= {id(thing): thing for thing in things}


class Keeper:
    """One GPU's unfinished launches and live graphs. That GPU must be the current one."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._launches: defaultdict[int, deque[_Launch]] = defaultdict(deque)  # by stream
        self._sizes: defaultdict[int, int] = defaultdict(int)  # of their views, by stream
        self._graphs: dict[int, Graph] = {}  # by the number of their capture
        # Each unfinished use of an array away from its home, with the event that comes after it.
        self.uses: dict[ArrayUse, Event] = {}
        # It guards those tables, and the events in them.
        self._lock = threading.RLock()
        # Freeing may wait for the GPU, so it happens under a lock that launches do not take.
        self._freeing = threading.RLock()
        self._poller: threading.Thread | None = None
        self._closed = False
        atexit.register(self.close)

    def follow(self, uses: Sequence[ArrayUse], stream: int) -> None:
        """Make `stream` wait for the launches that these uses must not overtake."""
        with self._lock:
            for event in self._events_before(uses):
                self._events.make_wait(stream, event)
            self._poll()

    def wait_before(self, uses: Sequence[ArrayUse]) -> None:
        """Make the host wait for the launches that these uses must not overtake."""
        with self._lock:
            for event in self._events_before(uses):
                self._events.wait_for(event)

    def _events_before(self, uses: Sequence[ArrayUse]) -> Iterable[Event]:
        return {
            id(event): event
            for earlier, event in self.uses.items()
            for use in uses
            if use.must_follow(earlier)
        }.values()

    def hold(self, stream: int, arrays: Sequence[tuple[View, ArrayUse]]) -> None:
        """Keep these arrays until the work now on `stream` is done."""
        event, views = self._events.record(stream), [view for view, _ in arrays]
        size = sum(use.extent[1] - use.extent[0] for _, use in arrays)
        away = [use for view, use in arrays if view.stream != stream]
        with self._lock:
            self.uses.update(dict.fromkeys(away, event))
            queue = self._launches[stream]
            queue.append(_Launch(event, views, away, size))
            self._sizes[stream] += size
            crowded = self._sizes[stream] > _MOST_KEPT_BYTES and len(queue) > _LEAST_KEPT_LAUNCHES
            self._poll()
        if crowded:
            with self._freeing:  # which also keeps the event from being destroyed
                if len(queue) > _LEAST_KEPT_LAUNCHES:
                    self._events.wait_for(queue[0].event)
                self.release_finished()

    def graph(self, stream: int) -> Graph:
        """The graph that `stream` is capturing."""
        number = self._events.capture_number(stream)
        with self._lock:
            if number not in self._graphs:
                self._graphs[number] = Graph(self._events.watch_graph(stream))
                self._poll()
            return self._graphs[number]

    def release_finished(self, wait: bool = False) -> None:
        """Let go of all that is no longer needed. With `wait`, let the launches finish first."""
        with self._freeing:
            if wait:
                with self._lock:
                    last = [queue[-1].event for queue in self._launches.values()]
                for event in last:
                    self._events.wait_for(event)
            finished = self._take_finished()
            finished.clear()  # this frees the arrays, outside the lock that launches take

    def _take_finished(self) -> list[object]:
        finished: list[object] = []
        with self._lock:
            for stream, queue in list(self._launches.items()):
                while queue and self._events.has_happened(queue[0].event):
                    finished.append(launch := queue.popleft())
                    self._sizes[stream] -= launch.size
                    self._forget(launch)
                if not queue:
                    del self._launches[stream], self._sizes[stream]
            gone = [n for n, graph in self._graphs.items() if graph.is_gone and graph.is_gone()]
            return finished + [self._graphs.pop(number) for number in gone]

    def _forget(self, launch: _Launch) -> None:
        for use in launch.uses:
            if self.uses.get(use) is launch.event:
                del self.uses[use]
        self._events.destroy(launch.event)

    def _poll(self) -> None:
        if self._poller is None and not self._closed:
            poller = threading.Thread(target=self._run_poller, name="lanewise-keeper", daemon=True)
            with suppress(RuntimeError):  # Python is exiting, which frees everything
                poller.start()
                self._poller = poller

    def _run_poller(self) -> None:
        idle = 0
        while not self._closed:
            time.sleep(_POLL_SECONDS if idle < _IDLE_POLLS else _GRAPH_POLL_SECONDS)
            try:
                with self._events.current():
                    self.release_finished()
                failed = False
            except DeviceError:  # the next launch reports it, or else starts another thread
                failed = True
            with self._lock:
                idle = 0 if self._launches else idle + 1
                has_graphs = any(graph.is_gone for graph in self._graphs.values())
                if failed or (idle >= _IDLE_POLLS and not has_graphs):
                    self._poller = None
                    return

    def close(self) -> None:
        """Stop polling. A thread that frees a tensor while Python exits can abort the process."""
        self._closed = True
        if (poller := self._poller) is not None:
            poller.join()
