"""Private tools for writing the library.

The intrinsics are for its `@func`s, in the kernel language. The plain functions are for its other
intrinsics, which work on the front end's values.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar, Unpack, cast

from lanewise._compiler.frontend import (
    arithmetic,
    counters,
    current,
    escapes,
    intrinsic,
    intrinsic_giving,
    ir_values,
    literals,
    python_integers,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.flattening import leaves, map_leaves, zip_leaves
from lanewise._compiler.frontend.known import static_int
from lanewise._compiler.frontend.values import KernelValue, Operator, PythonNumber, is_number
from lanewise._compiler.ir import Attributes, Kind, Level, Value, ops
from lanewise._core.errors import CompileError
from lanewise._language.hints import Scalar, Scalars

V = TypeVar("V", bound=KernelValue)


def in_form_of(like: V, result: KernelValue) -> V:
    """`result`, which has the form of `like`. mypy cannot follow a value through its leaves."""
    return cast(V, result)


def emit(kind: Kind, /, *operands: KernelValue, **attrs: Unpack[Attributes]) -> Value:
    """The result of one IR operation. Literal operands take their own type, so cast them first."""
    return current().builder.emit(kind, [*map(rules.concrete, operands)], attrs)[0]


@intrinsic_giving(Scalar)
def primitive(kind: Kind, /, *operands: KernelValue, **attrs: Unpack[Attributes]) -> Value | None:
    """One IR operation, and its result if it has one. Its operands are as for `emit`."""
    results = current().builder.emit(kind, [*map(rules.concrete, operands)], attrs)
    return results[0] if results else None


@intrinsic
def is_native(name: str) -> bool:
    """Whether the target has this optional operation."""
    return name in current().target.operations


@intrinsic
def require(holds: bool, cause: str, fix: str) -> None:
    """Raise a compile error at the user's line unless `holds`."""
    if not holds:
        raise CompileError(cause, fix)


def held(number: KernelValue) -> Value:
    """The IR value that holds a number exactly, even if it is a float literal."""
    return python.stored(python.of(number)) if isinstance(number, float) else rules.concrete(number)


@intrinsic
def typed(x: V) -> V:
    """`x`, with each Python number in it as the value that holds it exactly."""
    return in_form_of(x, map_leaves(held, x))


@intrinsic_giving(Scalars)
def flatten(x: KernelValue) -> tuple[KernelValue, ...]:
    """The numbers in `x`, in order."""
    return tuple(leaves(x))


def like_number(original: KernelValue, computed: KernelValue) -> KernelValue:
    """A number that was computed from `held(original)`, as a Python number if `original` is one."""
    if isinstance(original, Value) or rules.is_bool(original):
        return computed
    value = rules.concrete(computed)
    if value.dtype.is_float:
        return python.of(value)
    reported = python.type_of(rules.require_number(original)).reported
    return python.make(python.any_integer(value.dtype, reported), value)


@intrinsic
def untyped(result: KernelValue, like: V) -> V:
    """What was computed from `typed(like)`, as a Python number wherever `like` has one."""
    return in_form_of(like, zip_leaves(like_number, like, result))


def moved(move: ir_values.Change, x: V) -> V:
    """`x`, with `move` applied to the IR values that hold it. Each number keeps its type."""
    return in_form_of(x, ir_values.moved(move, x))


@intrinsic_giving(int)
def rounded(rounding: Kind, x: KernelValue) -> PythonNumber:
    """`x` as a Python integer, by one of the IR's roundings."""
    number = python.of(rules.require_number(x))
    if rules.is_float(x):
        exact = python.without_single(number).single or python.stored(number)
        whole = python.of(emit(rounding, exact))
        kind = whole.type._replace(per_launch=number.type.per_launch)
        number = PythonNumber(kind, whole.exact, whole.single)
    if number.escape:
        return escapes.rounded(number, rounding)
    return python_integers.as_integer(number)


def accumulate(op: Operator, iterable: KernelValue, start: KernelValue) -> KernelValue:
    """`sum` or `math.prod`, whose total is a variable that starts as `start`."""
    total = literals.starting(start) if is_number(start) else start
    for item in counters.unroll(iterable):
        if is_number(total) and is_number(item):
            total = arithmetic.binary(op, total, item)
        else:
            total = current().frame.operate(op, total, item)
    return literals.settled(total)


@intrinsic
def select(condition: KernelValue, a: V, b: V) -> V:
    """`a if condition else b`, without a branch, for two values of the same form and types."""
    truth = rules.truth(condition)
    return in_form_of(a, zip_leaves(lambda x, y: emit(ops.SELECT, truth, x, y), a, b))


@intrinsic
def known_uniform(x: V, level: Level) -> V:
    """`x`, which the algorithm that computed it makes uniform at `level`."""
    return moved(lambda value: emit(ops.ASSUME_UNIFORM, value, level=level, trusted=True), x)


@intrinsic
def private_sync() -> None:
    """A block's barrier for the library's own arrays. The user's accesses may not rely on it."""
    primitive(ops.BLOCK_SYNC, private=True)


@intrinsic
def together(*uniform: KernelValue, what: str = "", level: Level = Level.BLOCK) -> None:
    """Refuse a kernel whose threads may not all get here, with the same `uniform` values.

    Those may have any form, and may be views. `what` names them in the error: "the corner".
    """
    numbers = (leaf for x in uniform for leaf in leaves(x))
    values = [held(x) for x in numbers if isinstance(x, Value | PythonNumber)]
    primitive(ops.TOGETHER, *values, message=what, level=Level(level))


@intrinsic
def note_choice(kind: str, instruction: str, reasons: Iterable[str] = ()) -> None:
    """Record what carries out this line's "product" or "copy", and why nothing faster does."""
    primitive(ops.CHOICE, name=kind, text=instruction, pieces=tuple(reasons))


def checked_axis(axis: KernelValue) -> int:
    """An axis of a block or a grid, which must be known at compile time."""
    number = static_int(axis, "`axis`")
    require(0 <= number < 3, f"there is no axis {number}", "use 0, 1 or 2")
    return number
