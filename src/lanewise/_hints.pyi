"""How type checkers see the values that a kernel uses as annotations."""

from typing import Annotated, Any

from typing_extensions import TypeVar

_T = TypeVar("_T", default=Any)

Const = Annotated[_T, "compile-time"]
"""Annotates a compile-time parameter, as in `Const[int]`. Each value compiles its own code."""

# `Array` and the dtypes: mypy accepts `f32` or `Array[f32, 2]` as an annotation only if they are
# `Any`. It keeps a name's first import, which is from here; editors keep the last, the real one.
def __getattr__(name: str) -> Any: ...
