"""The lengths of short axes that a kernel's code depends on, since it reads those axes whole.

The front end is shown the lengths of the launch that compiles, and notes those that it uses.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lanewise._compiler.ir import Array, Param

Lengths = tuple[tuple[int, int], ...]  # each is a slot's position, and the value that it must have


def offer(
    arrays: Iterable[Array], params: Sequence[Param], slots: Sequence[object]
) -> dict[Param, int]:
    """The length of each of the arguments' axes."""
    sizes = {size for array in arrays for size in array.shape}
    return {x: n for x, n in zip(params, slots, strict=False) if x in sizes and isinstance(n, int)}


def fix(used: Mapping[Param, int], params: Sequence[Param]) -> Lengths:
    """Tell the passes the lengths that the front end has used, and return them."""
    for param, length in used.items():
        param.bounds = length, length
    return tuple((slot, used[param]) for slot, param in enumerate(params) if param in used)


def hold(lengths: Lengths, slots: Sequence[object]) -> bool:
    return not lengths or all(slots[slot] == length for slot, length in lengths)
