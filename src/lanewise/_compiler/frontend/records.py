"""NamedTuples, frozen dataclasses and enums, with the `@lw.func` methods of their classes."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ForwardRef, Self

from lanewise._compiler.frontend import picking
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.annotations import Annotation, interpret
from lanewise._compiler.frontend.captures import MISSING, reveal
from lanewise._compiler.frontend.closures import Bound
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.foreign import Foreign
from lanewise._compiler.frontend.functions import Inlined, by_parameter
from lanewise._compiler.frontend.values import Composite, KernelValue, Names, Values
from lanewise._core.errors import CompileError


@dataclass(frozen=True, eq=False)
class Record(Composite):
    """An instance of a frozen dataclass."""

    cls: type
    values: Values

    @classmethod
    def of(cls, x: KernelValue) -> Record | None:
        """`x` in this form, if it is a frozen dataclass of the host's."""
        if isinstance(x, Foreign) and is_record_class(own := class_of(x)) and own:
            ask = current().captures.ask
            return cls(own, tuple(ask(getattr, x, name) for name in fields_of(own)))
        return x if isinstance(x, Record) else None

    def parts(self) -> Values:
        return self.values

    def rebuilt(self, parts: Values) -> Self:
        return replace(self, values=parts)

    def matches(self, other: Self) -> bool:
        return self.cls is other.cls

    def describe(self) -> str:
        return f"a `{self.cls.__name__}`"

    def attribute(self, name: str) -> KernelValue:
        names = [*fields_of(self.cls)]
        if name in names:
            return self.values[names.index(name)]
        return class_attribute(self, name)


@dataclass(frozen=True, eq=False)
class Member(Composite):
    """A member of an enum, where only the running kernel knows which."""

    cls: type[enum.Enum]
    number: KernelValue  # its place in the class

    @classmethod
    def of(cls, x: KernelValue) -> Member | None:
        """`x` in this form, if it is a member that is no number."""
        member = x.hidden if isinstance(x, Foreign) else x
        if isinstance(member, enum.Enum) and not isinstance(member, int | float | enum.Flag):
            return cls(type(member), [*type(member)].index(member))
        return x if isinstance(x, Member) else None

    def parts(self) -> Values:
        return (self.number,)

    def rebuilt(self, parts: Values) -> Self:
        return replace(self, number=parts[0])

    def matches(self, other: Self) -> bool:
        return self.cls is other.cls

    def describe(self) -> str:
        return f"a run-time member of `{self.cls.__name__}`"

    def attribute(self, name: str) -> KernelValue:
        if (found := method(self, name)) is not None:
            return found
        answers = [current().captures.ask(getattr, member, name) for member in self.cls]
        return picking.pick(answers, rules.require_number(self.number))


def is_record_class(cls: object) -> bool:
    """Whether `cls` is a NamedTuple or a frozen dataclass."""
    if not isinstance(cls, type) or cls.__module__.startswith("lanewise.layout"):
        return False
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    return dataclasses.is_dataclass(cls) and getattr(cls, "__dataclass_params__").frozen  # noqa: B009


@lru_cache(maxsize=512)
def fields_of(cls: type) -> Mapping[str, Annotation]:
    """The fields of a record's class, in order, with what their annotations ask for."""
    names = getattr(cls, "_fields", None)
    if names is None:
        names = [field.name for field in dataclasses.fields(cls)]
    found: dict[str, Annotation] = dict.fromkeys(names)
    for base in reversed(cls.__mro__):
        scope = vars(sys.modules.get(base.__module__, sys))
        with suppress(NameError):  # since Python 3.14, asking for them evaluates them
            for name, annotation in inspect.get_annotations(base).items():
                if name in found:
                    found[name] = _interpreted(annotation, scope)
    return found


def _interpreted(annotation: object, scope: dict[str, Any]) -> Annotation:
    text = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
    try:
        return interpret(eval(text, scope) if isinstance(text, str) else text)
    except (NameError, AttributeError, SyntaxError, TypeError):  # such as a class of a local scope
        return None


