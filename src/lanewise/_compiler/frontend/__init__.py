"""Python source to IR. Python's rules are settled here, once, for every back end."""

from lanewise._compiler.frontend.annotations import Array, Const
from lanewise._compiler.frontend.context import Context, current
from lanewise._compiler.frontend.functions import (
    Func,
    Inlined,
    Intrinsic,
    func,
    intrinsic,
    intrinsic_giving,
)
from lanewise._compiler.frontend.statements import lower_kernel

__all__ = [
    "Array",
    "Const",
    "Context",
    "Func",
    "Inlined",
    "Intrinsic",
    "current",
    "func",
    "intrinsic",
    "intrinsic_giving",
    "lower_kernel",
]
