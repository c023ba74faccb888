"""How a GPU serves a shared-memory access: which lanes go together, over how many banks."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

WORD_BYTES = 4


class Rule(NamedTuple):
    """How one kind of access is served, in phases of lanes that compete for the banks.

    Two lanes are in one phase if they differ by an XOR of masks in `span`. With (1, 2, 4), the
    phases are lanes 0 to 7, lanes 8 to 15, and so on.
    """

    banks: int
    span: tuple[int, ...]
    estimated: bool = False


def consecutive(lanes: int, banks: int = 32, estimated: bool = False) -> Rule:
    """The rule whose phases are runs of so many consecutive lanes."""
    return Rule(banks, tuple(1 << bit for bit in range(lanes.bit_length() - 1)), estimated)


@dataclass(frozen=True, eq=False)
class BankModel:
    """One family of GPUs. `known` has the measured rules, by direction and bytes per lane."""

    lanes: int
    banks: int
    known: dict[tuple[str, int], Rule] = field(default_factory=dict)
    max_lanes: int = 64
    nvidia: bool = False

    def rule(self, op: str, width: int, lanes: int, paired: bool = False) -> Rule:
        """The rule for `lanes` lanes; `paired` says that they read the same data two by two."""
        per_phase = min(self.lanes, self.banks * WORD_BYTES // max(width, WORD_BYTES))
        if self.nvidia:
            merges = paired and op == "load"
            return consecutive(min(self.lanes, per_phase * 2) if merges else per_phase)
        rule = self.known.get((op, width)) or consecutive(per_phase, self.banks, estimated=True)
        return Rule(rule.banks, rule.span, rule.estimated or lanes > self.lanes)
