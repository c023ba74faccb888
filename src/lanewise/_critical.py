"""Stretches of the compiler that a fork or a Ctrl-C must not cut in two."""

from __future__ import annotations

import gc
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def compiling() -> Iterator[None]:
    """Run one of Python's stages.

    The collector rests meanwhile: the IR's many objects would have it walk the whole heap.
    """
    with python_stages:
        collecting = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if collecting:
                gc.enable()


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
