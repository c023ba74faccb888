"""NumPy's elementwise functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import lanewise.math as ours
from lanewise._compiler.frontend import current, elements, elementwise, func, intrinsic, picking
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import static_int
from lanewise._compiler.frontend.values import Complex, KernelValue, Names, Operator
from lanewise._language.hints import Scalar
from lanewise._language.toolkit import require
from lanewise._numpy.arguments import Functions, named
from lanewise.math import _complex, _remainders

_OPERATORS: dict[str, Operator] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}
_IN_OUR_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh exp exp2 expm1 hypot isfinite "
    "isinf isnan log log10 log1p log2 rint sin sinh sqrt tan tanh"
)


def _refuse_options(name: str, options: Names) -> None:
    require(
        not options,
        f"`np.{name}` takes no `{next(iter(options), '')}=` in a kernel",
        f"assign its result, as in `out[:] = np.{name}(...)`; `np.where` and `.astype` do the rest",
    )


def _by_operator(name: str, op: Operator) -> Callable[..., object]:
    def ufunc(*operands: KernelValue, **options: KernelValue) -> KernelValue:
        _refuse_options(name, options)
        return elementwise.operate(op, *operands)

    return named(name, ufunc)


def _by_function(name: str, function: Callable[..., object]) -> Callable[..., object]:
    def ufunc(*operands: KernelValue, **options: KernelValue) -> KernelValue:
        _refuse_options(name, options)
        return elementwise.apply(partial(current().frame.call, function), *operands)

    return named(name, ufunc)


@intrinsic
def is_float(x: KernelValue) -> bool:
    return rules.is_float(x)


@intrinsic
def choose(condition: KernelValue, a: KernelValue, b: KernelValue) -> Any:
    """`a if condition else b`, in the type that `a + b` would have."""
    truth = rules.truth(condition)
    if isinstance(a, Complex) or isinstance(b, Complex):
        pairs = zip(elements.as_complex(a).parts(), elements.as_complex(b).parts(), strict=True)
        return Complex(*(choose(truth, *pair) for pair in pairs))
    numbers = rules.require_number(a), rules.require_number(b)
    own = elements.fixed_type(a)
    if dtype := own if own is elements.fixed_type(b) else rules.common_type(*numbers):
        return picking.either(truth, rules.as_type(a, dtype), rules.as_type(b, dtype))
    return picking.either(truth, *elements.alike(numbers))


@intrinsic
def where(condition: KernelValue, x: KernelValue = None, y: KernelValue = None, /) -> Any:
    require(
        x is not None and y is not None,
        "`np.where` of a condition alone has a length that is unknown at compile time",
        "give it the two values to choose between",
    )
    return elementwise.apply(choose, condition, x, y)


@func
def maximum(a: Scalar, b: Scalar) -> Scalar:
    """Unlike the language's `max`, NumPy's gives NaN if either operand is one."""
    larger = max(a, b)
    return choose((a != a) | (b != b), math.nan, larger) if is_float(larger) else larger


@func
def minimum(a: Scalar, b: Scalar) -> Scalar:
    smaller = min(a, b)
    return choose((a != a) | (b != b), math.nan, smaller) if is_float(smaller) else smaller


@intrinsic
def clip(a: KernelValue, min: KernelValue = None, max: KernelValue = None) -> KernelValue:
    for function, bound in ((maximum, min), (minimum, max)):
        a = elementwise.apply(
            partial(current().frame.call, function), a, a if bound is None else bound
        )
    return a


@func
def sign(x: Scalar) -> Scalar:
    if x.dtype.kind == "complex":
        return x / choose(x == 0, 1, abs(x))  # type: ignore[no-any-return]
    return choose(x > 0, 1, choose(x < 0, -1, x) if x.dtype.kind != "unsigned" else x)  # type: ignore[no-any-return]


@func
def square(x: Scalar) -> Scalar:
    return x * x


@func
def reciprocal(x: Scalar) -> Scalar:
    require(x.dtype.kind in ("float", "complex"), "`np.reciprocal` needs floats", "write `1 / x`")
    return 1 / x


@func
def floor(x: Scalar) -> Scalar:
    return ours.floor(x) if is_float(x) else x


@func
def ceil(x: Scalar) -> Scalar:
    return ours.ceil(x) if is_float(x) else x


@func
def trunc(x: Scalar) -> Scalar:
    return ours.trunc(x) if is_float(x) else x


@func
def _round(x: Scalar, decimals: int) -> Scalar:
    if x.dtype.kind == "complex":
        return complex(_round(x.real, decimals), _round(x.imag, decimals))  # type: ignore[arg-type, return-value]
    if not is_float(x):
        require(decimals >= 0, "an integer cannot be rounded to tens", "divide with `//`")
        return x
    if decimals < 0:
        return ours.rint(x / 10.0**-decimals) * 10.0**-decimals
    return ours.rint(x * 10.0**decimals) / 10.0**decimals if decimals else ours.rint(x)


@intrinsic
def round_(a: KernelValue, decimals: KernelValue = 0) -> KernelValue:
    digits = static_int(decimals, "`decimals`")
    return elementwise.apply(lambda x: current().frame.call(_round, x, digits), a)


@func
def logical_and(a: Scalar, b: Scalar) -> bool:
    return bool(a) & bool(b)


@func
def logical_or(a: Scalar, b: Scalar) -> bool:
    return bool(a) | bool(b)


@func
def logical_xor(a: Scalar, b: Scalar) -> bool:
    return bool(a) != bool(b)


@func
def logical_not(x: Scalar) -> bool:
    return not x


@func
def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    gap = choose(a == b, 0, -abs(a * 1.0 - b))  # two infinities have no difference
    return maximum(a, b) + ours.log1p(ours.exp(gap))  # type: ignore[no-any-return]


@func
def fmod(a: Scalar, b: Scalar) -> Scalar:
    if is_float(a) or is_float(b):
        return _remainders.fmod(a, b)
    rest = a % b
    return choose((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)  # type: ignore[no-any-return]


@func
def angle(z: Scalar) -> float:
    return ours.atan2(z.imag, z.real)


_WRITTEN: Functions = {
    **{f.__name__: f for f in (maximum, minimum, sign, square, reciprocal, floor, ceil, trunc)},
    **{f.__name__: f for f in (logical_and, logical_or, logical_xor, logical_not, logaddexp)},
    **{name: getattr(ours, name) for name in _IN_OUR_MATH.split()},
    "fmax": max,
    "fmin": min,
    "fabs": math.fabs,
    "fmod": fmod,
    "angle": angle,
    **dict.fromkeys(("conj", "conjugate"), _complex.conjugate),
    **dict.fromkeys(("deg2rad", "radians"), math.radians),
    **dict.fromkeys(("rad2deg", "degrees"), math.degrees),
}
FUNCTIONS: Functions = {
    **{name: _by_operator(name, op) for name, op in _OPERATORS.items()},
    **{name: _by_function(name, function) for name, function in _WRITTEN.items()},
    "where": where,
    "clip": clip,
    "round": round_,
    "around": round_,
}
