"""Loading an element once, where nothing is written between two loads of it.

On a GPU, LLVM or the driver does that later. There this pass takes only the integers of global
arrays, so that a test of `ids[k]` proves something about the next `ids[k]`.

    before                      after
    %0: f32 = load %i @x        %0: f32 = load %i @x
    %1: f32 = load %i @x        %1: f32 = mul %0, %0
    %2: f32 = mul %0, %1
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from lanewise._compiler.ir import Effect, Function, Op, Region, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def merge_repeated_loads(function: Function) -> Function:
    loads = [_key(op, op.operands) for op in function.body.walk() if _is_mergeable(op, function)]
    return _LoadMerger(function).run() if len(set(loads)) < len(loads) else function


def _is_mergeable(op: Op, function: Function) -> bool:
    if op.kind is not ops.LOAD:
        return False
    array = op.access.array
    return not function.target.is_gpu or (array.space == "global" and array.dtype.is_integer)


def _key(load: Op, indices: Sequence[Value]) -> Hashable:
    """What two loads of the same elements have in common."""
    return load.access.array, load.access.count, *indices


def _writes(op: Op) -> bool:
    """Whether memory may change. A barrier, a fence or an atomic may show another's write."""
    return op.kind.effect is Effect.WRITE and op.kind not in ops.CHECKS


class _LoadMerger(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.epoch = 0  # rises at each write, which makes every earlier load stale
        # These loads are visible where the builder is. The dictionary serves as a stack.
        self.loaded: dict[tuple[int, Hashable], Sequence[Value]] = {}

    def inline(self, region: Region) -> list[Value]:
        visible_outside = len(self.loaded)
        yields = super().inline(region)
        while len(self.loaded) > visible_outside:
            self.loaded.popitem()
        return yields

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if _is_mergeable(op, self.function):
            key = self.epoch, _key(op, operands)
            if key not in self.loaded:
                self.loaded[key] = super().rewrite(op, operands)
            return self.loaded[key]
        # A write at the end of a loop's body also comes before the loads at its start.
        if _writes(op) or (op.kind is ops.LOOP and any(map(_writes, op.regions[0].walk()))):
            self.epoch += 1
        return super().rewrite(op, operands)
