"""What is known of a value at compile time, as plain Python and in words."""

from __future__ import annotations

from lanewise._compiler.frontend.cells import List
from lanewise._compiler.frontend.fingerprints import ATOMS
from lanewise._compiler.frontend.flattening import leaf_types, leaves, map_leaves, rebuilt
from lanewise._compiler.frontend.values import (
    RUN_TIME,
    Composite,
    KernelValue,
    Number,
    PythonNumber,
    Range,
    Values,
)
from lanewise._compiler.ir import Array, Const, Value
from lanewise._core.errors import CompileError


def known_number(x: Number) -> int | float | None:
    """The value of a number, or None if only the running kernel knows it."""
    if isinstance(x, PythonNumber):
        if x.escape:
            return None
        x = x.exact
    if isinstance(x, Value):
        return x.number if isinstance(x, Const) else None
    return x


def is_static(x: object) -> bool:
    """Whether `x` is wholly known at compile time."""
    if not isinstance(x, RUN_TIME):
        return not isinstance(x, tuple) or ATOMS.issuperset(map(type, x)) or all(map(is_static, x))
    if type(x) is PythonNumber:
        return isinstance(x.exact, (int, Const)) and not x.escape
    if type(x) is Range:
        return is_static((x.start, x.stop, x.step))
    return isinstance(x, Const)


def is_counted(x: object) -> bool:
    """Whether `x` is a number that is known only because a loop is unrolled."""
    return type(x) is PythonNumber and isinstance(x.exact, (int, Const)) and not x.escape


def to_python(x: KernelValue) -> KernelValue:
    """`x`, with each number whose value is known turned into a literal."""
    if isinstance(x, (Value, PythonNumber)):
        number = known_number(x)
        return x if number is None else number
    if isinstance(x, tuple):
        return x if ATOMS.issuperset(map(type, x)) else rebuilt(x, map(to_python, x))
    if type(x) is Range and is_static(x):
        return static_range(x)
    return x


def all_to_python(values: Values) -> Values:
    return tuple(map(to_python, values))


def without_counts(x: KernelValue) -> KernelValue:
    """`x`, with each counted number turned into a literal. A constant keeps its fixed type."""
    if PythonNumber not in leaf_types(x):
        return x
    return map_leaves(lambda leaf: to_python(leaf) if is_counted(leaf) else leaf, x)


def describe(x: object) -> str:
    """`x` in words, for messages."""
    if isinstance(x, Const):
        return f"{x.dtype}({x.number})"
    if isinstance(x, Value):
        return f"a run-time {x.dtype}"
    if isinstance(x, PythonNumber | Range) and is_static(x):
        return describe(to_python(x))
    if isinstance(x, PythonNumber):
        return "a run-time float" if x.type.storage.is_float else "a run-time integer"
    if isinstance(x, Array):
        return f"the array `{x.name}`" if x.name else f"a {x.space} array"
    if isinstance(x, Range):
        return "a run-time range"
    if isinstance(x, Composite):
        return x.describe()
    if isinstance(x, tuple):
        return f"a {'list' if type(x) is List else 'tuple'} of {len(x)}"
    if isinstance(x, int) and x.bit_length() > 128:  # Python refuses to print a very long one
        return f"an integer of {x.bit_length()} bits"
    text = repr(x)
    return text if len(text) <= 60 else f"{text[:57]}..."


def static_value(x: KernelValue, what: str) -> KernelValue:
    """`x` as plain Python, for a use that needs it at compile time."""
    if not is_static(x):
        unknown = next((leaf for leaf in leaves(x) if not is_static(leaf)), x)
        raise CompileError(
            f"{what} must be known at compile time, but is {describe(unknown)}",
            "use a literal, a `lw.Const` parameter or the variable of a `lw.static` loop",
        )
    return to_python(x)


def static_values(values: Values, what: str) -> Values:
    return tuple(static_value(x, what) for x in values)


def static_int(x: KernelValue, what: str) -> int:
    """`x` as an `int`, for a use that needs one at compile time."""
    number = static_value(x, what)
    if not isinstance(number, int) or isinstance(number, bool):
        raise CompileError(f"{what} must be an integer, not {describe(x)}", "pass an integer")
    return number


def static_range(numbers: Range) -> range:
    """Python's own range, for a use that needs its bounds at compile time."""
    bounds = static_values((numbers.start, numbers.stop, numbers.step), "the bound of this range")
    start, stop, step = (bound for bound in bounds if isinstance(bound, int))
    return range(start, stop, step)
