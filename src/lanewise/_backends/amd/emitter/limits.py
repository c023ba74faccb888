"""Refusing what AMDGPU cannot do, before LLVM sees it: LLVM's own refusals end the process."""

from __future__ import annotations

from collections import Counter

from lanewise._compiler.ir import Const, Function, Region, Value, ops
from lanewise._core.errors import CompileError

# A thread's stack frame must stay just under 128 KiB. The rest is left for LLVM's own spills.
MAX_PRIVATE_BYTES = 96 * 1024
# HIP has room for 4 KiB of arguments, of which the hidden ones take 256 bytes.
_MAX_PARAMS = (4096 - 256) // 8


def check_limits(function: Function) -> None:
    """Refuse a kernel that prints, takes too many arguments, or needs too large a stack."""
    name = function.target.name
    for op in function.body.walk():
        if op.kind is ops.PRINT:
            raise CompileError(
                f"`print` is not available on {name}",
                "store the values in an array, or run the kernel on the CPU or under the checker",
                op.span,
            )
    if len(function.params) > _MAX_PARAMS:
        raise CompileError(
            f"the kernel's arguments, with their shapes and strides, take {len(function.params)} "
            f"slots, and {name} allows {_MAX_PARAMS}",
            "pack the scalars into an array",
        )
    sizes = {a: a.static_shape[0] * a.dtype.itemsize for a in function.arrays("local")}
    needed = sum(sizes.values()) + _peak_value_bytes(function.body)
    if needed > MAX_PRIVATE_BYTES:
        raise CompileError(
            f"each thread needs {needed} bytes for its local arrays and variables, "
            f"and {name} allows {MAX_PRIVATE_BYTES}",
            "use smaller local arrays; each `lw.local` that is unrolled or inlined allocates again",
            max(sizes, key=sizes.__getitem__).span if sizes else None,
        )


def _peak_value_bytes(body: Region) -> int:
    """Roughly the most bytes of values in use at once, from each value's first to last use."""
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for time, op in enumerate(body.walk()):
        yielded = (value for region in op.regions for value in region.yields)
        for value in (*op.operands, *op.results, *yielded):
            if not isinstance(value, Const):
                first.setdefault(value, time)
                last[value] = time
    changes = Counter[int]()
    for value, time in first.items():
        size = max(value.dtype.itemsize, 4)
        changes[time] += size
        changes[last[value] + 1] -= size
    peak = in_use = 0
    for time in sorted(changes):
        in_use += changes[time]
        peak = max(peak, in_use)
    return peak
