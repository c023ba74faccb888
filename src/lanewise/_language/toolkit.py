"""Private intrinsics for writing the library in the kernel language."""

from __future__ import annotations

from typing import Any

from lanewise._errors import CompileError
from lanewise._frontend import current, intrinsic
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.values import map_leaves, static_int
from lanewise._ir import Kind, Level, ops

# A number in a kernel, or where the function says so a tuple of them.
Scalar = Any


@intrinsic
def primitive(kind: Kind, /, *operands: Scalar, **attrs: Any) -> Scalar:
    """One IR operation. Literal operands take their own type, so cast them first."""
    results = current().builder.emit(kind, [*map(rules.concrete, operands)], attrs)
    return results[0] if results else None


@intrinsic
def is_native(name: str) -> bool:
    """Whether the target has this optional operation."""
    return name in current().target.native


@intrinsic
def require(holds: bool, cause: str, fix: str) -> None:
    """Raise a compile error at the user's line unless `holds`."""
    if not holds:
        raise CompileError(cause, fix)


@intrinsic
def typed(x: Scalar) -> Scalar:
    """`x`, with each literal in it given its own type."""
    return map_leaves(rules.concrete, x)


@intrinsic
def select(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """`a if condition else b`, without a branch, for values or tuples of the same types."""
    if isinstance(a, tuple):
        return tuple(select(condition, x, y) for x, y in zip(a, b, strict=True))
    return primitive(ops.SELECT, rules.truth(condition), a, b)


@intrinsic
def known_uniform(x: Scalar, level: Level) -> Scalar:
    """`x`, which the algorithm that computed it makes uniform at `level`."""
    return map_leaves(lambda v: primitive(ops.ASSUME_UNIFORM, v, level=level, trusted=True), x)


@intrinsic
def checked_axis(axis: int) -> int:
    number = static_int(axis, "`axis`")
    require(0 <= number < 3, f"there is no axis {number}", "use 0, 1 or 2")
    return number
