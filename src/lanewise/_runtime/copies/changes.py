"""Returning what a kernel wrote in a copy to the array that it stood for.

While the kernel ran, another thread or process may have written other elements of that array. So
the copy is compared with what it held before, and only the elements that differ are stored.
"""

from __future__ import annotations

import numpy as np

from lanewise._runtime.views import NumPyArray


def store_changes(target: NumPyArray, before: NumPyArray, after: NumPyArray, unit: int) -> None:
    """Store in `target` each piece of `unit` bytes in which `after` differs from `before`.

    The three have one shape and dtype. The comparison is of bits, so it sees NaNs and signed zeros.
    """
    target, before, after = (x[..., None].view(f"u{unit}") for x in (target, before, after))
    changed = before != after
    np.copyto(target, after, where=True if changed.all() else changed)
