"""What a call means, for each kind of callee."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise._compiler.frontend import advice, arrays, host, layouts, literals, static
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.annotations import Annotation, ArraySpec, ConstSpec
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import leaf_types, map_leaves
from lanewise._compiler.frontend.functions import Func, Inlined, Intrinsic
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.known import (
    all_to_python,
    describe,
    is_static,
    static_value,
    to_python,
)
from lanewise._compiler.frontend.values import KernelValue, Names, PythonNumber, Values
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32

# Lowers the body of a function, given a value for each parameter, and gives its result.
Inline = Callable[[Func, Names], KernelValue]

# What stands in for these keeps track of a counter's bounds, which Python's own would lose.
_BOUNDED = (abs, divmod, float, int, pow, range, round)
_BY_OWN_FORMAT = (math.nextafter, math.ulp)


def call(callee: KernelValue, args: Values, kwargs: Names, inline: Inline) -> KernelValue:
    """The value of `callee(*args, **kwargs)`."""
    if isinstance(callee, Intrinsic):
        callee._check_call(args, kwargs)
        result: KernelValue = callee.__wrapped__(*args, **kwargs)
        return result
    if isinstance(callee, Inlined):
        func = callee._func
        result = inline(func, _arguments(func, callee._bind(args, kwargs)))
        return _annotated("the result", result, func.annotations.get("return"))
    if isinstance(callee, DType):
        if len(args) != 1 or kwargs:
            raise CompileError("a cast takes one number", f"write `lw.{callee}(x)`")
        return rules.explicit_cast(args[0], callee)
    if not callable(callee):
        raise CompileError(f"{describe(callee)} cannot be called", "call a `@lw.func`")
    if callee is len and len(args) == 1 and isinstance(args[0], tuple) and not kwargs:
        return len(args[0])  # a literal, whatever the items are
    return _call_host_function(callee, args, kwargs, inline)


def _call_host_function(
    callee: Callable[..., object], args: Values, kwargs: Names, inline: Inline
) -> KernelValue:
    """Python makes the call now if it can, and otherwise one of the library's stands in."""
    operands = (*args, *kwargs.values())
    is_known = is_static(operands) and static.is_pure(callee)
    types = leaf_types(operands) if is_known else set()
    has_counts, has_fixed_types = PythonNumber in types, any(issubclass(x, Const) for x in types)
    needs_bounds = has_counts and not kwargs and any(callee is f for f in _BOUNDED)
    prefers_python = is_known and not needs_bounds and not has_fixed_types
    substitute = None if prefers_python else current().substitute(callee)
    if substitute is not None:
        if callee.__module__ == "math" and callee not in _BY_OWN_FORMAT:
            args = tuple(map_leaves(_at_least_single, x) for x in args)
        return call(substitute, args, kwargs, inline)
    if static.is_layout(callee) and (has_counts or not is_known):
        return layouts.call(callee, args)
    if is_known:
        keywords = {key: to_python(value) for key, value in kwargs.items()}
        result = static.evaluate(callee, *all_to_python(args), **keywords)
        return literals.evaluated_from(operands, result)
    if static.is_pure(callee):
        name = getattr(callee, "__name__", describe(callee))
        raise CompileError(
            f"`{name}` works only on compile-time values in a kernel",
            "pass constants, or write it as a `@lw.func`",
        )
    raise advice.foreign_function(callee)


def _at_least_single(x: KernelValue) -> KernelValue:
    """`x` as an argument of Python's `math`, which never rounds a result to a narrow float."""
    return rules.cast(x, f32) if isinstance(x, Value) and x.dtype._is_narrow_float else x


def _arguments(func: Func, given: Names) -> Names:
    """A value for each parameter of `func`, from those that a call has `given`."""
    names = {}
    for name, parameter in func.signature.parameters.items():
        if name in given:
            value = given[name]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            value = ()
        else:
            value = host.read_default(func, name)
        if not func.source.in_library:
            value = _annotated(name, value, func.annotations.get(name))
        elif type(value) is Generated:
            value = tuple(value)  # which the library may read more than once
        names[name] = value
    return names


def _annotated(name: str, value: KernelValue, annotation: Annotation) -> KernelValue:
    """`value`, converted or checked as its annotation asks."""
    if annotation is None:
        return value
    if isinstance(annotation, DType):
        return rules.assign(value, annotation)
    if isinstance(annotation, ConstSpec):
        static_value(value, f"`{name}`")
    if isinstance(annotation, ArraySpec):
        array = arrays.require_array(value)
        mismatch = annotation.mismatch(array.dtype, array.ndim)
        if mismatch:
            raise CompileError(
                f"`{name}` {mismatch}", "pass such an array, or change the annotation"
            )
    return value
