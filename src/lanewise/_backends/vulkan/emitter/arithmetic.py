"""The operations that depend on nothing but their operands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeGuard

from lanewise import _dtypes as dtypes
from lanewise._backends.vulkan.emitter import routines
from lanewise._backends.vulkan.emitter.writer import Id, SpirvWriter
from lanewise._compiler.ir import Builder, Const, Function, Kind, Op, Value, ops
from lanewise._dtypes import DType, u32

# The columns are for signed, unsigned, float and bool operands. An operation that no one
# instruction does has a routine in `routines` instead.
_INSTRUCTIONS: dict[Kind, tuple[str, str, str, str]] = {
    ops.ADD: ("IAdd", "IAdd", "FAdd", ""),
    ops.SUB: ("ISub", "ISub", "FSub", ""),
    ops.MUL: ("IMul", "IMul", "FMul", ""),
    ops.FLOORDIV: ("", "UDiv", "", ""),
    ops.MOD: ("", "UMod", "", ""),
    ops.NEG: ("", "", "FNegate", ""),
    ops.ABS: ("", "", "glsl.FAbs", ""),
    ops.MIN: ("glsl.SMin", "glsl.UMin", "", ""),
    ops.MAX: ("glsl.SMax", "glsl.UMax", "", ""),
    ops.AND: ("BitwiseAnd", "BitwiseAnd", "", "LogicalAnd"),
    ops.OR: ("BitwiseOr", "BitwiseOr", "", "LogicalOr"),
    ops.XOR: ("BitwiseXor", "BitwiseXor", "", "LogicalNotEqual"),
    ops.NOT: ("Not", "Not", "", "LogicalNot"),
    ops.SHL: ("ShiftLeftLogical", "ShiftLeftLogical", "", ""),
    ops.SHR: ("ShiftRightArithmetic", "ShiftRightLogical", "", ""),
    ops.POPCOUNT: ("BitCount", "BitCount", "", ""),
    ops.EQ: ("IEqual", "IEqual", "FOrdEqual", "LogicalEqual"),
    ops.NE: ("INotEqual", "INotEqual", "FUnordNotEqual", "LogicalNotEqual"),
    ops.LT: ("SLessThan", "ULessThan", "FOrdLessThan", ""),
    ops.LE: ("SLessThanEqual", "ULessThanEqual", "FOrdLessThanEqual", ""),
    ops.SELECT: ("", "", "", "Select"),
    ops.FMA: ("", "", "glsl.Fma", ""),
    ops.MULADD: ("", "", "glsl.Fma", ""),
    ops.FAST_DIV: ("", "", "FDiv", ""),
    ops.FAST_RSQRT: ("", "", "glsl.InverseSqrt", ""),
}
_COLUMNS = {"signed": 0, "unsigned": 1, "float": 2, "bool": 3}
_ROUNDING = ("FAdd", "FSub", "FMul", "FDiv", "glsl.Fma")
_NEGATORS = {ops.SUB: 0, ops.MUL: -1}


def _may_negate(constant: Value, op: Op) -> TypeGuard[Const]:
    """Whether a driver could see a negation in arithmetic with this operand, as in `0 - x`."""
    if not (isinstance(constant, Const) and constant.dtype.is_integer):
        return False
    if constant.dtype.bits < 32:
        return op.kind in (ops.ADD, ops.SUB, ops.MUL)
    return op.kind in _NEGATORS and constant == Const(constant.dtype, _NEGATORS[op.kind])


class ArithmeticWriter(SpirvWriter, ABC):
    """Writes each pure operation as an instruction, or as a call to a routine."""

    def __init__(self, function: Function) -> None:
        super().__init__(function.target)
        self.function = function
        self.values: dict[Value, Id] = {}
        self._routines: set[Id] = set()

    def get(self, value: Value) -> Id:
        return self.constant(value) if isinstance(value, Const) else self.values[value]

    @abstractmethod
    def hidden(self, value: Const) -> Id:
        """Write a constant so that the driver cannot see its value."""

    def arithmetic(self, op: Op, args: Sequence[Id], in_routine: bool = False) -> Id:
        kind, dtype, result = op.kind, op.operands[0].dtype, op.results[0].dtype
        # NVIDIA's driver assumes that no negation wraps, so it is not shown any.
        if kind in (ops.NEG, ops.ABS) and dtype.is_integer:
            minus = self.compute("ISub", dtype, self.hidden(Const(dtype, 0)), *args)
            return minus if kind is ops.NEG else self.compute("glsl.SMax", dtype, *args, minus)
        pairs = zip(op.operands, args, strict=True)
        args = [self.hidden(x) if _may_negate(x, op) else name for x, name in pairs]
        routine = routines.find(kind, dtype, result, self.target)
        if routine is None or (in_routine and kind is ops.CAST):
            return self.instruction(kind, dtype, result, *args)
        name = f"%cast_{dtype}_to_{result}" if kind is ops.CAST else f"%{kind.name}_{dtype}"
        if name not in self._routines:
            self._routines.add(name)
            self._define_routine(name, routine, op)
        return self.compute("FunctionCall", result, name, *args)

    def _define_routine(self, name: Id, routine: routines.Routine, op: Op) -> None:
        """Trace a routine into IR, and write what its answer needs as a SPIR-V function."""
        builder, parameters = Builder(), [Value(operand.dtype) for operand in op.operands]
        answer = routine(*map(builder.term, parameters)).value
        steps, needed = [], {answer}
        for step in reversed(builder.region.ops):
            if step.results[0] in needed:
                needed.update(step.operands)
                steps.append(step)
        types = [self.type(parameter.dtype) for parameter in parameters]
        with self.define(name, self.type(answer.dtype), types) as names:
            self.values.update(zip(parameters, names, strict=True))
            for step in reversed(steps):
                args = [*map(self.get, step.operands)]
                self.values[step.results[0]] = self.arithmetic(step, args, in_routine=True)
            self.do("ReturnValue", self.get(answer))

    def instruction(self, kind: Kind, dtype: DType, result: DType, x: Id, *others: Id) -> Id:
        """Write an operation that needs no routine. `dtype` is its first operand's type."""
        if kind is ops.CAST:
            return self.cast(x, dtype, result)
        if kind in (ops.BITCAST, ops.BOUNDED):
            return self.reinterpret(x, dtype, result)
        if kind is ops.CLZ:  # both searches give -1 for zero
            return self.compute("ISub", u32, self.number(31), self.compute("glsl.FindUMsb", u32, x))
        if kind is ops.CTZ:
            lowest = self.compute("glsl.FindILsb", u32, x)
            return self.compute("glsl.UMin", u32, lowest, self.number(32))
        if kind in (ops.FLOORDIV, ops.MOD):  # a zero divisor is undefined behaviour
            others = (self.compute("glsl.UMax", dtype, others[0], self.number(1, dtype)),)
        opcode = _INSTRUCTIONS[kind][_COLUMNS[dtype.kind]]
        assert opcode, f"{kind.name} of {dtype} is expanded before this"
        name = self.compute(opcode, result, x, *others)
        return self.as_written(name) if opcode in _ROUNDING else name

    def as_written(self, name: Id) -> Id:
        """Forbid the driver to regroup this result or drop its rounding, as if it were exact."""
        self.decorations.append(f"OpDecorate {name} NoContraction")
        return name

    def cast(self, x: Id, source: DType, dtype: DType) -> Id:
        if source is dtype:
            return x
        assert not (source._is_narrow_float or dtype._is_narrow_float), "these are expanded"
        if source is dtypes.bool:
            return self.compute("Select", dtype, x, *(self.get(Const(dtype, n)) for n in (1, 0)))
        if dtype is dtypes.bool:
            return self.instruction(ops.NE, source, dtype, x, self.get(Const(source, 0)))
        if source.is_integer and dtype.is_integer:
            return self.resize(x, source, dtype)
        if source.is_float and dtype.is_float:
            return self.as_written(self.compute("FConvert", dtype, x))
        return self.compute(f"Convert{source.kind[0].upper()}To{dtype.kind[0].upper()}", dtype, x)
