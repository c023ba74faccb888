"""Whole blocks on the CPU: barriers, and the loop in which a worker takes blocks from the grid.

The code between two barriers is a stretch, and runs as one loop over the block's subgroups. A
branch or loop around a barrier is block-uniform, so it is run once, outside those loops. A value
that crosses from one stretch to another is recomputed if it follows from ids and arguments, and is
otherwise kept in scratch memory, one copy per subgroup.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from lanewise._backends.cpu.abi import ENTRY, SCRATCH_ALIGNMENT, State
from lanewise._backends.cpu.emitter.faults import REPORT, STATE, STOP
from lanewise._backends.cpu.emitter.parts import SCRATCH, PartEmitter, free_values
from lanewise._backends.cpu.emitter.subgroup import PRINT
from lanewise._backends.interface import Module
from lanewise._backends.llvm.writer import Reg, element_type, integer, integers
from lanewise._compiler.ir import Const, Effect, Function, Op, Param, Region, Value, ops

ARGUMENTS = Reg("%arguments", "ptr")

# A longer chain of arithmetic is saved, or each stretch would repeat all that came before it.
_MAX_RECOMPUTED_DEPTH = 32

Copies = Sequence[tuple[Value, Value]]  # (source, destination)


def _holds_barrier(op: Op) -> bool:
    inner = (nested for region in op.regions for nested in region.walk())
    return any(candidate.kind is ops.BLOCK_SYNC for candidate in (op, *inner))


class CpuEmitter(PartEmitter):
    """Adds barriers and the loop over blocks, and so writes a whole kernel."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.arguments: dict[Value, Reg] = {}
        self.crossing: set[Value] = set()  # the values that are used outside their own stretch
        self.recomputable: dict[Value, int] = {}  # with the longest chain that leads to each
        self.homes: dict[Value, int] = {}  # where in scratch memory each saved value's copies start
        self.plan(function.body)

    def module(self) -> Module:
        function = self.function
        for position, param in enumerate(function.params):
            word = self.load(self.offset(ARGUMENTS, "i64", position), "i64")
            self.arguments[param] = self.from_word(word, param.dtype)
        for array in function.arrays("global"):
            assert array.address is not None
            self.pointers[array] = self.convert("inttoptr", self.arguments[array.address], "ptr")
        for array in function.arrays("shared") + function.arrays("local"):
            copies = 1 if array.space == "shared" else function.subgroups * self.width
            start = self.reserve(array.static_shape[0] * array.dtype.itemsize * copies)
            self.pointers[array] = self.offset(SCRATCH, "i8", start)
        with self.each_block():
            self.block_region(function.body, [])
        self.begin(STOP)
        header = (
            f"void @{ENTRY}(ptr {ARGUMENTS.name}, {STATE}, "
            f"ptr noalias align {SCRATCH_ALIGNMENT} {SCRATCH.name}, {PRINT}) nounwind"
        )
        text = self.define(header) + (REPORT if self.sites else "")
        return Module(text, ENTRY, self.scratch_bytes, list(self.sites))

    @contextmanager
    def each_block(self) -> Iterator[None]:
        """Take runs of blocks, in order, so that a block may wait for any that has started."""
        fields = (State.GRID_X, State.GRID_Y, State.GRID_Z, State.RUN_LENGTH)
        x_size, y_size, z_size, length = (self.load(self.state(field), "i64") for field in fields)
        total = self.binary("mul", self.binary("mul", x_size, y_size), z_size)
        number, column, row = self.slot("i64"), self.slot("i64"), self.slot("i64")

        take = self.enter(self.fresh("take"))
        self.stop_if_failed()
        next_block = self.state(State.NEXT_BLOCK)
        first = self.compute(f"atomicrmw add {next_block}, {length} monotonic", "i64")
        self.jump_if(self.binary("icmp uge", first, total), STOP)
        last = self.intrinsic("umin", self.binary("add", first, length), total)
        self.store(number, first)

        # Dividing once per row of the grid keeps it out of the loop over blocks.
        start_row = self.enter(self.fresh("row"))
        self.store(column, self.binary("urem", self.load(number, "i64"), x_size))
        self.store(row, self.binary("udiv", self.load(number, "i64"), x_size))
        y, z = (self.binary(name, self.load(row, "i64"), y_size) for name in ("urem", "udiv"))

        head = self.enter(self.fresh("block"))
        self.block_number, x = self.load(number, "i64"), self.load(column, "i64")
        for kind, words in ((ops.BLOCK_ID, (x, y, z)), (ops.GRID_SIZE, (x_size, y_size, z_size))):
            for axis, word in enumerate(words):
                self.launch_ids[kind, axis] = self.convert("trunc", word, "i32")
        yield
        self.store(number, self.binary("add", self.block_number, 1))
        self.store(column, self.binary("add", x, 1))
        self.jump_if(self.binary("icmp eq", self.load(number, "i64"), last), take)
        self.jump_if(self.binary("icmp eq", self.load(column, "i64"), x_size), start_row)
        self.jump(head)

    # Values that outlive a stretch

    def plan(self, region: Region) -> None:
        """Find the values that cross between stretches, and those that can be recomputed."""
        for around_barrier, group in groupby(region.ops, _holds_barrier):
            operations = list(group)
            for op in operations:
                if around_barrier:
                    self.crossing.update(op.operands)
                    for nested in op.regions:
                        self.crossing.update(nested.yields)
                        self.plan(nested)
                else:
                    self.note_if_recomputable(op)
            if not around_barrier:
                self.crossing.update(free_values(operations))

    def note_if_recomputable(self, op: Op) -> None:
        if op.kind.effect is not Effect.NONE or op.regions or op.results[0].dtype.is_float:
            return
        computed = [x for x in op.operands if not isinstance(x, Const | Param)]
        if all(x in self.recomputable for x in computed):
            depth = 1 + max((self.recomputable[x] for x in computed), default=0)
            if depth <= _MAX_RECOMPUTED_DEPTH:
                self.recomputable[op.results[0]] = depth

    def home(self, value: Value) -> Reg:
        """The address of the running subgroup's copy of a saved value."""
        size = value.dtype.itemsize * max(self.held_lanes(value), 1)
        if value not in self.homes:
            self.homes[value] = self.reserve(size * self.function.subgroups)
        copies = self.offset(SCRATCH, "i8", self.homes[value])
        return self.offset(copies, f"[{size} x i8]", self.subgroup)

    def save(self, value: Value, held: Reg) -> None:
        self.store(self.home(value), held, f", align {value.dtype.itemsize}")

    def restore(self, needed: Sequence[Value]) -> None:
        """Load or recompute values that earlier stretches made."""
        pending, recomputed = list(needed), {}
        while pending:
            value = pending.pop()
            if isinstance(value, Const) or value in self.values or value in recomputed:
                continue
            if value in self.recomputable and value.op is not None:
                recomputed[value] = value.op
                pending += value.op.operands
            else:
                home, aligned = self.home(value), f", align {value.dtype.itemsize}"
                element, lanes = element_type(value.dtype), self.held_lanes(value)
                self.values[value] = self.load(home, element, lanes, aligned)
        in_order = sorted(recomputed, key=lambda value: value.serial)
        self.run([recomputed[value] for value in in_order])

    # Stretches

    def stretch(self, operations: Sequence[Op], copies: Copies) -> None:
        """Run `operations` for each subgroup, and then make `copies`."""
        if not operations and not copies:
            return
        full_subgroups, spare_threads = divmod(self.function.threads, self.width)
        if full_subgroups:
            counter = self.slot("i32")
            self.store(counter, integer(0))
            with self.loop("subgroup") as head:
                subgroup = self.load(counter, "i32")
                self.run_subgroup(subgroup, operations, copies)
                following = self.binary("add", subgroup, 1)
                self.store(counter, following)
                self.jump_if(self.binary("icmp ult", following, full_subgroups), head)
        if spare_threads:
            with self.under(integers(self.lane_numbers < spare_threads, "i1")):
                self.run_subgroup(integer(full_subgroups), operations, copies)

    def run_subgroup(self, subgroup: Reg, operations: Sequence[Op], copies: Copies) -> None:
        self.subgroup, self.values = subgroup, dict(self.arguments)
        self.restore(free_values(operations, (source for source, _ in copies)))
        self.run(operations)
        for op in operations:
            for result in op.results:
                if result in self.crossing and result not in self.recomputable:
                    self.save(result, self.held(result))
        for source, destination in copies:
            self.save(destination, self.like(source, destination))

    def decide(self, condition: Value) -> Reg:
        """A block-uniform condition, as the block's first thread sees it."""
        self.subgroup, self.values = integer(0), dict(self.arguments)
        self.restore([condition])
        held = self.held(condition)
        return self.extract(held, 0) if held.lanes else held

    def block_region(self, region: Region, copies: Copies) -> None:
        """Run a region that may hold barriers for the whole block, and then make `copies`."""
        pending: list[Op] = []
        for op in region.ops:
            if not _holds_barrier(op):
                pending.append(op)
                continue
            entering = zip(op.initial, op.carried, strict=True) if op.kind is ops.LOOP else ()
            self.stretch(pending, list(entering))
            pending = []
            if op.kind is ops.IF:
                self.block_if(op)
            elif op.kind is ops.LOOP:
                self.block_loop(op)
        self.stretch(pending, copies)

    def block_if(self, op: Op) -> None:
        then, otherwise = op.regions
        end = self.fresh("end")
        with self.when(self.decide(op.operands[0]), then_go_to=end):
            self.block_region(then, list(zip(then.yields, op.results, strict=True)))
        self.block_region(otherwise, list(zip(otherwise.yields, op.results, strict=True)))
        self.enter(end)

    def block_loop(self, op: Op) -> None:
        body = op.regions[0]
        proceed, *following = body.yields
        # The flag gets a home of its own, since it may be a carried value that is overwritten.
        flag = Value(proceed.dtype)
        copies = [(proceed, flag), *zip(following, body.params, strict=True)]
        finals = zip(following, op.results, strict=True)
        copies += [(source, result) for source, result in finals if result in self.crossing]
        with self.loop("repeat") as head:
            self.block_region(body, copies)
            self.jump_if(self.decide(flag), head)
