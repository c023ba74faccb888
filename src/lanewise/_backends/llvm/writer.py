"""Writing LLVM IR as text: what the GPU and CPU emitters have in common.

Merges go through stack slots, which LLVM turns into phis. A narrow float is held as an integer
of its width.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, SupportsInt

import numpy as np

from lanewise._compiler.ir import Const, Kind, Value, ops
from lanewise._dtypes import DType, bf16, f16, f32, f64, i64


class Reg(NamedTuple):
    """An LLVM value: a scalar if `lanes` is 0, else a vector. Formats as `type name`."""

    name: str
    element: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def element_type(dtype: DType) -> str:
    return {f32: "float", f64: "double"}.get(dtype, f"i{dtype.bits}")


def integer(number: int, element: str = "i32", lanes: int = 0) -> Reg:
    return Reg(f"splat ({element} {number})" if lanes else str(number), element, lanes)


def integers(numbers: Iterable[SupportsInt], element: str = "i32") -> Reg:
    items = [f"{element} {int(number)}" for number in numbers]
    return Reg(f"<{', '.join(items)}>", element, len(items))


def constant(value: Const) -> Reg:
    dtype = value.dtype
    if dtype._is_narrow_float:
        return integer(int(value.scalar.view(f"i{dtype.itemsize}")), element_type(dtype))
    if dtype.is_float:
        return Reg(f"0x{struct.pack('>d', value.number).hex().upper()}", element_type(dtype))
    return integer(int(value.number), element_type(dtype))


# The columns are for signed, unsigned (or bool) and float operands. `legalise` expands the blanks.
_INSTRUCTIONS: dict[Kind, tuple[str, str, str]] = {
    ops.ADD: ("add", "add", "fadd"),
    ops.SUB: ("sub", "sub", "fsub"),
    ops.MUL: ("mul", "mul", "fmul"),
    ops.DIV: ("", "", "fdiv"),
    ops.FLOORDIV: ("", "udiv", ""),
    ops.MOD: ("", "urem", ""),
    ops.AND: ("and", "and", ""),
    ops.OR: ("or", "or", ""),
    ops.XOR: ("xor", "xor", ""),
    ops.SHL: ("shl", "shl", ""),
    ops.SHR: ("ashr", "lshr", ""),
    ops.EQ: ("icmp eq", "icmp eq", "fcmp oeq"),
    ops.NE: ("icmp ne", "icmp ne", "fcmp une"),
    ops.LT: ("icmp slt", "icmp ult", "fcmp olt"),
    ops.LE: ("icmp sle", "icmp ule", "fcmp ole"),
}
_INTRINSICS: dict[Kind, tuple[str, str, str]] = {
    ops.MIN: ("smin", "umin", "minimumnum"),
    ops.MAX: ("smax", "umax", "maximumnum"),
    ops.ABS: ("abs", "", "fabs"),
    ops.POPCOUNT: ("ctpop", "ctpop", ""),
    ops.CLZ: ("ctlz", "ctlz", ""),
    ops.CTZ: ("cttz", "cttz", ""),
    ops.SQRT: ("", "", "sqrt"),
    ops.FLOOR: ("", "", "floor"),
    ops.CEIL: ("", "", "ceil"),
    ops.TRUNC: ("", "", "trunc"),
    ops.RINT: ("", "", "roundeven"),
    ops.FMA: ("", "", "fma"),
    ops.MULADD: ("", "", "fmuladd"),
}
# LLVM converts these narrow floats itself. `legalise` has expanded the casts of any other.
HALVES = {f16: "half", bf16: "bfloat"}
_MANGLED = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
_TAKE_POISON_FLAG = ("abs", "ctlz", "cttz")


def mangled(element: str, lanes: int) -> str:
    """A type as the name of an overloaded intrinsic spells it, such as `v8f32`."""
    return (f"v{lanes}" if lanes else "") + _MANGLED.get(element, element)


class LlvmWriter:
    """One LLVM function under construction."""

    def __init__(self) -> None:
        self.globals: dict[str, None] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.attachment = ""  # the metadata that follows each instruction

    def define(self, header: str) -> str:
        """Close the function, and return the text of the whole module."""
        body = [f"define {header} {{", *self._slots, *self._lines, "ret void", "}"]
        return "\n".join([*self.globals, *body, ""])

    @contextmanager
    def another_function(self, header: str) -> Iterator[None]:
        """Put what is written inside, which must end in a `ret`, in a function of its own."""
        outer = self._slots, self._lines
        self._slots, self._lines = [], []
        yield
        self.globals["\n".join([f"define {header} {{", *self._slots, *self._lines, "}"])] = None
        self._slots, self._lines = outer

    def fresh(self, prefix: str) -> str:
        """A name for a register, a label or a global that has not been used."""
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        """Write an instruction that has no result."""
        self._lines.append(instruction + self.attachment)

    def compute(self, instruction: str, element: str, lanes: int = 0) -> Reg:
        """Write an instruction whose result has this type, and return the result."""
        name = self.fresh("%v")
        self.do(f"{name} = {instruction}")
        return Reg(name, element, lanes)

    def binary(self, instruction: str, a: Reg, b: Reg | int) -> Reg:
        b = integer(b, a.element, a.lanes) if isinstance(b, int) else b
        element = "i1" if "cmp " in instruction else a.element
        return self.compute(f"{instruction} {a}, {b.name}", element, a.lanes)

    def convert(self, instruction: str, x: Reg, element: str) -> Reg:
        if x.element == element:
            return x
        return self.compute(
            f"{instruction} {x} to {vector_type(element, x.lanes)}", element, x.lanes
        )

    def select(self, condition: Reg, a: Reg, b: Reg) -> Reg:
        return self.compute(f"select {condition}, {a}, {b}", a.element, a.lanes)

    def call(self, name: str, args: Sequence[Reg], element: str = "void", lanes: int = 0) -> Reg:
        returns = vector_type(element, lanes)
        self.globals[f"declare {returns} @{name}({', '.join(arg.type for arg in args)})"] = None
        instruction = f"call {returns} @{name}({', '.join(map(str, args))})"
        if element != "void":
            return self.compute(instruction, element, lanes)
        self.do(instruction)
        return Reg("", element)

    def intrinsic(self, name: str, *args: Reg) -> Reg:
        """An LLVM intrinsic that returns, and is overloaded on, its first argument's type."""
        element, lanes = args[0].element, args[0].lanes
        flag = [integer(0, "i1")] * (name in _TAKE_POISON_FLAG)
        return self.call(f"llvm.{name}.{mangled(element, lanes)}", [*args, *flag], element, lanes)

    def extract(self, vector: Reg, lane: Reg | int) -> Reg:
        lane = integer(lane) if isinstance(lane, int) else lane
        return self.compute(f"extractelement {vector}, {lane}", vector.element)

    def gather(self, scalars: Sequence[Reg]) -> Reg:
        """Put these scalars side by side in a vector."""
        vector = Reg("poison", scalars[0].element, len(scalars))
        for lane, scalar in enumerate(scalars):
            instruction = f"insertelement {vector}, {scalar}, i32 {lane}"
            vector = self.compute(instruction, vector.element, vector.lanes)
        return vector

    # Memory

    def slot(self, type: str) -> Reg:
        """Reserve room on the stack for one value of this type, and return a pointer to it."""
        name = self.fresh("%slot")
        self._slots.append(f"{name} = alloca {type}")
        return Reg(name, "ptr")

    def offset(self, pointer: Reg, element: str, index: Reg | int) -> Reg:
        """The pointer that lies `index` elements past `pointer`."""
        index = integer(index, "i64") if isinstance(index, int) else index
        instruction = f"getelementptr {element}, {pointer}, {index}"
        return self.compute(instruction, pointer.element, index.lanes)

    def load(self, pointer: Reg, element: str, lanes: int = 0, suffix: str = "") -> Reg:
        return self.compute(
            f"load {vector_type(element, lanes)}, {pointer}{suffix}", element, lanes
        )

    def store(self, pointer: Reg, value: Reg, suffix: str = "") -> None:
        self.do(f"store {value}, {pointer}{suffix}")

    def fill(self, slots: Sequence[Reg], values: Sequence[Reg]) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.store(slot, value)

    def reload(self, slots: Sequence[Reg], values: Sequence[Value]) -> list[Reg]:
        return [self.load(s, element_type(v.dtype)) for s, v in zip(slots, values, strict=True)]

    # Control flow

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def enter(self, label: str) -> str:
        """Fall through to a new block."""
        self.jump(label)
        self.begin(label)
        return label

    def jump_if(self, condition: Reg, label: str, metadata: str = "") -> None:
        """Go to `label` if `condition` holds, and otherwise carry on."""
        onward = self.fresh("next")
        self.do(f"br {condition}, label %{label}, label %{onward}{metadata}")
        self.begin(onward)

    @contextmanager
    def when(self, condition: Reg, then_go_to: str | None = None) -> Iterator[None]:
        """Run what is written inside only if `condition` holds."""
        inside, after = self.fresh("then"), self.fresh("after")
        self.do(f"br {condition}, label %{inside}, label %{after}")
        self.begin(inside)
        yield
        self.jump(then_go_to or after)
        self.begin(after)

    # Arithmetic, the same for scalars and vectors

    def arithmetic(self, kind: Kind, dtype: DType, result: DType, args: Sequence[Reg]) -> Reg:
        """Write an operation that has a NumPy evaluation. `dtype` is its first operand's type.

        Its row is a line in `_INSTRUCTIONS` or `_INTRINSICS`, or a method `compute_<name>`.
        """
        column = {"signed": 0, "float": 2}.get(dtype.kind, 1)
        x = args[0]
        if kind in (ops.FLOORDIV, ops.MOD):  # a zero divisor must not trap
            args = x, self.intrinsic("umax", args[1], integer(1, x.element, x.lanes))
        if kind in _INSTRUCTIONS:
            return self.binary(_INSTRUCTIONS[kind][column], *args)
        if kind in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[kind][column], *args)
        row: Callable[..., Reg] = getattr(self, f"compute_{kind.name}")
        return row(dtype, result, *args)

    def table(self, words: bytes, space: int = 0) -> Reg:
        """The pointer to a constant table of 32-bit words, in this address space."""
        name = f"@$table{space}_{hashlib.sha256(words).hexdigest()[:16]}"
        qualifier = f" addrspace({space})" * bool(space)
        numbers = ", ".join(f"i32 {x}" for x in np.frombuffer(words, "<i4").tolist())
        storage = f"internal{qualifier} constant [{len(words) // 4} x i32] [{numbers}], align 4"
        self.globals[f"{name} = {storage}"] = None
        return Reg(name, f"ptr{qualifier}")

    def compute_neg(self, dtype: DType, result: DType, x: Reg) -> Reg:
        if dtype.is_float:
            return self.compute(f"fneg {x}", x.element, x.lanes)
        return self.binary("sub", integer(0, x.element, x.lanes), x)

    def compute_not(self, dtype: DType, result: DType, x: Reg) -> Reg:
        return self.binary("xor", x, -1)

    def compute_mulhi(self, dtype: DType, result: DType, a: Reg, b: Reg) -> Reg:
        wide = (self.convert("zext", x, f"i{2 * dtype.bits}") for x in (a, b))
        high = self.binary("lshr", self.binary("mul", *wide), dtype.bits)
        return self.convert("trunc", high, a.element)

    def compute_select(self, dtype: DType, result: DType, condition: Reg, a: Reg, b: Reg) -> Reg:
        return self.select(condition, a, b)

    def compute_cast(self, dtype: DType, result: DType, x: Reg) -> Reg:
        return self.cast(x, dtype, result)

    def compute_bitcast(self, dtype: DType, result: DType, x: Reg) -> Reg:
        return self.convert("bitcast", x, element_type(result))

    compute_bounded = compute_bitcast

    def cast(self, x: Reg, source: DType, dtype: DType) -> Reg:
        element = element_type(dtype)
        if source._is_narrow_float:
            return self.convert("fpext", self.convert("bitcast", x, HALVES[source]), element)
        if dtype._is_narrow_float:
            rounded = self.convert("fptrunc", x, HALVES[dtype])
            return self.convert("bitcast", rounded, element)
        if source.is_float and dtype.is_float:
            return self.convert("fpext" if dtype is f64 else "fptrunc", x, element)
        if source.is_float:
            name = "fptosi" if dtype.kind == "signed" else "fptoui"
            types = f"{mangled(element, x.lanes)}.{mangled(x.element, x.lanes)}"
            return self.call(f"llvm.{name}.sat.{types}", [x], element, x.lanes)
        signed = source.kind == "signed"
        if dtype.is_float:
            return self.convert("sitofp" if signed else "uitofp", x, element)
        widening = "sext" if signed else "zext"
        return self.convert("trunc" if dtype.bits < source.bits else widening, x, element)

    def from_word(self, word: Reg, dtype: DType) -> Reg:
        """A value from the low bits of a 64-bit argument slot."""
        bits = self.convert("trunc", word, f"i{dtype.bits}")
        return self.convert("bitcast", bits, element_type(dtype))

    def to_word(self, x: Reg, dtype: DType) -> Reg:
        """A value as `print` takes it: an integer extended to 64 bits, or the bits of an f64."""
        if dtype.is_float:
            return self.convert("bitcast", self.convert("fpext", x, "double"), "i64")
        return self.cast(x, dtype, i64)
