"""What a call means, for each kind of callee."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from lanewise._compiler.frontend import (
    advice,
    arrays,
    elements,
    elementwise,
    host,
    layouts,
    literals,
    operators,
    records,
    static,
    syntax,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.annotations import Annotation, ArraySpec, ConstSpec
from lanewise._compiler.frontend.captures import reveal
from lanewise._compiler.frontend.cells import List
from lanewise._compiler.frontend.closures import Bound, Closure, is_open
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import Distributed
from lanewise._compiler.frontend.flattening import USUAL_LEAVES, copied, leaf_types, map_leaves
from lanewise._compiler.frontend.functions import Func, Inlined, Intrinsic, by_parameter
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.iteration import Lockstep
from lanewise._compiler.frontend.known import (
    all_to_python,
    describe,
    is_static,
    static_value,
    to_python,
)
from lanewise._compiler.frontend.structured import Structured
from lanewise._compiler.frontend.values import (
    Complex,
    KernelValue,
    Names,
    PythonNumber,
    Values,
    is_number,
)
from lanewise._compiler.ir import Const, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType, f32


class Inliner(Protocol):
    """The frame that makes a call."""

    func: Func

    def inline(self, func: Func, arguments: Names, closure: Closure | None = None) -> KernelValue:
        """Lower the body of `func`, or of a closure inside it, and give its result."""


# What stands in for these keeps track of a counter's bounds, which Python's own would lose.
_BOUNDED = (abs, divmod, float, int, pow, range, round)
_BY_OWN_FORMAT = (math.nextafter, math.ulp)

Ours = Intrinsic[..., Any] | Inlined[..., Any]


def call(callee: KernelValue, args: Values, kwargs: Names, frame: Inliner) -> KernelValue:
    """The value of `callee(*args, **kwargs)`."""
    if isinstance(callee, (Intrinsic, Inlined)):
        are_numbers = USUAL_LEAVES.issuperset(map(type, (*args, *kwargs.values())))
        if not are_numbers and (
            callee._is_elementwise or (callee._by_value and not current().in_library)
        ):
            return _call_on_arrays(callee, args, kwargs, frame)
        return _call_ours(callee, args, kwargs, frame)
    if isinstance(callee, DType):
        if len(args) != 1 or kwargs:
            raise CompileError("a cast takes one number", f"write `lw.{callee}(x)`")
        return elementwise.apply(partial(elements.cast, dtype=callee), args[0], dtype=callee)
    if isinstance(callee, Bound):
        return call(callee.function, (callee.owner, *args), kwargs, frame)
    if isinstance(callee, Closure):
        return _call_closure(callee, args, kwargs, frame)
    if isinstance(callee, type) and records.is_record_class(callee):
        return _record(callee, records.arguments(callee, args, kwargs))
    if callee is dataclasses.replace and len(args) == 1:
        return _replaced(args[0], kwargs, frame.func)
    if operators.is_operator(callee) and callable(callee) and not kwargs:
        return operators.operate(callee, *args)
    if not isinstance(callee, type) and (method := records.method(callee, "__call__")):
        return call(method, args, kwargs, frame)
    if not callable(callee):
        raise CompileError(f"{describe(callee)} cannot be called", "call a `@lw.func`")
    if callee is len and len(args) == 1 and isinstance(args[0], tuple) and not kwargs:
        return len(args[0])  # a literal, whatever the items are
    return _call_host_function(callee, args, kwargs, frame)


def _call_ours(callee: Ours, args: Values, kwargs: Names, frame: Inliner) -> KernelValue:
    if isinstance(callee, Intrinsic):
        callee._check_call(args, kwargs)
        result: KernelValue = callee.__wrapped__(*args, **kwargs)
        return result
    func = callee._func
    result = frame.inline(func, _arguments(func, callee._bind(args, kwargs)))
    return annotated("the result", result, func.annotations.get("return"))


def _call_on_arrays(callee: Ours, args: Values, kwargs: Names, frame: Inliner) -> KernelValue:
    """A call of a maths function or a collective, which takes the elements of any array."""
    if not callee._is_elementwise:
        taken = [name in callee._by_value for name in callee._positional[0]]
        args = tuple(
            elementwise.detached(x) if taken[k : k + 1] == [True] else x for k, x in enumerate(args)
        )
        kwargs = {
            name: elementwise.detached(x) if name in callee._by_value else x
            for name, x in kwargs.items()
        }
        return copied(_call_ours(callee, args, kwargs, frame))

    def on_numbers(*numbers: KernelValue) -> KernelValue:
        named = dict(zip(kwargs, numbers[len(args) :], strict=True))
        if any(isinstance(x, Complex) for x in numbers):
            function = current().substitute((complex, callee))
            return (
                call(function, numbers, {}, frame) if function else rules.require_number(numbers[0])
            )
        return _call_ours(callee, numbers[: len(args)], named, frame)

    operands = (*args, *kwargs.values())
    has_arrays = any(elementwise.is_array(x) or isinstance(x, Distributed) for x in operands)
    return elementwise.apply(on_numbers, *operands) if has_arrays else on_numbers(*operands)


def _call_closure(closure: Closure, args: Values, kwargs: Names, frame: Inliner) -> KernelValue:
    if is_open(closure):
        raise CompileError(
            f"{describe(closure)} is called by a function that it calls itself",
            "define one of the two as a `@lw.func`",
        )
    signature = syntax.signature_of(closure.definition)
    problem = f"{describe(closure)} cannot be called so"
    given = by_parameter(signature, args, kwargs, problem, "give it ")
    names = closure.variables() | dict.fromkeys(signature.parameters, ()) | closure.defaults
    for name, value in given.items():
        names[name] = annotated(name, _kept(value), closure.annotations.get(name))
    result = frame.inline(closure.outer, names, closure)
    return annotated("the result", result, closure.annotations.get("return"))


def _record(cls: type, fields: Names) -> KernelValue:
    annotations = records.fields_of(cls)
    return records.make(
        cls, tuple(annotated(name, _kept(x), annotations[name]) for name, x in fields.items())
    )


def _replaced(record: KernelValue, changes: Names, func: Func) -> KernelValue:
    """`dataclasses.replace`, which also serves for a NamedTuple's `_replace`."""
    cls = records.class_of(record)
    if cls is None or not records.is_record_class(cls):
        raise CompileError(f"{describe(record)} is no record", "pass a frozen dataclass")
    old = {name: operators.attribute(func, record, name) for name in records.fields_of(cls)}
    return _record(cls, records.arguments(cls, (), old | changes))


