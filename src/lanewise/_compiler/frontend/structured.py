"""NumPy's structured arrays, each of which is an array for every field."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from lanewise._compiler.frontend import elementwise, extents, indexing, static, subscripts
from lanewise._compiler.frontend.elementwise import as_shaped
from lanewise._compiler.frontend.known import describe, is_static, to_python
from lanewise._compiler.frontend.values import Composite, KernelValue, Number, Values, is_number
from lanewise._core.errors import CompileError


@dataclass(frozen=True, eq=False)
class Structured(Composite):
    """A structured array or a view of one. With no axes it is one record, and still a view."""

    names: tuple[str, ...]
    fields: Values  # each has this one's axes, and then any of its own
    rank: int

    def parts(self) -> Values:
        return self.fields

    def rebuilt(self, parts: Values) -> Self:
        return replace(self, fields=parts)

    def matches(self, other: Self) -> bool:
        return (self.names, self.rank) == (other.names, other.rank)

    def describe(self) -> str:
        return "a structured array" if self.rank else "an element of a structured array"

    def _shape(self) -> tuple[Number, ...]:
        first = self.fields[0]
        whole = first._shape() if isinstance(first, Structured) else as_shaped(first).shape
        return whole[: self.rank]

    def attribute(self, name: str) -> KernelValue:
        if name == "ndim":
            return self.rank
        if name in ("shape", "size"):
            return self._shape() if name == "shape" else extents.product(self._shape())
        raise CompileError(f"{describe(self)} has no attribute `{name}`", self._spelling())

    def length(self) -> Number:
        return self._shape()[0] if self.rank else len(self.fields)

    def items(self) -> Values:
        if self.rank:
            raise CompileError(f"{describe(self)} cannot be iterated over", "use `range(len(a))`")
        return tuple(map(self.load, self.names))

    def _spelling(self) -> str:
        return f"index it with one of {', '.join(map(repr, self.names))}"

    def _field(self, index: KernelValue) -> KernelValue:
        """The field that a subscript names, or None if it names elements."""
        if not self.rank and is_number(index) and is_static(index):
            return static.subscript(self.fields, to_python(index))
        if not isinstance(index, str):
            return None
        if index not in self.names:
            raise CompileError(f"{describe(self)} has no field {index!r}", self._spelling())
        return self.fields[self.names.index(index)]

    def _select(self, index: KernelValue) -> Self:
        if indexing.has_arrays(index):
            raise CompileError(f"an array cannot index {describe(self)}", "index one of its fields")
        entries = subscripts.expanded(index, self, self.rank)
        fields = tuple(indexing.load(field, (*entries, ...)) for field in self.fields)
        return type(self)(self.names, fields, sum(not is_number(x) for x in entries))

    def load(self, index: KernelValue) -> KernelValue:
        if (field := self._field(index)) is None:
            return self._select(index)
        is_element = (
            not self.rank and not isinstance(field, Structured) and not as_shaped(field).shape
        )
        return indexing.load(field, ()) if is_element else field

    def store(self, index: KernelValue, value: KernelValue) -> None:
        if (field := self._field(index)) is not None:
            indexing.store(field, ..., value)
            return
        # All of the value is read first. As in NumPy, fields pair by position.
        given = _read(value)
        items = given if isinstance(given, tuple) else (given,) * len(self.fields)
        if len(items) != len(self.fields):
            raise CompileError(
                f"{describe(value)} cannot be assigned to {len(self.fields)} fields",
                "give one value for each",
            )
        for field, item in zip(self._select(index).fields, items, strict=True):
            indexing.store(field, ..., item)


def _read(x: KernelValue) -> KernelValue:
    items = x.fields if isinstance(x, Structured) else x
    return tuple(map(_read, items)) if isinstance(items, tuple) else elementwise.operand(x)
