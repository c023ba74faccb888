"""Rewriting counted loops as plain ones, whose counters never overflow into extra iterations."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import FALSE, Function, Op, Region, Term, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def lower_counted_loops(function: Function) -> Function:
    needed = any(op.kind is ops.LOOP and op.bounds for op in function.body.walk())
    return _Lowering(function).run() if needed else function


class _Lowering(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.ranges = Ranges(function)

    def by_direction(self, op: Op, step: Term, upwards: Term, downwards: Term) -> Term:
        """The test that applies to this step. A step of zero passes neither."""
        low, high = self.ranges[op.bounds[2]]
        if low > 0 or high < 0:
            return upwards if low > 0 else downwards
        return ((step > 0) & upwards) | ((step < 0) & downwards if low < 0 else FALSE)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind is not ops.LOOP or not op.bounds:
            return super().rewrite(op, operands)
        builder, old = self.builder, op.regions[0]
        start, stop, step = map(builder.term, operands[:3])
        dtype, initial = start.value.dtype, operands[3:]
        counts, steps = self.ranges[old.params[0]], self.ranges[op.bounds[2]]

        def advance(counter: Term) -> tuple[Term, Term]:
            """Whether there is another iteration, and its counter."""
            if dtype.min <= counts.low + steps.low and counts.high + steps.high <= dtype.max:
                following = builder.term(
                    builder.value(ops.ADD, counter.value, step.value, no_wrap=True)
                )
                return self.by_direction(op, step, following < stop, following > stop), following
            magnitude = dtypes.unsigned(dtype.bits)
            up = (stop - counter).cast(magnitude) > step.cast(magnitude)
            down = (counter - stop).cast(magnitude) > (-step).cast(magnitude)
            return self.by_direction(op, step, up, down), counter + step

        def loop() -> Sequence[Value]:
            body = Region([Value(param.dtype) for param in old.params])
            with builder.inside(body):
                counter = builder.value(
                    ops.BOUNDED, body.params[0], low=counts.low, high=counts.high
                )
                self.replacements.update(zip(old.params, [counter, *body.params[1:]], strict=True))
                proceed, *carried = self.inline(old)
                more, following = advance(builder.term(counter))
                body.yields = [(more & proceed).value, following.value, *carried]
            return builder.add_loop((), [start.value, *initial], body)[1:]

        runs = self.by_direction(op, step, start < stop, start > stop)
        return self.branch(runs.value, loop, lambda: initial)