def compared_fields(cls: type) -> list[str] | None:
    """The fields that `==` compares, if it is the one that `dataclasses` wrote for this class."""
    written = getattr(vars(cls).get("__eq__"), "__code__", None)
    if written is None or not written.co_filename.startswith("<string"):
        return None
    return [field.name for field in dataclasses.fields(cls) if field.compare]


def make(cls: type, values: Values) -> KernelValue:
    """The record with these fields."""
    return tuple.__new__(cls, values) if issubclass(cls, tuple) else Record(cls, values)


def class_of(x: KernelValue) -> type | None:
    """The user's class of a value, if it has one."""
    if isinstance(x, (Record, Member)):
        return x.cls
    if isinstance(x, Foreign):
        return type(x.hidden)
    return type(x) if isinstance(x, enum.Enum) or hasattr(x, "_fields") else None


def arguments(cls: type, args: Values, kwargs: Names) -> Names:
    """A value for each field, from a call of the class."""
    special = "__new__" if issubclass(cls, tuple) else "__init__"
    written = getattr(getattr(cls, special), "__code__", None)
    is_generated = written is not None and written.co_filename.startswith("<string")
    signature = inspect.signature(cls)
    if (
        not is_generated
        or hasattr(cls, "__post_init__")
        or signature.parameters.keys() != fields_of(cls).keys()
    ):
        raise CompileError(
            f"`{cls.__name__}` runs code of its own to make an instance, which a kernel cannot",
            "make it on the host, or move that code to a `@lw.func`",
        )
    problem, fix = f"`{cls.__name__}` cannot be made so", f"call it as {cls.__name__}"
    given = by_parameter(signature, args, kwargs, problem, fix)
    for name in signature.parameters.keys() - given.keys():
        given[name] = current().captures.ask(_default, cls, name)
    return {name: given[name] for name in signature.parameters}


def _default(cls: Any, name: str) -> object:
    if issubclass(cls, tuple):
        return getattr(cls, "_field_defaults")[name]  # noqa: B009
    field = cls.__dataclass_fields__[name]
    if field.default is dataclasses.MISSING:
        raise CompileError(f"the default of `{name}` is made by a function", f"pass `{name}=`")
    return field.default


def _found_in(cls: type, name: str) -> object:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def method(owner: KernelValue, name: str) -> KernelValue:
    """`owner.name`, if that is a method or a property in the kernel language. Otherwise None."""
    cls = owner if isinstance(owner, type) else class_of(owner)
    if cls is None:
        return None
    found = _found_in(cls, name)
    inner = found.fget if isinstance(found, property) else getattr(found, "__func__", found)
    # A function that a class merely holds, as in `op = add`, is no method.
    if not isinstance(inner, Inlined) or not inner._is_method:
        return None
    if name in getattr(reveal(owner) if isinstance(owner, Foreign) else None, "__dict__", ()):
        return None
    current().captures.ask(_found_in, cls, name)
    if isinstance(found, classmethod):
        return Bound(inner, cls)
    if isinstance(found, staticmethod) or owner is cls:
        return inner
    return (
        current().frame.call(inner, owner) if isinstance(found, property) else Bound(inner, owner)
    )


def class_attribute(owner: KernelValue, name: str) -> KernelValue:
    """An attribute, other than a field, of a record that holds run-time values."""
    cls = class_of(owner)
    assert cls is not None
    if (found := method(owner, name)) is not None:
        return found
    held = _found_in(cls, name)
    if held is MISSING:
        raise CompileError(
            f"`{cls.__name__}` has no attribute `{name}`",
            f"its fields are {', '.join(f'`{field}`' for field in fields_of(cls))}",
        )
    if hasattr(type(held), "__get__") and not isinstance(held, Inlined):
        raise CompileError(
            f"`{cls.__name__}.{name}` is plain Python, which cannot run on run-time values",
            "decorate it with `@lw.func`, beneath any `@property`",
        )
    return current().captures.ask(getattr, cls, name)
