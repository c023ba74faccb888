"""The host's code for a launch's prologue, which appends its results to the arguments' slots."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.llvm.writer import LlvmWriter, Reg, constant, element_type
from lanewise._compiler.ir import Const, Function, Op, Region, Value, ops
from lanewise._runtime.host_code.prologue import ENTRY

_SLOTS = Reg("%slots", "ptr")


def generate_prologue(function: Function) -> str:
    return _PrologueEmitter(function).text()


class _PrologueEmitter(LlvmWriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.values: dict[Value, Reg] = {}

    def text(self) -> str:
        for position, param in enumerate(self.function.params):
            word = self.load(self.offset(_SLOTS, "i64", position), "i64")
            self.values[param] = self.from_word(word, param.dtype)
        self.region(self.function.body)
        return self.define(f"void @{ENTRY}({_SLOTS}) nounwind")

    def get(self, value: Value) -> Reg:
        return constant(value) if isinstance(value, Const) else self.values[value]

    def region(self, region: Region) -> list[Reg]:
        for op in region.ops:
            self.values.update(zip(op.results, self.operation(op), strict=True))
        return [*map(self.get, region.yields)]

    def operation(self, op: Op) -> Sequence[Reg]:
        args = [*map(self.get, op.operands)]
        if op.regions:
            slots = [self.slot(element_type(result.dtype)) for result in op.results]
            (self.branch if op.kind is ops.IF else self.loop)(op, args, slots)
            return self.reload(slots, op.results)
        if op.kind is not ops.RESULTS:
            return [self.arithmetic(op.kind, op.operands[0].dtype, op.results[0].dtype, args)]
        for position, value in enumerate(op.operands, len(self.function.params)):
            bits = self.convert("bitcast", self.get(value), f"i{value.dtype.bits}")
            word = self.convert("sext" if value.dtype.kind == "signed" else "zext", bits, "i64")
            self.store(self.offset(_SLOTS, "i64", position), word)
        return ()

    def branch(self, op: Op, args: Sequence[Reg], slots: Sequence[Reg]) -> None:
        end = self.fresh("end")
        with self.when(args[0], then_go_to=end):
            self.fill(slots, self.region(op.regions[0]))
        self.fill(slots, self.region(op.regions[1]))
        self.enter(end)

    def loop(self, op: Op, args: Sequence[Reg], slots: Sequence[Reg]) -> None:
        self.fill(slots, args)
        head = self.enter(self.fresh("loop"))
        self.values.update(zip(op.carried, self.reload(slots, op.carried), strict=True))
        proceed, *following = self.region(op.regions[0])
        self.fill(slots, following)
        self.jump_if(proceed, head)
