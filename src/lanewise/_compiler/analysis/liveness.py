"""Which values and operations a chosen set of operations depends on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from lanewise._compiler.ir import Effect, Function, Op, Region, Value, ops


def deciders(op: Op) -> Sequence[Value]:
    """The values that decide which threads run a region of an `if` or a loop."""
    return op.operands if op.kind is ops.IF else (*op.bounds, op.regions[0].yields[0])


def sources(value: Value) -> Sequence[Value]:
    """The values that `value` is computed or chosen from."""
    if value.op is None:
        return ()
    return _choices(value.op)[value] if value.op.regions else value.op.operands


def _choices(op: Op) -> dict[Value, Sequence[Value]]:
    """The sources of each value that an `if` or a loop defines."""
    if op.kind is ops.IF:
        pairs = zip(*(arm.yields for arm in op.regions), strict=True)
        return dict(zip(op.results, pairs, strict=True))
    body = op.regions[0]
    carried = list(zip(op.initial, body.yields[1:], strict=True))
    counter = [op.bounds] if op.bounds else []
    return dict(zip([*body.params, *op.results], [*counter, *carried, *carried], strict=True))


def backward_slice(
    body: Region, needs: Callable[[Op], Sequence[Value] | None]
) -> tuple[set[Op], set[Value]]:
    """Find the operations and values that some operations of interest depend on, those included.

    `needs(op)` gives the operands that matter for an operation of interest, and None for any other.
    """
    parents: dict[Op, Op] = {}
    live_ops: set[Op] = set()
    live_values: set[Value] = set()
    pending: list[Value] = []
    choices: dict[Value, Sequence[Value]] = {}

    def keep(op: Op | None) -> None:
        while op is not None and op not in live_ops:
            live_ops.add(op)
            if op.regions:
                pending.extend(deciders(op))
                choices.update(_choices(op))
            op = parents.get(op)

    for op in body.walk():
        for region in op.regions:
            parents.update(dict.fromkeys(region.ops, op))
        if (operands := needs(op)) is not None:
            keep(op)
            pending += operands
    while pending:
        value = pending.pop()
        if value not in live_values:
            live_values.add(value)
            if value.op is not None:
                keep(value.op)
                pending += choices.get(value, value.op.operands)
    return live_ops, live_values


def operands_of_effects(op: Op) -> Sequence[Value] | None:
    """With this, `backward_slice` finds all that a kernel's effects depend on."""
    return op.operands if op.kind.effect is Effect.WRITE else None


def count_uses(function: Function) -> Counter[Value]:
    """How often each value is an operand or is yielded."""
    uses = Counter[Value]()
    for op in function.body.walk():
        uses.update(op.operands)
        for region in op.regions:
            uses.update(region.yields)
    return uses
