"""What the front end knows of values that several threads hold between them, as matrices are."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from lanewise._compiler.frontend.flattening import USUAL_LEAVES, same, zip_parts
from lanewise._compiler.frontend.values import Composite, KernelValue, Operator, Values
from lanewise._compiler.ir import Value
from lanewise._core.errors import CompileError


class Distributed(Composite):
    """An array of which each thread has some elements. Which those are is no user's business."""

    @abstractmethod
    def apply(self, function: Callable[..., KernelValue], *operands: KernelValue) -> KernelValue:
        """`function` on each element of `operands`, of which this is one, broadcast together."""

    @abstractmethod
    def update(self, op: Operator, other: KernelValue) -> None:
        """Lower `self += other`, or the like, which every alias sees."""

    @abstractmethod
    def in_place_of(self, callee: object) -> Callable[..., object] | None:
        """What stands in for a function such as `np.sum`, where this is its first argument."""

    @abstractmethod
    def require_agreement(self, *conditions: Value) -> None:
        """Refuse the kernel unless all its holders get here, with the same `conditions`."""


def require_one_choice(a: KernelValue, b: KernelValue, *conditions: Value) -> None:
    """Where a variable may be `a` or `b`, have the holders of any distributed part agree which."""
    if a is b or type(a) in USUAL_LEAVES:
        return
    if not isinstance(a, Distributed):
        for pair in zip_parts(a, b) or ():
            require_one_choice(*pair, *conditions)
    elif isinstance(b, Distributed) and not same(a, b):
        a.require_agreement(*conditions)


@dataclass(frozen=True, eq=False)
class Perhaps(Composite):
    """An item that only some threads have. The others skip that turn of a `for` loop."""

    is_present: KernelValue
    item: KernelValue

    def parts(self) -> Values:
        return self.is_present, self.item

    def rebuilt(self, parts: Values) -> Self:
        return type(self)(*parts)

    def matches(self, other: Self) -> bool:
        return True

    def describe(self) -> str:
        return "an item of a matrix"

    def _refusal(self, problem: str) -> CompileError:
        return CompileError(
            "threads may have different numbers of a matrix's items, so only a `for` statement "
            "can take them",
            "write `for row, column, value in m.items():`",
        )
