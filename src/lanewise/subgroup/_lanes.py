"""Sizes, ids and barriers."""

from __future__ import annotations

from lanewise import _runtime
from lanewise._compiler.frontend import (
    context,
    current,
    func,
    intrinsic,
    intrinsic_giving,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.functions import host_and_kernel
from lanewise._compiler.frontend.known import (
    static_int,
)
from lanewise._compiler.frontend.values import (
    PythonNumber,
)
from lanewise._compiler.ir import Attributes, Level, ops
from lanewise._language.hints import (
    i32,
)
from lanewise._language.toolkit import (
    V,
    emit,
    known_uniform,
    primitive,
    require,
)


@host_and_kernel
def group_size(device: _runtime.Device | str | None = None) -> int:
    """The number of lanes in a subgroup.

    In a kernel this is a compile-time int. On the host it answers for `device`, by default the
    best one present.
    """
    compilation = context.active()
    if compilation is not None and device is None:
        return compilation.target.subgroup_size
    return _runtime.device(device).subgroup_size


@host_and_kernel
def log2_group_size(device: _runtime.Device | str | None = None) -> int:
    """`log2(group_size(device))`."""
    return group_size(device).bit_length() - 1


@intrinsic_giving(int)
def invocation_id() -> PythonNumber:
    """This thread's lane, from 0 to `group_size() - 1`."""
    return python.bounded(emit(ops.LANE_ID), 0, group_size() - 1)


@intrinsic_giving(int)
def id() -> PythonNumber:
    """This subgroup's index in its block."""
    return python.bounded(emit(ops.SUBGROUP_ID), 0, count() - 1)


@intrinsic
def count() -> int:
    """The number of subgroups in a block, at compile time."""
    x, y, z = current().block
    return -(-x * y * z // group_size())


@func
def elect() -> int:
    """1 on lane 0 and 0 on the others, as an i32."""
    return i32(invocation_id() == 0)


@intrinsic
def sync(width: int | None = None) -> None:
    """Wait for the subgroup, or this group of `width` lanes, and order memory among them."""
    primitive(ops.SUBGROUP_SYNC, **in_groups(width))


@intrinsic
def mem_fence() -> None:
    """Order this thread's memory accesses as its subgroup sees them, without waiting."""
    primitive(ops.SUBGROUP_FENCE)


@intrinsic
def checked_width(width: int | None) -> int:
    """The number of lanes that a collective's `width` asks for."""
    size = group_size()
    lanes = size if width is None else static_int(width, "`width`")
    require(
        0 < lanes <= size and lanes & (lanes - 1) == 0,
        f"a width of {lanes} is not a power of two up to the subgroup size, which is {size}",
        f"use one of {', '.join(str(1 << k) for k in range(size.bit_length()))}",
    )
    return lanes


def in_groups(width: int | None) -> Attributes:
    """The attributes of a collective that is given this `width`."""
    lanes = checked_width(width)
    return {"width": lanes} if lanes < group_size() else {}


@intrinsic
def uniform_in_groups(x: V, width: int) -> V:
    """`x`, which the algorithm that computed it makes the same in each group of `width` lanes."""
    return known_uniform(x, Level.of_group(width) if width < group_size() else Level.SUBGROUP)


@intrinsic
def tile_width(log2_size: int) -> int:
    """The number of lanes that a `_tiled` function's `log2_size` asks for."""
    exponent = static_int(log2_size, "`log2_size`")
    require(
        0 <= exponent <= log2_group_size(),
        f"a tile of 2**{exponent} lanes does not fit in a subgroup of {group_size()}",
        f"use a `log2_size` from 0 to {log2_group_size()}",
    )
    return 1 << exponent
