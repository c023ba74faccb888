"""The threads that share a launch on the CPU."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue


class _Share:
    """One thread's part in a job. Whoever takes its lock first decides whether it runs."""

    def __init__(self, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work
        self.error: BaseException | None = None
        self.lock = threading.Lock()

    def run(self) -> None:
        with self.lock:
            try:
                if self.work is not None:
                    self.work()
            except BaseException as error:
                self.error = error
            self.work = None

    def finish(self) -> None:
        """Wait for this share if it has started, and call it off if not."""
        with self.lock:
            self.work = None


def _serve(shares: SimpleQueue[_Share]) -> None:
    while True:
        shares.get().run()


def _start(target: Callable[..., None], *args: object) -> bool:
    try:
        threading.Thread(target=target, args=args, name="lanewise", daemon=True).start()
    except RuntimeError:  # at interpreter exit, or at the system's limit
        return False
    return True


@cache
def _queue(threads: int) -> SimpleQueue[_Share]:
    shares: SimpleQueue[_Share] = SimpleQueue()
    for _ in range(threads):
        _start(_serve, shares)
    return shares


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queue.cache_clear)  # a child has none of the threads


def share(
    work: Callable[[], None], stop: Callable[[], None], workers: int, cores: int, watch: bool
) -> None:
    """Call `work` on up to `workers` threads. Each call ends when no work is left, or on `stop`.

    Python sees Ctrl-C only between calls. So if `watch`, this thread takes no part, and waits.
    """
    shares = [_Share(work) for _ in range(workers)]
    done = threading.Event() if watch else None

    def lead() -> None:
        shares[0].run()
        if done is not None:
            done.set()

    try:
        for helper in shares[1:]:
            _queue(cores - 1).put(helper)
        if done is not None and _start(lead):
            done.wait()
        else:
            work()
        for each in shares:
            each.finish()
    except BaseException:
        stop()
        for each in shares:  # so that nothing is written later. A second Ctrl-C ends the wait.
            each.finish()
        raise
    for each in shares:
        if each.error is not None:
            raise each.error
