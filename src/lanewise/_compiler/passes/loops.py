"""Rewriting counted loops as plain ones, so that a back end has only one kind to emit.

A plain loop tests at its end, so an `if` skips an empty range. Where the counter could overflow
into extra iterations, the test is on the distance that is left.

    before                        after
    loop 0, %n, 1 counted=True    %0: bool = lt 0, %n
      with %0: i32                if %0
      ...                           %1: i32 = loop 0
      yield True                      with %2: i32
                                      ...
                                      %3: i32 = add %2, 1 no_wrap=True
                                      %4: bool = lt %3, %n
                                      yield %4, %3
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import FALSE, Function, Op, Region, Term, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def lower_counted_loops(function: Function, only: Collection[Op] | None = None) -> Function:
    if only is None:
        only = {op for op in function.body.walk() if op.kind is ops.LOOP and op.bounds}
    return _LoopLowering(function, only).run() if only else function


class _LoopLowering(Rewriter):
    def __init__(self, function: Function, chosen: Collection[Op]) -> None:
        super().__init__(function)
        self.ranges, self.chosen = Ranges(function), chosen

    def by_direction(self, op: Op, step: Term, upwards: Term, downwards: Term) -> Term:
        """The test that applies to this step. A step of zero passes neither."""
        low, high = self.ranges[op.bounds[2]]
        if low > 0 or high < 0:
            return upwards if low > 0 else downwards
        return ((step > 0) & upwards) | ((step < 0) & downwards if low < 0 else FALSE)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.chosen:
            return super().rewrite(op, operands)
        builder, old = self.builder, op.regions[0]
        start, stop, step = map(builder.term, operands[:3])
        dtype, initial = start.value.dtype, operands[3:]
        counts, steps = self.ranges[old.params[0]], self.ranges[op.bounds[2]]

        def advance(counter: Term) -> tuple[Term, Term]:
            """Whether there is another iteration, and its counter."""
            lowest, highest = counts.low + steps.low, counts.high + steps.high
            if dtype.min <= lowest and highest <= dtype.max:
                total = builder.value(ops.ADD, counter.value, step.value, no_wrap=True)
                following = builder.term(total)
                return self.by_direction(op, step, following < stop, following > stop), following
            # The sum may wrap, but the distance to `stop` always fits as an unsigned number.
            magnitude = dtypes.unsigned(dtype.bits)
            up = (stop - counter).cast(magnitude) > step.cast(magnitude)
            down = (counter - stop).cast(magnitude) > (-step).cast(magnitude)
            return self.by_direction(op, step, up, down), counter + step

        def loop() -> Sequence[Value]:
            body = Region([Value(param.dtype) for param in old.params])
            with builder.inside(body):
                # The analyses could not find the counter's range again in a plain loop.
                low, high = counts
                counter = builder.value(ops.BOUNDED, body.params[0], low=low, high=high)
                self.replacements.update(zip(old.params, [counter, *body.params[1:]], strict=True))
                proceed, *carried = self.inline(old)
                more, following = advance(builder.term(counter))
                body.yields = [(more & proceed).value, following.value, *carried]
            return builder.add_loop((), [start.value, *initial], body)[1:]

        runs = self.by_direction(op, step, start < stop, start > stop)
        return self.branch(runs.value, loop, lambda: initial)
