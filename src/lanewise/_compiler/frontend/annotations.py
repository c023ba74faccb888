"""The annotations that a kernel's parameters may carry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lanewise import _dtypes as dtypes
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType


@dataclass(frozen=True)
class ArraySpec:
    """What `lw.Array[...]` asks of an argument. None allows anything."""

    dtype: DType | None = None
    ndim: int | None = None

    def mismatch(self, dtype: DType, ndim: int) -> str | None:
        """How an array of this dtype and rank fails the annotation, if it does."""
        if self.dtype not in (None, dtype):
            return f"must have dtype {self.dtype}, not {dtype}"
        if self.ndim not in (None, ndim):
            return f"must have rank {self.ndim}, not {ndim}"
        return None


@dataclass(frozen=True)
class ConstSpec:
    """The meaning of `lw.Const[...]`."""

    kind: object = None


Annotation = ArraySpec | ConstSpec | DType | None


class Array:
    """Annotates an array parameter: `Array[lw.f32, 2]` checks its dtype and rank at launch."""

    def __class_getitem__(cls, spec: object) -> ArraySpec:
        dtype, *rank = spec if isinstance(spec, tuple) and spec else (spec,)
        if rank and (len(rank) > 1 or type(rank[0]) is not int or rank[0] < 0):
            raise CompileError(
                "`Array` takes a dtype and a rank", "write, for example, `lw.Array[lw.f32, 2]`"
            )
        return ArraySpec(dtypes.require(dtype, CompileError), *rank)

    if TYPE_CHECKING:
        # Editors complete from these. An element's type is a dtype, which is `Any` to mypy.
        shape: tuple[int, ...]
        dtype: DType
        ndim: int
        size: int
        itemsize: int
        strides: tuple[int, ...]
        T: Array

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...  # NumPy's other methods


class Const:
    """Annotates a compile-time parameter, as in `Const[int]`. Each value compiles its own code."""

    def __class_getitem__(cls, kind: object) -> ConstSpec:
        return ConstSpec(kind)


def interpret(annotation: object) -> Annotation:
    """What an annotation asks for; None if it is not one of ours."""
    if type(annotation).__name__ == "TypeAliasType":  # from a `type` statement
        return interpret(getattr(annotation, "__value__", None))
    if annotation is Array:
        return ArraySpec()
    if annotation is Const:
        return ConstSpec()
    if isinstance(annotation, ArraySpec | ConstSpec):
        return annotation
    return dtypes.find(annotation)
