"""What a kernel needs beyond its target's plain PTX. The emitter tells the toolchain in a comment.

; needs PTX 8.4, sm_90a
"""

from __future__ import annotations

import re
from typing import NamedTuple

_COMMENT = re.compile(r"; needs PTX ([\d.]+), (\w+)\n")


class Needs(NamedTuple):
    version: str
    architecture: str  # code for "sm_90a" has Hopper's own instructions, and runs on no other GPU

    def comment(self) -> str:
        return f"; needs PTX {self.version}, {self.architecture}\n"


def read_needs(text: str) -> Needs:
    """The needs that open a module of LLVM's text."""
    found = _COMMENT.match(text)
    assert found is not None
    return Needs(*found.groups())
