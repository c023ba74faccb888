"""`lw.ptx`: instructions that the language has no name for."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import current, func, intrinsic
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import describe, static_value
from lanewise._compiler.frontend.values import KernelValue
from lanewise._compiler.ir import Attributes, Value, ops
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType
from lanewise._language.ptx_text import template
from lanewise._language.toolkit import is_native, require


def _result_types(result: object) -> tuple[DType, ...]:
    listed = result if isinstance(result, tuple) and result else (result,)
    types = tuple(dtypes.require(dtype, CompileError) for dtype in listed)
    if any(dtype._is_complex for dtype in types):
        raise CompileError("no register holds a complex number", "give its two parts as results")
    return types


def _operand(x: KernelValue) -> Value:
    number = rules.require_number(x)
    require(
        isinstance(number, Value) or rules.is_bool(number),
        f"an argument of `lw.ptx` needs a fixed type, for its register, but one is {describe(x)}",
        "cast it, as in `lw.u32(x)` or `lw.f32(x)`",
    )
    return rules.concrete(number)


@intrinsic
def _instructions(text: Any, args: Any, result: object, version: Any) -> Any:
    """Check a call, on every target, and give its results where the target runs PTX."""
    text, version = static_value(text, "the PTX"), static_value(version, "`version`")
    require(isinstance(text, str), f"the PTX must be a string, not {describe(text)}", "pass one")
    require(
        version is None or bool(isinstance(version, str) and re.fullmatch(r"\d\d?\.\d", version)),
        f"{version!r} is not a version of PTX",
        'pass a string such as "8.1"',
    )
    operands, types = [*map(_operand, args)], _result_types(result)
    code = template(text, len(types), len(operands))
    if not is_native("ptx"):
        return None
    attrs: Attributes = {"text": code, "dtypes": types, "version": version or ""}
    results = current().builder.emit(ops.PTX, operands, attrs)
    return tuple(results) if isinstance(result, tuple) else results[0]


@intrinsic
def _converted(given: Any, result: object) -> Any:
    """What `otherwise` returned, in the types that the instructions would have given."""
    types = _result_types(result)
    if not isinstance(result, tuple):
        return rules.assign(given, types[0])
    require(
        isinstance(given, tuple) and len(given) == len(types),
        f"`result` names {len(types)} dtypes, but `otherwise` returns {describe(given)}",
        "return a tuple with one number for each",
    )
    return tuple(map(rules.assign, given, types))


@func
def ptx(
    text: str,
    *args: float,
    result: object,
    otherwise: Callable[..., object] | None = None,
    version: str | None = None,
) -> Any:
    """Run pure PTX instructions on CUDA, and `otherwise(*args)` elsewhere and in the checker.

    `result` is a dtype, or a tuple of them. In `text`, `%0` is the first result, and `args` follow
    the last. `version` is that of PTX which the instructions need, such as "8.1".
    """
    results = _instructions(text, args, result, version)
    if is_native("ptx"):
        return results
    require(
        otherwise is not None,
        "PTX runs only on CUDA, and not on other targets or in the checker",
        "pass `otherwise=`, a `@lw.func` that computes the same from the same arguments",
    )
    return _converted(otherwise(*args), result)  # type: ignore[misc]  # it is not None here
