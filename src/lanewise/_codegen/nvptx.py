"""The CUDA back end: LLVM IR for the NVPTX target."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import _dtypes as dtypes
from lanewise._codegen.llvm import Module, Reg, Writer, constant, element_type, integer, symbol
from lanewise._ir import Array, Const, Function, Kind, Op, Region, Value, ops
from lanewise._passes.layouts import SHARED_ALIGNMENT
from lanewise._passes.peephole import split_constant

_STATIC_SHARED_LIMIT = 48 * 1024  # above this, shared memory must be dynamic and opted in to
_ALL_LANES = integer(-1)
_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"

_REGISTERS = {ops.THREAD_ID: "tid", ops.BLOCK_ID: "ctaid", ops.GRID_SIZE: "nctaid"}
# The mode of `shfl.sync`, and the lane at which it stops.
_SHUFFLES = {
    ops.SHUFFLE: ("idx", 31),
    ops.BROADCAST: ("idx", 31),
    ops.SHUFFLE_XOR: ("bfly", 31),
    ops.SHUFFLE_UP: ("up", 0),
    ops.SHUFFLE_DOWN: ("down", 31),
}
_APPROXIMATIONS = {
    ops.FAST_EXP2: "ex2.approx.ftz.f32",
    ops.FAST_LOG2: "lg2.approx.ftz.f32",
    ops.FAST_SIN: "sin.approx.ftz.f32",
    ops.FAST_COS: "cos.approx.ftz.f32",
    ops.FAST_TANH: "tanh.approx.f32",
    ops.FAST_RSQRT: "rsqrt.approx.ftz.f32",
    ops.FAST_DIV: "div.approx.ftz.f32",
}
_CONSTRAINTS = {"i32": "r", "i64": "l", "float": "f", "double": "d", _GLOBAL: "l", _SHARED: "l"}
# What a sequentially consistent access is after its `fence.sc`.
_AFTER_FENCE = {ops.ATOMIC_LOAD: "acquire", ops.ATOMIC_STORE: "release"}
_FORMATS = {"signed": "%lld", "unsigned": "%llu", "bool": "%s"}


class NvptxEmitter(Writer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.values: dict[Value, Reg] = {}
        self.pointers: dict[Array, Reg] = {}

    def module(self) -> Module:
        parameters = self.parameters()
        dynamic_bytes = self.allocate_shared()
        for array in self.function.arrays("local"):
            self.pointers[array] = self.slot(
                f"[{array.static_shape[0]} x {element_type(array.dtype)}]"
            )
        self.region(self.function.body)
        name, block = symbol(self.function), ",".join(map(str, self.function.block))
        header = (
            f'ptx_kernel void @{name}({parameters}) convergent nounwind "nvvm.reqntid"="{block}"'
        )
        return Module(self.define(header), name, dynamic_bytes)

    def parameters(self) -> str:
        """Bind the arguments, each 8 bytes wide, and return their declarations."""
        arrays: dict[Value | None, Array] = {a.address: a for a in self.function.arrays("global")}
        mutable = {
            op.array for op in self.function.body.walk() if op.kind in (ops.STORE, *ops.ATOMICS)
        }
        declarations = []
        for position, param in enumerate(self.function.params):
            name, array = f"%arg{position}", arrays.get(param)
            if array is None:
                declarations.append(f"i64 {name}")
                self.values[param] = self.from_word(Reg(name, "i64"), param.dtype)
                continue
            # Loads from such an array use the read-only path, and may move across stores.
            fixed = self.function.arrays_disjoint and array not in mutable
            declarations.append(
                f"{_GLOBAL} align {param.multiple_of} {'noalias readonly ' * fixed}{name}"
            )
            self.pointers[array] = Reg(name, _GLOBAL)
            self.values[param] = self.convert("ptrtoint", self.pointers[array], "i64")
        return ", ".join(declarations)

    def allocate_shared(self) -> int:
        """Place the shared arrays, and return how many bytes the launch must provide for them."""
        sizes = {a: a.static_shape[0] * a.dtype.itemsize for a in self.function.arrays("shared")}
        starts, total = {}, 0
        for array, size in sizes.items():
            starts[array] = total + -total % SHARED_ALIGNMENT
            total = starts[array] + size
        aligned = f"align {SHARED_ALIGNMENT}"
        if sum(size + -size % SHARED_ALIGNMENT for size in sizes.values()) > _STATIC_SHARED_LIMIT:
            self.globals[f"@$shared = external addrspace(3) global [0 x i8], {aligned}"] = None
            for array, start in starts.items():
                self.pointers[array] = self.offset(Reg("@$shared", _SHARED), "i8", start)
            return total
        for array, size in sizes.items():
            name = self.fresh("@$shared")
            self.globals[
                f"{name} = internal addrspace(3) global [{size} x i8] undef, {aligned}"
            ] = None
            self.pointers[array] = Reg(name, _SHARED)
        return 0

    def get(self, value: Value) -> Reg:
        return constant(value) if isinstance(value, Const) else self.values[value]

    def region(self, region: Region) -> list[Reg]:
        for op in region.ops:
            results = self.operation(op, [*map(self.get, op.operands)])
            self.values.update(zip(op.results, results, strict=True))
        return [*map(self.get, region.yields)]

    def operation(self, op: Op, args: list[Reg]) -> Sequence[Reg]:
        kind = op.kind
        if kind in _APPROXIMATIONS:
            operands = ", ".join(f"${i}" for i in range(len(args) + 1))
            return (
                self.assembly(f"{_APPROXIMATIONS[kind]} {operands};", args, "float", pure=True),
            )
        if op.attrs.get("no_wrap"):
            signed = op.results[0].dtype.kind == "signed"
            return (self.binary("add nsw" if signed else "add", *args),)
        if kind.evaluate is not None:
            return (self.arithmetic(kind, op.operands[0].dtype, op.results[0].dtype, args),)
        if kind in _REGISTERS:
            return (self.register(kind, op.attrs["axis"]),)
        if kind in _SHUFFLES:
            mode, edge = _SHUFFLES[kind]
            name = f"llvm.nvvm.shfl.sync.{mode}.i32"
            return (self.call(name, [_ALL_LANES, *args, integer(edge)], "i32"),)
        if kind in ops.ATOMICS:
            return self.atomic(op, args[1:])
        result = getattr(self, f"emit_{kind.name}")(op, *args)
        return (result,) if isinstance(result, Reg) else result or ()

    def assembly(
        self, text: str, args: Sequence[Reg], element: str = "void", pure: bool = False
    ) -> Reg:
        constraints = [f"={_CONSTRAINTS[element]}"] if element != "void" else []
        constraints += [_CONSTRAINTS[arg.element] for arg in args] + ["~{memory}"] * (not pure)
        instruction = (
            f'call {element} asm {"" if pure else "sideeffect "}"{text}", "{",".join(constraints)}"'
            f"({', '.join(map(str, args))}){' memory(none) nounwind willreturn' * pure}"
        )
        if element != "void":
            return self.compute(instruction, element)
        self.do(instruction)
        return Reg("", element)

    # Control flow

    def fill(self, slots: Sequence[Reg], values: Sequence[Reg]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.store(slot, value)

    def read(self, slots: Sequence[Reg], values: Sequence[Value]) -> list[Reg]:
        return [self.load(s, element_type(v.dtype)) for s, v in zip(slots, values, strict=True)]

    def emit_if(self, op: Op, condition: Reg) -> list[Reg]:
        slots = [self.slot(element_type(result.dtype)) for result in op.results]
        end = self.fresh("end")
        with self.when(condition, then_go_to=end):
            self.fill(slots, self.region(op.regions[0]))
        self.fill(slots, self.region(op.regions[1]))
        self.enter(end)
        return self.read(slots, op.results)

    def emit_loop(self, op: Op, *initial: Reg) -> list[Reg]:
        slots = [self.slot(value.type) for value in initial]
        self.fill(slots, initial)
        head = self.enter(self.fresh("loop"))
        self.values.update(zip(op.carried, self.read(slots, op.carried), strict=True))
        proceed, *following = self.region(op.regions[0])
        self.fill(slots, following)
        self.jump_if(proceed, head)
        return following

    # Ids and collectives

    def register(self, kind: Kind, axis: int) -> Reg:
        return self.call(f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[kind]}.{'xyz'[axis]}", [], "i32")

    def rank(self) -> Reg:
        rank = integer(0)
        for axis in (2, 1, 0):
            if self.function.block[axis] > 1:
                scaled = self.binary("mul", rank, self.function.block[axis])
                rank = self.binary("add", scaled, self.register(ops.THREAD_ID, axis))
        return rank

    def emit_lane_id(self, op: Op) -> Reg:
        return self.binary("and", self.rank(), 31)

    def emit_subgroup_id(self, op: Op) -> Reg:
        return self.binary("lshr", self.rank(), 5)

    def emit_assume_uniform(self, op: Op, x: Reg) -> Reg:
        return x

    def emit_ballot(self, op: Op, predicate: Reg) -> Reg:
        bits = self.call("llvm.nvvm.vote.ballot.sync", [_ALL_LANES, predicate], "i32")
        return self.convert("zext", bits, "i64")

    def emit_vote_all(self, op: Op, predicate: Reg) -> Reg:
        return self.call("llvm.nvvm.vote.all.sync", [_ALL_LANES, predicate], "i1")

    def emit_vote_any(self, op: Op, predicate: Reg) -> Reg:
        return self.call("llvm.nvvm.vote.any.sync", [_ALL_LANES, predicate], "i1")

    def emit_reduce(self, op: Op, x: Reg) -> Reg:
        name = op.attrs["op"]
        unsigned = name in ("min", "max") and op.results[0].dtype.kind == "unsigned"
        return self.call(f"llvm.nvvm.redux.sync.{'u' * unsigned}{name}", [x, _ALL_LANES], "i32")

    def emit_block_sync(self, op: Op) -> None:
        self.call("llvm.nvvm.barrier.cta.sync.aligned.all", [integer(0)])

    def emit_subgroup_sync(self, op: Op) -> None:
        self.call("llvm.nvvm.bar.warp.sync", [_ALL_LANES])

    def emit_subgroup_fence(self, op: Op) -> None:
        self.call("llvm.nvvm.membar.cta", [])

    # Memory

    def address(self, op: Op) -> Reg:
        """A constant term is added last, so that it becomes the instruction's own displacement."""
        array, element = op.array, element_type(op.array.dtype)
        offset, displacement = op.operands[0], 0
        if (parts := split_constant(offset)) and abs(parts[1].number) < 1 << 30:
            offset, displacement = parts[0], parts[1].number
        varying = self.offset(self.pointers[array], element, self.get(offset))
        return self.offset(varying, element, displacement)

    def packing(self, op: Op) -> tuple[str, int, str]:
        """The element, count and alignment that an access moves: whole words, if it can."""
        dtype, count = op.array.dtype, op.attrs["count"]
        size = count * dtype.itemsize
        if dtype.itemsize < 4 <= size:
            return "i32", size // 4, f", align {size}"
        return element_type(dtype), count, f", align {size}"

    def emit_load(self, op: Op, offset: Reg) -> list[Reg]:
        element, count = element_type(op.array.dtype), op.attrs["count"]
        word, words, alignment = self.packing(op)
        if count == 1:
            return [self.load(self.address(op), element, 0, alignment)]
        packed = self.load(self.address(op), word, words, alignment)
        vector = self.compute(f"bitcast {packed} to <{count} x {element}>", element, count)
        return [self.extract(vector, position) for position in range(count)]

    def emit_store(self, op: Op, offset: Reg, *data: Reg) -> None:
        word, words, alignment = self.packing(op)
        value = data[0]
        if len(data) > 1:
            value = self.compute(f"bitcast {self.gather(data)} to <{words} x {word}>", word, words)
        self.store(self.address(op), value, alignment)

    def emit_fence(self, op: Op) -> None:
        self.assembly(f"fence.{'sc' if op.attrs['order'] == 'seq_cst' else 'acq_rel'}.gpu;", [])

    def atomic(self, op: Op, data: Sequence[Reg]) -> Sequence[Reg]:
        """Written as PTX, because LLVM versions differ in which orders and scopes they keep."""
        dtype, order, space = op.array.dtype, op.attrs["order"], op.array.space
        scope = "gpu" if space == "global" else "cta"
        if order == "seq_cst":
            self.assembly(f"fence.sc.{scope};", [])
            order = _AFTER_FENCE.get(op.kind, "acq_rel")
        args = [self.address(op), *data]
        qualifiers, bits = f"{order}.{scope}.{space}", f"b{dtype.bits}"
        if op.kind is ops.ATOMIC_STORE:
            self.assembly(f"st.{qualifiers}.{bits} [$0], $1;", args)
            return ()
        if op.kind is ops.ATOMIC_LOAD:
            text = f"ld.{qualifiers}.{bits} $0, [$1];"
        elif op.kind is ops.COMPARE_EXCHANGE:
            text = f"atom.{qualifiers}.cas.{bits} $0, [$1], $2, $3;"
        else:
            typed = {
                "add": f"add.{'f' if dtype.is_float else 'u'}{dtype.bits}",
                "min": f"min.{dtype.kind[0]}{dtype.bits}",
                "max": f"max.{dtype.kind[0]}{dtype.bits}",
                "exchange": f"exch.{bits}",
            }.get(op.attrs["op"], f"{op.attrs['op']}.{bits}")
            text = f"atom.{qualifiers}.{typed} $0, [$1], $2;"
        return (self.assembly(text, args, element_type(dtype)),)

    # Printing

    def string(self, text: str) -> Reg:
        name, data = self.fresh("@$text"), text.encode() + b"\0"
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        self.globals[f'{name} = private addrspace(1) constant [{len(data)} x i8] c"{escaped}"'] = (
            None
        )
        return self.convert("addrspacecast", Reg(name, _GLOBAL), "ptr")

    def emit_print(self, op: Op, *args: Reg) -> None:
        text, *pieces = (piece.replace("%", "%%") for piece in op.attrs["pieces"])
        buffer = self.slot(f"[{max(len(args), 1)} x i64]")
        for position, (value, arg, piece) in enumerate(zip(op.operands, args, pieces, strict=True)):
            dtype = value.dtype
            text += _FORMATS.get(dtype.kind, "%.17g" if dtype.bits == 64 else "%.9g") + piece
            if dtype is dtypes.bool:
                word = self.select(arg, self.string("True"), self.string("False"))
            else:
                word = self.to_word(arg, dtype)
            self.store(self.offset(buffer, "i64", position), word)
        self.call("vprintf", [self.string(text), buffer], "i32")
