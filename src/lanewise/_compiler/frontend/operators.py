"""What Python's operators, attributes and subscripts mean, on any value.

Numbers that the kernel computes go to `arithmetic`, and what is known goes to Python (`static`).
"""

from __future__ import annotations

import ast
import dataclasses
import operator
from functools import cache

import numpy as np

from lanewise._compiler.frontend import (
    arithmetic,
    arrays,
    choices,
    elements,
    elementwise,
    host,
    indexing,
    literals,
    records,
    static,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import ArrayOrTuple, List, ListOrTuple, Meeting
from lanewise._compiler.frontend.closures import Bound
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import Distributed
from lanewise._compiler.frontend.flattening import is_record
from lanewise._compiler.frontend.functions import Func, intrinsic
from lanewise._compiler.frontend.known import (
    describe,
    is_counted,
    is_static,
    static_value,
    to_python,
    without_counts,
)
from lanewise._compiler.frontend.records import Member, Record
from lanewise._compiler.frontend.shaped import numpy_attribute
from lanewise._compiler.frontend.values import (
    RUN_TIME,
    Complex,
    Composite,
    KernelValue,
    Operator,
    Values,
    is_number,
)
from lanewise._compiler.ir import FALSE, TRUE, Array, Value, ops
from lanewise._core.errors import CompileError

OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_UNARY = (operator.neg, operator.pos, operator.invert)
_BY_ID = {id(op): op for op in OPERATORS.values()}  # what a kernel calls need not be hashable
_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# NumPy's scalars have these too.
_OF_NUMBERS = frozenset(
    {"astype", "clip", "conj", "conjugate", "copy", "imag", "item", "real", "round", "view"}
    | {"all", "any", "max", "mean", "min", "prod", "sum"}
)
_CHANGING_LISTS = ("append", "clear", "extend", "insert", "pop", "reverse")


def is_operator(function: object) -> bool:
    """Whether `function` is one such as `operator.add`."""
    return id(function) in _BY_ID


def operate(op: Operator, *operands: KernelValue) -> KernelValue:
    """Any of Python's operators, or `abs`, on any values."""
    if op is operator.getitem:
        return subscript(*operands)
    if len(operands) != (1 if op is abs or op in _UNARY else 2):
        raise CompileError(f"`{op.__name__}` is given {len(operands)} operands", "check the call")
    if len(operands) == 1:
        return unary(op, *operands)
    return compare(op, *operands) if op in COMPARISONS else binary(op, *operands)


def _runs_later(a: KernelValue, b: KernelValue = None) -> bool:
    """Whether an operand is the kernel's own, so that Python cannot compute with it as it is."""
    return isinstance(a, RUN_TIME) or isinstance(b, RUN_TIME)


def truth(x: KernelValue) -> KernelValue:
    """`bool(x)`: a bool of the IR, unless an unrolled loop's counter decides it."""
    return literals.evaluated_from(x, bool(to_python(x))) if is_counted(x) else rules.truth(x)


def negation(condition: KernelValue) -> KernelValue:
    """`not condition`, for a value that is a bool already."""
    if isinstance(condition, Value):
        return to_python(current().builder.value(ops.NOT, condition))
    return literals.evaluated_from(condition, not to_python(condition))


def _from_library(key: object, *operands: KernelValue) -> KernelValue:
    """Apply what the library has for an operator."""
    context = current()
    return context.frame.call(context.substitute(key), *operands)


def _on_fixed_types(op: Operator, a: Value, b: Value) -> Value:
    return rules.concrete(_from_library(op, a, b))


def _on_objects(op: Operator, *operands: KernelValue) -> KernelValue:
    """An operator on a record that defines it, an array or another composite. Otherwise None."""
    name = op.__name__.rstrip("_")
    special = (f"__{name}__", f"__{_REFLECTED.get(name, f'r{name}')}__")
    for ordered, method in zip((operands, operands[::-1]), special[: len(operands)], strict=False):
        if (found := records.method(ordered[0], method)) is not None:
            return current().frame.call(found, *ordered[1:])
    for x in operands:
        if isinstance(x, Distributed):
            return x.operate(op, *operands)
    if any(map(elementwise.is_array, operands)):
        if op is operator.matmul:
            return _from_library(np.matmul, *operands)
        return elementwise.operate(op, *operands)
    if any(isinstance(x, Complex) for x in operands):
        if current().substitute((complex, op)) is None or not all(
            map(elementwise.is_scalar, operands)
        ):
            raise CompileError(
                f"`{name}` does not apply to {' and '.join(map(describe, operands))}",
                "use its `.real`, `.imag` or `abs()`",
            )
        return _from_library((complex, op), *operands)
    composite = next((x for x in operands if isinstance(x, Composite)), None)
    return None if composite is None else composite.operate(op, *operands)


def unary(op: Operator, x: KernelValue) -> KernelValue:
    """`-x`, `+x`, `~x` or `abs(x)`."""
    if not is_number(x) and (result := _on_objects(op, x)) is not None:
        return result
    return arithmetic.unary(op, x) if _runs_later(x) else static.evaluate(op, x)


def binary(op: Operator, a: KernelValue, b: KernelValue) -> KernelValue:
    """`a + b`, or another arithmetic or bitwise operator."""
    if is_number(a) and is_number(b) and op is not operator.matmul:
        if _runs_later(a, b):
            return arithmetic.binary(op, a, b, _on_fixed_types)
        return static.binary(op, a, b)
    if (result := _on_objects(op, a, b)) is not None:
        return result
    if op is operator.matmul:
        raise CompileError(
            f"`@` multiplies arrays, not {describe(a)} and {describe(b)}",
            "use `*` for numbers, and `np.array(...)` to make an array of a tuple",
        )
    if isinstance(a, ArrayOrTuple) or isinstance(b, ArrayOrTuple):
        raise CompileError(
            "this operand is an array on one path and a tuple or a list on another",
            "write `np.array(...)` or `tuple(...)` around it",
        )
    if isinstance(a, tuple) or isinstance(b, tuple):  # joining or repeating only moves the items
        a, b = (x if isinstance(x, tuple) else static_value(x, "this operand") for x in (a, b))
        joined, first = static.binary(op, a, b), a if isinstance(a, tuple) else b
        is_list = isinstance(first, List) and isinstance(joined, tuple)
        return type(first).of(static.unroll(joined)) if is_list else joined  # type: ignore[union-attr]
    if not _runs_later(a, b):
        return static.binary(op, a, b)
    if is_static((a, b)):
        return static.binary(op, to_python(a), to_python(b))
    return arithmetic.binary(op, a, b, _on_fixed_types)  # which says what is no number


def comparison(op: ast.cmpop, a: KernelValue, b: KernelValue) -> KernelValue:
    """`a < b`, `a is b`, `a in b` or another comparison."""
    if isinstance(op, (ast.Is, ast.IsNot)):
        if isinstance(a, Member) or isinstance(b, Member):
            return compare(operator.eq if isinstance(op, ast.Is) else operator.ne, a, b)
        a, b = (to_python(x) if is_counted(x) else x for x in (a, b))
        if is_number(a) and is_number(b) and _runs_later(a, b):
            raise CompileError("`is` cannot compare run-time numbers", "write `==`")
        return static.identical(a, b) == isinstance(op, ast.Is)
    if isinstance(op, (ast.In, ast.NotIn)):
        found = _contains(b, a)
        return negation(found) if isinstance(op, ast.NotIn) else found
    return compare(OPERATORS[type(op)], a, b)


def compare(op: Operator, a: KernelValue, b: KernelValue) -> KernelValue:
    """One of the `COMPARISONS`."""
    if is_number(a) and is_number(b):
        return arithmetic.compare(op, a, b) if _runs_later(a, b) else static.binary(op, a, b)
    if (isinstance(a, Member) or isinstance(b, Member)) and op in (operator.eq, operator.ne):
        first, second = Member.of(a), Member.of(b)
        if first and second and first.matches(second):
            return compare(op, first.number, second.number)
        if not isinstance(a, str) and not isinstance(b, str):  # a `StrEnum` equals its text
            return op is operator.ne
    is_equality = op in (operator.eq, operator.ne)
    if is_equality and not is_static((a, b)) and (pairs := _compared_parts(a, b)) is not None:
        equal: Value = TRUE
        for pair in pairs:
            equal = current().builder.value(
                ops.AND, equal, rules.truth(compare(operator.eq, *pair))
            )
        return to_python(equal) if op is operator.eq else negation(equal)
    if (result := _on_objects(op, a, b)) is not None:
        return result
    if is_static(a) and is_static(b):
        return static.binary(op, to_python(a), to_python(b))
    raise CompileError(
        f"{describe(a)} cannot be compared with {describe(b)}",
        "compare number by number; `==` also takes two lists or two tuples, or like records",
    )


def _compared_parts(a: KernelValue, b: KernelValue) -> list[Values] | None:
    """What must all be equal for two lists, tuples or dataclasses to be. Otherwise None."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        is_plain = all(
            type(x).__eq__ is tuple.__eq__ and not isinstance(x, ListOrTuple) for x in (a, b)
        )
        if is_plain and isinstance(a, List) == isinstance(b, List):
            return [*zip(a, b, strict=True)] if len(a) == len(b) else [(len(a), len(b))]
    elif (first := Record.of(a)) and (second := Record.of(b)) and first.matches(second):
        names = records.compared_fields(first.cls)
        return None if names is None else [(first.attribute(x), second.attribute(x)) for x in names]
    return None


def _contains(container: KernelValue, item: KernelValue) -> KernelValue:
    if is_static(container) and is_static(item):
        known = static.evaluate(operator.contains, to_python(container), to_python(item))
        return literals.evaluated_from(item, known)
    if elementwise.is_array(container):
        members = elementwise.read(compare(operator.eq, container, item)).values
    else:
        members = tuple(compare(operator.eq, item, x) for x in static.unroll(container))
    found: Value = FALSE
    for equal in members:
        found = current().builder.value(ops.OR, found, rules.truth(equal))
    return to_python(found)


def subscript(container: KernelValue, index: KernelValue) -> KernelValue:
    """`container[index]`."""
    if type(container) is not Array and (found := records.method(container, "__getitem__")):
        return current().frame.call(found, index)
    return indexing.load(container, index)


def attribute(func: Func, owner: KernelValue, name: str) -> KernelValue:
    """`owner.name`, as `func` reads it."""
    if isinstance(owner, Array) and name in arrays.ATTRIBUTES:
        return arrays.attribute(owner, name)
    if isinstance(owner, Array) or (static.is_host_array(owner) and name not in arrays.ATTRIBUTES):
        owner = elementwise.as_shaped(owner)
    if elementwise.is_scalar(owner):
        if name == "dtype":
            return elements.dtype_of(owner)
        if name in _OF_NUMBERS and _runs_later(owner):
            return numpy_attribute(owner, name)
    if name == "_replace" and is_record(owner):
        return Bound(dataclasses.replace, owner)
    if isinstance(owner, Composite):
        return owner.attribute(name)
    if isinstance(owner, List) and name in (*_CHANGING_LISTS, "copy"):
        return Bound(_list_method(name), owner)
    if host.is_field(owner, name):
        return host.read_attribute(func, owner, name)
    if (found := records.method(owner, name)) is not None:
        return found
    if is_static(owner):
        return _host_attribute(func, owner, name)
    if is_record(owner):
        return records.class_attribute(owner, name)
    fix = "a run-time number has `dtype`, `astype`, `real` and `imag`"
    raise CompileError(
        f"{describe(owner)} has no attribute `{name}`",
        fix if is_number(owner) else "check the spelling",
    )


@cache
def _list_method(name: str) -> KernelValue:
    def method(target: List, *args: KernelValue) -> KernelValue:
        return List.of(target) if name == "copy" else indexing.change_list(target, name, *args)

    method.__name__ = name
    return intrinsic(method)


def _host_attribute(func: Func, owner: KernelValue, name: str) -> KernelValue:
    if not isinstance(owner, tuple):
        return host.read_attribute(func, to_python(owner), name)
    # A method or a property is the host's code, which must see plain numbers.
    return literals.evaluated_from(owner, host.read_attribute(func, without_counts(owner), name))


def unified(a: KernelValue, b: KernelValue, meeting: Meeting) -> tuple[KernelValue, KernelValue]:
    """Two values from different paths in one form, or else as they are. See `Frame.unified`."""
    if elementwise.is_array(a) and elementwise.is_array(b):
        return choices.unified(elementwise.as_shaped(a), elementwise.as_shaped(b), meeting) or (
            a,
            b,
        )
    if isinstance(a, Complex) != isinstance(b, Complex):
        are_numbers = elementwise.is_scalar(a) and elementwise.is_scalar(b)
        first, second = (x if isinstance(x, Complex) else Complex(x, 0.0) for x in (a, b))
        return (first, second) if are_numbers else (a, b)
    for form in (Member, Record):
        if (one := form.of(a)) and (other := form.of(b)):
            return one, other
    return a, b
