"""A tensor map: the descriptor through which Hopper's TMA copies boxes of a global array.

The front end says which maps a kernel needs. The emitter declares each as a parameter, before all
the slots. The driver encodes them at each launch, from that launch's slots.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

MAP_BYTES = 128
MAX_RANK = 5
MAX_BOX = 256  # elements along each axis
STRIDE_LIMIT = 1 << 40  # in bytes
SWIZZLES = (0, 32, 64, 128)  # the bytes of a swizzled row, in the order of `CUtensorMapSwizzle`


class Regularity(enum.IntEnum):
    """The first thing about an array's address and strides that keeps a wide copy from it.

    Strides of one element are not counted, nor are those of axes that have only one.
    """

    ODD_ADDRESS = 0  # it is no multiple of 16 bytes
    ODD_STRIDE = 1  # the same
    WAYWARD_STRIDE = 2  # it is zero or negative, or reaches `STRIDE_LIMIT`
    REGULAR = 3


class TensorMap(NamedTuple):
    """All that a launch needs to encode a map. Its dimensions start with the contiguous one."""

    dtype: str
    address: int  # the position of a slot, as the sizes and the strides are
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # of every dimension but the first
    box: tuple[int, ...]
    swizzle_bytes: int
    writes: bool
