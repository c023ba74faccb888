"""Counting bits, high products, and the integer functions of Python's `math`."""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    escapes,
    func,
    intrinsic_giving,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import (
    KernelValue,
    Number,
    PythonNumber,
    Values,
    is_literal,
)
from lanewise._compiler.ir import Const, Kind, Value, ops
from lanewise._language.hints import (
    Scalar,
    Scalars,
    f32,
    f64,
    i32,
    i64,
    u32,
    u64,
)
from lanewise._language.toolkit import (
    emit,
    primitive,
)
from lanewise.math._floats import where

_BEYOND_I64 = 2.0**63


@intrinsic_giving(Scalar)
def integer(x: KernelValue, what: str) -> Value:
    """`x`, which must be an integer, with a fixed type. An error calls it `what`."""
    return rules.integer(x, what)


def _in_common_type(name: str, args: Values) -> tuple[Value, ...]:
    for x in args:
        rules.integer(x, f"an argument of `{name}`")
    dtype = rules.joint_type(*args)
    return tuple(rules.as_type(x, i32 if dtype is dtypes.bool else dtype) for x in args)


@intrinsic_giving(Scalars)
def _integers(name: str, *args: KernelValue) -> Values:
    """The arguments of the function called `name`, in their common integer type."""
    return _in_common_type(name, args)


@intrinsic_giving(Scalar)
def unsigned(x: Number) -> Value:
    """`x` in the unsigned type of its width."""
    return rules.cast(x, dtypes.unsigned(rules.type_of(x).bits))


@intrinsic_giving(Scalars)
def _as_reported(name: str, *args: KernelValue) -> Values:
    """`_integers`, for a function whose result depends on their width."""
    for x in args:
        rules.require_integer(x, f"an argument of `{name}`")
    return _in_common_type(name, tuple(x if is_literal(x) else rules.as_reported(x) for x in args))


@intrinsic_giving(Scalar)
def _count_bits(kind: Kind, x: KernelValue) -> Value:
    """One of the IR's bit counts. A Python integer has the width of its `.dtype` where it fits."""
    (whole,) = _in_common_type(kind.name, (x,))
    dtype = x.type.reported if isinstance(x, PythonNumber) else whole.dtype
    count = rules.cast(emit(kind, whole), i32)
    if dtype is whole.dtype or dtype is dtypes.bool:
        return count
    part = rules.cast(whole, dtype)
    fits = emit(ops.EQ, rules.cast(part, whole.dtype), whole)
    return emit(ops.SELECT, fits, rules.cast(emit(kind, part), i32), count)


@intrinsic_giving(int)
def _python_integer(result: Number, like: Number) -> PythonNumber:
    """A result of Python's `math`, which is never negative. Its `.dtype` is that of `like`."""
    whole = python.of(result)
    reported = rules.type_of(like)
    storage = u64 if reported is u64 else i64
    kind = python.any_integer(storage, reported)
    return python.make(kind, python.convert(whole, storage))


@func
def popcount(x: int) -> int:
    """The number of set bits in the integer `x`, as an i32."""
    return _count_bits(ops.POPCOUNT, x)


@func
def clz(x: int) -> int:
    """The number of zero bits above the highest set one, as an i32. For 0 it is the width."""
    return _count_bits(ops.CLZ, x)


@func
def ctz(x: int) -> int:
    """The number of zero bits below the lowest set one, as an i32. For 0 it is the width."""
    return _count_bits(ops.CTZ, x)


@func
def mulhi(x: int, y: int) -> int:
    """The upper half of the exact product of two integers, in their common type."""
    a, b = _as_reported("mulhi", x, y)
    high = a.dtype(primitive(ops.MULHI, unsigned(a), unsigned(b)))
    # Read as unsigned, a negative factor is too large by 2^width.
    return high - where(a < 0, b, 0) - where(b < 0, a, 0)


@func
def _gcd(a: Scalar, b: Scalar) -> Scalar:
    """The gcd of two unsigned integers, by Stein's algorithm, since GPUs have no fast division."""
    a, b = max(a, b), min(a, b)
    if b != 0:
        twos = ctz(a | b)
        a >>= ctz(a)
        while b != 0:
            b >>= ctz(b)
            a, b = min(a, b), max(a, b) - min(a, b)
        a <<= twos
    return a


@func
def gcd(*integers: Scalar) -> int:
    first, *others = _integers("gcd", *integers)
    result = unsigned(abs(first))
    for x in others:
        result = _gcd(result, unsigned(abs(x)))
    return _python_integer(result, first)


@func
def lcm(*integers: Scalar) -> int:
    first, *others = _integers("lcm", *integers)
    result = u64(unsigned(abs(first)))
    for x in others:
        size = u64(unsigned(abs(x)))
        result *= size // max(_gcd(result, size), 1)
    return _python_integer(result, first)


@func
def isqrt(n: Scalar) -> int:
    (value,) = _integers("isqrt", n)
    assert value >= 0, "`isqrt` is given a negative number"
    word, real = (u64, f64) if value.dtype.bits == 64 else (u32, f32)
    # Rounding leaves the estimate right or one too high. The cap keeps its square in range.
    root = min(word(primitive(ops.SQRT, real(value))), (1 << (word.bits // 2)) - 1)
    return _python_integer(root - word(root * root > word(value)), value)


@intrinsic_giving(int)
def _count(whole: Number, real: Number) -> PythonNumber:
    """A Python integer that is `whole` if it fits, and otherwise the estimate `real`."""
    estimate = rules.concrete(real)
    huge = emit(ops.LE, Const(f64, _BEYOND_I64), estimate)
    number = python.make(python.any_integer(i64, i64), rules.cast(whole, i64))
    return escapes.escaping(number, huge, estimate, "`factorial`, `perm` or `comb` exceeds 64 bits")


@func
def perm(n: Scalar, k: Scalar | None = None) -> int:
    total, count = (i64(x) for x in _integers("perm", n, n if k is None else k))
    assert total >= 0 and count >= 0, "`perm` or `factorial` is given a negative number"
    whole, real = i64(count <= total), f64(count <= total)
    for taken in range(min(count, 171) if count <= total else 0):  # 171 factors overflow an f64
        whole *= total - taken
        real *= f64(total - taken)
    return _count(whole, real)


@func
def factorial(n: Scalar) -> int:
    return perm(*_integers("factorial", n))


@func
def comb(n: Scalar, k: Scalar) -> int:
    total, count = (i64(x) for x in _integers("comb", n, k))
    assert total >= 0 and count >= 0, "`comb` is given a negative number"
    whole, real = u64(count <= total), f64(count <= total)
    for taken in range(min(count, total - count, 515)):  # by 515 factors, an f64 has overflowed
        # Dividing first, so that no step overflows unless the result does.
        factor, divisor = u64(total - taken), u64(taken + 1)
        whole = whole // divisor * factor + whole % divisor * factor // divisor
        real *= f64(factor) / f64(divisor)
    return _count(whole, real)
