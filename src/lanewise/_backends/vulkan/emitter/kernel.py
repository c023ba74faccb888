"""The entry point: arguments, ids, control flow, collectives and printing."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise import _dtypes as dtypes
from lanewise._backends.interface import Module, symbol
from lanewise._backends.vulkan import abi
from lanewise._backends.vulkan.emitter.matrices import MatrixWriter
from lanewise._backends.vulkan.emitter.memory import (
    GLOBAL_MEMORY,
    SHARED_MEMORY,
    Scope,
    integer_opcode,
)
from lanewise._backends.vulkan.emitter.writer import Id
from lanewise._backends.vulkan.targets import Workaround
from lanewise._compiler.ir import ArrayAccess, Const, Function, Level, Op, Region, Value, ops
from lanewise._dtypes import f64, u32, u64

_FLOAT_MODES = ("SignedZeroInfNanPreserve", "RoundingModeRTE", "DenormPreserve")
# A shuffle by a constant has its own instruction, in this class of group operations.
_SHUFFLES = {
    ops.BROADCAST: ("Broadcast", "Ballot"),
    ops.SHUFFLE_XOR: ("ShuffleXor", "Shuffle"),
    ops.SHUFFLE_UP: ("ShuffleUp", "ShuffleRelative"),
    ops.SHUFFLE_DOWN: ("ShuffleDown", "ShuffleRelative"),
}
_PARTNERS = {ops.SHUFFLE_XOR: "BitwiseXor", ops.SHUFFLE_UP: "ISub", ops.SHUFFLE_DOWN: "IAdd"}


class SpirvEmitter(MatrixWriter):
    """Writes one kernel as a SPIR-V compute shader."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.lanes = function.target.subgroup_size
        self.operations = list(function.body.walk())
        self.prints = [op for op in self.operations if op.kind is ops.PRINT]
        self.slot_count = len(function.params) + bool(self.prints)
        self.uses_subgroups = function.threads % self.lanes == 0 and any(
            op.kind.convergence is Level.SUBGROUP or op.kind is ops.SUBGROUP_FENCE
            for op in self.operations
        )
        self.global_memory_in_use = False
        self.thread_number = self.lane = self.log = ""

    def module(self) -> Module:
        with self.define("%main", self.declare("void", "OpTypeVoid"), []):
            self.allocate()
            self.bind_arguments()
            self.identify_thread()
            self.region(self.function.body)
            self.do("Return")
        self.choose_modes()
        entry = symbol(self.function)
        return Module(self.text(entry), entry, sites=self.prints)

    def choose_modes(self) -> None:
        self.modes.append(f"LocalSize {self.function.threads} 1 1")
        if self.uses_subgroups and self.has("shaderMaximalReconvergence"):
            self.extensions["SPV_KHR_maximal_reconvergence"] = None
            self.modes.append("MaximallyReconvergesKHR")
        widths = [bits for bits in (32, 64) if f"%f{bits}" in self.declarations]
        self.span = None
        for bits in widths:
            self.require(f"shaderSignedZeroInfNanPreserveFloat{bits}")
        # Every width that has a mode gets it, since some devices cannot set them apart.
        for mode in _FLOAT_MODES if widths else ():
            for bits in (16, 32, 64):
                if self.has(f"shader{mode}Float{bits}"):
                    self.enable(mode)
                    self.modes.append(f"{mode} {bits}")

    # Arguments and ids

    def pushed(self, member: int) -> Id:
        """Load one member of the push constants, which `abi` lays out."""
        slots = self.slot_count if self.slot_count <= abi.PUSHED_SLOTS else 1
        members = [(self.type(u32), 4 * index) for index in range(abi.HEADER_WORDS)]
        members += [(self.type(u64), abi.HEADER.size + 8 * index) for index in range(slots)]
        block = self.variable("launch", "PushConstant", self.structure("Launch", members))
        type = members[member][0]
        pointer = self.pointer("PushConstant", type)
        return self.compute(
            "Load", type, self.compute("AccessChain", pointer, block, self.number(member))
        )

    def constant(self, value: Const) -> Id:
        if value.dtype.bits < 64 or Workaround.HIDE_WIDE_CONSTANTS not in self.target.workarounds:
            return super().constant(value)
        return self.hidden(value)

    def hidden_zero(self) -> Id:
        """A zero that the driver cannot see: the top bit of the grid's size."""
        return self.compute("ShiftRightLogical", u32, self.pushed(abi.GRID), self.number(31))

    def _address(self, access: ArrayAccess) -> Id:
        address = super()._address(access)
        is_plain_read = not (access.rule.writes or access.rule.atomic)
        if not is_plain_read or Workaround.HIDE_UNIFORM_ADDRESSES not in self.target.workarounds:
            return address
        self.enable("GroupNonUniform")
        lane = self.builtin("SubgroupLocalInvocationId")
        zero = self.compute("BitwiseAnd", u32, lane, self.hidden_zero())
        return self.compute("IAdd", u64, address, self.resize(zero, u32, u64))

    def hidden(self, value: Const) -> Id:
        word, zero = dtypes.unsigned(value.dtype.bits), self.hidden_zero()
        bits = self.number(int(value.scalar.view(word.numpy)), word)
        # XOR, because a sum could be regrouped until the constant showed.
        disguised = self.compute("BitwiseXor", word, bits, self.resize(zero, u32, word))
        return self.reinterpret(disguised, word, value.dtype)

    def slot(self, position: int) -> Id:
        """Load one 8-byte argument. Where there are too many to push, they are in a buffer."""
        if self.slot_count <= abi.PUSHED_SLOTS:
            return self.pushed(abi.HEADER_WORDS + position)
        address = self.plus(self.pushed(abi.HEADER_WORDS), 8 * position)
        return self.compute("Load", u64, self.at_address(address, u64, writable=False), "Aligned 8")

    def bind_arguments(self) -> None:
        """Load the arguments that are used. An error about one's type points at its first use."""
        users: dict[Value | None, Op] = {}
        for op in reversed(self.operations):
            users |= dict.fromkeys([*op.operands, *(x for r in op.regions for x in r.yields)], op)
            users |= {array.address: op for array in op.arrays}
        for position, param in enumerate(self.function.params):
            if param in users:
                self.span, dtype, slot = users[param].span, param.dtype, self.slot(position)
                if dtype is dtypes.bool:
                    self.values[param] = self.cast(slot, u64, dtype)
                else:
                    word = dtypes.unsigned(dtype.bits)
                    self.values[param] = self.reinterpret(self.resize(slot, u64, word), word, dtype)
        if self.prints:
            self.log = self.slot(len(self.function.params))

    def builtin(self, name: str, count: int = 1) -> Id:
        type = self.type(u32, count)
        return self.compute("Load", type, self.variable(name, "Input", type, f"BuiltIn {name}"))

    def identify_thread(self) -> None:
        """Find the thread's number in its block.

        Vulkan does not say which invocations share a subgroup. So where that matters, threads are
        numbered by their subgroup and lane.
        """
        if self.uses_subgroups:
            self.enable("GroupNonUniform")
            self.lane = self.builtin("SubgroupLocalInvocationId")
            first = self.compute("IMul", u32, self.builtin("SubgroupId"), self.number(self.lanes))
            self.thread_number = self.compute("IAdd", u32, first, self.lane)
        else:
            self.thread_number = self.builtin("LocalInvocationIndex")

    def emit_thread_id(self, op: Op) -> Id:
        block, axis, index = self.function.block, op.attrs["axis"], self.thread_number
        if (below := math.prod(block[:axis])) > 1:
            index = self.compute("UDiv", u32, index, self.number(below))
        if math.prod(block[axis + 1 :]) > 1:
            index = self.compute("UMod", u32, index, self.number(block[axis]))
        return index

    def emit_block_id(self, op: Op) -> Id:
        axis = op.attrs["axis"]
        within = self.compute("CompositeExtract", u32, self.builtin("WorkgroupId", 3), axis)
        return self.compute("IAdd", u32, self.pushed(abi.FIRST_BLOCK + axis), within)

    def emit_grid_size(self, op: Op) -> Id:
        return self.pushed(abi.GRID + op.attrs["axis"])

    def emit_lane_id(self, op: Op) -> Id:
        return self.lane or self.compute("UMod", u32, self.thread_number, self.number(self.lanes))

    def emit_subgroup_id(self, op: Op) -> Id:
        return self.compute("UDiv", u32, self.thread_number, self.number(self.lanes))

    def emit_assume_uniform(self, op: Op, x: Id) -> Id:
        return x

    # Control flow

    def emit_landmark(self, op: Op) -> None:
        """A barrier that orders nothing, on a path that whole subgroups take."""
        if Workaround.NO_SUBGROUP_BARRIERS not in self.target.workarounds:
            subgroup = self.scope(Scope.SUBGROUP)
            self.do("ControlBarrier", subgroup, subgroup, self.number(0))

    def region(self, region: Region) -> list[Id]:
        for op in region.ops:
            self.span = op.span
            results = self.operation(op, [*map(self.get, op.operands)])
            self.values.update(zip(op.results, results, strict=True))
        return [*map(self.get, region.yields)]

    def needs_ordering(self, op: Op) -> bool:
        """Whether `op` touches global memory that may change, which a barrier must then order."""
        arrays = (access.array for access in op.accesses)
        return any(array.space == "global" and array not in self.unchanging for array in arrays)

    def operation(self, op: Op, args: list[Id]) -> Sequence[Id]:
        self.global_memory_in_use |= self.needs_ordering(op)
        if op.kind.evaluate is not None and op.kind is not ops.LOOKUP:
            return (self.arithmetic(op, args),)
        if op.kind in ops.SHUFFLES:
            return (self.shuffle(op, *args),)
        result = getattr(self, f"emit_{op.kind.name}")(op, *args)
        return (result,) if isinstance(result, str) else result or ()

    def emit_if(self, op: Op, condition: Id) -> list[Id]:
        if not op.results and not op.regions[1].ops:
            with self.when(condition):
                return self.region(op.regions[0])
        *labels, end = map(self.fresh, ("then", "else", "end"))
        self.do("SelectionMerge", end, "None")
        self.do("BranchConditional", condition, *labels)
        arms = []
        for label, region in zip(labels, op.regions, strict=True):
            self.begin(label)
            values = self.region(region)
            arms.append([f"{value} {self.block}" for value in values])
            self.do("Branch", end)
        self.begin(end)
        return [
            self.compute("Phi", x.dtype, *pair) for x, *pair in zip(op.results, *arms, strict=True)
        ]

    def emit_loop(self, op: Op, *initial: Id) -> list[Id]:
        self.global_memory_in_use |= any(map(self.needs_ordering, op.regions[0].walk()))
        with self.loop([value.dtype for value in op.carried], initial) as state:
            self.values.update(zip(op.carried, state, strict=True))
            state[:] = self.region(op.regions[0])
        return state[1:]

    # Collectives

    def group(self, opcode: str, family: str, type: Id, *operands: Id) -> Id:
        self.enable(f"GroupNonUniform{family}")
        return self.compute(f"GroupNonUniform{opcode}", type, self.scope(Scope.SUBGROUP), *operands)

    def shuffle(self, op: Op, x: Id, source: Id) -> Id:
        """Write any kind of shuffle. SPIR-V does not define a read past the edge, so we select."""
        kind, operand, word = op.kind, op.operands[1], self.type(u32)
        partner = (
            self.compute(_PARTNERS[kind], u32, self.lane, source) if kind in _PARTNERS else source
        )
        if isinstance(operand, Const) and kind in _SHUFFLES:
            moved = self.group(*_SHUFFLES[kind], word, x, self.number(operand.number % self.lanes))
        else:
            wrapped = self.compute("BitwiseAnd", u32, partner, self.number(self.lanes - 1))
            moved = self.group("Shuffle", "Shuffle", word, x, wrapped)
        if kind not in (ops.SHUFFLE_UP, ops.SHUFFLE_DOWN):
            return moved
        inside = self.compute("ULessThan", dtypes.bool, partner, self.number(self.lanes))
        return self.compute("Select", u32, inside, moved, x)

    def emit_ballot(self, op: Op, predicate: Id) -> Id:
        words = self.group("Ballot", "Ballot", self.type(u32, 4), predicate)
        low = self.resize(self.compute("CompositeExtract", u32, words, 0), u32, u64)
        if self.lanes <= 32:
            return low
        high = self.resize(self.compute("CompositeExtract", u32, words, 1), u32, u64)
        shifted = self.compute("ShiftLeftLogical", u64, high, self.number(32))
        return self.compute("BitwiseOr", u64, shifted, low)

    def emit_vote_all(self, op: Op, predicate: Id) -> Id:
        return self.group("All", "Vote", self.type(dtypes.bool), predicate)

    def emit_vote_any(self, op: Op, predicate: Id) -> Id:
        return self.group("Any", "Vote", self.type(dtypes.bool), predicate)

    def emit_reduce(self, op: Op, x: Id) -> Id:
        name = op.attrs["op"]
        opcode = integer_opcode(name, op.results[0].dtype)
        if name in ("and", "or", "xor"):
            opcode = f"Bitwise{opcode}"
        return self.group(opcode, "Arithmetic", self.type(u32), "Reduce", x)

    def barrier(self, scope: Scope, memory: int) -> None:
        semantics = self.number(self.semantics("acq_rel", memory))
        self.do("ControlBarrier", self.scope(scope), self.scope(scope), semantics)

    def emit_block_sync(self, op: Op) -> None:
        """Ordering global memory is dear, and needless before any thread can have touched it."""
        memory = SHARED_MEMORY | GLOBAL_MEMORY if self.global_memory_in_use else SHARED_MEMORY
        self.barrier(Scope.WORKGROUP, memory)

    def emit_subgroup_sync(self, op: Op) -> None:
        if Workaround.NO_SUBGROUP_BARRIERS in self.target.workarounds:
            self.fence(Scope.SUBGROUP)
        else:
            self.barrier(Scope.SUBGROUP, SHARED_MEMORY | GLOBAL_MEMORY)

    def emit_subgroup_fence(self, op: Op) -> None:
        self.fence(Scope.SUBGROUP if self.uses_subgroups else Scope.WORKGROUP)

    def emit_fence(self, op: Op) -> None:
        self.fence(Scope.DEVICE, op.attrs["order"])

    # Printing

    def emit_print(self, op: Op, *args: Id) -> None:
        """Append the print's number and its values to the log, which the host formats later."""
        words = [self.number(len(self.function.checks) + self.prints.index(op) + 1, u64)]
        for value, x in zip(op.operands, args, strict=True):
            wide = f64 if value.dtype.is_float else u64
            words.append(self.reinterpret(self.cast(x, value.dtype, wide), wide, u64))
        counter = self.at_address(self.log, u32), self.scope(Scope.DEVICE), self.number(0)

        def fits(used: Id, count: int) -> Id:
            return self.compute(
                "ULessThanEqual", dtypes.bool, used, self.number(abi.LOG_WORDS - count)
            )

        # The first test keeps the counter from wrapping round, once the log has overflowed.
        with self.when(fits(self.compute("AtomicLoad", u32, *counter), 0)):
            used = self.compute("AtomicIAdd", u32, *counter, self.number(len(words)))
            with self.when(fits(used, len(words))):
                distance = self.compute(
                    "IMul", u64, self.resize(used, u32, u64), self.number(8, u64)
                )
                start = self.compute("IAdd", u64, self.log, distance)
                for position, word in enumerate(words, 1):
                    pointer = self.at_address(self.plus(start, 8 * position), u64)
                    self.do("Store", pointer, word, "Aligned 8")
