"""A thread's place in the whole launch."""

from lanewise._core.missing import explain_unknown_names as _explain_unknown_names
from lanewise.grid._grid import size, thread_id

__all__ = ["size", "thread_id"]

_explain_unknown_names(globals())
