"""`lw.cdiv` on the host. `_builtins.py` has what stands in for it in a kernel."""

from operator import index
from typing import SupportsIndex


def cdiv(a: SupportsIndex, b: SupportsIndex) -> int:
    """`a / b` on integers, rounded up to a Python integer. It works on the host and in kernels."""
    return -(-index(a) // index(b))
