"""Arithmetic on Python floats: in f64, and beside that in f32 where it costs only a few roundings.

i * 0.1 + 0.5     a product, and a sum of like signs     f32 will do
i * 0.1 - 0.5     the sum may cancel                     f64
i * 1e-60 * n     a factor is outside f32's range        f64
1 / n             the same for the whole launch          f64, computed once
"""

from __future__ import annotations

import math
from functools import lru_cache

from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.python_numbers import ANY_FLOAT
from lanewise._compiler.frontend.values import Number, Open, PythonNumber, PythonType
from lanewise._compiler.ir import Kind, ops
from lanewise._dtypes import f32, f64

_MOST_ROUNDINGS = 6  # of half a unit in the last place each
_SMALLEST_NORMAL_F32 = 2.0**-126
_CANCELLATION = 2.0**-53  # the least that a difference can keep of its smaller operand


def _largest(kind: PythonType) -> float:
    return float(max(-kind.low, kind.high))


def _is_normal_in_f32(kind: PythonType) -> bool:
    return kind.smallest >= _SMALLEST_NORMAL_F32 and _largest(kind) <= f32.max / 2


def _signs_agree(a: PythonType, b: PythonType) -> bool:
    return bool(min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0)


def _negated(kind: PythonType) -> PythonType:
    return kind._replace(low=-kind.high, high=-kind.low)


def either(a: PythonType, b: PythonType) -> PythonType:
    """The type of a float that is one of two."""
    low, high = min(a.low, b.low), max(a.high, b.high)
    return PythonType(
        f64, f32, low, high, min(a.smallest, b.smallest), max(a.roundings, b.roundings)
    )


def _sum(a: PythonType, b: PythonType) -> tuple[PythonType, bool]:
    safe, operands = _signs_agree(a, b), either(a, b)
    kind = operands._replace(
        low=a.low + b.low,
        high=a.high + b.high,
        smallest=operands.smallest * (1 if safe else _CANCELLATION),
        roundings=operands.roundings + 1,
    )
    return kind, safe or not operands.roundings


def _product(a: PythonType, b: PythonType, divides: bool) -> tuple[PythonType, bool]:
    least, most = b.smallest, _largest(b)
    if divides:
        least, most = 1 / most if most else 0, 1 / least if least else math.inf
    largest = _largest(a) * most
    largest = math.inf if math.isnan(largest) else largest
    low = 0 if _signs_agree(a, b) else -largest
    high = 0 if _signs_agree(a, _negated(b)) else largest
    kind = PythonType(f64, f32, low, high, a.smallest * least, a.roundings + b.roundings + 1)
    return kind, all(_is_normal_in_f32(x) or not x.roundings for x in (a, b))


@lru_cache(1024)
def _result_type(kind: Kind, a: PythonType, b: PythonType) -> tuple[PythonType, bool]:
    """The result's type, and whether the operation may also be done in f32."""
    if kind in (ops.MUL, ops.DIV):
        result, narrows = _product(a, b, kind is ops.DIV)
    elif kind in (ops.ADD, ops.SUB):
        result, narrows = _sum(a, b if kind is ops.ADD else _negated(b))
    else:
        result, narrows = either(a, b), True
    per_launch = a.per_launch and b.per_launch
    narrows = narrows and not per_launch and result.roundings <= _MOST_ROUNDINGS
    roundings = result.roundings if narrows else 1
    return result._replace(per_launch=per_launch, roundings=roundings), narrows


def binary(kind: Kind, a: PythonNumber, b: PythonNumber) -> PythonNumber:
    """A sum, difference, product, quotient, minimum or maximum."""
    a, b = python.as_float(a), python.as_float(b)
    builder = current().builder
    result, narrows = _result_type(kind, a.type, b.type)
    exact = builder.value(kind, python.stored(a), python.stored(b))
    if not narrows:
        return PythonNumber(result, exact)
    single = builder.value(kind, python.convert(a, f32), python.convert(b, f32))
    return PythonNumber(result, exact, single)


def unary(kind: Kind, x: PythonNumber) -> PythonNumber:
    """`-x` or `abs(x)`."""
    builder, plain = current().builder, x.type._replace(literals=(), open=Open.NO)
    result = _negated(plain) if kind is ops.NEG else plain._replace(low=0, high=_largest(plain))
    single = x.single and builder.value(kind, x.single)
    return PythonNumber(result, builder.value(kind, python.stored(x)), single)


def computed(value: Number, *operands: PythonNumber) -> PythonNumber:
    """An f64 that the library computed from `operands`."""
    per_launch = all(operand.type.per_launch for operand in operands)
    return PythonNumber(ANY_FLOAT._replace(per_launch=per_launch), python.of(value).exact)
