"""What every way of multiplying is given, and what it provides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import Const
from lanewise._core.targets import Target
from lanewise._tensors.matrix import Matrix


@dataclass(frozen=True)
class Product:
    """`total + a @ b`, once its shapes and dtypes are known to agree.

    A view is of shared memory, has a static shape, and is the same for all of `total`'s threads.
    A matrix `a` has whole rows in each subgroup: they are that subgroup's rows of `total`.
    """

    a: View | Matrix
    b: View
    total: Matrix
    precision: Literal["full", "tf32"]

    @property
    def depth(self) -> int:
        """The length of the axis that is summed over."""
        return self.b.static_extent(0)

    @property
    def starts_from_zero(self) -> bool:
        return all(isinstance(x, Const) and x.number == 0 for x in self.total.own.values)


class Method(NamedTuple):
    """One way to carry out a product."""

    name: str
    exists_on: Callable[[Target], bool]
    refusal: Callable[[Product], str | None]  # why it cannot serve
    multiply: Callable[[Product], Small]  # gives the new `total.own`
    remarks: Callable[[Product], Sequence[str]] = lambda product: ()  # why it is slower than usual
