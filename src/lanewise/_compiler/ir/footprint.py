"""What a whole kernel does to its arrays, as its operations' accesses add up."""

from __future__ import annotations

from lanewise._compiler.ir import Array, Function, ops


def written_arrays(function: Function) -> set[Array]:
    """The arrays that the kernel may write."""
    stored = {access.array for access in function.body.accesses() if access.rule.writes}
    maps = (op.attrs for op in function.body.walk() if op.kind is ops.TENSOR_MAP)
    return stored | {attrs["array"] for attrs in maps if attrs["map"].writes}


def atomic_arrays(function: Function) -> set[Array]:
    """The arrays that the kernel accesses with atomics."""
    return {access.array for access in function.body.accesses() if access.rule.atomic}


def orders_global_memory(function: Function) -> bool:
    """Whether the kernel has a fence, or an atomic access to a global array that is not relaxed.

    Through those it can take turns with another kernel, and see what that one has written.
    """
    for op in function.body.walk():
        if op.kind is ops.FENCE:
            return True
        for access in op.accesses:
            is_global_atomic = access.rule.atomic and access.array.space == "global"
            if is_global_atomic and op.attrs["order"] != "relaxed":
                return True
    return False


def unchanging_arrays(function: Function) -> set[Array]:
    """The global arrays that nothing can write while the kernel runs.

    Loads from them may be reused, moved across stores, and served by a cache that is not coherent.
    An array that is read atomically is not among them, since that is how one waits for a change.
    """
    if not function.isolated or orders_global_memory(function):
        return set()
    isolated = {array for array in function.arrays("global") if array.address in function.isolated}
    return isolated - written_arrays(function) - atomic_arrays(function)
