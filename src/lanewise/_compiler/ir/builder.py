"""Appending operations to a function, with constant folding and reuse of equal operations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeGuard, Unpack

from lanewise._compiler.ir import ops
from lanewise._compiler.ir.nodes import Attributes, Const, Effect, Kind, Op, Region, Value
from lanewise._core.errors import Span
from lanewise._dtypes import DType

_NO_EFFECT = Effect.NONE  # an enum's members are slow to look up


def all_constant(values: Sequence[Value]) -> TypeGuard[Sequence[Const]]:
    for value in values:  # noqa: SIM110 (a generator takes three times as long)
        if not isinstance(value, Const):
            return False
    return True


class Builder:
    """Appends operations to `region`.

    An operation on constants is folded, and a pure one that was emitted before is reused. Nothing
    else is simplified: that is for `passes.peephole.Simplifier`, a subclass.
    """

    def __init__(self) -> None:
        self.region = Region()
        self.span: Span | None = None
        self.writes = 0  # how many operations with an effect, other than checks, have been emitted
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
            self._forget(known)

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back whatever is appended to the present region from now on."""
        region, length, known = self.region, len(self.region.ops), len(self._computed)
        writes = self.writes

        def roll_back() -> None:
            self.writes = writes
            del region.ops[length:]
            self._forget(known)

        return roll_back

    def _forget(self, kept: int) -> None:
        while len(self._computed) > kept:
            self._computed.popitem()

    def emit(self, kind: Kind, operands: Sequence[Value], attrs: Attributes) -> Sequence[Value]:
        """Append an operation that has no regions, and return its results."""
        pure = kind.effect is _NO_EFFECT
        if pure:
            key = (kind, *operands, *attrs.values())
            known = self._computed.get(key)
            if known is not None:
                return known
        else:
            self.writes += kind.effect is Effect.WRITE and kind not in ops.CHECKS
        types = kind.infer([operand.dtype for operand in operands], attrs)
        results: Sequence[Value]
        if kind.evaluate is not None and all_constant(operands):
            scalars = [operand.scalar for operand in operands]
            results = (Const(types[0], ops.evaluate(kind, scalars, attrs)[()]),)
        else:
            results = self._append(Op(kind, operands, attrs, self.span), [*map(Value, types)])
        if pure:
            self._computed[key] = results
        return results

    def value(self, kind: Kind, /, *operands: Value, **attrs: Unpack[Attributes]) -> Value:
        """Append an operation that has one result, and return that."""
        return self.emit(kind, operands, attrs)[0]

    def effect(self, kind: Kind, /, *operands: Value, **attrs: Unpack[Attributes]) -> None:
        """Append an operation for its effect alone."""
        self.emit(kind, operands, attrs)

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        if type(value) is Const and value.dtype.is_integer and dtype.is_integer:
            return Const(dtype, value.number)
        return self.emit(ops.CAST, (value,), {"dtype": dtype})[0]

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
        """Append a loop. `bounds` is a start, a stop and a step, or empty if it is not counted."""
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
        a, b = self.value, self.operand(other)
        return Term(self.builder, self.builder.emit(kind, (b, a) if swapped else (a, b), {})[0])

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
