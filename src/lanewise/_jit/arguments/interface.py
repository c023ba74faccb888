"""What describes a kind of argument.

A kind has two halves, which must agree. At each launch, `read` turns a value into facts and slots.
When those facts are new, `bind` declares the same slots in the IR, in the same order:

    the argument    facts                   slots         the kernel sees
    48              small, multiple of 16   48            a Python int from 0 to 2**30
    f32[100, 64]    dtype, rank, aligned…   address,      an array whose last stride is 1
                                            100, 64, 64

Facts never include an exact size or value, except those of a `lw.Const`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, Protocol, TypeVar

from lanewise._compiler.frontend.annotations import Annotation
from lanewise._compiler.frontend.values import KernelValue
from lanewise._compiler.ir import Array, Param
from lanewise._core.tensor_maps import Regularity
from lanewise._dtypes import DType, f64
from lanewise._runtime.views import Extent, NumPyArray, Unsupported, View

Facts = TypeVar("Facts", bound=Hashable)
# Gives a key for a value. Values with equal keys have the same facts, size buckets and device.
Glance = Callable[[Any], Hashable]

# Sizes, offsets and integers below this leave room to add two of them in 32 bits.
SMALL = 1 << 30
DIVISOR = 16  # code is specialised on whether a size or an integer is a multiple of this


def is_multiple(number: int, power_of_two: int) -> bool:
    return number & (power_of_two - 1) == 0


class ArgumentKind(ABC, Generic[Facts]):
    """All that is known of one kind of argument. List an instance in `parameters.KINDS`."""

    @abstractmethod
    def takes(self, cls: type, annotation: Annotation) -> bool:
        """Whether values of this class, for a parameter with this annotation, are of this kind."""

    @abstractmethod
    def read(self, value: Any, name: str, annotation: Annotation, into: Reading) -> Facts:
        """Append the value's slots to `into.slots` and return its facts, or raise `Unsupported`.

        Values with equal facts run the same code, so the facts must decide all that `bind` does.
        """

    @abstractmethod
    def bind(self, facts: Facts, name: str, binder: Binder) -> KernelValue:
        """Declare each slot with `binder.slot`, and return what the parameter is in the kernel."""

    def without_multiples(self, facts: Facts) -> Hashable:
        """The facts, less those that `bind` uses only as a `multiple_of` or a regularity.

        Code that does not heed that slot's divisibility then serves all launches alike.
        """
        return facts

    def sizes(self, value: Any, facts: Facts) -> Iterable[int]:
        """The integers whose magnitudes may change the best configuration, for the tuner.

        The shapes of arrays need not be given, since the tuner takes those of every array.
        """
        return ()

    def glance_at(self, cls: type) -> Glance | None:
        """A quicker way than `read` for the tuner to recognise values of this class, if any."""
        return None


# What is known of one argument. The kind keeps apart the equal facts of two different kinds.
Known = tuple[ArgumentKind[Any], Hashable]


class OtherKind(Exception):
    """What `read` raises to hand on a value whose class did not tell its kind."""

    def __init__(self, kind: ArgumentKind[Any]) -> None:
        self.kind = kind


class Reading(Protocol):
    """Where a launch's arguments are collected as they are read."""

    slots: list[object]  # an int or a float for each, as `slot_code` says
    # For each array, in order:
    views: list[View]  # what the launch orders, copies and guards
    extents: list[Extent]  # its bytes, so that overlaps are noticed
    arrays: list[tuple[str, object]]  # its name, and the array as the caller gave it
    # By position in those lists:
    misaligned: dict[int, NumPyArray]  # the arrays that cannot be used until they are copied
    stand_ins: Mapping[int, View]  # the copies to pass instead of arrays

    def read(self, value: object, name: str, annotation: Annotation = None) -> Known:
        """Read a part of an argument, such as a field of a record, whatever its kind."""


class Binder:
    """Collects a kernel's parameters in the IR, as the kinds declare them."""

    def __init__(self) -> None:
        self.params: list[Param] = []
        # Only the passes learn these, so that the front end's IR is the same whatever they are.
        self.multiples: list[int] = []
        self.arrays: list[Array] = []  # in the order of `Reading.views`
        self.regularities: dict[Param, Regularity] = {}  # of those arrays, by their addresses

    def slot(
        self, name: str, dtype: DType, multiple_of: int = 1, bounds: tuple[int, int] | None = None
    ) -> Param:
        """The next slot, with what the facts promise of its value."""
        self.params.append(Param(name, dtype, bounds=bounds))
        self.multiples.append(multiple_of)
        return self.params[-1]

    def bind(self, known: Known, name: str) -> KernelValue:
        """What an argument, or a part of one, is in the kernel."""
        kind, facts = known
        return kind.bind(facts, name, self)


def without_multiples(arguments: Iterable[Known]) -> tuple[Known, ...]:
    return tuple((kind, kind.without_multiples(facts)) for kind, facts in arguments)


def bound(arguments: Iterable[Known]) -> Binder:
    binder = Binder()
    for known in arguments:
        binder.bind(known, "")
    return binder


def multiples_of(arguments: Iterable[Known]) -> list[int]:
    """What each slot is known to be a multiple of."""
    return bound(arguments).multiples


def slot_code(param: Param) -> str:
    """The `struct` code of a slot. Floats narrower than f64 are passed as their bits."""
    if param.dtype is f64:
        return "d"
    return "q" if param.dtype.kind == "signed" else "Q"


def of_no_kind(value: object) -> Unsupported:
    return Unsupported(
        f"is a {type(value).__name__}; pass an array, a number, or a tuple or record of those; or "
        "annotate the parameter `lw.Const` to make it a compile-time value"
    )
