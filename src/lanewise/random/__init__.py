"""Random numbers that are a function of a seed and a counter, and the same on every device.

There is no state to keep or to share. Give each draw its own counter, such as a thread's id, or a
pair such as `(grid.thread_id(), step)`. The generator is Philox 4x32 with ten rounds.
"""

from lanewise._core.missing import explain_unknown_names as _explain_unknown_names
from lanewise.random._distributions import bits, normal, uniform

__all__ = ["bits", "normal", "uniform"]

_explain_unknown_names(globals())
