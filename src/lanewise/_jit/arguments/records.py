"""Arguments that are made of others: tuples, records, complex numbers and structured arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._compiler.frontend import records
from lanewise._compiler.frontend.annotations import Annotation, ArraySpec
from lanewise._compiler.frontend.structured import Structured
from lanewise._compiler.frontend.values import Complex, KernelValue, Values
from lanewise._dtypes import DType
from lanewise._jit.arguments.interface import (
    ArgumentKind,
    Binder,
    Known,
    Reading,
    without_multiples,
)
from lanewise._runtime import frameworks
from lanewise._runtime.views import NumPyArray, Unsupported

MAX_FIELDS = 1024


class PartsFacts(NamedTuple):
    form: Any  # all that `bind` needs besides the parts
    labels: tuple[str, ...]  # what each part adds to the argument's name
    parts: tuple[Known, ...]


class _MadeOfParts(ArgumentKind[PartsFacts]):
    def _read_parts(
        self,
        form: object,
        parts: Iterable[tuple[str, object, Annotation]],
        name: str,
        into: Reading,
    ) -> PartsFacts:
        listed = [*parts]
        known = [into.read(value, name + label, annotation) for label, value, annotation in listed]
        return PartsFacts(form, tuple([label for label, _, _ in listed]), tuple(known))

    def _bind_parts(self, facts: PartsFacts, name: str, binder: Binder) -> Values:
        return tuple(map(binder.bind, facts.parts, (name + label for label in facts.labels)))

    def without_multiples(self, facts: PartsFacts) -> PartsFacts:
        return facts._replace(parts=without_multiples(facts.parts))


def fields(value: Any) -> Sequence[tuple[str, object, Annotation]]:
    """The label, the value and the annotation of each part of a tuple or a record."""
    cls: type = type(value)
    if records.is_record_class(cls):
        named = records.fields_of(cls).items()
        return [(f".{name}", getattr(value, name), annotation) for name, annotation in named]
    if len(value) > MAX_FIELDS:
        raise Unsupported(f"is a tuple of more than {MAX_FIELDS} items; pass an array")
    return [(f"[{position}]", item, None) for position, item in enumerate(value)]


class RecordKind(_MadeOfParts):
    """A field's annotation means what a parameter's does."""

    def takes(self, cls: type, annotation: Annotation) -> bool:
        is_record = issubclass(cls, tuple) or records.is_record_class(cls)
        return annotation is None and is_record and not _is_array(cls)

    def read(self, value: Any, name: str, annotation: Annotation, into: Reading) -> PartsFacts:
        cls = type(value) if records.is_record_class(type(value)) else tuple
        return self._read_parts(cls, fields(value), name, into)

    def bind(self, facts: PartsFacts, name: str, binder: Binder) -> KernelValue:
        return records.make(facts.form, self._bind_parts(facts, name, binder))

    def sizes(self, value: Any, facts: PartsFacts) -> Iterable[int]:
        pairs = zip(fields(value), facts.parts, strict=True)
        return [size for (_, x, _), (kind, known) in pairs for size in kind.sizes(x, known)]


def _is_array(cls: type) -> bool:
    protocols = ("__dlpack__", "__cuda_array_interface__")
    return frameworks.of_class(cls) is not None or any(hasattr(cls, name) for name in protocols)


class ComplexKind(_MadeOfParts):
    def takes(self, cls: type, annotation: Annotation) -> bool:
        if annotation is None:
            return issubclass(cls, complex | np.complex64)
        return isinstance(annotation, DType) and annotation._is_complex

    def read(self, value: Any, name: str, annotation: Annotation, into: Reading) -> PartsFacts:
        if not isinstance(value, int | float | complex | np.number):
            raise Unsupported(f"must be a number, not a {type(value).__name__}")
        part = annotation._part if isinstance(annotation, DType) else None
        halves = (".real", value.real, part), (".imag", value.imag, part)
        return self._read_parts(None, halves, name, into)

    def bind(self, facts: PartsFacts, name: str, binder: Binder) -> KernelValue:
        return Complex(*self._bind_parts(facts, name, binder))


class StructuredKind(_MadeOfParts):
    """Only an array's dtype tells that it is of this kind, so `ArrayKind` hands it on."""

    def takes(self, cls: type, annotation: Annotation) -> bool:
        return False

    def read(
        self, value: NumPyArray, name: str, annotation: Annotation, into: Reading
    ) -> PartsFacts:
        names = value.dtype.names or ()
        if isinstance(annotation, ArraySpec) and annotation.dtype:
            raise Unsupported(f"must have dtype {annotation.dtype}, but is a structured array")
        columns = ((f"[{field!r}]", value[field], None) for field in names)
        return self._read_parts((names, value.ndim), columns, name, into)

    def bind(self, facts: PartsFacts, name: str, binder: Binder) -> KernelValue:
        names, rank = facts.form
        return Structured(names, self._bind_parts(facts, name, binder), rank)


RECORD, COMPLEX, STRUCTURED = RecordKind(), ComplexKind(), StructuredKind()
