"""The threads that make an access on the command line, and the names that it has for them."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise import banks
from lanewise._core.errors import LayoutError
from lanewise._core.targets import MAX_BLOCK_THREADS
from lanewise._tools.cli import _spelling

AXES = "x", "y", "z"


class Thread(NamedTuple):
    """One thread of the block. Each field is a role that a name in an access can have."""

    x: int
    y: int
    z: int
    number: int  # in the block, with x fastest
    lane: int
    subgroup: int


_ROLES = {
    **{axis: rf"t(id_?)?{axis}|(?i:(cuda\.|hip)?threadidx[._]{axis})" for axis in AXES},
    "number": r"tid|thread_?[iI]d",
    "lane": r"(?i:lane(_?id)?)|cuda\.laneid",
    "subgroup": r"wid|warp(_?[iI]dx?)?",
}


def role(name: str) -> str | None:
    """The field of `Thread` that `name` stands for, if any."""
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, name)), None)


def block_size_axis(name: str) -> int | None:
    """The axis whose size `name` is, if it is spelt like `blockDim.x`."""
    found = re.fullmatch(r"(?:cuda\.|hip)?blockdim[._]([xyz])", name.lower())
    return AXES.index(found[1]) if found else None


@dataclass(frozen=True)
class Geometry:
    """What the options say about the threads. With no `block` there is one subgroup."""

    subgroup_size: int
    active_lanes: int
    block: tuple[int, ...] | None

    @staticmethod
    def from_options(target: str, lanes: int | None, block: str | None) -> Geometry:
        usual = banks.subgroup_size(target)
        size = usual if lanes is None or lanes <= usual else 2 * usual
        return Geometry(size, lanes or size, None if block is None else _block(block))

    def constant(self, name: str) -> int | None:
        """The value of a name such as `warpSize` or `blockDim.x`, if it is known."""
        if re.fullmatch(r"(cuda\.)?(warp|wave(front)?)_?size", name.lower()):
            return self.subgroup_size
        axis = block_size_axis(name)
        return None if axis is None or self.block is None else self.block[axis]

    def subgroups(self, axes: Sequence[range]) -> list[list[Thread]]:
        """The active threads of each subgroup, in a block whose x, y and z run over `axes`."""
        found: list[list[Thread]] = []
        for number, (z, y, x) in enumerate(itertools.product(*reversed(axes))):
            subgroup, lane = divmod(number, self.subgroup_size)
            if lane == 0:
                found.append([])
            if lane < self.active_lanes:
                found[-1].append(Thread(x, y, z, number, lane, subgroup))
        return found


def _block(text: str) -> tuple[int, ...]:
    sizes = _spelling.shape(text.strip().removeprefix("dim3"))
    if len(sizes) > len(AXES) or math.prod(sizes) > MAX_BLOCK_THREADS:
        raise LayoutError(
            f"a block has at most {len(AXES)} axes and {MAX_BLOCK_THREADS:,} threads, "
            f"so it cannot be {'×'.join(map(str, sizes))}"
        )
    return sizes + (1,) * (len(AXES) - len(sizes))
