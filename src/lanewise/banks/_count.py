"""Counting wavefronts: the passes that shared memory needs to serve one subgroup's access."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lanewise._core.bank_models import WORD_BYTES, Rule
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise.banks import _models
from lanewise.banks._models import MATRICES, ROWS_PER_MATRIX, Ints

T = TypeVar("T")

INACTIVE = -1
MAX_LANES = 64
MAX_ADDRESS = 1 << 48


@dataclass(frozen=True)
class Phase:
    """Lanes that are served together. They take as many passes as the fullest bank has words."""

    __module__ = "lanewise.banks"

    lanes: tuple[int, ...]
    """The active lanes."""
    banks: Mapping[int, tuple[tuple[int, ...], ...]]
    """For each bank in use, the lanes on each of its distinct words, by rising address."""

    @property
    def wavefronts(self) -> int:
        """The passes that it takes."""
        return max(map(len, self.banks.values()))


@dataclass(frozen=True)
class Explanation:
    """Why an access costs what it does. Phases with no active lane are left out."""

    __module__ = "lanewise.banks"

    phases: tuple[Phase, ...]
    bank_count: int
    width: int
    estimated: bool
    """Whether the target's rule for this kind of access is assumed, not measured."""

    @property
    def wavefronts(self) -> int:
        """The passes of all its phases."""
        return sum(phase.wavefronts for phase in self.phases)

    @property
    def ideal(self) -> int:
        """The cost without conflicts: one pass a phase."""
        return len(self.phases)


