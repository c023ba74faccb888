"""The types of what an array may hold: a real number, or a complex one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise._compiler.frontend import literals, python_integers
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.values import (
    Complex,
    KernelValue,
    Number,
    PythonNumber,
    Values,
    is_literal,
)
from lanewise._compiler.ir import Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, c64, c128, f32, f64


def fixed_type(x: KernelValue) -> DType | None:
    """The type of `x`, or None if it is a Python number."""
    if isinstance(x, Value):
        return x.dtype
    if isinstance(x, Complex) and isinstance(x.real, Value) and isinstance(x.imag, Value):
        return dtype_of(x)
    return None


def dtype_of(x: KernelValue) -> DType:
    """`x.dtype`."""
    if isinstance(x, Complex):
        return c128 if f64 in map(fixed_type, x.parts()) else c64
    return rules.type_of(x)


def _in_parts(x: KernelValue, dtype: DType) -> Complex:
    real, imag = x.parts() if isinstance(x, Complex) else (x, 0.0)
    return Complex(rules.cast(real, dtype._part), rules.cast(imag, dtype._part))


def _require_real(x: KernelValue, dtype: DType) -> None:
    if isinstance(x, Complex):
        raise CompileError(
            f"{describe(x)} does not convert to {dtype}", "take its `.real`, `.imag` or `abs()`"
        )


def assign(x: KernelValue, dtype: DType) -> KernelValue:
    """`x` converted as a store converts it."""
    if dtype._is_complex:
        return _in_parts(x, dtype)
    _require_real(x, dtype)
    return rules.assign(x, dtype)


def cast(x: KernelValue, dtype: DType) -> KernelValue:
    """`dtype(x)`."""
    if dtype._is_complex:
        return _in_parts(x, dtype)
    _require_real(x, dtype)
    return rules.explicit_cast(x, dtype)


def as_float(x: KernelValue) -> Number:
    """`x` where NumPy would hold an f64. A fixed float stays one, of at least 32 bits."""
    number = rules.require_number(x)
    if isinstance(number, Value) and number.dtype.is_float:
        return rules.cast(number, f32) if number.dtype._is_narrow_float else number
    return float(number) if is_literal(number) else python.as_float(python.of(number))


def as_integer(x: KernelValue) -> PythonNumber:
    """`x` where NumPy would hold an i64. It is never a literal, so it widens a narrow integer."""
    number = python.of(rules.require_number(literals.counted(int(x)) if isinstance(x, int) else x))
    if rules.is_bool(number):
        number = python_integers.as_integer(number)
    return replace(number, type=number.type._replace(is_i64=True))


def as_complex(x: KernelValue) -> Complex:
    real, imag = x.parts() if isinstance(x, Complex) else (x, 0.0)
    return Complex(as_float(real), as_float(imag))


def alike(items: Sequence[KernelValue]) -> Values:
    """Numbers that are to make one array, in the type that they have in common."""
    if any(isinstance(x, Complex) for x in items):
        flat = alike([part for x in items for part in as_complex(x).parts()])
        return tuple(map(Complex, flat[::2], flat[1::2]))
    numbers = [*map(rules.require_number, items)]
    if all(map(rules.is_bool, numbers)):
        return tuple(map(rules.truth, numbers))
    fixed = [x for x in numbers if rules.is_fixed(x)]
    has_python = any(not isinstance(x, Value) and not rules.is_bool(x) for x in numbers)
    if fixed and not has_python:
        is_uniform = len({x.dtype for x in fixed}) == 1
        dtype = fixed[0].dtype if is_uniform else rules.joint_type(*fixed)
    elif any(x.dtype.is_float for x in fixed):
        dtype = rules.at_least_32_bits(rules.joint_type(*fixed))
    else:
        return tuple(map(as_float if any(map(rules.is_float, numbers)) else as_integer, numbers))
    return tuple(rules.as_type(x, dtype) for x in numbers)
