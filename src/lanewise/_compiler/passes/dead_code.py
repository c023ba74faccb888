"""Removing what no effect depends on, down to single results of branches and loops.

The other passes leave behind what they replace, which keeps them simple.

    before                      after
    %0: f32 = load %i @x        %0: f32 = if %c
    %1: f32, %2: f32 = if %c      ...
      ...                         yield %a
      yield %a, %0              else
    else                          yield %b
      yield %b, 0.0             store %i, %0 @y
    store %i, %1 @y
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from lanewise._compiler.analysis.liveness import backward_slice
from lanewise._compiler.ir import Effect, Function, Op, Region, Value, ops


def _needs(op: Op) -> Sequence[Value] | None:
    """The operands of an operation that must stay, or None for any other."""
    return op.operands if op.kind.effect is Effect.WRITE and op.kind is not ops.DECLARE else None


def remove_dead_code(function: Function) -> Function:
    """Sweep `function` in place. So it must come from a pass, and not from the front end."""
    live_ops, live = backward_slice(function.body, _needs)

    def sweep(region: Region) -> None:
        region.ops = [op for op in region.ops if op in live_ops]
        for op in region.ops:
            if op.kind is ops.IF:
                kept = [result in live for result in op.results]
                for arm in op.regions:
                    arm.yields = [*compress(arm.yields, kept)]
                op.results = [*compress(op.results, kept)]
            elif op.kind is ops.LOOP:
                body = op.regions[0]
                kept = [a in live or b in live for a, b in zip(op.results, op.carried, strict=True)]
                body.params = [*body.params[: bool(op.bounds)], *compress(op.carried, kept)]
                body.yields = [body.yields[0], *compress(body.yields[1:], kept)]
                op.operands = [*op.bounds, *compress(op.initial, kept)]
                op.results = [*compress(op.results, kept)]
            for nested in op.regions:
                sweep(nested)

    sweep(function.body)
    return function
