"""What Python's operators, attributes and subscripts mean, on any value.

Numbers that the kernel computes go to `arithmetic`, and what is known goes to Python (`static`).
"""

from __future__ import annotations

import ast
import operator

from lanewise._compiler.frontend import arithmetic, arrays, host, literals, static
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import is_record
from lanewise._compiler.frontend.functions import Func
from lanewise._compiler.frontend.known import (
    describe,
    is_counted,
    is_static,
    static_value,
    to_python,
    without_counts,
)
from lanewise._compiler.frontend.values import (
    RUN_TIME,
    Composite,
    KernelValue,
    Loaded,
    Operator,
    is_number,
)
from lanewise._compiler.ir import FALSE, Array, Value, ops
from lanewise._core.errors import CompileError

_OPERATORS: dict[type[ast.AST], Operator] = {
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


def unary(op: ast.unaryop, x: KernelValue) -> KernelValue:
    """`-x`, `+x` or `~x`."""
    function = _OPERATORS[type(op)]
    if isinstance(x, Composite):
        return x.operate(function, x)
    return arithmetic.unary(function, x) if _runs_later(x) else static.evaluate(function, x)


def binary(
    op: ast.operator, a: KernelValue, b: KernelValue, library: arithmetic.Library
) -> KernelValue:
    """`a + b`, or another arithmetic or bitwise operator."""
    function = _OPERATORS[type(op)]
    if is_number(a) and is_number(b) and function is not operator.matmul:
        if _runs_later(a, b):
            return arithmetic.binary(function, a, b, library)
        return static.binary(function, a, b)
    for operand in (a, b):
        if isinstance(operand, Composite):
            return operand.operate(function, a, b)
    if function is operator.matmul:
        raise CompileError("`@` is not supported in a kernel", "write the loop")
    if type(a) is Loaded or type(b) is Loaded:
        raise CompileError(
            "the result of `lw.load` takes no arithmetic as a whole",
            "write `tuple(x + y for x, y in zip(a, b))` to add two, or `(*a, *b)` to join them",
        )
    if isinstance(a, tuple) or isinstance(b, tuple):  # joining or repeating only moves the items
        a, b = (x if isinstance(x, tuple) else static_value(x, "this operand") for x in (a, b))
    if not _runs_later(a, b):
        return static.binary(function, a, b)
    if is_static((a, b)):
        return static.binary(function, to_python(a), to_python(b))
    return arithmetic.binary(function, a, b, library)  # which says what is no number


def compare(op: ast.cmpop, a: KernelValue, b: KernelValue) -> KernelValue:
    """`a < b`, `a is b`, `a in b` or another comparison."""
    if isinstance(op, (ast.Is, ast.IsNot)):
        a, b = (to_python(x) if is_counted(x) else x for x in (a, b))
        if is_number(a) and is_number(b) and _runs_later(a, b):
            raise CompileError("`is` cannot compare run-time numbers", "write `==`")
        return static.identical(a, b) == isinstance(op, ast.Is)
    if isinstance(op, (ast.In, ast.NotIn)):
        found = _contains(b, a)
        return negation(found) if isinstance(op, ast.NotIn) else found
    function = _OPERATORS[type(op)]
    if is_number(a) and is_number(b) and _runs_later(a, b):
        return arithmetic.compare(function, a, b)
    if is_static(a) and is_static(b):
        return static.binary(function, to_python(a), to_python(b))
    for operand in (a, b):
        if isinstance(operand, Composite):
            return operand.operate(function, a, b)
    raise CompileError(
        f"{describe(a)} cannot be compared with {describe(b)}", "compare number by number"
    )


def _contains(container: KernelValue, item: KernelValue) -> KernelValue:
    if is_static(container) and is_static(item):
        known = static.evaluate(operator.contains, to_python(container), to_python(item))
        return literals.evaluated_from(item, known)
    found: Value = FALSE
    for member in static.unroll(container):
        equal = rules.truth(compare(ast.Eq(), item, member))
        found = current().builder.value(ops.OR, found, equal)
    return to_python(found)


def attribute(func: Func, owner: KernelValue, name: str) -> KernelValue:
    """`owner.name`, as `func` reads it."""
    if isinstance(owner, Array):
        return arrays.attribute(owner, name)
    if isinstance(owner, Composite):
        return owner.attribute(name)
    if name == "dtype" and is_number(owner):
        return rules.type_of(owner)
    if is_static(owner) or host.is_field(owner, name):
        return _host_attribute(func, owner, name)
    fix = "a run-time number has only `dtype`; cast with `lw.f32(x)` and the like"
    if is_record(owner):
        fix = "read a field; methods and properties need all of it at compile time"
    raise CompileError(f"{describe(owner)} has no attribute `{name}`", fix)


def _host_attribute(func: Func, owner: KernelValue, name: str) -> KernelValue:
    if not isinstance(owner, tuple):
        return host.read_attribute(func, to_python(owner), name)
    if host.is_field(owner, name):
        return host.read_attribute(func, owner, name)
    # A method or a property is the host's code, which must see plain numbers.
    return literals.evaluated_from(owner, host.read_attribute(func, without_counts(owner), name))


def subscript(container: KernelValue, index: KernelValue) -> KernelValue:
    """`container[index]`."""
    if isinstance(container, Array):
        return arrays.load(container, index)
    if isinstance(container, Composite):
        return container.load(index)
    item = static.subscript(container, to_python(index))
    is_part_of_load = type(container) is Loaded and isinstance(index, slice)
    return Loaded(static.unroll(item)) if is_part_of_load else item
