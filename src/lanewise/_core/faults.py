"""How a running kernel tells the host of a fault, and what the host then says.

A GPU kernel that may fault takes three more slots, after all its others:

    the latch     the address of 1 + `TICKETS` u32 in the device's memory, all zero until a fault
    the record    the address of the i64 words of `FaultWord`, in the host's memory
    the launch    the kernel's number, which is not zero; and in the high half, a new ticket

The thread that turns the latch's first word from zero to one writes the record. So the host learns
of a fault by reading its own memory. A faulty thread also marks the word that its ticket chooses.
Loops that might now never end watch that one, and so no other launch is cut short.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Literal, TypeAlias

from lanewise._core.errors import LaunchError
from lanewise._core.targets import Dim3

FAULT_SLOTS = ("Q", "Q", "Q")
TICKETS = 1024
NEXT_TICKET = 1 << 32  # what a launch adds to the last one's third slot

FaultKind: TypeAlias = Literal["index", "assert", "division", "shape"]

_FIXES: dict[FaultKind, str] = {
    "index": "guard the access, or use `lw.load` and `lw.store`, which check ranges",
    "assert": "correct the kernel or its arguments",
    "division": "test the divisor first",
    "shape": "correct the kernel or its arguments",
}


class FaultWord(enum.IntEnum):
    """Positions in the record. Its words arrive in any order, so wait for the device to read it."""

    KERNEL = 0
    SITE = 1
    INDEX = 2
    SIZE = 3
    BLOCK_X = 4
    BLOCK_Y = 5
    BLOCK_Z = 6


@dataclass(frozen=True)
class FaultSite:
    """A check in a kernel."""

    kind: FaultKind
    subject: str  # the array's name, or the assertion's message
    axis: int
    place: str

    def error(self, index: int, size: int, block: Dim3, consequence: str) -> LaunchError:
        """The error for a fault here. `consequence` is a sentence on what became of the launch."""
        if 0 <= index < size:  # it starts a run of elements, which goes past the end
            index = size
        cause = {
            "index": f"index {index} is out of bounds for axis {self.axis} of `{self.subject}`, "
            f"which has size {size}",
            "assert": f"an assertion fails: {self.subject}",
            "division": "an integer is divided by zero",
            "shape": self.subject,  # a slice, a reshape or the like cannot be made
        }[self.kind]
        return LaunchError(
            f"{cause}, in block {block}\n{self.place}\n{consequence}\nFix: {_FIXES[self.kind]}"
        )
