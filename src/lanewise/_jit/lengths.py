"""The lengths of short axes that a kernel's code depends on, since it reads those axes whole.

The front end is shown the lengths of the launch that compiles, and notes those that it uses.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lanewise._compiler.ir import Array, Const, Param

_SHORT_STRIDE = 256  # in elements

Lengths = tuple[tuple[int, int], ...]  # each is a slot's position, and the value that it must have


def offer(
    arrays: Iterable[Array], params: Sequence[Param], slots: Sequence[object]
) -> dict[Param, int]:
    """The length of each of the arguments' axes."""
    sizes = {size for array in arrays for size in array.shape}
    return {x: n for x, n in zip(params, slots, strict=False) if x in sizes and isinstance(n, int)}


def fix(
    used: Mapping[Param, int],
    arrays: Iterable[Array],
    params: Sequence[Param],
    slots: Sequence[object],
) -> Lengths:
    """Tell the passes the lengths that the front end has used, and return them.

    A short stride over such axes is fixed too, so that the alignment of each row is known.
    """
    fixed, values = dict(used), dict(zip(params, slots, strict=False))
    for param, length in used.items():
        param.bounds = length, length
    for array in arrays:
        strides = [*array.strides]
        for axis in range(array.ndim - 2, -1, -1):
            if array.shape[axis + 1] not in used:
                break
            stride = strides[axis]
            if (
                isinstance(stride, Param)
                and isinstance(value := values[stride], int)
                and abs(value) <= _SHORT_STRIDE
            ):
                strides[axis], fixed[stride] = Const(stride.dtype, value), value
        array.strides = tuple(strides)
    return tuple((slot, fixed[param]) for slot, param in enumerate(params) if param in fixed)


def hold(lengths: Lengths, slots: Sequence[object]) -> bool:
    return not lengths or all(slots[slot] == length for slot, length in lengths)
