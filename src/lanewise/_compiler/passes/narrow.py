"""Doing 64-bit integer arithmetic in 32 bits wherever that cannot be observed.

Python's integers are 64 bits wide in the IR, and a GPU spends two registers and several
instructions on each. So every 64-bit value gets a twin that holds its low 32 bits. Where the
value's range fits, or only those bits are used, the twin takes over and the wide arithmetic dies.

    before                         after
    %0: i32 = block_id axis=0      %0: i32 = block_id axis=0
    %1: i64 = cast %0 dtype=i64    %1: i32 = mul %0, 256
    %2: i64 = mul %1, 256
    %3: i32 = cast %2 dtype=i32
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import Function, Op, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import DType, i32

# The low bits of these results depend only on the low bits of their operands.
_MODULAR = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.AND, ops.OR, ops.XOR, ops.NOT, ops.SELECT)
_NEED_WHOLE_OPERANDS = (
    *(ops.FLOORDIV, ops.MOD, ops.MIN, ops.MAX, ops.ABS),
    *(ops.EQ, ops.NE, ops.LT, ops.LE, ops.CHECK_INDEX),
)


def narrow_integers(function: Function) -> Function:
    return _Narrower(function).run()


def _is_wide(value: Value) -> bool:
    return value.dtype.is_integer and value.dtype.bits == 64


class _Narrower(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.ranges = Ranges(function)
        self.twins: dict[Value, Value] = {}

    def fits(self, *values: Value) -> bool:
        """Whether each of these old values is always within the range of an i32."""
        return all(self.ranges[value].fits(i32) for value in values)

    def twin(self, value: Value) -> Value:
        """The low 32 bits of an old 64-bit integer, or the copy of any other value."""
        (new,) = self.new([value])
        if not _is_wide(value):
            return new
        return self.twins.get(value) or self.builder.cast(new, i32)

    def holder(self, value: Value) -> DType:
        return i32 if _is_wide(value) and self.fits(value) else value.dtype

    def has_narrow_form(self, op: Op) -> bool:
        """Whether `op`, applied to its operands' twins, gives the twin of its result."""
        if op.kind in (ops.SHL, ops.SHR):
            shifted, amount = op.operands[0], self.ranges[op.operands[1]]
            small_amount = amount.low >= 0 and amount.high < 32
            return _is_wide(shifted) and small_amount and (op.kind is ops.SHL or self.fits(shifted))
        if op.kind in _NEED_WHOLE_OPERANDS:
            return _is_wide(op.operands[0]) and self.fits(*op.operands)
        return op.kind in _MODULAR and _is_wide(op.results[0])

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self.builder
        if op.kind is ops.LOOP:
            bounds = operands[: len(op.bounds)]
            if bounds and _is_wide(bounds[0]) and self.fits(*op.bounds):
                bounds = [*map(self.twin, op.bounds)]
            return self.copy_loop(op, bounds)
        if op.kind in ops.SHUFFLES and _is_wide(op.results[0]) and self.fits(op.operands[0]):
            moved = builder.value(op.kind, self.twin(op.operands[0]), operands[1], **op.attrs)
            return (builder.cast(moved, op.results[0].dtype),)
        if op.kind is ops.CAST and _is_wide(op.operands[0]):
            (source,), (result,) = op.operands, op.results
            truncates = result.dtype.is_integer and not _is_wide(result)
            if truncates or self.fits(source):
                return (builder.cast(self.twin(source), result.dtype),)
            if _is_wide(result):
                self.twins[result] = self.twin(source)
        if not self.has_narrow_form(op):
            return super().rewrite(op, operands)
        narrow = builder.emit(op.kind, [*map(self.twin, op.operands)], op.attrs)
        if not op.results or not _is_wide(op.results[0]):
            return narrow
        self.twins[op.results[0]] = narrow[0]
        if self.fits(op.results[0]):
            return (builder.cast(narrow[0], op.results[0].dtype),)
        return super().rewrite(op, operands)
