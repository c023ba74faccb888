"""A thread's place in the whole launch."""

from lanewise.grid._grid import size, thread_id

__all__ = ["size", "thread_id"]
