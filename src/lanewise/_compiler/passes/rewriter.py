"""The base of the passes: copying a function, operation by operation, through a simplifier.

A pass never edits the function that it reads, so the analyses of that function stay valid while it
runs. Even a plain copy folds constants, reuses equal operations, and removes cheap branches:

    before                after
    %0: f32 = if %c       %0: f32 = neg %x
      %1: f32 = neg %x    %1: f32 = select %c, %0, %x
      yield %1
    else
      yield %x
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from lanewise._compiler.ir import Builder, Const, Effect, Function, Op, Region, Undef, Value, ops
from lanewise._compiler.ir.nodes import next_serial
from lanewise._compiler.passes.peephole import Simplifier
from lanewise._dtypes import DType

_MAX_SPECULATED = 16  # operations in an arm that runs whether or not it is chosen
_COSTLY = (ops.DIV, ops.FLOORDIV, ops.MOD, ops.SQRT, ops.IF, ops.LOOP)


def _is_cheap(region: Region) -> bool:
    """Whether running an arm needlessly is harmless, and costs less than a branch."""
    return len(region.ops) <= _MAX_SPECULATED and all(
        op.kind.effect is Effect.NONE and op.kind not in _COSTLY for op in region.ops
    )


class Rewriter:
    """Copies a function. A pass overrides `rewrite` for the operations that it changes."""

    def __init__(self, function: Function, builder: Builder | None = None) -> None:
        self.function = function
        self.builder = builder or Simplifier()
        self.replacements: dict[Value, Value] = {}

    def run(self) -> Function:
        """The rewritten function."""
        self.inline(self.function.body)
        return replace(self.function, body=self.builder.region)

    def new(self, values: Iterable[Value]) -> list[Value]:
        """What stands for each of these old values in the copy."""
        replacement = self.replacements.get
        return [replacement(value, value) for value in values]

    def inline(self, region: Region) -> list[Value]:
        """Copy a region's operations to where the builder is, and return what it yields."""
        replacements = self.replacements
        for op in region.ops:
            self.builder.span = op.span
            results = self.rewrite(op, [*map(replacements.get, op.operands, op.operands)])
            if len(results) == 1 == len(op.results):  # the usual case, for speed
                replacements[op.results[0]] = results[0]
            else:
                replacements.update(zip(op.results, results, strict=True))
        return self.new(region.yields)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """Emit what replaces `op`, given its new operands, and return the new results."""
        if op.kind is ops.IF:
            return self.copy_if(op, operands[0])
        if op.kind is ops.LOOP:
            return self.copy_loop(op, operands[: len(op.bounds)])
        return self.builder.emit(op.kind, operands, op.attrs)

    def holder(self, value: Value) -> DType:
        """The type in which a value passes out of a branch, or from one iteration to the next."""
        return value.dtype

    def converted(self, values: Iterable[Value], types: Iterable[DType]) -> list[Value]:
        pairs = zip(values, types, strict=True)
        return [Undef(t) if isinstance(x, Undef) else self.builder.cast(x, t) for x, t in pairs]

    def copy_if(self, op: Op, condition: Value) -> Sequence[Value]:
        holders = [*map(self.holder, op.results)]

        def arm(region: Region) -> Sequence[Value]:
            return self.converted(self.inline(region), holders)

        results = self.branch(condition, *(partial(arm, region) for region in op.regions))
        return self.converted(results, (result.dtype for result in op.results))

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> Sequence[Value]:
        """An `if` whose arms two functions build. What needs no branch becomes a `select`."""
        if isinstance(condition, Const):
            return then() if condition.number else otherwise()
        builder, since = self.builder, next_serial()
        arms = Region(), Region()
        for arm, build in zip(arms, (then, otherwise), strict=True):
            with builder.inside(arm):
                arm.yields = list(build())
        pairs = list(zip(*(arm.yields for arm in arms), strict=True))
        merged: dict[tuple[Value, Value], Value] = {}
        if all(map(_is_cheap, arms)):
            builder.region.ops += arms[0].ops + arms[1].ops
        else:
            # A pair of values from before the branch needs only a `select` after it.
            inner = [pair for pair in dict.fromkeys(pairs) if max(v.serial for v in pair) > since]
            for side, arm in enumerate(arms):
                arm.yields = [pair[side] for pair in inner]
            if arms[0].ops:
                results = builder.add_if(condition, *arms)
            else:
                results = builder.add_if(builder.value(ops.NOT, condition), arms[1], arms[0])
            merged = dict(zip(inner, results, strict=True))
        return [merged.get(pair) or builder.value(ops.SELECT, condition, *pair) for pair in pairs]

    def copy_loop(self, op: Op, bounds: Sequence[Value]) -> Sequence[Value]:
        """Copy a loop with new bounds, whose type may be narrower than its counter's."""
        old = op.regions[0]
        body = Region([Value(bound.dtype) for bound in bounds[:1]])
        initial = self.new(op.initial)
        # A carried value that the body yields unchanged is just its initial value.
        changing = [i for i, param in enumerate(op.carried) if old.yields[1 + i] is not param]
        types = [initial[slot].dtype for slot in changing]
        holders = [self.holder(op.carried[slot]) for slot in changing]
        params = [*map(Value, holders)]
        body.params += params
        self.replacements.update(zip(op.carried, initial, strict=True))
        with self.builder.inside(body):
            if bounds:
                counter = old.params[0]
                self.replacements[counter] = self.builder.cast(body.params[0], counter.dtype)
            for slot, entering in zip(changing, self.converted(params, types), strict=True):
                self.replacements[op.carried[slot]] = entering
            proceed, *following = self.inline(old)
            body.yields = [proceed, *self.converted((following[x] for x in changing), holders)]
        starts = self.converted((initial[slot] for slot in changing), holders)
        results = self.converted(self.builder.add_loop(bounds, starts, body), types)
        finals = dict(zip(changing, results, strict=True))
        return [finals.get(slot, start) for slot, start in enumerate(initial)]
