"""One subgroup's work on the CPU: arithmetic, collectives, and control flow by masks.

A branch or loop that may diverge is emitted twice: once for when all lanes agree, with no masks,
and once for the general case.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise._backends.cpu.emitter.memory import Memory
from lanewise._backends.llvm.writer import Reg, element_type, integer, integers, vector_type
from lanewise._compiler.analysis.lanes import thread_table
from lanewise._compiler.ir import Effect, Function, Level, Op, Region, Undef, Value, ops

PRINT = Reg("%print", "ptr")


class Subgroup(Memory):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.launch_ids: dict[tuple[object, int], Reg] = {}

    def run(self, operations: Sequence[Op]) -> None:
        for op in operations:
            if op.kind.evaluate is not None:
                self.pure(op)
                continue
            results: Sequence[Reg]
            if op.kind in (ops.BLOCK_ID, ops.GRID_SIZE):
                results = [self.launch_ids[op.kind, op.attrs["axis"]]]
            else:
                results = getattr(self, f"emit_{op.kind.name}")(op) or ()
            for result, computed in zip(op.results, results, strict=True):
                self.define_value(result, computed)

    def pure(self, op: Op) -> None:
        (result,) = op.results
        scalar = not any(map(self.held_lanes, (result, *op.operands)))
        args = [self.held(x) if scalar else self.vector(x) for x in op.operands]
        self.define_value(
            result, self.arithmetic(op.kind, op.operands[0].dtype, result.dtype, args)
        )

    # Ids

    def emit_thread_id(self, op: Op) -> Sequence[Reg]:
        """Any id within the block is a row of a constant table."""
        table, lanes = thread_table(self.function, op), self.held_lanes(op.results[0])
        assert table is not None
        first_lanes = table[:, 0]
        stride = int(first_lanes[-1] - first_lanes[0]) // max(len(table) - 1, 1)
        if not lanes and (np.diff(first_lanes) == stride).all():
            return [self.binary("mul", self.subgroup, stride)]
        row_type, name = vector_type("i32", lanes), self.fresh("@ids")
        rows = ", ".join(str(integers(row) if lanes else integer(row[0])) for row in table)
        self.globals[f"{name} = private constant [{len(table)} x {row_type}] [{rows}]"] = None
        return [self.load(self.offset(Reg(name, "ptr"), row_type, self.subgroup), "i32", lanes)]

    emit_lane_id = emit_subgroup_id = emit_thread_id

    # Collectives

    def emit_assume_uniform(self, op: Op) -> Sequence[Reg]:
        return [self.vector(op.operands[0])]

    def emit_subgroup_sync(self, op: Op) -> None:
        """Lanes already run in lock step."""

    emit_subgroup_fence = emit_landmark = emit_subgroup_sync

    def emit_ballot(self, op: Op) -> Sequence[Reg]:
        return [self.convert("zext", self.bits(self.active(self.vector(op.operands[0]))), "i64")]

    def emit_shuffle(self, op: Op) -> Sequence[Reg]:
        x, source = self.vector(op.operands[0]), op.operands[1]
        if self.pattern(source) is not None:
            return [self.permute(x, self.pattern(source) % self.width)]
        if self.is_uniform(source):
            return [self.extract(x, self.binary("and", self.held(source), self.width - 1))]
        return [self.look_up(x, self.vector(source))]

    emit_broadcast = emit_shuffle

    def emit_shuffle_xor(self, op: Op) -> Sequence[Reg]:
        x, mask, lanes = self.vector(op.operands[0]), op.operands[1], np.arange(self.width)
        if self.pattern(mask) is not None:
            return [self.permute(x, (lanes ^ self.pattern(mask)) % self.width)]
        if not self.is_uniform(mask):
            return [self.look_up(x, self.binary("xor", self.vector(mask), integers(lanes)))]
        for stage in range(self.width.bit_length() - 1):
            flips = self.binary("icmp ne", self.binary("and", self.held(mask), 1 << stage), 0)
            x = self.select(flips, self.permute(x, lanes ^ 1 << stage), x)
        return [x]

    def look_up(self, x: Reg, sources: Reg) -> Reg:
        table = self.temporary("table", x.type)
        self.store(table, x)
        pointers = self.offset(table, x.element, self.binary("and", sources, self.width - 1))
        return self.masked("gather", [pointers, integer(1), self.full_mask(), x], x, pointers)

    def emit_print(self, op: Op) -> None:
        buffer = self.slot(f"[{max(len(op.operands), 1)} x i64]")

        def call(*words: Reg) -> Sequence[Reg]:
            for position, word in enumerate(words):
                self.store(self.offset(buffer, "i64", position), word)
            self.do(f"call void {PRINT.name}({self.site(op)}, {buffer})")
            return ()

        self.lane_by_lane([self.to_word(self.vector(x), x.dtype) for x in op.operands], [], call)

    # Control flow

    def merge_slot(self, value: Value, lanes: int) -> Reg:
        """A stack slot, which remembers the type that it holds."""
        zero = Reg("zeroinitializer", element_type(value.dtype), lanes)
        slot = self.slot(zero.type)
        self.store(slot, zero)
        return zero._replace(name=slot.name)

    def read(self, slot: Reg) -> Reg:
        return self.load(Reg(slot.name, "ptr"), slot.element, slot.lanes)

    def write(self, slot: Reg, source: Value, destination: Value, blend: bool) -> None:
        """With `blend`, inactive lanes keep what the slot holds."""
        if isinstance(source, Undef):
            return
        new = self.vector(source) if slot.lanes else self.like(source, destination)
        if blend and slot.lanes and self.mask is not None:
            new = self.select(self.mask, new, self.read(slot))
        self.store(Reg(slot.name, "ptr"), new)

    def emit_if(self, op: Op) -> Sequence[Reg]:
        (condition,), (then, otherwise) = op.operands, op.regions
        diverges = not self.is_uniform(condition)
        slots = []
        for result, a, b in zip(op.results, then.yields, otherwise.yields, strict=True):
            mixes = diverges and not (isinstance(a, Undef) or isinstance(b, Undef))
            slots.append(self.merge_slot(result, self.width if mixes else self.held_lanes(result)))

        def arm(region: Region, blend: bool) -> None:
            self.run(region.ops)
            for slot, source, result in zip(slots, region.yields, op.results, strict=True):
                self.write(slot, source, result, blend)

        end = self.fresh("end")
        if not diverges:
            with self.when(self.held(condition), then_go_to=end):
                arm(then, blend=False)
            arm(otherwise, blend=False)
        else:
            if self.mask is None and self.pattern(condition) is None and _gains_from_no_mask(then):
                with self.when(self.on_all_lanes(condition), then_go_to=end):
                    arm(then, blend=False)
            taken = self.vector(condition)
            for region, lanes in ((otherwise, self.binary("xor", taken, -1)), (then, taken)):
                mask = self.active(lanes)
                runs = self.any_of(mask) if region.ops else integer(1, "i1")
                with self.under(mask), self.when(runs):
                    arm(region, blend=region is then)
        self.enter(end)
        return [*map(self.read, slots)]

    def enter_loop(self, name: str) -> str:
        """The empty call makes LLVM skip an analysis that compares every pair of accesses."""
        head = self.enter(self.fresh(name))
        effects = "nounwind willreturn memory(inaccessiblemem: readwrite)"
        self.do(f'call void asm sideeffect "", ""() {effects}')
        return head

    def emit_loop(self, op: Op) -> Sequence[Reg]:
        body = op.regions[0]
        proceed, *following = body.yields
        diverges = self.lanes.branch_level(op) is Level.VARYING
        carried = [self.merge_slot(param, self.held_lanes(param)) for param in body.params]
        finals = [
            self.merge_slot(x, self.width if diverges else self.held_lanes(x)) for x in op.results
        ]
        for slot, start, param in zip(carried, op.initial, body.params, strict=True):
            self.write(slot, start, param, blend=False)

        def iterate() -> None:
            self.values.update(zip(body.params, map(self.read, carried), strict=True))
            self.run(body.ops)
            for index, source in enumerate(following):
                self.write(carried[index], source, body.params[index], blend=False)
                self.write(finals[index], source, op.results[index], blend=diverges)

        running = self.mask
        end = self.fresh("end")
        if not diverges or running is None:
            head = self.enter_loop("loop")
            iterate()
            self.jump_if(self.on_all_lanes(proceed), head)
        if diverges:
            if running is None:
                running = self.vector(proceed)
                self.jump_if(self.binary("xor", self.any_of(running), -1), end)
            remaining = self.slot(running.type)
            self.store(remaining, running)
            head = self.enter_loop("masked")
            with self.under(self.load(remaining, "i1", self.width)):
                iterate()
                running = self.active(self.vector(proceed))
            self.store(remaining, running)
            self.jump_if(self.any_of(running), head)
        self.enter(end)
        return [*map(self.read, finals)]


def _gains_from_no_mask(region: Region) -> bool:
    return any(op.kind.effect is not Effect.NONE for op in region.walk())
