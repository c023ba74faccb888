"""Atomic operations on global and shared arrays of f16, bf16, and 32- and 64-bit elements.

`order` is one of C++'s: "relaxed", "acquire", "release", "acq_rel" or "seq_cst". The scope is the
device for a global array, and the block for a shared one. Updates return the old value.
"""

from lanewise._core.missing import explain_unknown_names as _explain_unknown_names
from lanewise.atomic._atomic import (
    add,
    and_,
    compare_exchange,
    exchange,
    fence,
    load,
    max,
    min,
    or_,
    store,
    xor,
)

__all__ = [
    "add",
    "and_",
    "compare_exchange",
    "exchange",
    "fence",
    "load",
    "max",
    "min",
    "or_",
    "store",
    "xor",
]

_explain_unknown_names(globals())
