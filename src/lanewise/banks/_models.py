"""The kinds of shared-memory access, and each target's model of its banks."""

from __future__ import annotations

import reprlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lanewise._core import back_ends
from lanewise._core.bank_models import BankModel
from lanewise._core.errors import LayoutError

Ints = NDArray[np.int64]

WIDTHS = (1, 2, 4, 8, 16)
MATRICES = {"ldmatrix.x1": 1, "ldmatrix.x2": 2, "ldmatrix.x4": 4}
OPS = ("load", "store", *MATRICES)
ROWS_PER_MATRIX = 8


_MODELS = {name: target.banks for name, target in back_ends.TARGETS.items() if target.banks}

TARGETS = tuple(_MODELS)
"""The targets whose banks are modelled."""


def find(target: object) -> BankModel:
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
    """The lanes of each phase, one phase a row.

    Lanes are in one phase if they differ by XORs of the numbers in `span`. With `(1, 2, 20)` the
    first phase has lanes 0 to 3 and 20 to 23.
    """
    first = [0]
    for vector in span:
        first += [lane ^ vector for lane in first]
    cosets = {tuple(sorted(lane ^ member for member in first)) for lane in range(lanes)}
    return np.array(sorted(cosets))
