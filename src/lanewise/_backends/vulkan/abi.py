"""The contract between a SPIR-V kernel and its launcher.

The push constants are a header and then the 8-byte argument slots. If those do not fit, there is
only the address of a buffer that holds them.

A kernel that prints has one more slot: the address of its log, of 64-bit words. The first counts
the words that threads have asked for. Each record is a site's number plus one, and its values.
"""

import struct

PUSH_BYTES = 128  # what every device has

# A large grid takes several dispatches, so the header has this one's first block, and the grid.
HEADER_WORDS = 6
FIRST_BLOCK, GRID = 0, 3
HEADER = struct.Struct(f"={HEADER_WORDS}I")
PUSHED_SLOTS = (PUSH_BYTES - HEADER.size) // 8

LOG_WORDS = 1 << 20
