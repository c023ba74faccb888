"""Wrapping an index round without dividing, on the CPU.

In `(x + 1) % n`, the sum is nearly always within one `n` of the answer. So the pass adds or
subtracts `n` once, and divides only if that was not enough. The result is exact for every input.

    before                      after
    %1: i32 = add %x, 1         %1: i32 = add %x, 1
    %2: i32 = mod %1, %n        %2: i32 = sub %1, %n
                                %3: bool = le %n, %1
                                %4: i32 = select %3, %2, %1
                                %5: bool = le %n, %4
                                %6: i32 = if %5
                                  %7: i32 = mod %1, %n
                                  yield %7
                                else
                                  yield %4

GPUs are left alone: they hide a division's latency behind other subgroups' work.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import Const, Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter


def shortcut_remainders(function: Function) -> Function:
    if function.target.is_gpu or not any(map(_is_wrapping, function.body.walk())):
        return function
    return _Shortcutter(function).run()


def _is_wrapping(op: Op) -> bool:
    """Whether `op` looks like `(a + b) % n` or `(a - b) % n`. A constant `n` needs no division."""
    if op.kind is not ops.MOD:
        return False
    dividend, divisor = op.operands
    return dividend.made_by(ops.ADD, ops.SUB) is not None and not isinstance(divisor, Const)


class _Shortcutter(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.ranges = Ranges(function)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not _is_wrapping(op):
            return super().rewrite(op, operands)
        a, n = map(self.builder.term, operands)
        # For a positive `n`, neither correction can overflow. For any other, every guess misses.
        guess = (a >= n).select(a - n, a)
        if min(self.ranges[operand].low for operand in op.operands) >= 0:
            missed = guess >= n
        else:
            guess = (a < 0).select(a + n, guess)
            missed = (guess < 0) | (guess >= n)
        (remainder,) = self.branch(missed.value, lambda: [(a % n).value], lambda: [guess.value])
        low, high = self.ranges[op.results[0]]
        return (self.builder.value(ops.BOUNDED, remainder, low=low, high=high),)
