"""Working out facts only for the values that are asked about, and those that they come from."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from lanewise._compiler.ir import Op, Value


def derive(
    value: Value,
    known: Container[Value],
    inputs: Callable[[Op], Iterable[Value]],
    visit: Callable[[Op], None],
) -> None:
    """Visit the operation that makes `value`, after any that make `inputs` not yet `known`.

    `visit` must add to `known`. A chain may be far longer than Python's stack is deep.
    """
    pending = [value]
    while pending:
        value = pending[-1]
        if value.op is not None and value not in known:
            for source in inputs(value.op):
                if source.op is not None and source not in known:
                    pending.append(source)
            if pending[-1] is not value:
                continue
            visit(value.op)
        pending.pop()


def operands_and_yields(op: Op) -> Iterable[Value]:
    """The values that the results of `op` come from. It must not be a loop."""
    if not op.regions:
        return op.operands
    return [*op.operands, *op.regions[0].yields, *op.regions[1].yields]
