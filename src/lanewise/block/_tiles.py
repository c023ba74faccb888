"""Copying tiles between global and shared memory, and storing matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from lanewise._compiler.frontend import func
from lanewise._language.hints import Index
from lanewise.subgroup._matrices import tensors


@func
def load(array: Any, corner: Index, shape: int | tuple[int, ...]) -> Any:
    """A read-only tile of a global array, in shared memory, with zeros beyond the array's edges.

    It is ready for every thread, and lasts until this call runs again.
    """
    return tensors().only_tile(array, shape, lambda step: corner)


@func
def tiles(
    array: Any,
    shape: int | tuple[int, ...],
    count: int,
    corner: Callable[[int], Index],
    stages: int | None = None,
) -> Any:
    """An iterator over `count` tiles of a global array, which are fetched ahead.

    Tile `step` starts at `corner(step)`, and has zeros beyond the array's edges. It is read-only,
    and lasts until the next is taken. `stages` tiles are held at once; by default, what fits.
    """
    return tensors().open_tiles(array, shape, count, corner, stages)


@func
def store(array: Any, corner: Index, value: Any, op: Literal["add"] | None = None) -> None:
    """Write a matrix or a tile to an array, from `corner` on, and skip what lies beyond its edges.

    Elements are converted to the array's dtype. With `op="add"` they are added, atomically.
    """
    tensors().store(array, corner, value, op)
