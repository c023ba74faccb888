"""Pictures of banks, XOR masks and butterflies: in a terminal, in a notebook, or as SVG files.

>>> print(xor_sequence(0b011, length=8))
Mask 3 (0b011)
       i  0  1  2  3  4  5  6  7
i ^ mask  3  2  1  0  7  6  5  4
"""

from lanewise.viz._banks import passes, tile
from lanewise.viz._picture import Picture
from lanewise.viz._xor import butterfly, xor_sequence

__all__ = ["Picture", "butterfly", "passes", "tile", "xor_sequence"]
