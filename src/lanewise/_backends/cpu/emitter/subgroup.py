"""One subgroup's work on the CPU: ids, collectives, and control flow by masks.

A branch or loop that may diverge is emitted twice: once for when all lanes agree, with no masks,
and once for the general case. Without the first copy, a guarded `y[i] += x[i]` takes 2.5 times as
long.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from lanewise._backends.cpu.emitter.memory import MemoryEmitter
from lanewise._backends.llvm.writer import Reg, element_type, integer, integers, vector_type
from lanewise._compiler.analysis.lanes import thread_table
from lanewise._compiler.ir import Effect, Function, Kind, Level, Op, Region, Undef, Value, ops

PRINT = Reg("%print", "ptr")


class SubgroupEmitter(MemoryEmitter):
    """Adds every remaining operation but the block's barrier."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.launch_ids: dict[tuple[Kind, int], Reg] = {}  # by operation and axis

    def run(self, operations: Sequence[Op]) -> None:
        for op in operations:
            results: Sequence[Reg]
            if op.kind.evaluate is not None and op.kind is not ops.LOOKUP:
                results = [self.pure(op)]
            else:
                results = getattr(self, f"emit_{op.kind.name}")(op) or ()
            for result, computed in zip(op.results, results, strict=True):
                self.define_value(result, computed)

    # Ids

    def emit_block_id(self, op: Op) -> Sequence[Reg]:
        return [self.launch_ids[op.kind, op.attrs["axis"]]]

    emit_grid_size = emit_block_id

    def emit_thread_id(self, op: Op) -> Sequence[Reg]:
        """An id within the block is a multiple of the subgroup's number, or a row of a table."""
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
        votes = self.active(self.vector(op.operands[0]))
        return [self.convert("zext", self.bits(votes), "i64")]

    def emit_shuffle(self, op: Op) -> Sequence[Reg]:
        x, source = self.vector(op.operands[0]), op.operands[1]
        if (pattern := self.pattern(source)) is not None:
            return [self.permute(x, pattern % self.width)]
        if self.is_uniform(source):
            return [self.extract(x, self.binary("and", self.held(source), self.width - 1))]
        return [self.look_up(x, self.vector(source))]

    emit_broadcast = emit_shuffle

    def emit_shuffle_xor(self, op: Op) -> Sequence[Reg]:
        x, mask, lanes = self.vector(op.operands[0]), op.operands[1], self.lane_numbers
        if (pattern := self.pattern(mask)) is not None:
            return [self.permute(x, (lanes ^ pattern) % self.width)]
        if not self.is_uniform(mask):
            return [self.look_up(x, self.binary("xor", self.vector(mask), integers(lanes)))]
        for stage in range(
            self.width.bit_length() - 1
        ):  # a fixed exchange for each bit of the mask
            bit = 1 << stage
            is_set = self.binary("icmp ne", self.binary("and", self.held(mask), bit), 0)
            x = self.select(is_set, self.permute(x, lanes ^ bit), x)
        return [x]

    def look_up(self, x: Reg, sources: Reg) -> Reg:
        """For each lane, the lane of `x` that `sources` names, by way of memory."""
        table = self.temporary("table", x.type)
        self.store(table, x)
        pointers = self.offset(table, x.element, self.binary("and", sources, self.width - 1))
        return self.masked_load(pointers, self.full_mask(), x)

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
        """A zeroed stack slot for `value`. It is given as its name, with its content's type."""
        zero = Reg("zeroinitializer", element_type(value.dtype), lanes)
        slot = self.slot(zero.type)
        self.store(slot, zero)
        return zero._replace(name=slot.name)

    def read(self, slot: Reg) -> Reg:
        return self.load(Reg(slot.name, "ptr"), slot.element, slot.lanes)

    def write(self, slot: Reg, source: Value, destination: Value, blend: bool) -> None:
        """Put `source` in `destination`'s slot. With `blend`, inactive lanes keep what it holds."""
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
            # Lanes that took different arms need a vector, even if each arm gives a scalar.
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
            not_taken = self.binary("xor", taken, -1)
            for region, lanes in ((otherwise, not_taken), (then, taken)):
                mask = self.active(lanes)
                unless_empty = self.when(self.any_of(mask)) if region.ops else nullcontext()
                with self.under(mask), unless_empty:
                    arm(region, blend=region is then)
        self.enter(end)
        return [*map(self.read, slots)]

    def emit_loop(self, op: Op) -> Sequence[Reg]:
        body = op.regions[0]
        proceed, *following = body.yields
        diverges = self.lanes.branch_level(op) > Level.SUBGROUP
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
        if not diverges or running is None:  # the copy that runs for as long as all lanes agree
            with self.loop("loop") as head:
                iterate()
                self.jump_if(self.on_all_lanes(proceed), head)
        if diverges:
            if running is None:
                running = self.vector(proceed)
                self.jump_if(self.binary("xor", self.any_of(running), -1), end)
            remaining = self.slot(running.type)
            self.store(remaining, running)
            with self.loop("masked") as head, self.under(self.load(remaining, "i1", self.width)):
                iterate()
                running = self.active(self.vector(proceed))
                self.store(remaining, running)
                self.jump_if(self.any_of(running), head)
        self.enter(end)
        return [*map(self.read, finals)]


def _gains_from_no_mask(region: Region) -> bool:
    """Whether a region has more than arithmetic, which ignores the mask anyway."""
    return any(op.kind.effect is not Effect.NONE for op in region.walk())
