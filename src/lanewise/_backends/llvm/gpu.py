"""What the GPU back ends of LLVM share: the code of one thread, with plain branches and pointers.

A back end fills in the abstract methods, and has an `emit_<name>` for each remaining operation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lanewise._backends.interface import Module
from lanewise._backends.llvm.writer import LlvmWriter, Reg, constant, element_type, integer
from lanewise._compiler.ir import (
    Array,
    ArrayAccess,
    Const,
    Effect,
    Function,
    Kind,
    Op,
    Region,
    Value,
    ops,
)
from lanewise._compiler.ir.footprint import unchanging_arrays
from lanewise._compiler.passes.peephole import split_constant
from lanewise._core.targets import VECTOR_BYTES

# NVPTX and AMDGPU number these address spaces alike.
GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"

_REGISTERS = (ops.THREAD_ID, ops.BLOCK_ID, ops.GRID_SIZE)


class Field(NamedTuple):
    """A narrow value that is still inside the 32-bit word that was loaded.

    It is taken out where it is used. Taking it out sooner would make the thread wait for the load
    before it issues the next, and would spend a register on each value.
    """

    word: Reg
    shift: int


def _while_test(body: Region) -> Op | None:
    """Find the `if` that a `while` loop turns into, if this loop's body has one.

    The loop repeats only where its condition holds, and only arithmetic follows it.
    """
    last = next(
        (op for op in reversed(body.ops) if op.kind.effect is not Effect.NONE or op.regions), None
    )
    proceed = body.yields[0]
    needed = [proceed, *(both.operands if (both := proceed.made_by(ops.AND)) else ())]
    return last if last and last.kind is ops.IF and last.operands[0] in needed else None


class _Packing(NamedTuple):
    """How one instruction moves an access's elements. Eight f16 go as four i32, for example."""

    element: str
    parts: int
    shifts: range | None  # where each narrow element lies in its word, if they are packed
    alignment: str


