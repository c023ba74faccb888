"""Integer arithmetic for indices and extents, and finding an extent at compile time."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable
from functools import cache, reduce

from lanewise._compiler.frontend import arithmetic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.known import known_number
from lanewise._compiler.frontend.values import KernelValue, Number, Operator, PythonNumber
from lanewise._compiler.ir import FALSE, TRUE, Const, Param, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import i64

MAX_SHORT_AXIS = 16  # code may be specialised on the length of an argument's axis up to this
_MOST_TERMS = 64  # that are looked at in one index
_DEEPEST = 24  # operations that are followed from an extent back to the arguments


def compute(op: Operator, a: Number, b: Number) -> Number:
    """`op(a, b)` on Python integers, so that nothing wraps."""
    if isinstance(a, int) and isinstance(b, int):
        return int(op(int(a), int(b)))
    return rules.require_number(arithmetic.binary(op, python.of(a), python.of(b)))


def _is(x: Number, literal: int) -> bool:
    return isinstance(x, int) and x == literal


def plus(a: Number, b: Number) -> Number:
    return a if _is(b, 0) else b if _is(a, 0) else compute(operator.add, a, b)


def minus(a: Number, b: Number) -> Number:
    return a if _is(b, 0) else compute(operator.sub, a, b)


def times(a: Number, b: Number) -> Number:
    if _is(a, 0) or _is(b, 0):
        return 0
    return a if _is(b, 1) else b if _is(a, 1) else compute(operator.mul, a, b)


def product(factors: Iterable[Number]) -> Number:
    return reduce(times, [1, *factors])


def total(terms: Iterable[Number]) -> Number:
    return reduce(plus, [0, *terms])


def quotient(a: Number, b: Number) -> Number:
    return a if _is(b, 1) else compute(operator.floordiv, a, b)


def at_least(x: Number, low: int) -> Number:
    return x if python.type_of(x).low >= low else compute(max, x, low)


def holds(op: Operator, a: Number, b: Number) -> Value:
    """A comparison, as a bool of the IR."""
    return rules.truth(arithmetic.compare(op, python.of(a), python.of(b)))


def equal(a: Number, b: Number) -> Value:
    gap = difference(a, b)
    return holds(operator.eq, a, b) if gap is None else FALSE if gap else TRUE


def both(a: Value, b: Value) -> Value:
    if a == TRUE or b == TRUE:
        return b if a == TRUE else a
    return current().builder.value(ops.AND, a, b)


def either(a: Value, b: Value) -> Value:
    for first, second in ((a, b), (b, a)):
        if isinstance(first, Const):
            return first if first.number else second
    return current().builder.value(ops.OR, a, b)


def require(condition: Value, message: str, fix: str) -> Value:
    """Refuse the kernel if `condition` is known to fail, and otherwise fault where it does."""
    if not isinstance(condition, Const):
        current().builder.effect(ops.ASSERT, condition, message=f"{message}; {fix}", fault="shape")
    elif not condition.number:
        raise CompileError(message, fix)
    return condition


def checked(index: Number, size: Number, name: str, axis: int, count: int = 1) -> Value:
    """Whether `count` elements from `index` lie within `size`. It is a fault if not."""
    kind, extent, known_index = python.type_of(index), python.type_of(size), known_number(index)
    low, high = (kind.low, kind.high) if known_index is None else (known_index, known_index)
    if low >= 0 and high + count <= extent.low and not kind.escapes:
        return TRUE
    operands = [rules.cast(rules.integer(x, "an index"), i64) for x in (index, size)]
    return current().builder.value(ops.CHECK_INDEX, *operands, name=name, axis=axis, count=count)


def _terms(x: Number) -> dict[Value | None, int]:
    """`x` as a sum of multiples of values. The key None has the constant term."""
    found: Counter[Value | None] = Counter()
    pending, budget = [(x.exact if isinstance(x, PythonNumber) else x, 1)], _MOST_TERMS
    while pending:
        term, factor = pending.pop()
        budget -= 1
        if not isinstance(term, Value) or isinstance(term, Const):
            found[None] += factor * int(known_number(term) or 0)
        else:
            # Arithmetic in under 32 bits wraps too readily to be looked into.
            inner = _summands(term) if budget > 0 and term.dtype.bits >= 32 else None
            pending += [(value, factor * scale) for value, scale in inner or ()]
            found[term] += 0 if inner else factor
    return found


def _summands(x: Value) -> list[tuple[Value, int]] | None:
    if op := x.made_by(ops.ADD, ops.SUB):
        return [(op.operands[0], 1), (op.operands[1], 1 if op.kind is ops.ADD else -1)]
    if (op := x.made_by(ops.SHL)) and isinstance(op.operands[1], Const):
        return [(op.operands[0], 1 << op.operands[1].number % x.dtype.bits)]
    if op := x.made_by(ops.MUL):
        for a, b in (op.operands, op.operands[::-1]):
            if isinstance(b, Const):
                return [(a, b.number)]
    if op := x.made_by(ops.CAST):
        source = op.operands[0].dtype
        if source.is_integer and x.dtype.min <= source.min and source.max <= x.dtype.max:
            return [(op.operands[0], 1)]
    return None


def difference(a: Number, b: Number) -> int | None:
    """`a - b`, if that is the same whatever their values are. For `8 * (i + 1)` and `i * 8`, 8."""
    terms = Counter(_terms(a))
    terms.subtract(_terms(b))
    constant = terms.pop(None, 0)
    return None if any(terms.values()) else constant


def remainder(x: Number, divisor: int) -> int | None:
    """`x % divisor`, if the way in which `x` is computed shows that."""
    terms = _terms(x)
    constant = terms.pop(None, 0)
    return None if any(factor % divisor for factor in terms.values()) else constant % divisor


def is_multiple(x: Number, divisor: int) -> bool:
    return remainder(x, divisor) == 0


def is_everywhere(x: KernelValue) -> bool:
    """Whether a number can be used at any place in the kernel, and is the same at each."""
    if isinstance(x, PythonNumber):
        return isinstance(x.exact, Param) or x.exact in current().hoisted
    return type(x) is int or x == TRUE


def hoisted(x: Number) -> Number:
    """`x`, computed at the kernel's start if it depends only on the arguments.

    No branch or loop then has to carry it, so it can still be `known` after one.
    """
    if (
        not isinstance(x, PythonNumber)
        or not isinstance(x.exact, Value)
        or x.escape
        or is_everywhere(x)
    ):
        return x
    context = current()

    @cache
    def again(value: Value, depth: int) -> Value | None:
        if isinstance(value, Const | Param) or value in context.hoisted:
            return value
        if value.op is None or value.op.kind.evaluate is None or not depth:
            return None
        operands = []
        for operand in value.op.operands:
            if (found := again(operand, depth - 1)) is None:
                return None
            operands.append(found)
        context.start.span = value.op.span
        (result,) = context.start.emit(value.op.kind, operands, value.op.attrs)
        result.serial = -1  # as if it were older than any region
        context.hoisted.add(result)
        return result

    return PythonNumber(x.type, again(x.exact, _DEEPEST) or x.exact)


def known(size: Number) -> int | None:
    """An extent, if it is known at compile time.

    It is if it follows from the lengths of short axes, on which the kernel is then specialised.
    """
    if isinstance(size, int):
        return size
    context, used = current(), dict[Param, int]()

    @cache
    def value(x: Value, depth: int) -> Const | None:
        if isinstance(x, Param) and context.lengths.get(x, i64.max) <= 2 * MAX_SHORT_AXIS:
            used[x] = context.lengths[x]
            return Const(x.dtype, used[x])
        if isinstance(x, Const):
            return x
        if x.op is None or x.op.kind.evaluate is None or not depth:
            return None
        operands = []
        for operand in x.op.operands:
            if (found := value(operand, depth - 1)) is None:
                return None
            operands.append(found.scalar)
        return Const(x.dtype, ops.evaluate(x.op.kind, operands, x.op.attrs)[()])

    result = value(rules.concrete(size), _DEEPEST)
    # An axis of complex numbers is twice as long in its floats, as is one that is taken by twos.
    if result is None or min(result.number, max(used.values(), default=0)) > MAX_SHORT_AXIS:
        return None
    context.fixed_lengths |= used
    return int(result.number)


def agreed(a: Number, b: Number) -> int | None:
    """The value of two extents that are written differently, if both are `known` to have it."""
    if not (is_everywhere(a) and is_everywhere(b)) or a == b:
        return None
    context = current()
    before = dict(context.fixed_lengths)
    if (size := known(a)) is not None and size == known(b):
        return size
    context.fixed_lengths = before
    return None
