"""What an expression can evaluate to during compilation. `KernelValue` is the union of it all.

| In the kernel | In the front end |
|---|---|
| A number of a fixed type, such as `a[i]` | An `ir.Value` |
| A literal, such as `2.5` | That `int` or `float` |
| Any other Python number, such as `i + 1` | A `PythonNumber` |
| An argument, or a shared or local array | An `ir.Array` |
| A view of one, or a small array | A `Shaped`, which is a `Composite` |
| A tuple, a NamedTuple or a list | A tuple of any of these. A list is a `cells.List` |
| Anything else that has parts, such as a closure or a complex number | A `Composite` |
| A global, a function or a dtype | A `HostValue`, as `captures.adopt` gives it |

`flattening` takes values apart and rebuilds them, and `known` reads what is known of them.
"""

from __future__ import annotations

import enum
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from lanewise._compiler.frontend.foreign import Foreign
from lanewise._compiler.ir import Array, Kind, Value
from lanewise._core.errors import CompileError, Span
from lanewise._dtypes import DType

if TYPE_CHECKING:
    from typing_extensions import TypeIs

# One of Python's operators, such as `operator.add` or `min`. Python's own stubs leave them untyped.
Operator: TypeAlias = Callable[..., Any]


class Open(enum.IntEnum):
    """Why a Python number made from literals may yet take a fixed type that it meets."""

    NO = 0
    UPDATE = 1  # one statement updates a variable that holds a literal, as `total += x` does
    TRIAL = 2  # a loop's body is being lowered, only to find the types of its variables


class PythonType(NamedTuple):
    """What is known of a Python number, apart from its value.

    It follows from how the number is made, and never from whether a loop is unrolled.
    """

    storage: DType  # what holds it exactly: i32, i64, u64 or f64
    reported: DType  # what `.dtype` and `bitcast` take it for
    low: float  # an integer's bounds are integers
    high: float
    smallest: float = 1  # the least magnitude that it can have, other than zero
    roundings: int = 0  # on the way to a float's `single`
    per_launch: bool = False  # it is made only of literals, arguments and shapes
    literals: tuple[int | float, ...] = ()  # if it is a choice among literals, their extremes
    open: Open = Open.NO
    escapes: bool = False  # it may have an `Escape`
    is_i64: bool = False  # NumPy would hold it as one, since it comes from an array with no dtype


class Escape(NamedTuple):
    """Where an integer's true value is no 64-bit integer, as with `2 ** -1` or `factorial(30)`."""

    happened: Value
    real: Value  # the true value there, as an f64
    reason: str = "an integer is a fraction, from a negative power, or exceeds 64 bits"


@dataclass(slots=True, unsafe_hash=True)
class PythonNumber:
    """An `int` or a `float` that Python would compute while the kernel runs.

    In an unrolled loop the compiler may know its value. Even then it is no literal: beside a fixed
    type it behaves as it would in the plain loop.
    """

    type: PythonType
    exact: Value | int
    single: Value | None = None  # a float, computed in f32 to within a few roundings
    escape: Escape | None = None


