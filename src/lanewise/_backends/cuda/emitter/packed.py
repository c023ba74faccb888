"""The instructions that work on several narrow values in one register."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.cuda.emitter import pairs
from lanewise._backends.cuda.emitter.inline import InlinePtxEmitter
from lanewise._backends.llvm.gpu import Field
from lanewise._backends.llvm.writer import HALVES, Reg
from lanewise._compiler.analysis.places import cut_from
from lanewise._compiler.ir import Const, Kind, Op, Value, ops
from lanewise._compiler.ir.builder import all_constant
from lanewise._dtypes import DType, u16, u32

_HALVES, _BYTES = (0, 16), (0, 8, 16, 24)
_SIXTEEN = Const(u32, 16)


class PackedEmitter(InlinePtxEmitter):
    """Adds arithmetic on 16-bit floats, conversions of 8-bit ones, and dot products of bytes."""

    def operation(self, op: Op, args: list[Reg]) -> Sequence[Reg | Field]:
        if op.kind is ops.DOT4:
            signs = (f"{x.dtype.kind[0]}32" for x in op.operands[1::4])
            words = (self.side_by_side(op.operands[k : k + 4], _BYTES) for k in (1, 5))
            text = f"dp4a.{'.'.join(signs)} $0, $1, $2, $3;"
            return (self.assembly(text, [*words, args[0]], "i32", pure=True),)
        if op.kind is ops.BITCAST and isinstance(held := self.values.get(op.operands[0]), Field):
            return (held,)
        if op.kind is ops.SHL and (upper := self.as_upper_half(op)):
            return (upper,)
        if not pairs.can_pair(op):
            return super().operation(op, args)
        source, dtype = op.operands[0].dtype, op.results[0].dtype
        if dtype._is_fp8:
            return (Field(self.to_fp8(dtype, args[0], Reg("0.0", "float")), 0),)
        if source._is_fp8:
            return (Field(self.from_fp8(source, self.convert("zext", args[0], "i16")), 0),)
        halves = [self.convert("bitcast", x, HALVES[dtype]) for x in args]
        return (self.convert("bitcast", self.on_halves(op.kind, dtype, halves), "i16"),)

    def as_upper_half(self, shift: Op) -> Reg | None:
        """`u32(half) << 16`, as when a bf16 widens, straight from the word that holds the half.

        LLVM might first take the word apart, at the cost of another instruction.
        """
        widening = shift.operands[0].made_by(ops.CAST)
        if not widening or widening.operands[0].dtype is not u16 or shift.operands[1] != _SIXTEEN:
            return None
        if not isinstance(held := self.values.get(widening.operands[0]), Field):
            return None
        if held.shift:
            return self.binary("and", held.word, -1 << 16)
        return self.binary("shl", held.word, 16)

    def emit_pair(self, op: Op, *args: Reg) -> Sequence[Field]:
        source, dtype, count = op.operands[0].dtype, op.results[0].dtype, len(args) // 2
        if dtype._is_fp8:
            word = self.to_fp8(dtype, *args)
        elif source._is_fp8:
            word = self.from_fp8(source, self.two_bytes(*op.operands))
        else:
            words = (self.side_by_side(op.operands[k::count], _HALVES) for k in range(count))
            halves = [self.as_halves(x, dtype) for x in words]
            word = self.as_word(self.on_halves(pairs.ARITHMETIC[op.attrs["op"]], dtype, halves))
        return Field(word, 0), Field(word, dtype.bits)

    def emit_join(self, op: Op, low: Reg, high: Reg) -> Reg:
        return self.side_by_side(op.operands, _HALVES)

    def emit_split(self, op: Op, word: Reg) -> Sequence[Field]:
        return [Field(word, shift) for shift in _HALVES]

    def on_halves(self, kind: Kind, dtype: DType, args: Sequence[Reg]) -> Reg:
        if kind not in pairs.EXTREMES:
            return self.arithmetic(ops.FMA if kind is ops.MULADD else kind, dtype, dtype, args)
        if args[0].lanes:
            text = f"{pairs.EXTREMES[kind]}.{dtype}x2 $0, $1, $2;"
            both = self.assembly(text, [*map(self.as_word, args)], "i32", pure=True)
            return self.as_halves(both, dtype)
        bits = [self.convert("bitcast", x, "i16") for x in args]
        return self.assembly(f"{pairs.EXTREMES[kind]}.{dtype} $0, $1, $2;", bits, "i16", pure=True)

    def as_halves(self, word: Reg, dtype: DType) -> Reg:
        return self.compute(f"bitcast {word} to <2 x {HALVES[dtype]}>", HALVES[dtype], 2)

    def as_word(self, vector: Reg) -> Reg:
        return self.compute(f"bitcast {vector} to i32", "i32")

    def to_fp8(self, dtype: DType, low: Reg, high: Reg) -> Reg:
        """Round two f32 to the lowest two bytes of a word."""
        text = f"cvt.rn.satfinite.{dtype.name[2:]}x2.f32 $0, $1, $2;"
        return self.convert("zext", self.assembly(text, [high, low], "i16", pure=True), "i32")

    def from_fp8(self, dtype: DType, both: Reg) -> Reg:
        """Widen two bytes to a word of two f16."""
        return self.assembly(f"cvt.rn.f16x2.{dtype.name[2:]}x2 $0, $1;", [both], "i32", pure=True)

    # Putting values side by side

    def located(self, values: Sequence[Value]) -> Field | None:
        """Where these values start, if they already follow each other in one word."""
        fields = [self.values.get(value) for value in values]
        if not isinstance(fields[0], Field) and (cut := cut_from(values[0])):
            whole, shift = cut
            cuts = [(whole, shift + k * value.dtype.bits) for k, value in enumerate(values)]
            if whole.dtype.bits >= 32 and [*map(cut_from, values)] == cuts:
                low = self.binary("lshr", self.unpacked(whole), shift)
                return Field(self.convert("trunc", low, "i32"), 0)
        if isinstance(first := fields[0], Field):
            shifts = (first.shift + k * value.dtype.bits for k, value in enumerate(values))
            return first if fields == [(first.word, shift) for shift in shifts] else None
        return None

    def unpacked(self, word: Value) -> Reg:
        """`word`. If it is `x & mask | bits`, as when nibbles become floats, by one instruction.

        The assembler takes two, since an instruction has room for only one constant.
        """
        if word.dtype.bits == 32 and (outer := word.made_by(ops.OR)):
            masked, bits = outer.operands
            inner = masked.made_by(ops.AND)
            if inner and all_constant((inner.operands[1], bits)):
                args = [*map(self.get, (*inner.operands, bits))]
                return self.assembly("lop3.b32 $0, $1, $2, $3, 0xEA;", args, "i32", pure=True)
        return self.get(word)

    def side_by_side(self, values: Sequence[Value], shifts: Sequence[int]) -> Reg:
        """A word that these values fill."""
        return field.word if (field := self.located(values)) else self.word(values, shifts)

    def two_bytes(self, low: Value, high: Value) -> Reg:
        word, shift = self.located((low, high)) or (super().word((low, high), _BYTES[:2]), 0)
        halves = self.compute(
            f"bitcast {self.binary('lshr', word, shift % 16)} to <2 x i16>", "i16", 2
        )
        return self.extract(halves, shift // 16)

    def word(self, values: Sequence[Value], shifts: Sequence[int]) -> Reg:
        """Two pairs of 8-bit floats are joined as halves, which the second conversion does free."""
        if values[0].dtype._is_fp8 and tuple(shifts) == _BYTES and not self.located(values):
            return self.as_word(self.gather([self.two_bytes(*values[k : k + 2]) for k in (0, 2)]))
        return super().word(values, shifts)