def _packing(access: ArrayAccess) -> _Packing:
    dtype = access.array.dtype
    size = access.count * dtype.itemsize
    if dtype.itemsize < 4 <= size:
        return _Packing("i32", size // 4, range(0, 32, dtype.bits), f", align {size}")
    return _Packing(element_type(dtype), access.count, None, f", align {size}")


class GpuEmitter(LlvmWriter, ABC):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.lanes = function.target.subgroup_size
        self.values: dict[Value, Reg | Field] = {}
        self.pointers: dict[Array, Reg] = {}
        self.unchanging = unchanging_arrays(function)

    @abstractmethod
    def module(self) -> Module:
        """Bind the parameters, allocate the arrays, write the body and close the function."""

    @abstractmethod
    def register(self, kind: Kind, axis: int) -> Reg:
        """Read the hardware's register for a thread id, a block id or a grid size."""

    @abstractmethod
    def optional_arithmetic(self, kind: Kind, args: Sequence[Reg]) -> Reg:
        """Write arithmetic that only some targets have, such as `fast_exp2`."""

    @abstractmethod
    def shuffle(self, op: Op, x: Reg, source: Reg) -> Reg:
        """Write any kind of shuffle of a 32-bit word."""

    @abstractmethod
    def atomic(self, op: Op, data: Sequence[Reg]) -> Sequence[Reg]:
        """Write an atomic update, compare-and-exchange, load or store."""

    def table_space(self, lookup: Op) -> int:
        """The address space for a table: constant memory, unless a back end knows better."""
        return 4

    def parameters(self) -> str:
        """Bind the arguments, each 8 bytes wide, and return their declarations."""
        arrays: dict[Value | None, Array] = {a.address: a for a in self.function.arrays("global")}
        declarations = []
        for position, param in enumerate(self.function.params):
            name, array = f"%arg{position}", arrays.get(param)
            if array is None:
                declarations.append(f"i64 {name}")
                self.values[param] = self.from_word(Reg(name, "i64"), param.dtype)
                continue
            # Loads from such an array use the read-only path, and may move across stores.
            promise = "noalias readonly " if array in self.unchanging else ""
            declarations.append(f"{GLOBAL} align {param.multiple_of} {promise}{name}")
            self.pointers[array] = Reg(name, GLOBAL)
            self.values[param] = self.convert("ptrtoint", self.pointers[array], "i64")
        return ", ".join(declarations)

    def allocate_static_shared(self) -> None:
        for array in self.function.arrays("shared"):
            name, size = self.fresh("@$shared"), array.static_shape[0] * array.dtype.itemsize
            storage = f"internal addrspace(3) global [{size} x i8] undef"
            self.globals[f"{name} = {storage}, align {VECTOR_BYTES}"] = None
            self.pointers[array] = Reg(name, SHARED)

    def allocate_locals(self) -> None:
        for array in self.function.arrays("local"):
            self.pointers[array] = self.slot(
                f"[{array.static_shape[0]} x {element_type(array.dtype)}]"
            )

    def get(self, value: Value) -> Reg:
        held = constant(value) if isinstance(value, Const) else self.values[value]
        if isinstance(held, Field):
            return self.convert("trunc", self.binary("lshr", *held), element_type(value.dtype))
        return held

    def word(self, values: Sequence[Value], shifts: Sequence[int]) -> Reg:
        """Put narrow values side by side in 32 bits. The other bits are unspecified."""
        held = [self.values.get(value) for value in values]
        if isinstance(first := held[0], Field) and held == [(first.word, x) for x in shifts]:
            return first.word  # they are still where they were loaded
        bits = values[0].dtype.bits
        elements = [integer(0, f"i{bits}")] * (32 // bits)
        for value, shift in zip(values, shifts, strict=True):
            elements[shift // bits] = self.get(value)
        return self.compute(f"bitcast {self.gather(elements)} to i32", "i32")

    def region(self, region: Region) -> None:
        for op in region.ops:
            results = self.operation(op, [*map(self.get, op.operands)])
            self.values.update(zip(op.results, results, strict=True))

    def operation(self, op: Op, args: list[Reg]) -> Sequence[Reg | Field]:
        kind = op.kind
        if kind.optional and kind.evaluate is not None:
            return (self.optional_arithmetic(kind, args),)
        if op.attrs.get("no_wrap"):
            signed = op.results[0].dtype.kind == "signed"
            return (self.binary("add nsw" if signed else "add", *args),)
        if kind is ops.LOOKUP:
            table = self.table(op.attrs["table"], self.table_space(op))
            return (self.load(self.offset(table, "i32", args[0]), "i32"),)
        if kind.evaluate is not None:
            return (self.arithmetic(kind, op.operands[0].dtype, op.results[0].dtype, args),)
        if kind in _REGISTERS:
            return (self.register(kind, op.attrs["axis"]),)
        if kind in ops.SHUFFLES:
            return (self.shuffle(op, *args),)
        result = getattr(self, f"emit_{kind.name}")(op, *args)
        return (result,) if isinstance(result, Reg) else result or ()

    # Control flow

    def shared_words(self, values: Sequence[Value]) -> list[dict[int, int]]:
        """For each word that some of `values` are fields of, their positions by shift."""
        words: dict[Reg, dict[int, int]] = {}
        for position, value in enumerate(values):
            if isinstance(held := self.values.get(value), Field):
                words.setdefault(held.word, {}).setdefault(held.shift, position)
        return list(words.values())

    def emit_if(self, op: Op, condition: Reg) -> list[Reg | Field]:
        """Write a branch. Narrow results that share a word in the first arm leave as that word."""
        then, otherwise = op.regions
        end = self.fresh("end")

        def leave(arm: Region) -> None:
            packed = [self.word([arm.yields[i] for i in x.values()], list(x)) for x in words]
            self.fill(word_slots, packed)
            self.fill(list(slots.values()), [self.get(arm.yields[i]) for i in slots])

        with self.when(condition, then_go_to=end):
            self.region(then)
            words = self.shared_words(then.yields)
            word_slots = [self.slot("i32") for _ in words]
            grouped = {position for fields in words for position in fields.values()}
            types = {i: element_type(x.dtype) for i, x in enumerate(op.results) if i not in grouped}
            slots = {i: self.slot(type) for i, type in types.items()}
            leave(then)
        self.region(otherwise)
        leave(otherwise)
        self.enter(end)
        merged: dict[int, Reg | Field] = {i: self.load(slots[i], types[i]) for i in slots}
        for slot, fields in zip(word_slots, words, strict=True):
            word = self.load(slot, "i32")
            merged |= {position: Field(word, shift) for shift, position in fields.items()}
        return [merged[position] for position in range(len(op.results))]

    def loop_metadata(self, loop: Op) -> str:
        """What to attach to the jump that repeats a loop."""
        return ""

    def emit_loop(self, op: Op, *initial: Reg) -> list[Reg]:
        slots = [self.slot(value.type) for value in initial]
        self.fill(slots, initial)
        head = self.enter(self.fresh("loop"))
        self.values.update(zip(op.carried, self.reload(slots, op.carried), strict=True))
        body = op.regions[0]
        if (test := _while_test(body)) is None:
            self.region(body)
            proceed, *following = map(self.get, body.yields)
            self.fill(slots, following)
            self.jump_if(proceed, head, self.loop_metadata(op))
            return following

        # Joining the arms would keep each variable's old value in a register beside its new one.
        position = body.ops.index(test)

        def finish(arm: Region) -> list[Reg]:
            self.region(arm)
            self.values.update(zip(test.results, map(self.get, arm.yields), strict=True))
            self.region(Region(ops=body.ops[position + 1 :]))
            return [*map(self.get, body.yields[1:])]

        self.region(Region(ops=body.ops[:position]))
        (condition,), proceeds = test.operands, body.yields[0]
        if condition is proceeds:
            with self.when(self.get(condition), then_go_to=head):
                self.fill(slots, finish(test.regions[0]))
            return finish(test.regions[1])
        done = self.fresh("done")
        with self.when(self.get(condition), then_go_to=done):
            self.fill(slots, finish(test.regions[0]))
            self.jump_if(self.get(proceeds), head)
        self.fill(slots, finish(test.regions[1]))
        self.enter(done)
        return self.reload(slots, op.carried)

    # Ids

    def thread_number(self) -> Reg:
        """The thread's place in its block, counting along axis 0 first."""
        thread_number = integer(0)
        for axis in (2, 1, 0):
            if self.function.block[axis] > 1:
                scaled = self.binary("mul", thread_number, self.function.block[axis])
                thread_number = self.binary("add", scaled, self.register(ops.THREAD_ID, axis))
        return thread_number

    def emit_lane_id(self, op: Op) -> Reg:
        return self.binary("and", self.thread_number(), self.lanes - 1)

    def emit_subgroup_id(self, op: Op) -> Reg:
        return self.subgroup_number()

    def subgroup_number(self) -> Reg:
        return self.binary("lshr", self.thread_number(), self.lanes.bit_length() - 1)

    def emit_assume_uniform(self, op: Op, x: Reg) -> Reg:
        return x

    # Memory

    def address(self, access: ArrayAccess) -> Reg:
        """Compute the pointer to an access's first element.

        A constant term is added last, so that it becomes the instruction's own displacement.
        """
        array, element = access.array, element_type(access.array.dtype)
        (offset,), displacement = access.indices, 0
        if (parts := split_constant(offset)) and abs(parts[1].number) < 1 << 30:
            offset, displacement = parts[0], parts[1].number
        flip = offset.made_by(ops.XOR)
        if array.space == "shared" and flip is not None and isinstance(flip.operands[1], Const):
            # Flipping bits of the byte offset leaves one instruction per swizzled access.
            a, b = (self.binary("mul", self.get(x), array.dtype.itemsize) for x in flip.operands)
            varying = self.offset(self.pointers[array], "i8", self.binary("xor", a, b))
        else:
            varying = self.offset(self.pointers[array], element, self.get(offset))
        return self.offset(varying, element, displacement)

    def read_elements(self, access: ArrayAccess) -> Sequence[Reg]:
        """Load an access's elements. Narrow ones that fill whole words come packed in those."""
        element, parts, _, alignment = _packing(access)
        loaded = self.load(self.address(access), element, parts if parts > 1 else 0, alignment)
        return [self.extract(loaded, k) for k in range(parts)] if parts > 1 else [loaded]

    def write_elements(self, access: ArrayAccess, parts: Sequence[Reg]) -> None:
        """Store an access's elements, packed as `read_elements` gives them."""
        pointer = self.address(access)
        whole = self.gather(parts) if len(parts) > 1 else parts[0]
        self.store(pointer, whole, _packing(access).alignment)

    def read_guarded(self, access: ArrayAccess, guard: Reg) -> Reg:
        """Load an access's bytes, or give zeros. Only a target with `guarded_load` is asked."""
        raise NotImplementedError

    def emit_load(self, op: Op, offset: Reg, guard: Reg | None = None) -> Sequence[Reg | Field]:
        element, count, shifts, _ = _packing(op.access)
        if guard is None:
            parts = self.read_elements(op.access)
        else:
            bits = self.read_guarded(op.access, guard)
            whole = self.compute(f"bitcast {bits} to <{count} x {element}>", element, count)
            parts = [self.extract(whole, k) for k in range(count)]
        return [Field(word, shift) for word in parts for shift in shifts] if shifts else parts

    def emit_store(self, op: Op, offset: Reg, *data: Reg) -> None:
        access = op.access
        if shifts := _packing(access).shifts:
            values, per_word = access.data, len(shifts)
            starts = range(0, len(values), per_word)
            data = tuple(self.word(values[k : k + per_word], shifts) for k in starts)
        self.write_elements(access, data)

    def emit_atomic(self, op: Op, offset: Reg, *data: Reg) -> Sequence[Reg]:
        return self.atomic(op, data)

    emit_compare_exchange = emit_atomic_load = emit_atomic_store = emit_atomic