class Composite:
    """A kind of value that is made of other values, and is not a tuple.

    The abstract methods are all that branches, loops, calls, shuffles and collectives need. A
    subclass overrides the others to give its values attributes, subscripts and operators.
    """

    holds_indices = False  # a loop that assigns it may well leave some of its parts as they were

    @abstractmethod
    def parts(self) -> tuple[KernelValue, ...]:
        """The values that it is made of, in a fixed order."""

    @abstractmethod
    def rebuilt(self, parts: tuple[KernelValue, ...]) -> Self:
        """A value like this one with other parts, which may be stand-ins: do not examine them."""

    @abstractmethod
    def matches(self, other: Self) -> bool:
        """Whether the two agree in everything but their parts."""

    @abstractmethod
    def describe(self) -> str:
        """The value in words, for messages."""

    def attribute(self, name: str) -> KernelValue:
        """The value of `self.name`."""
        raise self._refusal(f"has no attribute `{name}`")

    def load(self, index: KernelValue) -> KernelValue:
        """The value of `self[index]`."""
        raise self._refusal("cannot be indexed")

    def store(self, index: KernelValue, value: KernelValue) -> None:
        """Emit `self[index] = value`."""
        raise self._refusal("cannot be assigned to")

    def operate(self, op: Operator, *operands: KernelValue) -> KernelValue:
        """The value of an operator, a comparison or `bool`, of whose `operands` this is one."""
        raise self._refusal("takes no operators")

    def items(self) -> tuple[KernelValue, ...]:
        """What iterating over it gives, all at once."""
        raise self._refusal("cannot be iterated over")

    def length(self) -> Number:
        """The value of `len(self)`."""
        return len(self.items())

    def is_sequence(self) -> bool:
        """Whether its parts are its items, so that it may meet a tuple."""
        return False

    def _refusal(self, problem: str) -> CompileError:
        return CompileError(f"{self.describe()} {problem}", "use the values that it is made of")


@dataclass(frozen=True, eq=False)
class FormattedText(Composite):
    """An f-string with run-time numbers in it, which only `print` accepts."""

    pieces: tuple[KernelValue, ...]

    def parts(self) -> tuple[KernelValue, ...]:
        return self.pieces

    def rebuilt(self, parts: tuple[KernelValue, ...]) -> Self:
        return type(self)(parts)

    def matches(self, other: Self) -> bool:
        return True

    def describe(self) -> str:
        return "an f-string of run-time values"


@dataclass(frozen=True, eq=False)
class Complex(Composite):
    """A complex number. It has a fixed type if both its parts do."""

    real: KernelValue
    imag: KernelValue

    def parts(self) -> tuple[KernelValue, KernelValue]:
        return self.real, self.imag

    def rebuilt(self, parts: tuple[KernelValue, ...]) -> Self:
        return type(self)(*parts)

    def matches(self, other: Self) -> bool:
        return True

    def describe(self) -> str:
        return "a complex number"


@dataclass(frozen=True, eq=False)
class Range:
    """A `range` with a bound that is no literal."""

    start: Number
    stop: Number
    step: Number


class Table(dict[object, "KernelValue"]):
    """A dict of the library's own. It never changes, so intrinsics may read it directly."""


@dataclass(frozen=True, eq=False)
class Unusable:
    """A variable with no single meaning here. That is an error only if something reads it."""

    problem: str
    fix: str
    origin: Span | None
    note: str = "The paths part here:"

    def error(self, subject: str) -> CompileError:
        notes = [(self.note, self.origin)] if self.origin else []
        return CompileError(f"{subject} {self.problem}", self.fix, notes=notes)


@dataclass(frozen=True, eq=False)
class Planned:
    """Stands for a number in a loop's plan. No expression evaluates to one: see `plans`."""

    type: NumberType  # as an iteration begins


NumberType: TypeAlias = DType | PythonType
Number: TypeAlias = Value | PythonNumber | int | float
HostValue: TypeAlias = (
    str
    | bytes
    | range
    | slice
    | EllipsisType
    | enum.Enum
    | DType
    | Kind
    | Table
    | ModuleType
    | Callable[..., object]  # a function, a class, a layout or a swizzle
    | Foreign
    | None
)
KernelValue: TypeAlias = (
    Number | Array | Range | tuple["KernelValue", ...] | Composite | HostValue | Unusable | Planned
)
Values: TypeAlias = tuple[KernelValue, ...]
Names: TypeAlias = dict[str, KernelValue]  # the variables at one point of a function

# These are tuples, since `isinstance` is slower with a union.
RUN_TIME = (Value, PythonNumber, Range, Array, Composite)
_NUMBERS = (Value, PythonNumber, int, float)


def is_literal(x: object) -> TypeIs[int | float]:
    return isinstance(x, (int, float))


def is_number(x: object) -> TypeIs[Number]:
    return isinstance(x, _NUMBERS)
