"""How each GPU serves a shared-memory access: which lanes go together, over how many banks.

NVIDIA's rules were checked against an H100's counters. AMD's come from published measurements;
a rule that those leave open assumes consecutive lanes and is marked as an estimate.
"""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise._errors import LayoutError

Ints = NDArray[np.int64]

WORD_BYTES = 4
MAX_WIDTH = 16
WIDTHS = (1, 2, 4, 8, 16)
MATRICES = {"ldmatrix.x1": 1, "ldmatrix.x2": 2, "ldmatrix.x4": 4}
OPS = ("load", "store", *MATRICES)
ROWS_PER_MATRIX = 8


class Rule(NamedTuple):
    """How one kind of access is served: each phase is a coset of the lanes that `span` spans."""

    banks: int
    span: tuple[int, ...]
    estimated: bool = False


def _consecutive(lanes: int, banks: int = 32, estimated: bool = False) -> Rule:
    return Rule(banks, tuple(1 << bit for bit in range(lanes.bit_length() - 1)), estimated)


@dataclass(frozen=True, eq=False)
class Model:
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
            return _consecutive(min(self.lanes, per_phase * 2) if merges else per_phase)
        rule = self.known.get((op, width)) or _consecutive(per_phase, self.banks, estimated=True)
        return Rule(rule.banks, rule.span, rule.estimated or lanes > self.lanes)


_NVIDIA = Model(lanes=32, banks=32, max_lanes=32, nvidia=True)
_NARROW_LOADS = {("load", 4): _consecutive(32), ("load", 8): _consecutive(16)}

_MODELS = {
    **{f"sm_{number}": _NVIDIA for number in (75, 80, 86, 87, 89, 90, 100, 103, 120)},
    "gfx90a": Model(lanes=64, banks=32, known={("load", 16): Rule(32, (1, 2, 20), estimated=True)}),
    "gfx942": Model(
        lanes=64,
        banks=32,
        known={
            **_NARROW_LOADS,
            ("load", 16): Rule(32, (1, 2, 20)),
            ("store", 4): _consecutive(32),
            ("store", 16): _consecutive(8),
        },
    ),
    "gfx950": Model(
        lanes=64,
        banks=64,
        known={
            ("load", 4): _consecutive(64, banks=64),
            ("load", 8): _consecutive(32, banks=64),
            ("load", 16): Rule(64, (1, 2, 12, 20)),
            ("store", 8): _consecutive(16, banks=32),
        },
    ),
    "gfx1100": Model(
        lanes=32, banks=32, known={**_NARROW_LOADS, ("load", 16): Rule(32, (1, 2, 20))}
    ),
    "gfx1201": Model(lanes=32, banks=32, known={**_NARROW_LOADS, ("load", 16): _consecutive(8)}),
    # Any maker's GPU, so every rule is an estimate.
    "vulkan": Model(lanes=32, banks=32),
}

TARGETS = tuple(_MODELS)
"""The targets whose banks are modelled."""


def find(target: object) -> Model:
    if not isinstance(target, str) or target not in _MODELS:
        raise LayoutError(
            f"no bank model for target {reprlib.repr(target)}; use one of {', '.join(TARGETS)}"
        )
    return _MODELS[target]


def subgroup_size(target: str = "sm_90") -> int:
    """The lanes in one of `target`'s subgroups. RDNA also runs 64, as two halves."""
    return find(target).lanes


@cache
def phase_lanes(span: tuple[int, ...], lanes: int) -> Ints:
    """The lanes of each phase, one phase a row."""
    first = [0]
    for vector in span:
        first += [lane ^ vector for lane in first]
    cosets = {tuple(sorted(lane ^ member for member in first)) for lane in range(lanes)}
    return np.array(sorted(cosets))
