"""Powers: `pow`, and the `**` operator on floats and integers."""

from __future__ import annotations

from math import inf, nan

from lanewise._compiler.frontend import (
    func,
    intrinsic,
    intrinsic_giving,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import Number
from lanewise._compiler.ir import Const, Value, ops
from lanewise._language import static
from lanewise._language.hints import (
    Real,
    Scalar,
)
from lanewise._language.toolkit import (
    emit,
    primitive,
    require,
)
from lanewise.math import _pairs as pairs
from lanewise.math._exp import exp2, exp_parts_of_pair
from lanewise.math._floats import quotient, scale, sign_bit, where
from lanewise.math._integers import unsigned
from lanewise.math._log import log_as_pair
from lanewise.math._promotion import promoted

# Each multiplication adds up to an ulp of error, so only `**` goes beyond the square.
_MULTIPLIED_EXPONENTS = tuple(range(-4, 9))


@intrinsic
def _constant(x: Number) -> float | None:
    """The number, if it is known at compile time, and otherwise None."""
    return x.number if isinstance(x, Const) else None


def _by_squaring(x: Value, count: int) -> Value:
    if count < 2:
        return x if count else Const(x.dtype, 1)
    root = _by_squaring(x, count // 2)
    square = emit(ops.MUL, root, root)
    return emit(ops.MUL, square, x) if count % 2 else square


@intrinsic_giving(Scalar)
def _multiply_out(x: Number, count: float) -> Value:
    """`x ** count`, for a whole `count` that is known and not negative."""
    return _by_squaring(rules.concrete(x), int(count))


@func
def _small_power(x: Scalar, y: Scalar) -> Scalar:
    """`x ** y`, for a constant `y` that is a small whole number."""
    count = int(static(y))
    return _multiply_out(quotient(1, x) if count < 0 else x, abs(count))


@func
def _is_integer(x: Scalar) -> bool:
    return primitive(ops.TRUNC, x) == x


@func
def _pow(x: Scalar, y: Scalar) -> Scalar:
    if _constant(y) in (-1, 0, 1, 2):
        return _small_power(x, y)
    if _constant(y) in (0.5, -0.5):
        root = where(x == -inf, inf, abs(primitive(ops.SQRT, x)))
        return root if y > 0 else quotient(1, root)
    size = scale(*exp_parts_of_pair(pairs.times(log_as_pair(abs(x)), y)))
    size = where((y == 0) | (x == 1) | ((x == -1) & (abs(y) == inf)), 1, size)
    odd = _is_integer(y) & (not _is_integer(y * 0.5))
    is_complex = (x < 0) & (x > -inf) & (not _is_integer(y))
    return where(is_complex, nan, where(sign_bit(x) & odd, -size, size))


@func
def pow(x: Real, y: float) -> Real:
    """`x` to the power `y` as a float, within 1.5 ulp. It is NaN where the power is complex."""
    return promoted(_pow, x, y)


@func
def _integer_power(x: Scalar, y: Scalar) -> Scalar:
    count = _constant(y)
    if count is not None:
        require(
            count >= 0,
            f"an integer to the power {count} is not an integer",
            "make the base a float, as in `lw.f32(x) ** -1`",
        )
        return _multiply_out(x, count)
    assert y >= 0, "an integer is raised to a negative power"
    result, remaining = x.dtype(1), unsigned(y)
    while remaining:
        result = where(remaining & 1, result * x, result)
        x *= x
        remaining >>= 1
    return result


@func
def power(x: Scalar, y: Scalar) -> Scalar:
    """`x ** y`, for two values of one type."""
    if x.dtype.is_integer:
        return _integer_power(x, y)
    if _constant(x) == 2:
        return exp2(y)
    return promoted(_small_power if _constant(y) in _MULTIPLIED_EXPONENTS else _pow, x, y)
