"""Compile-time arguments: those of `lw.Const` parameters, enums and None. They take no slots."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from types import NoneType

import numpy as np

from lanewise._compiler.frontend import Func
from lanewise._compiler.frontend.annotations import Annotation, ConstSpec
from lanewise._compiler.frontend.captures import adopt
from lanewise._compiler.frontend.fingerprints import fingerprint
from lanewise._compiler.frontend.values import KernelValue
from lanewise._dtypes import DType, f64
from lanewise._jit.arguments.interface import ArgumentKind, Binder, Glance, Reading
from lanewise._runtime import frameworks
from lanewise._runtime.views import Unsupported

# Equal values of one of these classes compile alike, so their facts can be looked up.
_SIMPLE_CLASSES = frozenset({int, bool, str, NoneType, DType, Func})


@dataclass(frozen=True)
class ConstantFacts:
    fingerprint: Hashable
    value: object = field(compare=False)


def _facts(value: object, wanted: object) -> ConstantFacts:
    """The facts of a value for a parameter that is annotated `lw.Const[wanted]`."""
    if frameworks.of(value) is not None:
        raise Unsupported("is a `lw.Const`, which cannot be an array; pass a number or a tuple")
    if isinstance(value, np.generic) and wanted in (int, float, bool):
        value = value.item()
    if wanted is float and isinstance(value, int):
        if abs(value) > f64.max:
            raise Unsupported(f"does not fit in {f64}")
        value = float(value)
    for checked in (int, float, bool, str):
        if wanted is checked and not isinstance(value, checked):
            raise Unsupported(f"must be a constant {checked.__name__}, not {value!r}")
    return ConstantFacts(fingerprint(value), value)


_simple_facts = lru_cache(maxsize=1024, typed=True)(_facts)


class ConstantKind(ArgumentKind[ConstantFacts]):
    def takes(self, cls: type, annotation: Annotation) -> bool:
        # None stands for what is left out, as an optional array may be.
        is_always_constant = annotation is None and (cls is NoneType or issubclass(cls, enum.Enum))
        return is_always_constant or isinstance(annotation, ConstSpec)

    def read(
        self, value: object, name: str, annotation: Annotation, into: Reading
    ) -> ConstantFacts:
        wanted = annotation.kind if isinstance(annotation, ConstSpec) else None
        if type(value) in _SIMPLE_CLASSES and (wanted is None or type(wanted) is type):
            return _simple_facts(value, wanted)
        return _facts(value, wanted)

    def bind(self, facts: ConstantFacts, name: str, binder: Binder) -> KernelValue:
        return adopt(facts.value)

    def glance_at(self, cls: type) -> Glance:
        return fingerprint


CONSTANT = ConstantKind()
