"""The layouts of shared memory that NVIDIA's copy engine and `wgmma` can follow.

A *mode* is a width of 32, 64 or 128 bytes. The last two axes are cut into panels of that width,
one after another, and each 16-byte chunk is XORed with bits of its row. In the mode of 128 bytes,
the chunks of the first rows of a panel lie like this:

    row 0    0 1 2 3 4 5 6 7
    row 1    1 0 3 2 5 4 7 6
    row 2    2 3 0 1 6 7 4 5
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.ir import Array
from lanewise._dtypes import DType
from lanewise.banks._modes import panelled
from lanewise.layout import Layout, SwizzledLayout

PATTERN_ROWS = 8  # after which a mode repeats itself


def widest_mode(shape: Sequence[int], dtype: DType) -> int:
    """The widest mode that a shape divides into, which has the fewest conflicts; or else 0."""
    if len(shape) < 2 or shape[-2] % PATTERN_ROWS:
        return 0
    return next((mode for mode in (128, 64, 32) if shape[-1] * dtype.itemsize % mode == 0), 0)


def layout(shape: Sequence[int], dtype: DType) -> Layout | SwizzledLayout:
    """The layout in the widest mode. It is row-major if the shape has none."""
    mode = widest_mode(shape, dtype)
    size = dtype.itemsize
    return panelled((*shape,), size, mode // size) if mode else Layout.row_major(shape)


def mode_of(array: Array) -> int:
    """The mode that a shared array has, or can be given; or else 0."""
    shape = array.static_shape
    can_have = array.layout == "auto" or array.layout == layout(shape, array.dtype)
    return widest_mode(shape, array.dtype) if can_have else 0
