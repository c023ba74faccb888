"""Listing the instructions that the library has chosen for a kernel's products and copies."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._compiler.ir import Function, ops


class Choice(NamedTuple):
    """What carries out one line's product or copy."""

    line: int
    instruction: str
    reasons: tuple[str, ...] = ()  # why each faster one cannot

    def __str__(self) -> str:
        because = f" ({'; '.join(self.reasons)})" * bool(self.reasons)
        return f"line {self.line}: {self.instruction}{because}"


def list_choices(function: Function, kind: str) -> list[Choice]:
    """The choices of one kind in the front end's IR. Unrolled copies of a line count once."""
    found = (
        Choice(op.span.user_frame().line if op.span else 0, op.attrs["text"], op.attrs["pieces"])
        for op in function.body.walk()
        if op.kind is ops.CHOICE and op.attrs["name"] == kind
    )
    return sorted(dict.fromkeys(found), key=lambda choice: choice.line)
