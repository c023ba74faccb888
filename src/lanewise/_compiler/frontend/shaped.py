"""What views and small arrays have in common: NumPy's attributes and methods."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lanewise._compiler.frontend import advice, extents
from lanewise._compiler.frontend.closures import Bound
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.values import Composite, KernelValue, Number, Operator, Values
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType

MAX_ELEMENTS = 1024  # that a kernel computes with at once, each in a register of its own


def shape_text(shape: Sequence[Number]) -> str:
    """A shape as NumPy prints it, with `?` for an extent that only the running kernel knows."""
    sizes = [str(size) if isinstance(size, int) else "?" for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def require_few(shape: Sequence[int]) -> None:
    """Refuse a shape that has too many elements to compute with at once."""
    if math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise CompileError(
            f"an array of shape {shape_text(shape)} is too large to keep in registers, where the "
            f"limit is {MAX_ELEMENTS} elements",
            "work on slices of it in a loop, or share it out among the threads",
        )


class Shaped(Composite):
    """An array that is a value: a view of memory, a small array, or a choice of those."""

    if TYPE_CHECKING:  # a subclass may hold these as attributes

        @property
        def shape(self) -> tuple[Number, ...]: ...
        @property
        def dtype(self) -> DType: ...

    @abstractmethod
    def elements(self) -> Values:
        """Read all its elements, in row-major order."""

    @abstractmethod
    def transposed(self, axes: Sequence[int]) -> Shaped:
        """A view with these of its axes, in this order."""

    @abstractmethod
    def reshaped(self, shape: Sequence[Number]) -> Shaped:
        """A view with another shape, in which one extent may be -1."""

    @abstractmethod
    def raveled(self) -> Shaped:
        """A view with one axis, if it is contiguous."""

    @abstractmethod
    def component(self, imaginary: bool) -> Shaped:
        """A view of the real or the imaginary parts of complex elements."""

    @abstractmethod
    def retyped(self, dtype: DType) -> Shaped:
        """A view of the same bytes as another dtype."""

    @abstractmethod
    def strides(self) -> Values:
        """The bytes from one element to the next, along each axis."""

    def static_shape(self) -> tuple[int, ...]:
        """The shape, for a use that needs it at compile time."""
        return tuple(map(self.static_extent, range(len(self.shape))))

    def static_extent(self, axis: int) -> int:
        size = extents.known(self.shape[axis])
        if size is None:
            entries = ", ".join([":"] * axis + ["j:j + 8"])
            raise CompileError(
                f"axis {axis} of {describe(self)} is taken whole, which needs its length at "
                "compile time. That is known only for a slice of a fixed length, or an axis of at "
                f"most {extents.MAX_SHORT_AXIS} elements",
                f"take it in pieces of a fixed length, as in `[{entries}]` in a loop over `j`",
            )
        return size

    def attribute(self, name: str) -> KernelValue:
        if name == "shape":
            return self.shape
        if name == "ndim":
            return len(self.shape)
        if name == "size":
            return extents.product(self.shape)
        if name == "dtype":
            return self.dtype
        if name == "itemsize":
            return self.dtype.itemsize
        if name == "strides":
            return self.strides()
        if name == "T":
            return self.transposed(range(len(self.shape))[::-1])
        if (found := numpy_attribute(self, name)) is None:
            raise advice.no_array_attribute(name)
        return found

    def items(self) -> Values:
        self.length()
        if len(self.shape) == 1:
            return self.elements()
        return tuple(map(self.load, range(self.static_extent(0))))

    def length(self) -> Number:
        if not self.shape:
            raise CompileError(f"{describe(self)} has no axes", "read it as `a[()]`")
        return self.shape[0]

    def operate(self, op: Operator, *operands: KernelValue) -> KernelValue:
        assert op is operator.truth, "`operators` takes the others element by element"
        if any(not isinstance(size, int) or size != 1 for size in self.shape):
            raise CompileError(
                f"{describe(self)} has no truth value",
                "test `.any()` or `.all()`, or choose element by element with `np.where`",
            )
        return self.elements()[0]


def numpy_attribute(owner: KernelValue, name: str) -> KernelValue:
    """One of the methods and properties of `np.ndarray` that the library has, or else None."""
    member = getattr(np.ndarray, name, None)
    function = None if member is None else current().substitute(member)
    if function is None:
        return None
    return Bound(function, owner) if callable(member) else current().frame.call(function, owner)
