"""Counting bits, high products, and the integer functions of Python's `math`."""

from __future__ import annotations

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import func, intrinsic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import PythonNumber, is_literal
from lanewise._compiler.ir import Const, Kind, ops
from lanewise._dtypes import f32, f64, i32, i64, u32, u64
from lanewise._language.toolkit import Scalar, primitive, select
from lanewise.math._floats import where

_BEYOND_I64 = 2.0**63


@intrinsic
def integer(x: Scalar, what: str) -> Scalar:
    return rules.integer(x, what)


@intrinsic
def _integers(name: str, *args: Scalar) -> tuple[Scalar, ...]:
    """The arguments of the function called `name`, in their common integer type."""
    for x in args:
        rules.integer(x, f"an argument of `{name}`")
    dtype = rules.joint_type(*args)
    return tuple(rules.as_type(x, i32 if dtype is dtypes.bool else dtype) for x in args)


@intrinsic
def unsigned(x: Scalar) -> Scalar:
    return rules.cast(x, dtypes.unsigned(x.dtype.bits))


@intrinsic
def _as_reported(name: str, *args: Scalar) -> tuple[Scalar, ...]:
    """`_integers`, for a function whose result depends on their width."""
    for x in args:
        rules.require_integer(x, f"an argument of `{name}`")
    return _integers(name, *(x if is_literal(x) else rules.as_reported(x) for x in args))


@intrinsic
def _count_bits(kind: Kind, x: Scalar) -> Scalar:
    """A Python integer has the width of its `.dtype` where it fits in that."""
    (whole,) = _integers(kind.name, x)
    dtype = x.type.reported if isinstance(x, PythonNumber) else whole.dtype
    count = rules.cast(primitive(kind, whole), i32)
    if dtype is whole.dtype or dtype is dtypes.bool:
        return count
    part = rules.cast(whole, dtype)
    fits = primitive(ops.EQ, rules.cast(part, whole.dtype), whole)
    return select(fits, rules.cast(primitive(kind, part), i32), count)


@intrinsic
def _python_integer(result: Scalar, like: Scalar) -> Scalar:
    """A result of Python's `math`, which is never negative. Its `.dtype` is that of `like`."""
    whole = python.of(result)
    storage = u64 if like.dtype is u64 else i64
    kind = python.any_integer(storage, like.dtype)
    return python.make(kind, python.convert(whole, storage))


@func
def popcount(x: Scalar) -> Scalar:
    """The number of set bits in the integer `x`, as an i32."""
    return _count_bits(ops.POPCOUNT, x)


@func
def clz(x: Scalar) -> Scalar:
    """The number of zero bits above the highest set one, as an i32. For 0 it is the width."""
    return _count_bits(ops.CLZ, x)


@func
def ctz(x: Scalar) -> Scalar:
    """The number of zero bits below the lowest set one, as an i32. For 0 it is the width."""
    return _count_bits(ops.CTZ, x)


@func
def mulhi(x: Scalar, y: Scalar) -> Scalar:
    """The upper half of the exact product of two integers, in their common type."""
    a, b = _as_reported("mulhi", x, y)
    high = a.dtype(primitive(ops.MULHI, unsigned(a), unsigned(b)))
    # Read as unsigned, a negative factor is too large by 2^width.
    return high - where(a < 0, b, 0) - where(b < 0, a, 0)


@func
def _gcd(a: Scalar, b: Scalar) -> Scalar:
    """Stein's algorithm, since neither GPUs nor SIMD units divide integers. Both are unsigned."""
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
def gcd(*integers: Scalar) -> Scalar:
    first, *others = _integers("gcd", *integers)
    result = unsigned(abs(first))
    for x in others:
        result = _gcd(result, unsigned(abs(x)))
    return _python_integer(result, first)


@func
def lcm(*integers: Scalar) -> Scalar:
    first, *others = _integers("lcm", *integers)
    result = u64(unsigned(abs(first)))
    for x in others:
        size = u64(unsigned(abs(x)))
        result *= size // max(_gcd(result, size), 1)
    return _python_integer(result, first)


@func
def isqrt(n: Scalar) -> Scalar:
    (value,) = _integers("isqrt", n)
    assert value >= 0, "`isqrt` is given a negative number"
    word, real = (u64, f64) if value.dtype.bits == 64 else (u32, f32)
    # Rounding leaves the estimate right or one too high. The cap keeps its square in range.
    root = min(word(primitive(ops.SQRT, real(value))), (1 << word.bits // 2) - 1)
    return _python_integer(root - word(root * root > word(value)), value)


@intrinsic
def _count(whole: Scalar, real: Scalar) -> Scalar:
    """A Python integer that is `whole` if it fits, and otherwise the estimate `real`."""
    huge = primitive(ops.LE, Const(f64, _BEYOND_I64), real)
    number = python.make(python.any_integer(i64, i64), rules.cast(whole, i64))
    return python.escaping(number, huge, real, "`factorial`, `perm` or `comb` exceeds 64 bits")


@func
def perm(n: Scalar, k: Scalar = None) -> Scalar:
    total, count = (i64(x) for x in _integers("perm", n, n if k is None else k))
    assert total >= 0 and count >= 0, "`perm` or `factorial` is given a negative number"
    whole, real = i64(count <= total), f64(count <= total)
    for taken in range(min(count, 171) if count <= total else 0):  # 171 factors overflow an f64
        whole *= total - taken
        real *= f64(total - taken)
    return _count(whole, real)


@func
def factorial(n: Scalar) -> Scalar:
    return perm(*_integers("factorial", n))


@func
def comb(n: Scalar, k: Scalar) -> Scalar:
    total, count = (i64(x) for x in _integers("comb", n, k))
    assert total >= 0 and count >= 0, "`comb` is given a negative number"
    whole, real = u64(count <= total), f64(count <= total)
    for taken in range(min(count, total - count, 515)):  # by 515 factors, an f64 has overflowed
        # Dividing first, so that no step overflows unless the result does.
        factor, divisor = u64(total - taken), u64(taken + 1)
        whole = whole // divisor * factor + whole % divisor * factor // divisor
        real *= f64(factor) / f64(divisor)
    return _count(whole, real)
