"""Loads, stores, atomics and barriers, under the Vulkan memory model.

A global array is a 64-bit address, so it may have any size and overlap any other. All memory holds
unsigned words, so that moving a float cannot change it.
"""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Sequence

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._backends.vulkan.emitter.arithmetic import ArithmeticWriter
from lanewise._backends.vulkan.emitter.writer import Id
from lanewise._compiler.ir import Array, ArrayAccess, Const, Function, Op, ops
from lanewise._compiler.ir.footprint import unchanging_arrays
from lanewise._compiler.passes.peephole import split_constant
from lanewise._core.errors import CompileError
from lanewise._core.targets import place_shared
from lanewise._dtypes import DType, i32, u16, u32, u64


class Scope(enum.IntEnum):
    DEVICE = 1
    WORKGROUP = 2
    SUBGROUP = 3


# Memory semantics. A release also makes earlier writes available, and an acquire visible.
GLOBAL_MEMORY, SHARED_MEMORY = 0x40, 0x100
_VOLATILE = 0x8000
_ORDERS = {"acquire": 0x4002, "release": 0x2004, "acq_rel": 0x6008, "seq_cst": 0x6008}
_READING_PART = {"relaxed": "relaxed", "release": "relaxed"}  # of any other, it is "acquire"
_WRITING_PART = {"relaxed": "relaxed"}

_GLOBAL = "PhysicalStorageBuffer"
_ALIASED_SHARED = "workgroupMemoryExplicitLayout"
# An access to global memory of so many bits needs this capability. Wider ones need none.
_NARROW_ACCESS = {8: "StorageBuffer8BitAccess", 16: "StorageBuffer16BitAccess"}
_MOST_CONSTITUENTS = 65532  # an instruction has at most 65535 words
_FLOAT_ADD = "SPV_EXT_shader_atomic_float_add"


def integer_opcode(name: str, dtype: DType) -> str:
    """How both the atomics and the reductions spell "add", "min", "and" and the like."""
    sign = dtype.kind[0].upper()
    return {"add": "IAdd", "min": f"{sign}Min", "max": f"{sign}Max"}.get(name, name.title())


def _word(dtype: DType) -> DType:
    return dtypes.unsigned(dtype.bits)


def _is_half_atomic(access: ArrayAccess) -> bool:
    return access.rule.atomic and access.array.dtype.bits == 16


