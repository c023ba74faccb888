"""Rings of tiles, whose number of stages is settled only when the whole kernel is known."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lanewise._compiler.ir import Array, Const, Function, Op, Region
from lanewise._compiler.ir.footprint import unchanging_arrays
from lanewise._compiler.ir.nodes import GivenLayout
from lanewise._core.errors import Span
from lanewise._core.targets import place_shared
from lanewise._dtypes import DType, i64


@dataclass(eq=False)
class Ring:
    """A shared array whose first axis counts stages. It starts with the most that it may have."""

    array: Array
    is_flexible: bool  # it may have fewer, to fit
    layout: Callable[[Sequence[int], DType], GivenLayout]  # for a shape
    reads: set[Array] = field(default_factory=set)  # to find and fetch a tile
    choice: Op | None = None  # what `compiled.copies` lists for it
    is_filled_by_engine: bool = False
    # Where the latest tile was taken, and a way to release it early.
    latest: tuple[Span, Region, Callable[[], None]] | None = None
    setup: Region = field(default_factory=Region)  # goes before the kernel's body
    teardown: Region = field(default_factory=Region)  # and this after it

    def resize(self, stages: int) -> None:
        self.array.shape = (Const(i64, stages), *self.array.shape[1:])
        self.array.layout = self.layout(self.array.static_shape, self.array.dtype)


def in_use(rings: Sequence[Ring], body: Region) -> list[Ring]:
    """Those that are not from a lowering that was thrown away."""
    named = {array for op in body.walk() for array in op.arrays} if rings else set()
    return [ring for ring in rings if ring.array in named]


def settle_stages(function: Function, rings: Sequence[Ring]) -> None:
    """Fetch ahead only what cannot change meanwhile, and only as far as there is room."""

    def needed() -> int:
        arrays = function.arrays("shared")
        return place_shared(math.prod(x.static_shape) * x.dtype.itemsize for x in arrays)[1]

    unchanging = unchanging_arrays(function) if rings else set()
    for ring in rings:
        if ring.choice and ring.array.static_shape[0] > 1 and ring.reads - unchanging:
            ring.resize(1)
            ring.choice.attrs["pieces"] += ("nothing is fetched ahead: the launch may write it",)
    while rings and needed() > function.target.max_shared_bytes:
        flexible = [x for x in rings if x.is_flexible and x.array.static_shape[0] > 1]
        if not flexible:
            return
        deepest = max(reversed(flexible), key=lambda ring: ring.array.static_shape[0])
        deepest.resize(deepest.array.static_shape[0] - 1)
