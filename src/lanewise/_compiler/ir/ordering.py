"""Whether a kernel may see what other kernels write while it runs."""

from __future__ import annotations

from lanewise._compiler.ir import Array, Function, ops


def orders_global_memory(function: Function) -> bool:
    """Whether it has a fence, or an atomic access to a global array that is not relaxed.

    Through those it can take turns with another kernel. An array that it only reads may then
    change, so its loads must not be reused, moved, or served from a cache that is not coherent.
    """
    return any(
        op.kind is ops.FENCE
        or (
            op.kind in ops.ATOMICS and op.array.space == "global" and op.attrs["order"] != "relaxed"
        )
        for op in function.body.walk()
    )


def atomic_arrays(function: Function) -> set[Array]:
    """The arrays that the kernel accesses with atomics."""
    return {op.array for op in function.body.walk() if op.kind in ops.ATOMICS}
