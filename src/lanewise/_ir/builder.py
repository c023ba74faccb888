"""Appending operations to a function, with constant folding and reuse of equal operations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise._dtypes import DType
from lanewise._errors import Span
from lanewise._ir import ops
from lanewise._ir.nodes import Const, Effect, Kind, Op, Region, Value


class Builder:
    def __init__(self) -> None:
        self.region = Region()
        self.span: Span | None = None
        self._computed: dict[Hashable, Sequence[Value]] = {}

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Append to `region` for a while. What it computes is not reused outside it."""
        outer, known, span = self.region, len(self._computed), self.span
        self.region = region
        try:
            yield region
        finally:
            self.region, self.span = outer, span
            while len(self._computed) > known:
                self._computed.popitem()

    def emit(
        self, kind: Kind, operands: Sequence[Value], attrs: Mapping[str, Any]
    ) -> Sequence[Value]:
        """The results of an operation without regions."""
        types = kind.infer([operand.dtype for operand in operands], attrs)
        if kind.effect is not Effect.NONE:
            return self._append(Op(kind, operands, attrs, self.span), [*map(Value, types)])
        scalars = [operand.scalar for operand in operands if isinstance(operand, Const)]
        if kind.evaluate is not None and len(scalars) == len(operands):
            return (Const(types[0], ops.evaluate(kind, scalars, attrs)[()]),)
        key = (kind, *operands, *attrs.values())
        if key not in self._computed:
            op = Op(kind, operands, attrs, self.span)
            self._computed[key] = self._append(op, [*map(Value, types)])
        return self._computed[key]

    def value(self, kind: Kind, /, *operands: Value, **attrs: Any) -> Value:
        """The result of an operation that has exactly one."""
        return self.emit(kind, operands, attrs)[0]

    def effect(self, kind: Kind, /, *operands: Value, **attrs: Any) -> None:
        self.emit(kind, operands, attrs)

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.value(ops.CAST, value, dtype=dtype)

    def bitcast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.value(ops.BITCAST, value, dtype=dtype)

    def add_if(
        self,
        condition: Value,
        then: Region,
        otherwise: Region,
        implicit: bool = False,
        results: Sequence[Value] | None = None,
    ) -> Sequence[Value]:
        """Append an `if`. Pass `results` to have it define values that were made in advance."""
        op = Op(ops.IF, (condition,), {"implicit": implicit}, self.span, (then, otherwise))
        return self._append(op, results or [Value(value.dtype) for value in then.yields])

    def add_loop(
        self,
        bounds: Sequence[Value],
        initial: Sequence[Value],
        body: Region,
        results: Sequence[Value] | None = None,
    ) -> Sequence[Value]:
        op = Op(ops.LOOP, (*bounds, *initial), {"counted": bool(bounds)}, self.span, (body,))
        for param in body.params:
            param.op = op
        return self._append(op, results or [Value(value.dtype) for value in initial])

    def term(self, value: Value) -> Term:
        return Term(self, value)

    def _append(self, op: Op, results: Sequence[Value]) -> Sequence[Value]:
        op.results = results
        for result in results:
            result.op = op
        self.region.ops.append(op)
        return op.results


def _operator(kind: Kind, swapped: bool = False) -> Callable[[Term, Term | Value | int], Term]:
    def apply(self: Term, other: Term | Value | int) -> Term:
        operands = self.value, self.operand(other)
        return Term(self.builder, self.builder.value(kind, *operands[:: -1 if swapped else 1]))

    return apply


class Term:
    """A value with Python's operators, for writing IR as formulas. Ints take its type."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value

    def operand(self, other: Term | Value | int) -> Value:
        if isinstance(other, Term):
            return other.value
        return other if isinstance(other, Value) else Const(self.value.dtype, other)

    __add__ = __radd__ = _operator(ops.ADD)
    __mul__ = __rmul__ = _operator(ops.MUL)
    __and__ = __rand__ = _operator(ops.AND)
    __or__ = __ror__ = _operator(ops.OR)
    __xor__ = __rxor__ = _operator(ops.XOR)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, swapped=True)
    __floordiv__, __mod__ = _operator(ops.FLOORDIV), _operator(ops.MOD)
    __lshift__, __rshift__ = _operator(ops.SHL), _operator(ops.SHR)
    __lt__, __gt__ = _operator(ops.LT), _operator(ops.LT, swapped=True)
    __le__, __ge__ = _operator(ops.LE), _operator(ops.LE, swapped=True)
    equals, differs = _operator(ops.EQ), _operator(ops.NE)

    def __neg__(self) -> Term:
        return Term(self.builder, self.builder.value(ops.NEG, self.value))

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth at compile time")

    def cast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.cast(self.value, dtype))

    def bitcast(self, dtype: DType) -> Term:
        return Term(self.builder, self.builder.bitcast(self.value, dtype))

    def select(self, then: Term, otherwise: Term | Value | int) -> Term:
        """`then if self else otherwise`."""
        chosen = self.builder.value(ops.SELECT, self.value, then.value, then.operand(otherwise))
        return Term(self.builder, chosen)
