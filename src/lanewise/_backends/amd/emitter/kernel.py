"""One kernel for AMD's HSA calling convention: ids, barriers, atomics and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.amd.emitter import matrices
from lanewise._backends.amd.emitter.limits import check_limits
from lanewise._backends.amd.emitter.wave import Wave
from lanewise._backends.amd.targets import AmdTarget
from lanewise._backends.interface import Module, symbol
from lanewise._backends.llvm.gpu import Field, GpuEmitter
from lanewise._backends.llvm.writer import HALVES, Reg, element_type, integer
from lanewise._compiler.ir import Const, Function, Kind, Op, ops
from lanewise._dtypes import DType, f16

_PRIVATE, _CONSTANT = "ptr addrspace(5)", "ptr addrspace(4)"
# Version 5 loads on every ROCm since 6.0. Its hidden arguments start with the three grid sizes.
_CODE_OBJECT = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}'

_APPROXIMATIONS = {ops.FAST_EXP2: "exp2", ops.FAST_LOG2: "log", ops.FAST_RSQRT: "rsq"}
_OPERATORS = {kind.name: kind for kind in (ops.ADD, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}
_BLOCK_SCOPE, _DEVICE_SCOPE = 'syncscope("workgroup")', 'syncscope("agent")'
# A `compare_exchange` that fails stores nothing, so it then releases nothing.
_WITHOUT_RELEASE = {"release": "monotonic", "acq_rel": "acquire"}
# Arrays are in the GPU's own memory. Otherwise most atomics would be compare-and-swap loops.
_DEVICE_MEMORY = "!amdgpu.no.fine.grained.memory !{}, !amdgpu.no.remote.memory !{}"


class AmdgpuEmitter(GpuEmitter):
    """Writes one kernel as LLVM IR for the AMDGPU target."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.wave = Wave(self, function.target, self.lane_id)

    def module(self) -> Module:
        function = self.function
        check_limits(function)
        parameters = self.parameters()
        self.allocate_static_shared()
        self.allocate_locals()
        if any(op.kind is ops.SUBGROUP_ID for op in function.body.walk()):
            # In a scalar register, it makes the branches and addresses that use it scalar too.
            wave_id = self.binary("lshr", self.thread_number(), self.lanes.bit_length() - 1)
            self.wave_id = self.wave.call("readfirstlane.i32", wave_id)
        self.region(function.body)
        self.globals[_CODE_OBJECT] = None
        name, threads = symbol(function), function.threads
        block = ", ".join(f"i32 {size}" for size in function.block)
        header = (
            f"protected amdgpu_kernel void @{name}({parameters}) convergent nounwind "
            f'"amdgpu-flat-work-group-size"="{threads},{threads}" "uniform-work-group-size"="true" '
            f"{self.register_limit()}!reqd_work_group_size !{{{block}}}"
        )
        return Module(self.define(header), name)

    def register_limit(self) -> str:
        limit, target = self.function.max_registers, self.function.target
        if limit is None:
            return ""
        assert isinstance(target, AmdTarget)
        # On CDNA, LLVM doubles the number, to leave as many again for accumulators.
        return f'"amdgpu-num-vgpr"="{limit if target.is_rdna else limit // 2}" '

    def slot(self, type: str) -> Reg:
        return Reg(super().slot(f"{type}, addrspace(5)").name, _PRIVATE)

    # Arithmetic

    def operation(self, op: Op, args: list[Reg]) -> Sequence[Reg | Field]:
        if _rounds_product_to_f16(op) or _may_divide_as_floats(op):
            args = [self.opaque(args[0], op.operands[0].dtype), *args[1:]]
        return super().operation(op, args)

    def opaque(self, x: Reg, dtype: DType) -> Reg:
        """`x`, XORed with a grid size's top bit, which LLVM does not know to be zero.

        `llvm.arithmetic.fence` would say this directly, but aborts on a uniform value.
        """
        word = self.convert("bitcast", x, f"i{dtype.bits}")
        zero = self.binary("and", self.register(ops.GRID_SIZE, 0), 1 << 31)
        same = self.binary("xor", word, self.convert("zext", zero, word.element))
        return self.convert("bitcast", same, x.element)

    def optional_arithmetic(self, kind: Kind, args: Sequence[Reg]) -> Reg:
        if kind is ops.FAST_DIV:
            return self.binary("fmul", args[0], self.intrinsic("amdgcn.rcp", args[1]))
        return self.intrinsic(f"amdgcn.{_APPROXIMATIONS[kind]}", *args)

    # Ids

    def register(self, kind: Kind, axis: int) -> Reg:
        if kind is ops.GRID_SIZE:
            hidden = self.call("llvm.amdgcn.implicitarg.ptr", [], _CONSTANT)
            return self.load(self.offset(hidden, "i32", axis), "i32", suffix=", align 4")
        name = "workitem" if kind is ops.THREAD_ID else "workgroup"
        return self.call(f"llvm.amdgcn.{name}.id.{'xyz'[axis]}", [], "i32")

    def lane_id(self) -> Reg:
        return self.binary("and", self.thread_number(), self.lanes - 1)

    def emit_subgroup_id(self, op: Op) -> Reg:
        return self.wave_id

    # Collectives

    def shuffle(self, op: Op, x: Reg, source: Reg) -> Reg:
        operand = op.operands[1]
        return self.wave.shuffle(
            op.kind, x, operand.number if isinstance(operand, Const) else source
        )

    def emit_ballot(self, op: Op, predicate: Reg) -> Reg:
        # The 32-bit form cannot be selected for 64 lanes. This one serves both sizes.
        return self.call("llvm.amdgcn.ballot.i64", [predicate], "i64")

    def emit_reduce(self, op: Op, x: Reg) -> Reg:
        kind, dtype = _OPERATORS[op.attrs["op"]], op.results[0].dtype
        return self.wave.reduce(x, lambda a, b: self.arithmetic(kind, dtype, dtype, (a, b)))

    def emit_mma(self, op: Op, *args: Reg) -> list[Reg]:
        return matrices.multiply(self, op.attrs["form"], args)

    def emit_block_sync(self, op: Op) -> None:
        self.do(f"fence {_BLOCK_SCOPE} release")
        self.call("llvm.amdgcn.s.barrier", [])
        self.do(f"fence {_BLOCK_SCOPE} acquire")

    def emit_subgroup_sync(self, op: Op) -> None:
        self.emit_subgroup_fence(op)
        self.call("llvm.amdgcn.wave.barrier", [])
        self.do(f"fence {_BLOCK_SCOPE} acquire")

    def emit_subgroup_fence(self, op: Op) -> None:
        self.do(f"fence {_BLOCK_SCOPE} seq_cst")

    # Atomics

    def emit_fence(self, op: Op) -> None:
        self.do(f"fence {_DEVICE_SCOPE} {op.attrs['order']}")

    def atomic(self, op: Op, data: Sequence[Reg]) -> Sequence[Reg]:
        array, pointer = op.access.array, self.address(op.access)
        dtype = array.dtype
        element, align = element_type(dtype), f"align {dtype.itemsize}"
        order = op.attrs["order"].replace("relaxed", "monotonic")
        ordering = f"{_DEVICE_SCOPE if array.space == 'global' else _BLOCK_SCOPE} {order}"
        if op.kind is ops.ATOMIC_STORE:
            self.do(f"store atomic {data[0]}, {pointer} {ordering}, {align}")
            return ()
        if op.kind is ops.ATOMIC_LOAD:
            return (self.compute(f"load atomic {element}, {pointer} {ordering}, {align}", element),)
        if op.kind is ops.ATOMIC:
            if dtype.is_float and op.attrs["op"] == "add":
                # Given one address for the whole wave, LLVM would sum the lanes first, which rounds
                # differently. It takes this zero, a count of no bits, to vary between lanes.
                zero = self.wave.call("mbcnt.lo", integer(0), integer(0))
                pointer = self.offset(pointer, "i8", zero)
            if len(data) == 2:
                pair = self.convert("bitcast", self.gather(data), HALVES[dtype])
                update = f"atomicrmw fadd {pointer}, {pair} {ordering}, align 4, {_DEVICE_MEMORY}"
                both = self.convert("bitcast", self.compute(update, pair.element, 2), element)
                return [self.extract(both, k) for k in range(2)]
            update = f"atomicrmw {_update(op.attrs['op'], dtype)} {pointer}, {data[0]} {ordering}"
            return (self.compute(f"{update}, {align}, {_DEVICE_MEMORY}", element),)
        word = f"i{dtype.bits}"
        expected, value = (self.convert("bitcast", x, word) for x in data)
        orderings = f"{ordering} {_WITHOUT_RELEASE.get(order, order)}"
        exchange = f"cmpxchg {pointer}, {expected}, {value} {orderings}, {align}"
        old = self.compute(f"extractvalue {self.compute(exchange, f'{{{word}, i1}}')}, 0", word)
        return (self.convert("bitcast", old, element),)


def _rounds_product_to_f16(op: Op) -> bool:
    """Whether `op` rounds what may be a product to f16.

    LLVM might select `v_fma_mixlo_f16` with an addend of +0 for it, which turns a -0 into +0.
    """
    to_half = op.kind is ops.CAST and op.results[0].dtype is f16
    return to_half and not op.operands[0].made_by(ops.ADD, ops.SUB)


def _may_divide_as_floats(op: Op) -> bool:
    """Whether `op` is an integer division that LLVM might do in floats.

    It does so where both operands fit 24 bits, and 12582914 // 3 is then one too large.
    """
    if op.kind not in (ops.FLOORDIV, ops.MOD):
        return False
    bits = op.results[0].dtype.bits
    return bits == 64 or (bits == 32 and not isinstance(op.operands[1], Const))


def _update(name: str, dtype: DType) -> str:
    """The operation as `atomicrmw` spells it."""
    if name == "exchange":
        return "xchg"
    if name == "add" and dtype.is_float:
        return "fadd"
    return f"u{name}" if name in ("min", "max") and dtype.kind == "unsigned" else name
