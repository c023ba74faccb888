"""Stages of the compiler that a fork or a Ctrl-C must not cut in two."""

from __future__ import annotations

import functools
import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# Python's stages import modules and fill cached properties, and both take locks of their own.
# They would share the GIL anyway. LLVM does not, so it has a lock apart and runs beside them.
python_stages = threading.RLock()
llvm_stages = threading.RLock()  # LLVM's target machines are shared, and not thread-safe

if hasattr(os, "register_at_fork"):
    # A fork waits for both, so that the child inherits no work half done.
    for _lock in (llvm_stages, python_stages):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def python_stage(stage: Callable[P, R]) -> Callable[P, R]:
    """Run a function under the lock, with the garbage collector off.

    The IR's many objects would keep the collector busy. This is a decorator and not a context
    manager, because a Ctrl-C can leave one of those open.
    """

    @functools.wraps(stage)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        with python_stages:
            collecting = gc.isenabled()
            try:
                gc.disable()
                return stage(*args, **kwargs)
            finally:
                if collecting:
                    gc.enable()

    return run


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the end. Native code would not heed it any sooner."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught = []
    try:
        signal.signal(signal.SIGINT, lambda *received: caught.append(received))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