def _kept(x: KernelValue) -> KernelValue:
    return x.kept() if isinstance(x, Lockstep) else x


def _call_host_function(
    callee: Callable[..., object], args: Values, kwargs: Names, frame: Inliner
) -> KernelValue:
    """Python makes the call now if it can, and otherwise one of the library's stands in."""
    if args and isinstance(args[0], Distributed) and (own := args[0].in_place_of(reveal(callee))):
        return call(own, args, kwargs, frame)
    operands = (*args, *kwargs.values())
    is_known = is_static(operands) and static.is_pure(callee)
    if callee is abs and not all(map(is_number, operands)):  # an array or a record, perhaps
        return operators.operate(abs, *operands)
    types = leaf_types(operands) if is_known else set()
    has_counts, has_fixed_types = PythonNumber in types, any(issubclass(x, Const) for x in types)
    needs_bounds = has_counts and not kwargs and any(callee is f for f in _BOUNDED)
    prefers_python = is_known and not needs_bounds and not has_fixed_types
    substitute = None if prefers_python else current().substitute(reveal(callee))
    if substitute is not None:
        if getattr(callee, "__module__", None) == "math" and callee not in _BY_OWN_FORMAT:
            args = tuple(map_leaves(_at_least_single, elementwise.detached(x)) for x in args)
        return call(substitute, args, kwargs, frame)
    if static.is_layout(callee) and (has_counts or not is_known):
        return layouts.call(callee, args)
    if is_known:
        keywords = {key: to_python(value) for key, value in kwargs.items()}
        result = static.evaluate(callee, *all_to_python(args), **keywords)
        is_list = callee is sorted and isinstance(result, tuple)
        return (
            List.of(static.unroll(result)) if is_list else literals.evaluated_from(operands, result)
        )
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
            value = annotated(name, _kept(value), func.annotations.get(name))
        elif type(value) is Generated or type(value) is Lockstep:
            value = static.unroll(value)  # which the library may read more than once
        names[name] = value
    return names


def annotated(name: str, value: KernelValue, annotation: Annotation) -> KernelValue:
    """`value`, converted or checked as its annotation asks."""
    if annotation is None:
        return value
    if isinstance(annotation, DType):
        return elements.assign(value, annotation)
    if isinstance(annotation, ConstSpec):
        static_value(value, f"`{name}`")
    if isinstance(annotation, ArraySpec) and not isinstance(value, Structured):
        array = elementwise.as_shaped(
            value if elementwise.is_array(value) else arrays.require_array(value)
        )
        mismatch = annotation.mismatch(array.dtype, len(array.shape))
        if mismatch:
            raise CompileError(
                f"`{name}` {mismatch}", "pass such an array, or change the annotation"
            )
    return value
