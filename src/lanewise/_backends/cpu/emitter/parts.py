"""Cutting long code into functions, so that LLVM's time grows in step with the kernel.

Many of LLVM's passes take quadratic time in the size of one function. So a long list of operations,
as `lw.static` makes, is cut into parts, and each part becomes a function that is called once.
A part takes the registers that it reads as parameters, under the names that they already have.
It leaves its results in scratch memory, from which each later use loads them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from lanewise._backends.cpu.abi import SCRATCH_ALIGNMENT
from lanewise._backends.cpu.emitter.faults import STATE, STOP
from lanewise._backends.cpu.emitter.subgroup import PRINT, SubgroupEmitter
from lanewise._backends.llvm.writer import Reg, element_type
from lanewise._compiler.analysis.liveness import count_uses
from lanewise._compiler.ir import Const, Effect, Function, Op, Region, Value

SCRATCH = Reg("%scratch", "ptr")

# These are in the units of `PartEmitter.weight`. Ordinary kernels stay whole.
MAX_WHOLE = 2000
PART_WEIGHT = 150
_EFFECT_WEIGHT = 4  # an access, a check or a collective is several instructions, and often a branch


def free_values(operations: Sequence[Op], also: Iterable[Value] = ()) -> list[Value]:
    """The values, other than constants, that `operations` and `also` use but do not define."""
    used, defined = list(also), set[Value]()
    for op in Region(ops=list(operations)).walk():
        used += op.operands
        defined.update(op.results)
        for region in op.regions:
            used += region.yields
            defined.update(region.params)
    return [x for x in dict.fromkeys(used) if x not in defined and not isinstance(x, Const)]


class PartEmitter(SubgroupEmitter):
    """Adds scratch memory, and runs a long list of operations as calls to its parts."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.scratch_bytes = 0
        self.mailboxes: dict[Value, int] = {}  # where in scratch memory a part leaves each result
        self.uses = count_uses(function)
        self.weight = cache(self._weight)

    def reserve(self, size: int) -> int:
        """Set aside `size` bytes of scratch memory, and return their offset."""
        start = self.scratch_bytes
        self.scratch_bytes += size + -size % SCRATCH_ALIGNMENT
        return start

    # Where to cut

    def _weight(self, op: Op) -> int:
        """Roughly how much code `op` adds to the function that holds it."""
        weight = 1 if op.kind.effect is Effect.NONE and not op.regions else _EFFECT_WEIGHT
        for region in op.regions:
            parts = self.cut(region.ops)
            weight += len(parts) if len(parts) > 1 else sum(map(self.weight, region.ops))
        return weight

    def cut(self, operations: Sequence[Op]) -> Sequence[Sequence[Op]]:
        """The parts of a list of operations. A short list has only one."""
        weights = [*map(self.weight, operations)]
        if sum(weights) <= MAX_WHOLE:
            return [operations]
        parts: list[list[Op]] = []
        room = 0
        for op, weight in zip(operations, weights, strict=True):
            if room <= 0:
                parts.append([])
                room = PART_WEIGHT
            parts[-1].append(op)
            room -= weight
        return parts

    # Calling a part

    def run(self, operations: Sequence[Op]) -> None:
        parts = self.cut(operations)
        if len(parts) == 1:
            super().run(operations)
            return
        for part in parts:
            uses_inside = count_uses(replace(self.function, body=Region(ops=list(part))))
            with self.in_own_function(part):
                for op in part:
                    super().run([op])
                    for result in op.results:
                        if self.uses[result] > uses_inside[result]:
                            self.post(result)

    def post(self, value: Value) -> None:
        """Leave a result for later parts. `volatile` spares LLVM comparing it with every access."""
        self.do(f"store volatile {self.values[value]}, {self.mailbox(value)}, align 1")

    def mailbox(self, value: Value) -> Reg:
        """The address at which a part leaves `value`. All subgroups use it in turn."""
        if value not in self.mailboxes:
            size = value.dtype.itemsize * max(self.held_lanes(value), 1)
            self.mailboxes[value] = self.reserve(size)
        return self.offset(SCRATCH, "i8", self.mailboxes[value])

    def held(self, value: Value) -> Reg:
        if value in self.values or isinstance(value, Const):
            return super().held(value)
        assert value in self.mailboxes
        element, lanes = element_type(value.dtype), self.held_lanes(value)
        return self.load(self.mailbox(value), element, lanes, ", align 1")

    @contextmanager
    def in_own_function(self, part: Sequence[Op]) -> Iterator[None]:
        """Put what is written inside in a new function, which returns whether to stop."""
        inputs = {x: self.values[x] for x in free_values(part) if x in self.values}
        arrays = [array for op in Region(ops=list(part)).walk() for array in op.arrays]
        registers = [
            *(STATE, SCRATCH, PRINT, self.block_number, self.subgroup),
            *([self.mask] if self.mask else []),
            *self.launch_ids.values(),
            *(self.pointers[array] for array in arrays),
            *inputs.values(),
        ]
        parameters = ", ".join(str(x) for x in dict.fromkeys(registers) if not x.is_constant)
        signature = f"i1 {self.fresh('@part')}({parameters})"

        callers = self.values, self.temporaries
        self.values, self.temporaries = inputs, {}
        with self.another_function(f"internal {signature} noinline nounwind"):
            yield
            self.do("ret i1 false")
            self.begin(STOP)
            self.do("ret i1 true")
        self.values, self.temporaries = callers
        self.jump_if(self.compute(f"call {signature}", "i1"), STOP)
