"""Taking any value apart into its leaves, and rebuilding it from others.

    value      Ray(origin=(x, y), hits=a)
    parts      (x, y), a
    leaves     x, y, a

A value's *form* is what remains without its leaves: here a `Ray` that holds a pair and one more.
Branches, loops, shuffles, selects and collectives work leaf by leaf through these functions, so
they need not know what has parts. `ir_values` does the last step, from a number to the IR's values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import TypeVar

from lanewise._compiler.frontend.cells import (
    ArrayOrTuple,
    Cell,
    List,
    ListOrTuple,
    Meeting,
    Mutable,
)
from lanewise._compiler.frontend.fingerprints import ATOMS, fingerprint
from lanewise._compiler.frontend.values import (
    Composite,
    KernelValue,
    Planned,
    PythonNumber,
    Values,
)
from lanewise._compiler.ir import Const, Value

T = TypeVar("T")

_HAVE_PARTS = (tuple, Composite)
# A tuple that holds only these is flat, which Python finds out with no loop of ours.
USUAL_LEAVES = ATOMS | {Value, Const, PythonNumber}


def parts(x: KernelValue) -> Values | None:
    """The values that `x` is made of, or None if it is a leaf."""
    if isinstance(x, tuple):
        return x
    return x.parts() if isinstance(x, Composite) else None


def is_record(x: object) -> bool:
    """Whether `x` is a NamedTuple."""
    return isinstance(x, tuple) and hasattr(x, "_fields")


def refilled(like: object, items: Iterable[T]) -> tuple[T, ...]:
    """A tuple of `items`, which keeps the fields, methods and attributes of a NamedTuple `like`."""
    if not (isinstance(like, tuple) and is_record(like)):
        return tuple(items)
    record = tuple.__new__(type(like), items)
    if hasattr(like, "__dict__"):
        record.__dict__ = like.__dict__
    return record


def rebuilt(like: KernelValue, new_parts: Iterable[KernelValue]) -> KernelValue:
    """A value that differs from `like` only in its parts. If they are the same, it is `like`."""
    items, old = tuple(new_parts), parts(like)
    assert old is not None
    if all(map(operator.is_, items, old)):
        return like
    if isinstance(like, Composite):
        return like.rebuilt(items)
    return like.changed(items) if isinstance(like, List) else refilled(old, items)


def zip_parts(a: KernelValue, b: KernelValue) -> Iterator[tuple[KernelValue, KernelValue]] | None:
    """The parts of two values in pairs, or None unless both have parts that correspond."""
    if isinstance(a, tuple):
        if isinstance(b, Composite) and b.is_sequence():
            b = b.parts()
        return zip(a, b, strict=True) if isinstance(b, tuple) and len(a) == len(b) else None
    if not isinstance(a, Composite):
        return None
    if type(b) is type(a) and a.matches(b):
        return zip_parts(a.parts(), b.parts())
    return zip_parts(a.parts(), b) if isinstance(b, tuple) and a.is_sequence() else None


def same_class(a: KernelValue, b: KernelValue) -> bool:
    """Whether two values whose parts correspond also have the same fields and attributes."""
    if type(a) is not type(b):
        return False
    if not isinstance(a, tuple) or not hasattr(a, "__dict__") or isinstance(a, List):
        return True
    return vars(a) is vars(b) or fingerprint(vars(a)) == fingerprint(vars(b))


def common_form(a: KernelValue, b: KernelValue, meeting: Meeting | None) -> KernelValue:
    """A value to rebuild in place of either of two whose parts correspond.

    It promises only what both do. A `Point` and a plain pair give a plain pair, with no fields.
    With no `meeting`, it is only to describe types, and its cell means nothing.
    """
    if isinstance(a, Mutable) and type(b) is type(a):
        return a.met(b, meeting) if meeting else a.covering(b)
    if isinstance(a, Mutable) or isinstance(b, Mutable):
        cells = [x.cell if isinstance(x, Mutable) else None for x in (a, b)]
        has_array = any(isinstance(x, Composite | ArrayOrTuple) for x in (a, b))
        mixed = ArrayOrTuple if has_array else ListOrTuple
        return mixed.of(parts(a) or (), meeting and meeting.cell(*cells))
    return a if same_class(a, b) else tuple(parts(a) or ())


def leaves(x: KernelValue) -> Sequence[KernelValue]:
    """The values in `x` that have no parts, in order."""
    items = parts(x)
    if items is None:
        return (x,)
    if USUAL_LEAVES.issuperset(map(type, items)):
        return items
    return [leaf for item in items for leaf in leaves(item)]


def mutables(x: KernelValue) -> Iterator[Mutable]:
    """The lists and small arrays in `x`, at any depth."""
    if isinstance(x, Mutable):
        yield x
    items = parts(x)
    if items and not USUAL_LEAVES.issuperset(map(type, items)):
        for item in items:
            yield from mutables(item)


def has_mutables(x: KernelValue) -> bool:
    return isinstance(x, _HAVE_PARTS) and next(mutables(x), None) is not None


def copied(x: KernelValue) -> KernelValue:
    """`x`, with each list and small array in it an alias of nothing."""
    if isinstance(x, Mutable):
        x = x.in_cell(Cell(x.cell.row_major))
    items = parts(x)
    if not items or USUAL_LEAVES.issuperset(map(type, items)):
        return x
    return rebuilt(x, map(copied, items))


def leaf_types(x: KernelValue) -> set[type]:
    """The classes of the leaves of `x`. It is quick even for a long tuple."""
    items = parts(x)
    if items is None:
        return {type(x)}
    types: set[type] = set(map(type, items))
    return types if types <= USUAL_LEAVES else set(map(type, leaves(items)))


def map_leaves(function: Callable[[KernelValue], KernelValue], x: KernelValue) -> KernelValue:
    """A value of the form of `x`, with `function` applied to each leaf."""
    if not isinstance(x, _HAVE_PARTS):
        return function(x)
    return rebuilt(x, [map_leaves(function, part) for part in parts(x) or ()])


def zip_leaves(
    function: Callable[[KernelValue, KernelValue], KernelValue],
    like: KernelValue,
    other: KernelValue,
) -> KernelValue:
    """A value of the form of `like`, with `function` applied to each leaf and its match in `other`.

    Where the two forms differ, `function` gets the two values whole.
    """
    pairs = zip_parts(like, other)
    if pairs is None:
        return function(like, other)
    return rebuilt(like, [zip_leaves(function, a, b) for a, b in pairs])


def same(a: KernelValue, b: KernelValue) -> bool:
    """Whether the two are one value, so that either will do for the other."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, (Value, PythonNumber, Planned)):
        return a == b
    if not isinstance(a, _HAVE_PARTS):
        return fingerprint(a) == fingerprint(b)
    pairs = zip_parts(a, b)
    return pairs is not None and same_class(a, b) and all(starmap(same, pairs))
