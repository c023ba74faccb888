"""Layouts in CuTe's conventions, XOR swizzles, and their algebra.

A layout sends coordinates to offsets; a swizzle permutes offsets. Values are immutable and
hashable, and every operation is right or raises `LayoutError`.

    >>> tile = compose(Swizzle(3, 3, 3), Layout((8, 64), (64, 1)))
    >>> tile(1, 0), str(tile)
    (72, 'Sw<3,3,3> o (8,64):(64,1)')
"""

from lanewise.layout._algebra import (
    coalesce,
    complement,
    left_inverse,
    logical_divide,
    logical_product,
    right_inverse,
    zipped_divide,
)
from lanewise.layout._compose import compose
from lanewise.layout._layout import Layout
from lanewise.layout._parse import parse
from lanewise.layout._swizzle import Swizzle, SwizzledLayout, XorMap

__all__ = [
    "Layout",
    "Swizzle",
    "SwizzledLayout",
    "XorMap",
    "coalesce",
    "complement",
    "compose",
    "left_inverse",
    "logical_divide",
    "logical_product",
    "parse",
    "right_inverse",
    "zipped_divide",
]
