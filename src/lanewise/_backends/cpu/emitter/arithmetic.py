"""Arithmetic on the CPU: on scalars where they suffice, and otherwise on vectors."""

from __future__ import annotations

from lanewise._backends.cpu.emitter.values import ValueEmitter
from lanewise._backends.llvm.writer import Reg, integer
from lanewise._compiler.ir import Const, Op, Value, ops
from lanewise._dtypes import i32


class ArithmeticEmitter(ValueEmitter):
    """Adds the operations that depend on nothing but their operands."""

    def pure(self, op: Op) -> Reg:
        (result,), dtype = op.results, op.operands[0].dtype
        if not any(map(self.held_lanes, (result, *op.operands))):
            return self.arithmetic(op.kind, dtype, result.dtype, [*map(self.held, op.operands)])
        divides = op.kind in (ops.FLOORDIV, ops.MOD)
        # LLVM multiplies for a constant divisor, and no float holds every 64-bit integer.
        if divides and not isinstance(op.operands[1], Const) and dtype.bits <= 32:
            return self.divide_as_floats(op)
        return self.arithmetic(op.kind, dtype, result.dtype, [*map(self.vector, op.operands)])

    def divide_as_floats(self, op: Op) -> Reg:
        """The quotient or remainder of unsigned vectors, which processors cannot divide.

        `a // b` is `(a + 0.5) * (1 / b)`, rounded down. The half keeps that product at least
        `0.5 / b` from any integer: for 32 bits, one part in 2^33, where an f64's two roundings
        cost one part in 2^52. For 16 bits in an f32, the figures are 2^17 and 2^23.
        """
        dividend, divisor = op.operands
        real = "double" if dividend.dtype.bits == 32 else "float"
        b = self.held(divisor) if self.is_uniform(divisor) else self.vector(divisor)
        b = self.intrinsic("umax", b, integer(1, b.element, b.lanes))  # zero divides as one does
        one = Reg("1.0", real)
        reciprocal = self.binary(
            "fdiv", self.splat(one) if b.lanes else one, self.convert("uitofp", b, real)
        )
        if not b.lanes:
            b, reciprocal = self.splat(b), self.splat(reciprocal)

        a = self.vector(dividend)
        to_float, to_integer = self.cheapest_conversions(dividend)
        centred = self.binary("fadd", self.convert(to_float, a, real), self.splat(Reg("0.5", real)))
        quotient = self.convert(to_integer, self.binary("fmul", centred, reciprocal), a.element)
        if op.kind is ops.FLOORDIV:
            return quotient
        return self.binary("sub", a, self.binary("mul", quotient, b))

    def cheapest_conversions(self, unsigned: Value) -> tuple[str, str]:
        """The instructions to a float and back. x86-64 has only the signed ones in hardware."""
        if unsigned.dtype.bits == 32 and self.lanes.ranges[unsigned].fits(i32):
            return "sitofp", "fptosi"
        return "uitofp", "fptoui"
