"""Branch and bound over the labels of a word's bits.

The bits are labelled from the lowest up. A bit takes either the next unused bank bit, or any XOR
of those already in use: that visits each way to sort words into banks exactly once. Labelling a
bit settles every difference whose highest bit it is, so a partial cost only grows, and is a
bound. Nodes are expanded a batch at a time, best first, so NumPy does the work.

*Plain* maps give the low bits their own bank bits, and so have the form `x ^ f(high bits of x)`.
They cost one shift, mask and XOR for each distance over which they move a bit, and come first.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lanewise.banks._conflicts import Conflicts, Differences, Floats, Labels, apply
from lanewise.banks._models import Ints

_BATCH = 192
_STEP_WORK = 12_000  # what a round of NumPy calls costs, in array elements
TOLERANCE = 1e-11  # relative: sums of float weights that differ by less are equal


@dataclass
class Budget:
    """Work left, in array elements. Counting work, not time, keeps answers reproducible."""

    left: float

    def spend(self, elements: int) -> None:
        self.left -= elements + _STEP_WORK


@dataclass(frozen=True)
class _Nodes:
    labels: Labels
    bound: Floats
    rank: Ints  # bank bits in use
    shifts: Ints  # a bit for each distance over which a plain map moves a bit

    def __getitem__(self, rows: Ints | slice) -> _Nodes:
        return _Nodes(self.labels[rows], self.bound[rows], self.rank[rows], self.shifts[rows])


class Search:
    """Looks for labels that beat `cost`, or equal it with fewer than `terms` shifts.

    `labels` is the best found, or None. Once the cost is at its floor, at most `polish` more work
    goes into saving shifts.
    """

    def __init__(
        self, conflicts: Conflicts, cost: float, terms: int, budget: Budget, polish: float
    ) -> None:
        self.conflicts = conflicts
        self.cost = cost
        self.terms = terms
        self.labels: list[int] | None = None
        self.budget = budget
        self._polish = polish
        self._plain = True
        self._settled = [self._settled_by(bit) for bit in range(conflicts.bits)]
        self._varying = 0
        for group in conflicts.differences:
            self._varying |= int(np.bitwise_or.reduce(group.values, initial=0))

    @property
    def at_floor(self) -> bool:
        return self.cost <= self.conflicts.floor * (1 + TOLERANCE)

    def run(self, plain: bool, reach: int = 64) -> bool:
        """Search plain maps, whose labels stay under `reach`, or all maps. True if none is left."""
        self._plain, self._reach = plain, reach
        fixed = self.conflicts.fixed_bits
        labels = np.zeros((1, self.conflicts.bits), np.uint8)
        labels[0, :fixed] = 1 << np.arange(fixed)
        root = _Nodes(labels, np.array([self.conflicts.ideal]), np.array([fixed]), np.array([0]))
        return self._descend(root, fixed)

    def _descend(self, nodes: _Nodes, bit: int) -> bool:
        if bit == self.conflicts.bits:
            return self._try(nodes)
        while len(nodes.bound):
            if self._done():
                return False
            batch, nodes = nodes[:_BATCH], nodes[_BATCH:]
            best = self.cost, self.terms
            if not self._descend(self._children(batch, bit), bit + 1):
                return False
            if (self.cost, self.terms) != best:
                nodes = nodes[np.flatnonzero(self._promising(nodes.bound, nodes.shifts))]
        return True

    def _done(self) -> bool:
        # Maps of a single shift were all tried before the search.
        return self.budget.left <= 0 or (self.at_floor and (self.terms <= 2 or not self._plain))

    def _promising(self, bound: Floats, shifts: Ints) -> np.typing.NDArray[np.bool_]:
        bound = np.maximum(bound, self.conflicts.floor)
        better = bound < self.cost * (1 - TOLERANCE)
        if not self._plain:
            return better
        as_good = bound <= self.cost * (1 + TOLERANCE)
        return np.asarray(better | (as_good & (np.bitwise_count(shifts) < self.terms)))

    def _children(self, nodes: _Nodes, bit: int) -> _Nodes:
        """The promising ways to label `bit`, best first."""
        problem = self.conflicts
        choices = np.arange(0, 1 << problem.wide_bits, 1 << problem.fixed_bits)
        bound = np.repeat(nodes.bound[:, None], len(choices), axis=1)
        for group in self._settled[bit]:
            # A difference cancels if this bit's label equals that of its lower bits.
            banks, count = 1 << group.bank_bits, len(bound)
            lower = apply(nodes.labels[:, :bit], group.values).T & (banks - 1)
            bins = (lower + np.arange(0, count * banks, banks)).ravel()
            load = np.bincount(bins, np.repeat(group.weights, count), count * banks)
            bound += load.reshape(count, banks)[:, choices % banks]
            self.budget.spend(lower.size)
        self.budget.spend(2 * bound.size)

        fresh = (choices == 1 << nodes.rank[:, None]) & (choices < 1 << problem.narrow_bits)
        moved = choices & ~(1 << bit)
        distances = sum((moved >> to & 1) << (bit - to + 8) for to in range(problem.wide_bits))
        shifts = nodes.shifts[:, None] | distances
        allowed = (
            self._plain_choices(choices, bit)
            if self._plain
            else self._any(nodes, choices, bit, fresh)
        )
        parent, choice = np.nonzero(allowed & self._promising(bound, shifts))
        bound, shifts = bound[parent, choice], shifts[parent, choice]
        order = np.lexsort((np.bitwise_count(shifts), bound))
        self.budget.spend(8 * len(order))
        parent, choice = parent[order], choice[order]
        labels = nodes.labels[parent]
        labels[:, bit] = choices[choice]
        return _Nodes(
            labels, bound[order], nodes.rank[parent] + fresh[parent, choice], shifts[order]
        )

    def _plain_choices(self, choices: Ints, bit: int) -> np.typing.NDArray[np.bool_]:
        own = 1 << bit if bit < self.conflicts.wide_bits else 0
        if bit < self.conflicts.narrow_bits or not self._varying >> bit & 1:
            return np.asarray(choices == own)
        return np.asarray((choices & own == own) & (choices ^ own < self._reach))

    def _any(
        self, nodes: _Nodes, choices: Ints, bit: int, fresh: np.typing.NDArray[np.bool_]
    ) -> np.typing.NDArray[np.bool_]:
        problem, rank = self.conflicts, nodes.rank[:, None]
        reused = choices % (1 << problem.narrow_bits) < 1 << rank
        if not self._varying >> bit & 1:
            reused &= choices == 0
        # Leaving a bank bit unused never helps.
        can_wait = problem.bits - bit > problem.narrow_bits - rank
        return np.asarray(fresh | (reused & can_wait))

    def _try(self, leaves: _Nodes) -> bool:
        """Price complete labellings, for as long as their bounds leave them a chance."""
        step = max(4, 4 * _STEP_WORK // self.conflicts.lanes)
        while len(leaves.bound):
            if self.conflicts.bound_is_exact:
                batch, costs, leaves = leaves, leaves.bound, leaves[:0]
            elif self._done():
                return False
            else:
                batch, leaves = leaves[:step], leaves[step:]
                costs = self.conflicts.costs(batch.labels)
                self.budget.spend(len(costs) * self.conflicts.lanes)
            terms = np.bitwise_count(batch.shifts).astype(np.int64)
            best = int(np.where(costs <= costs.min() * (1 + TOLERANCE), terms, 99).argmin())
            if self._promising(costs[best], batch.shifts[best]):
                self.cost, self.terms = float(costs[best]), int(terms[best])
                self.labels = batch.labels[best].tolist()
                if self.at_floor:
                    self.budget.left = min(self.budget.left, self._polish)
                leaves = leaves[np.flatnonzero(self._promising(leaves.bound, leaves.shifts))]
        return True

    def _settled_by(self, bit: int) -> list[Differences]:
        """The differences whose highest bit is `bit`."""
        return [
            Differences(group.values[rows], group.weights[rows], group.bank_bits)
            for group in self.conflicts.differences
            if len(rows := np.flatnonzero(group.values >> bit == 1))
        ]
