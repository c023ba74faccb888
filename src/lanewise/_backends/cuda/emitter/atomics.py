"""Atomics and fences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial, reduce

from lanewise._backends.cuda.emitter.packed import PackedEmitter
from lanewise._backends.llvm.writer import Reg, element_type
from lanewise._compiler.analysis.liveness import count_uses
from lanewise._compiler.ir import Op, Value, ops
from lanewise._dtypes import DType

# This is 2^-100. A sum with an f32 this large is never subnormal, nor changed by one.
_LEAST_NATIVE_ADDEND = "0x39B0000000000000"
# A sequentially consistent access is a `fence.sc`, and then an access of this order.
_AFTER_FENCE = {ops.ATOMIC_LOAD: "acquire", ops.ATOMIC_STORE: "release"}


class AtomicEmitter(PackedEmitter):
    """Adds the operations that update or order memory."""

    @cached_property
    def used(self) -> Counter[Value]:
        return count_uses(self.function)

    def emit_fence(self, op: Op) -> None:
        self.assembly(f"fence.{'sc' if op.attrs['order'] == 'seq_cst' else 'acq_rel'}.gpu;", [])

    def atomic(self, op: Op, data: Sequence[Reg]) -> Sequence[Reg]:
        """Write an atomic as PTX, since LLVM versions differ in the orders and scopes they keep."""
        array, order = op.access.array, op.attrs["order"]
        dtype, space = array.dtype, array.space
        scope = "gpu" if space == "global" else "cta"
        if order == "seq_cst":
            self.assembly(f"fence.sc.{scope};", [])
            order = _AFTER_FENCE.get(op.kind, "acq_rel")
        args = [self.address(op.access), *data]
        if op.attrs.get("op") == "add" and dtype._is_narrow_float:
            return self.add_halves(op, f"{order}.{scope}.{space}", args[0])
        if op.access.count > 1:
            self.add_singles(op, *args)
            return data  # nothing uses these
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
            if (space, typed) == ("global", "add.f32"):
                return (self.add_keeping_subnormals(op, order, *args),)
        return (self.assembly(text, args, element_type(dtype)),)

    def add_halves(self, op: Op, qualifiers: str, address: Reg) -> Sequence[Reg]:
        """Add one, two, four or eight 16-bit floats."""
        dtype, values = op.access.array.dtype, op.access.data
        if len(values) == 1:
            text = f"atom.{qualifiers}.add.noftz.{dtype} $0, [$1], $2;"
            return (self.assembly(text, [address, self.get(values[0])], "i16"),)
        words = [self.side_by_side(values[k : k + 2], (0, 16)) for k in range(0, len(values), 2)]
        if len(words) > 1:
            self.reduce_vector(f"noftz.v{len(words)}.{dtype}x2", address, words)
            return [*map(self.get, values)]  # nothing uses these
        if (dtype.name, 1) in self.function.target.atomic_adds:
            text = f"atom.{qualifiers}.add.noftz.{dtype}x2 $0, [$1], $2;"
            old = self.assembly(text, [address, *words], "i32")
        else:
            old = self.add_pair_by_exchange(dtype, qualifiers, address, words[0])
        return [self.convert("trunc", self.binary("lshr", old, shift), "i16") for shift in (0, 16)]

    def reduce_vector(self, form: str, address: Reg, addends: Sequence[Reg]) -> None:
        operands = ", ".join(f"${k + 1}" for k in range(len(addends)))
        text = f"red.relaxed.gpu.global.add.{form} [$0], {{{operands}}};"
        self.assembly(text, [address, *addends])

    def add_pair_by_exchange(self, dtype: DType, qualifiers: str, address: Reg, pair: Reg) -> Reg:
        guess = self.slot("i32")
        self.store(guess, self.assembly("ld.relaxed.gpu.global.b32 $0, [$1];", [address], "i32"))
        retry = self.enter(self.fresh("retry"))
        expected = self.load(guess, "i32")
        total = self.binary("fadd", self.as_halves(expected, dtype), self.as_halves(pair, dtype))
        swap = f"atom.{qualifiers}.cas.b32 $0, [$1], $2, $3;"
        seen = self.assembly(swap, [address, expected, self.as_word(total)], "i32")
        self.store(guess, seen)
        self.jump_if(self.binary("icmp ne", seen, expected), retry)
        return seen

    def add_singles(self, op: Op, address: Reg, *addends: Reg) -> None:
        """Add two or four f32 at once, if none is so small that flushing could show."""
        end, are_large = self.fresh("end"), map(self.is_large, addends)
        with self.when(reduce(partial(self.binary, "and"), are_large), then_go_to=end):
            self.reduce_vector(f"v{len(addends)}.f32", address, addends)
        for position, addend in enumerate(addends):
            element = self.offset(address, "float", position)
            self.add_keeping_subnormals(op, "relaxed", element, addend)
        self.enter(end)

    def is_large(self, addend: Reg) -> Reg:
        size = self.call("llvm.fabs.f32", [addend], "float")
        return self.binary("fcmp uge", size, Reg(_LEAST_NATIVE_ADDEND, "float"))

    def add_keeping_subnormals(self, op: Op, order: str, address: Reg, addend: Reg) -> Reg:
        """The native addition flushes subnormals, so tiny addends take a compare-and-swap loop."""
        old, end = self.slot("float"), self.fresh("end")
        is_large = self.is_large(addend)
        args = [address, addend, is_large]
        if order == "relaxed" and op.results[0] not in self.used:
            # Zeros are common. They take no branch past a `red`, as they would past an `atom`.
            self.assembly("@$2 red.relaxed.gpu.global.add.f32 [$0], $1;", args)
            is_zero = self.binary("fcmp oeq", addend, Reg("0.0", "float"))
            self.jump_if(self.binary("or", is_large, is_zero), end)
        else:
            native = f"@$3 atom.{order}.gpu.global.add.f32 $0, [$1], $2;"
            self.store(old, self.assembly(native, args, "float"))
            self.jump_if(is_large, end)
        self.store(old, self.assembly("ld.relaxed.gpu.global.b32 $0, [$1];", [address], "float"))
        retry = self.enter(self.fresh("retry"))
        before = self.load(old, "float")
        after = self.binary("fadd", before, addend)
        expected, wanted = (self.convert("bitcast", x, "i32") for x in (before, after))
        if order == "relaxed":  # if nothing changes, the load has done all there is to do
            self.jump_if(self.binary("icmp eq", expected, wanted), end)
        swap = f"atom.{order}.gpu.global.cas.b32 $0, [$1], $2, $3;"
        seen = self.assembly(swap, [address, expected, wanted], "i32")
        self.store(old, self.convert("bitcast", seen, "float"))
        self.jump_if(self.binary("icmp ne", seen, expected), retry)
        self.enter(end)
        return self.load(old, "float")
