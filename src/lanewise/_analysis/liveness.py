"""Which values and operations a chosen set of operations depends on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._ir import Op, Region, Value, ops


def deciders(op: Op) -> Sequence[Value]:
    """The values that decide which threads run a region of an `if` or a loop."""
    return op.operands if op.kind is ops.IF else (*op.bounds, op.regions[0].yields[0])


def sources(value: Value) -> Sequence[Value]:
    """The values that `value` is computed or chosen from."""
    op = value.op
    if op is None:
        return ()
    if op.kind is ops.IF:
        return [arm.yields[op.results.index(value)] for arm in op.regions]
    if op.kind is not ops.LOOP:
        return op.operands
    slots = op.results if value in op.results else op.carried
    if value not in slots:
        return op.bounds
    return op.initial[slots.index(value)], op.regions[0].yields[1 + slots.index(value)]


def backward_slice(
    body: Region, needs: Callable[[Op], Sequence[Value] | None]
) -> tuple[set[Op], set[Value]]:
    """`needs(op)` gives the operands that matter for an operation of interest, else None."""
    parents: dict[Op, Op] = {}
    live_ops: set[Op] = set()
    live_values: set[Value] = set()
    pending: list[Value] = []

    def keep(op: Op | None) -> None:
        while op is not None and op not in live_ops:
            live_ops.add(op)
            if op.regions:
                pending.extend(deciders(op))
            op = parents.get(op)

    for op in body.walk():
        parents.update((child, op) for region in op.regions for child in region.ops)
        if (operands := needs(op)) is not None:
            keep(op)
            pending += operands
    while pending:
        value = pending.pop()
        if value not in live_values:
            live_values.add(value)
            keep(value.op)
            pending += sources(value)
    return live_ops, live_values
