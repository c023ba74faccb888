"""Which global arrays the copy engines can take, and the descriptors that TMA needs for them.

The front end is otherwise not told how an argument is aligned. Here it may ask, and the code then
serves only launches that would give the same answer (`_jit/variants.py`).
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.frontend.context import current
from lanewise._compiler.ir import Array, Const, Value, ops
from lanewise._compiler.ir.nodes import is_long
from lanewise._core.targets import VECTOR_BYTES
from lanewise._core.tensor_maps import MAX_BOX, MAX_RANK, SWIZZLES, Regularity, TensorMap


def _unit_axes(root: Array) -> list[int]:
    return [axis for axis, stride in enumerate(root.strides) if isinstance(stride, Const)]


def _regularity(root: Array) -> Regularity:
    context, address = current(), root.address
    assert address is not None, "only an argument has an address"
    context.fixed_regularities[address] = context.regularities[address]
    return context.regularities[address]


def contiguous_axis(root: Array) -> int | None:
    """The last axis of a global array whose stride is one element."""
    return max(_unit_axes(root), default=None)


def misalignment(root: Array, axis: int) -> str | None:
    """Why the rows of a global array along `axis` are not contiguous and aligned to 16 bytes.

    None says that they are. Their length may still be no multiple of 16 bytes.
    """
    unit_axes = _unit_axes(root)
    if axis not in unit_axes:
        return f"`{root.name}` is not contiguous along axis {axis}"
    regularity = _regularity(root)
    if regularity is Regularity.ODD_ADDRESS:
        return f"the address of `{root.name}` is not a multiple of {VECTOR_BYTES} bytes"
    if regularity is Regularity.ODD_STRIDE or len(unit_axes) > 1:
        return f"a stride of `{root.name}` is not a multiple of {VECTOR_BYTES} bytes"
    return None


def refusal(root: Array) -> str | None:
    """Why no tensor map can describe a global array, or None if one can."""
    axis = contiguous_axis(root)
    if axis is None:
        return f"`{root.name}` is not contiguous along any axis"
    if root.ndim > MAX_RANK:
        return f"`{root.name}` has more than {MAX_RANK} axes"
    if any(map(is_long, root.shape)):  # coordinates are signed 32-bit numbers
        return f"`{root.name}` has an axis of more than 2**31 elements"
    if reason := misalignment(root, axis):
        return reason
    if _regularity(root) is Regularity.WAYWARD_STRIDE:
        return f"a stride of `{root.name}` is zero, negative, or 2**40 bytes or more"
    return None


def map_axes(root: Array) -> tuple[int, ...]:
    """The axis for each dimension of a map: the contiguous one, and the others from the last."""
    first = contiguous_axis(root)
    assert first is not None
    return first, *(axis for axis in reversed(range(root.ndim)) if axis != first)


def tensor_map(root: Array, box: Sequence[int], swizzle_bytes: int, writes: bool) -> Value:
    """The generic address of a descriptor for copies of `box`, which is in the order of the axes.

    A copy must start at a multiple of 16 bytes within its row. It reads zeros beyond the edges. It
    writes nothing there, except that it runs on to the next multiple of 16 bytes in a row.
    """
    context, axes = current(), map_axes(root)
    row_bytes = box[axes[0]] * root.dtype.itemsize
    assert "tma" in context.target.operations and refusal(root) is None
    assert len(box) == root.ndim and all(0 < size <= MAX_BOX for size in box), box
    assert swizzle_bytes in SWIZZLES and row_bytes % VECTOR_BYTES == 0, (box, swizzle_bytes)
    assert row_bytes <= swizzle_bytes or not swizzle_bytes, (box, swizzle_bytes)
    slot = context.params.index
    described = TensorMap(
        root.dtype.name,
        slot(root.address),
        tuple(slot(root.shape[axis]) for axis in axes),
        tuple(slot(root.strides[axis]) for axis in axes[1:]),
        tuple(int(box[axis]) for axis in axes),
        int(swizzle_bytes),
        bool(writes),
    )
    return context.builder.value(ops.TENSOR_MAP, array=root, map=described)
