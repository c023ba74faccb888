"""Computing on the host, once for each launch, the f64 arithmetic that all threads would share.

Most GPUs run f64 at a sixty-fourth of the speed of f32. With `beta` a plain argument:

    before                         the prologue                   the kernel
    %0: f64 = sub 1.0, %beta       %0: f64 = sub 1.0, %beta       %0: f32 = mul %x, %derived0
    %1: f32 = cast %0 dtype=f32    %1: f32 = cast %0 dtype=f32
    %2: f32 = mul %x, %1           results %1
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise._compiler.analysis.liveness import count_uses
from lanewise._compiler.analysis.per_launch import per_launch_ops, uses_f64
from lanewise._compiler.ir import Function, Op, Param, Region, Value, ops
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._core import back_ends

_MOST_SLOTS = 256  # well within what every device takes


def split_prologue(function: Function) -> tuple[Function, Function | None]:
    """The kernel, with a parameter for each value that the prologue gives; and the prologue."""
    if not function.target.is_gpu or not any(map(uses_f64, function.body.ops)):
        return function, None
    shared = per_launch_ops(function)
    moved = [op for op in shared if uses_f64(op)]
    if all(op.kind is ops.CAST for op in moved):  # a lone conversion is not worth a host's code
        return function, None
    stand_ins = {x: Param("", x.dtype) for op in moved for x in op.results}
    kernel = remove_dead_code(_Substitution(function, stand_ins).run())
    used = count_uses(kernel)
    derived = {value: param for value, param in stand_ins.items() if param in used}
    if not derived or len(function.params) + len(derived) > _MOST_SLOTS:
        return function, None
    for number, param in enumerate(derived.values()):
        param.name = f"derived{number}"
    results = Op(ops.RESULTS, list(derived), {}, None)
    prologue = replace(function, target=back_ends.CPU, body=Region(ops=[*shared, results]))
    kernel = replace(kernel, params=[*function.params, *derived.values()])
    return kernel, remove_dead_code(Rewriter(prologue).run())


class _Substitution(Rewriter):
    def __init__(self, function: Function, stand_ins: dict[Value, Param]) -> None:
        super().__init__(function)
        self.stand_ins = stand_ins

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.results and op.results[0] in self.stand_ins:
            return [self.stand_ins[result] for result in op.results]
        return super().rewrite(op, operands)
