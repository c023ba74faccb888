"""Refusing a write to a tile, and a use of one after its iterator has gone on to the next.

%0: i32 = take %stage @ring      %0 is fresh
%1: i32 = take %stage @ring      %1 is fresh, and %0 is stale
%2: f32 = load %0, %i @ring      an error
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from lanewise._compiler.ir import Array, Effect, Function, Op, Region, Value, ops
from lanewise._core.errors import CompileError

# For each value that is made from a stage of one ring, the `take` that has outdated it, if any.
_Stages: TypeAlias = dict[Value, Op | None]


def check_tiles(function: Function) -> None:
    for ring in {op.attrs["array"]: None for op in function.body.walk() if op.kind is ops.TAKE}:
        _follow(ring, function.body, {})


def _joined(states: Sequence[Mapping[Value, Op | None]]) -> _Stages:
    """A value is stale if it is so on any path."""
    joined: _Stages = {}
    for state in states:
        for value, outdated_by in state.items():
            joined[value] = joined.get(value) or outdated_by
    return joined


def _passed(state: _Stages, sources: Sequence[Value], targets: Sequence[Value]) -> _Stages:
    return state | {
        new: state[old] for old, new in zip(sources, targets, strict=True) if old in state
    }


def _follow(ring: Array, region: Region, state: _Stages) -> _Stages:
    state = dict(state)
    for op in region.ops:
        if op.kind is ops.IF:
            arms = [_passed(_follow(ring, x, state), x.yields, op.results) for x in op.regions]
            state = _joined(arms)
        elif op.kind is ops.LOOP:
            state = _follow_loop(ring, op, state)
        elif op.kind is ops.TAKE and op.attrs["array"] is ring:
            state = {value: earlier or op for value, earlier in state.items()}
            state[op.results[0]] = None
        elif op.kind.effect is Effect.NONE:
            if given := [state[x] for x in op.operands if x in state]:
                state.update(dict.fromkeys(op.results, next(filter(None, given), None)))
        else:
            _check_use(ring, op, state)
    return state


def _follow_loop(ring: Array, loop: Op, before: _Stages) -> _Stages:
    body = loop.regions[0]
    entering = _passed(before, loop.initial, loop.carried)
    while True:
        ended = _follow(ring, body, entering)
        again = _passed(ended, body.yields[1:], loop.carried)
        # What the body defines, it defines anew before each use.
        wider = _joined([entering, {x: again[x] for x in (*before, *loop.carried) if x in again}])
        if wider == entering:
            skipped = _passed(before, loop.initial, loop.results)
            return _joined([skipped, _passed(ended, body.yields[1:], loop.results)])
        entering = wider


def _check_use(ring: Array, op: Op, state: _Stages) -> None:
    own = [access for access in op.accesses if access.array is ring]
    if any(access.rule.writes and access.indices[0] in state for access in own):
        raise CompileError(
            "a tile from `block.load` or `block.tiles` is read-only",
            "copy it to a `lw.shared` array, and change that",
            op.span,
        )
    is_product = op.kind is ops.COLLECTIVE_INSTRUCTION
    for value in op.operands if is_product else (access.indices[0] for access in own):
        if outdated_by := state.get(value):
            raise CompileError(
                "this tile is stale: its memory has gone to a later one",
                "finish with a tile before taking the next, or copy what you need of it first",
                op.span,
                notes=[("The later one is taken here:", outdated_by.span)]
                if outdated_by.span
                else (),
            )