class MemoryWriter(ArithmeticWriter):
    """Writes the operations that touch or order memory."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.unchanging = unchanging_arrays(function)
        # Shared vectors need several typed views of one memory. Without that they are split.
        self.aliased = self.has(_ALIASED_SHARED) and any(
            access.array.space == "shared" and (access.count > 1 or _is_half_atomic(access))
            for access in function.body.accesses()
        )
        self.names: dict[Array, Id] = {}
        self.starts: dict[Array, int] = {}

    def allocate(self) -> None:
        """Place the local and shared arrays. SPIR-V wants this first in the entry point."""
        for array in self.function.arrays("local"):
            self.span = array.span
            type = self.array(self.type(_word(array.dtype)), array.static_shape[0])
            self.names[array] = self.compute("Variable", self.pointer("Function", type), "Function")
        arrays = self.function.arrays("shared")
        starts, _ = place_shared(a.static_shape[0] * a.dtype.itemsize for a in arrays)
        self.starts.update(zip(arrays, starts, strict=True))
        self.names.update({array: self.fresh(array.name or "shared") for array in arrays})

    # Pointers

    def at_address(self, address: Id, word: DType, count: int = 1, writable: bool = True) -> Id:
        """Turn a global address into a pointer to `count` words."""
        if capability := _NARROW_ACCESS.get(word.bits):
            self.require(capability[0].lower() + capability[1:])
            self.enable(capability)
        type = self.type(word, count)
        cell = self.structure(f"{type}_{'cell' if writable else 'fixed'}", [(type, 0)], writable)
        block = self.compute("ConvertUToPtr", self.pointer(_GLOBAL, cell), address)
        return self.compute("AccessChain", self.pointer(_GLOBAL, type), block, self.number(0))

    def _address(self, access: ArrayAccess) -> Id:
        """Compute the address of an access's first element in a global array.

        A constant term is added last, so that it becomes the instruction's own displacement.
        """
        array, (offset,), displacement = access.array, access.indices, 0
        assert array.address is not None
        if (parts := split_constant(offset)) and abs(parts[1].number) < 1 << 30:
            offset, displacement = parts[0], parts[1].number * array.dtype.itemsize
        elements = self.resize(self.get(offset), offset.dtype, u64)
        distance = self.compute("IMul", u64, elements, self.number(array.dtype.itemsize, u64))
        return self.plus(self.compute("IAdd", u64, self.get(array.address), distance), displacement)

    def plus(self, x: Id, number: int, dtype: DType = u64) -> Id:
        return self.compute("IAdd", dtype, x, self.number(number, dtype)) if number else x

    def _element(
        self, access: ArrayAccess, word: DType, count: int = 1, position: int | Id = 0
    ) -> Id:
        """A pointer to `count` words, `position` elements past where `access` starts."""
        array, type = access.array, self.type(word, count)
        if array.space == "global":
            return self.at_address(self._address(access), word, count, array not in self.unchanging)
        offset, name = access.indices[0], self.names[array]
        index = self.resize(self.get(offset), offset.dtype, i32)
        if isinstance(position, int):
            index = self.plus(index, position, i32)
        else:
            index = self.compute("IAdd", i32, index, position)
        if array.space == "local":
            return self.compute("AccessChain", self.pointer("Function", type), name, index)
        pointer, size = self.pointer("Workgroup", type), word.itemsize * count
        span = size // array.dtype.itemsize
        length = (
            -(-array.static_shape[0] // span)
            if access.rule.atomic
            else array.static_shape[0] // span
        )
        length = max(length, 1)
        if not self.aliased:
            storage = self.variable(name, "Workgroup", self.array(type, length))
            return self.compute("AccessChain", pointer, storage, index)
        self.enable("WorkgroupMemoryExplicitLayoutKHR", "SPV_KHR_workgroup_memory_explicit_layout")
        if word.bits < 32:
            self.enable(f"WorkgroupMemoryExplicitLayout{word.bits}BitAccessKHR")
        member = self.array(type, length, size), self.starts[array]
        block = self.structure(f"{name}_{type}_block", [member])
        view = self.variable(f"{name}_{type}", "Workgroup", block, "Aliased")
        if span > 1:
            index = self.compute(
                "ShiftRightLogical", i32, index, self.number(span.bit_length() - 1)
            )
        return self.compute("AccessChain", pointer, view, self.number(0), index)

    # Loads and stores

    def _pieces(self, access: ArrayAccess) -> list[tuple[int, DType, int]]:
        """For each instruction of an access: its first element, and the words that it moves."""
        array, count = access.array, access.count
        if array.space != "global" and not (array.space == "shared" and self.aliased):
            return [(position, _word(array.dtype), 1) for position in range(count)]
        bits = count * array.dtype.bits
        word = dtypes.unsigned(max(array.dtype.bits, min(bits, 32)))
        return [(0, word, bits // word.bits)]

    def _access_operands(self, array: Array, size: int) -> list[str]:
        """The flags of a load or a store. Barriers order only those marked as not private."""
        if array.space != "global":
            return ["NonPrivatePointer"] * (array.space == "shared")
        flags = "Aligned" if array in self.unchanging else "Aligned|NonPrivatePointer"
        return [f"{flags} {size}"]

    def emit_load(self, op: Op, offset: Id) -> list[Id]:
        return self.read_elements(op.access)

    def emit_lookup(self, op: Op, index: Id) -> Id:
        """A table is a private variable that nothing writes. Drivers keep those as constants."""
        table, word = op.attrs["table"], self.type(u32)
        name, type = (
            f"table_{hashlib.sha256(table).hexdigest()[:16]}",
            self.array(word, len(table) // 4),
        )
        if len(table) // 4 > _MOST_CONSTITUENTS:
            raise CompileError(
                f"a constant table has at most {_MOST_CONSTITUENTS} entries on Vulkan",
                "pass it as an argument",
                op.span,
            )
        numbers = " ".join(map(self.number, np.frombuffer(table, "<u4").tolist()))
        words = self.declare(f"{name}_words", f"OpConstantComposite {type} {numbers}")
        variable = self.declare(name, f"OpVariable {self.pointer('Private', type)} Private {words}")
        if variable not in self.variables:
            self.variables.append(variable)
        pointer = self.compute("AccessChain", self.pointer("Private", word), variable, index)
        return self.compute("Load", u32, pointer)

    def emit_store(self, op: Op, offset: Id, *data: Id) -> None:
        self.write_elements(op.access, data)

    def read_elements(self, access: ArrayAccess) -> list[Id]:
        """Load an access's elements, and take narrow ones out of the words that they share."""
        dtype, elements = access.array.dtype, []
        for position, word, count in self._pieces(access):
            pointer = self._element(access, word, count, position)
            operands = self._access_operands(access.array, word.itemsize * count)
            loaded = self.compute("Load", self.type(word, count), pointer, *operands)
            for index in range(count):
                part = (
                    self.compute("CompositeExtract", word, loaded, index) if count > 1 else loaded
                )
                for shift in range(0, word.bits, dtype.bits):
                    low = self._shift("ShiftRightLogical", word, part, shift)
                    elements.append(self.resize(low, word, dtype))
        return [self.reinterpret(element, _word(dtype), dtype) for element in elements]

    def write_elements(self, access: ArrayAccess, data: Sequence[Id]) -> None:
        """Store an access's elements, with narrow ones packed into words."""
        dtype = access.array.dtype
        elements = iter([self.reinterpret(x, dtype, _word(dtype)) for x in data])
        for position, word, count in self._pieces(access):
            parts = []
            for _ in range(count):
                part = self.resize(next(elements), _word(dtype), word)
                for shift in range(dtype.bits, word.bits, dtype.bits):
                    wide = self.resize(next(elements), _word(dtype), word)
                    high = self._shift("ShiftLeftLogical", word, wide, shift)
                    part = self.compute("BitwiseOr", word, part, high)
                parts.append(part)
            if count > 1:
                parts = [self.compute("CompositeConstruct", self.type(word, count), *parts)]
            operands = self._access_operands(access.array, word.itemsize * count)
            self.do("Store", self._element(access, word, count, position), *parts, *operands)

    def _shift(self, opcode: str, word: DType, x: Id, amount: int) -> Id:
        return self.compute(opcode, word, x, self.number(amount)) if amount else x

    # Ordering

    def scope(self, scope: Scope) -> Id:
        if scope is Scope.DEVICE:
            self.enable("VulkanMemoryModelDeviceScope")
        return self.declare(scope.name.title(), f"OpConstant {self.type(i32)} {scope.value}")

    def semantics(self, order: str, memory: int = GLOBAL_MEMORY | SHARED_MEMORY) -> int:
        return 0 if order == "relaxed" else _ORDERS[order] | memory

    def fence(self, scope: Scope, order: str = "acq_rel") -> None:
        self.do("MemoryBarrier", self.scope(scope), self.number(self.semantics(order)))

    def emit_atomic(self, op: Op, offset: Id, *data: Id) -> Sequence[Id]:
        access = op.access
        dtype, word, order = access.array.dtype, _word(access.array.dtype), op.attrs["order"]
        is_global = access.array.space == "global"
        reach = Scope.DEVICE if is_global else Scope.WORKGROUP
        if order == "seq_cst":  # Vulkan has no such order. A full fence first is the nearest.
            self.fence(reach)
        scope, both = self.scope(reach), self.number(self.semantics(order))
        if _is_half_atomic(access):
            return self._on_half_word(op, scope, data)
        adds_floats = dtype.is_float and op.attrs.get("op") == "add"
        if adds_floats and is_global and self.has(f"shaderBufferFloat{dtype.bits}AtomicAdd"):
            self.enable(f"AtomicFloat{dtype.bits}AddEXT", _FLOAT_ADD)
            pointer = self._element(access, dtype)
            return (self.compute("AtomicFAddEXT", dtype, pointer, scope, both, *data),)
        if dtype.bits == 64:
            self.require(f"shader{'Buffer' if is_global else 'Shared'}Int64Atomics")
            self.enable("Int64Atomics")
        place = self._element(access, word), scope
        reading = self.semantics(_READING_PART.get(order, "acquire"))
        words = [self.reinterpret(x, dtype, word) for x in data] if not adds_floats else []
        if op.kind is ops.ATOMIC_STORE:
            writing = self.semantics(_WRITING_PART.get(order, "release"))
            self.do("AtomicStore", *place, self.number(writing), *words)
            return ()
        if op.kind is ops.ATOMIC_LOAD:  # volatile, so that a loop that waits reads it each time
            old = self.compute("AtomicLoad", word, *place, self.number(reading | _VOLATILE))
        elif op.kind is ops.COMPARE_EXCHANGE:
            orders = both, self.number(reading)
            old = self.compute("AtomicCompareExchange", word, *place, *orders, *reversed(words))
        elif adds_floats:
            old = self._add_by_exchange(dtype, place, (both, self.number(0)), data[0])
        else:
            opcode = f"Atomic{integer_opcode(op.attrs['op'], dtype)}"
            old = self.compute(opcode, word, *place, both, *words)
        return (self.reinterpret(old, word, dtype),)

    emit_compare_exchange = emit_atomic_load = emit_atomic_store = emit_atomic

    def _word_around(self, access: ArrayAccess) -> tuple[Id, Id]:
        """A pointer to the word that holds a 16-bit element, and the element's lowest bit in it.

        The word is always there to be read, since every allocation is padded to whole words.
        """
        if access.array.space == "global":
            address = self._address(access)
            aligned = self.compute("BitwiseAnd", u64, address, self.constant(Const(u64, 2**64 - 4)))
            pointer = self.at_address(aligned, u32)
            position = self._shift("ShiftRightLogical", u32, self.resize(address, u64, u32), 1)
        else:
            self.require(_ALIASED_SHARED)
            (offset,), pointer = access.indices, self._element(access, u32)
            position = self.resize(self.get(offset), offset.dtype, u32)
        is_high = self.compute("BitwiseAnd", u32, position, self.number(1))
        return pointer, self._shift("ShiftLeftLogical", u32, is_high, 4)

    def _on_half_word(self, op: Op, scope: Id, data: Sequence[Id]) -> Sequence[Id]:
        """Load, store or swap a 16-bit float, by way of its word. The other half stays as it is."""
        (pointer, shift), order = self._word_around(op.access), op.attrs["order"]
        reading = self.semantics(_READING_PART.get(order, "acquire"))

        def half_of(word: Id) -> Id:
            return self.resize(self.compute("ShiftRightLogical", u32, word, shift), u32, u16)

        is_load = op.kind is ops.ATOMIC_LOAD
        first = self.number(reading * is_load | _VOLATILE)
        seen = self.compute("AtomicLoad", u32, pointer, scope, first)
        if is_load:
            return (half_of(seen),)
        orders = self.number(self.semantics(order)), self.number(reading)
        with self.loop([u32], [seen]) as state:
            (guess,) = state
            old, new = half_of(guess), data[-1]
            if op.kind is ops.COMPARE_EXCHANGE:
                matches = self.compute("IEqual", dtypes.bool, old, data[0])
                new = self.compute("Select", u16, matches, new, old)
            flips = self.resize(self.compute("BitwiseXor", u16, old, new), u16, u32)
            flips = self.compute("ShiftLeftLogical", u32, flips, shift)
            wanted = self.compute("BitwiseXor", u32, guess, flips)
            seen = self.compute(
                "AtomicCompareExchange", u32, pointer, scope, *orders, wanted, guess
            )
            state[:] = self.compute("INotEqual", dtypes.bool, seen, guess), seen
        return [half_of(seen) for _ in op.results]

    def _add_by_exchange(
        self, dtype: DType, place: Sequence[Id], orders: Sequence[Id], x: Id
    ) -> Id:
        """Add to a float atomically, by a compare-and-exchange that is tried until it holds."""
        word = _word(dtype)
        with self.loop([word], [self.compute("AtomicLoad", word, *place, self.number(0))]) as state:
            (guess,) = state
            total = self.instruction(ops.ADD, dtype, dtype, self.reinterpret(guess, word, dtype), x)
            new = self.reinterpret(total, dtype, word)
            old = self.compute("AtomicCompareExchange", word, *place, *orders, new, guess)
            state[:] = self.compute("INotEqual", dtypes.bool, old, guess), old
        return old