def wavefronts(
    addresses: Iterable[int | None], width: int = 4, op: str = "load", target: str = "sm_90"
) -> int:
    """The passes that one subgroup's access takes.

    `addresses` has a byte address for each lane; None, or a short list, leaves lanes inactive.
    Each lane moves `width` bytes. `op` is "load", "store" or "ldmatrix.x1", ".x2" or ".x4", for
    which each of the first 8, 16 or 32 lanes names a row of 16 bytes.
    """
    by_lane, _, rule = _prepare(addresses, width, op, target)
    phases = by_lane[_models.phase_lanes(rule.span, len(by_lane))]
    return int(passes(phases // WORD_BYTES, rule.banks).sum())


def explain(
    addresses: Iterable[int | None], width: int = 4, op: str = "load", target: str = "sm_90"
) -> Explanation:
    """Which lanes meet in which bank and phase, for the same arguments as `wavefronts`."""
    by_lane, width, rule = _prepare(addresses, width, op, target)
    phases = []
    for members in _models.phase_lanes(rule.span, len(by_lane)).tolist():
        lanes = tuple(lane for lane in members if by_lane[lane] != INACTIVE)
        on_word: dict[int, list[int]] = {}
        for lane in lanes:
            first = int(by_lane[lane]) // WORD_BYTES
            for word in range(first, first + max(width // WORD_BYTES, 1)):
                on_word.setdefault(word, []).append(lane)
        banks: dict[int, tuple[tuple[int, ...], ...]] = {}
        for word in sorted(on_word, key=lambda word: (word % rule.banks, word)):
            banks[word % rule.banks] = (*banks.get(word % rule.banks, ()), tuple(on_word[word]))
        if lanes:
            phases.append(Phase(lanes, MappingProxyType(banks)))
    return Explanation(tuple(phases), rule.banks, width, rule.estimated)


def passes(words: Ints, banks: int) -> Ints:
    """The cost of each phase, given its lanes' first words along the last axis.

    A wide access is aligned, so its later words collide exactly where its first words do.
    """
    words = np.sort(words, axis=-1)
    counted = words != INACTIVE
    counted[..., 1:] &= words[..., 1:] != words[..., :-1]
    return fullest_bank(np.where(counted, words & (banks - 1), banks), banks)


def fullest_bank(bank_of: Ints | NDArray[np.uint8], banks: int) -> Ints:
    """The most entries along the last axis that name one bank. The number `banks` names none."""
    rows = bank_of.reshape(-1, bank_of.shape[-1])
    bins = rows.astype(np.int64) * len(rows) + np.arange(len(rows))[:, None]
    load = np.bincount(bins.ravel(), minlength=(banks + 1) * len(rows)).reshape(banks + 1, -1)
    return np.asarray(load[:banks].max(axis=0)).reshape(bank_of.shape[:-1])


def rules(places: Ints, op: str, width: int, target: str) -> Iterator[tuple[Rule, Ints]]:
    """Each rule that serves some of these accesses, with the numbers of their rows in `places`.

    A row has the place that each lane touches. Only which lanes share a place matters here, so the
    answer holds under every layout.
    """
    model, lanes = _models.find(target), places.shape[1]
    alone, together = (model.rule(op, width, lanes, paired) for paired in (False, True))
    paired = np.zeros(len(places), bool)
    if alone != together:
        for distance in (1, 2):
            partner = places[:, np.arange(lanes) ^ distance]
            paired |= ((places == partner) | (places == INACTIVE) | (partner == INACTIVE)).all(1)
    for rule, chosen in ((alone, ~paired), (together, paired)):
        if chosen.any():
            yield rule, np.flatnonzero(chosen)


def lanes_for(listed: int, op: str, target: str) -> int:
    """The size of the subgroup that makes an access with `listed` lanes."""
    model = _models.find(target)
    if listed > model.max_lanes:
        raise LayoutError(f"an access on {target} has at most {model.max_lanes} lanes")
    if op in MATRICES and not model.nvidia:
        raise LayoutError(f"{target} has no {op}")
    return model.lanes if listed <= model.lanes else model.max_lanes


def check_op(op: object) -> None:
    if not isinstance(op, str) or op not in _models.OPS:
        raise LayoutError(f"unknown op {reprlib.repr(op)}; use one of {', '.join(_models.OPS)}")


def lanes_in_use(per_lane: tuple[T, ...], op: str) -> tuple[T, ...]:
    """`per_lane` without the lanes whose address `op` ignores."""
    if op not in MATRICES:
        return per_lane
    rows = MATRICES[op] * ROWS_PER_MATRIX
    if len(per_lane) < rows or any(item is None for item in per_lane[:rows]):
        raise LayoutError(f"{op} needs a row from each of its first {rows} lanes")
    return per_lane[:rows]


def per_lane(values: Iterable[T], what: str) -> tuple[T, ...]:
    """The caller's list with one entry for each lane, checked. Errors call it `what`."""
    if not isinstance(values, Iterable) or isinstance(values, str | Mapping):
        raise LayoutError(f"{what} must be a list with one entry a lane: {reprlib.repr(values)}")
    listed = tuple(islice(values, MAX_LANES + 1))
    if len(listed) > MAX_LANES:
        raise LayoutError(f"{what} has more than {MAX_LANES} lanes; give one subgroup's access")
    return listed


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _prepare(
    addresses: Iterable[int | None], width: int, op: str, target: str
) -> tuple[Ints, int, Rule]:
    """Each lane's address, the bytes that a lane moves, and the rule that serves the access."""
    check_op(op)
    if not is_integer(width) or width not in _models.WIDTHS:
        raise LayoutError(f"a lane moves 1, 2, 4, 8 or 16 bytes, not {reprlib.repr(width)}")
    if op in MATRICES and width not in (WORD_BYTES, VECTOR_BYTES):
        raise LayoutError(f"{op} reads rows of 16 bytes, not {width}")
    width = VECTOR_BYTES if op in MATRICES else int(width)
    listed = per_lane(addresses, "addresses")
    by_lane = np.full(lanes_for(len(listed), op, target), INACTIVE)
    for lane, address in enumerate(lanes_in_use(listed, op)):
        if address is None:
            continue
        if not is_integer(address) or not 0 <= int(address) < MAX_ADDRESS:
            raise LayoutError(
                f"lane {lane}: an address is None or an integer from 0 to 2**48 - 1, "
                f"not {reprlib.repr(address)}"
            )
        if address % width:
            raise LayoutError(f"lane {lane}: address {address} is not aligned to {width} bytes")
        by_lane[lane] = address
    ((rule, _),) = rules(by_lane[None], op, width, target)
    return by_lane, width, rule
