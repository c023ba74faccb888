"""Branch and bound over the labels of a word's bits.

The bits are labelled from the lowest up. A bit takes either the next unused bank bit, or any XOR
of those already in use: that visits each way to sort words into banks exactly once. Labelling a
bit settles every difference whose highest bit it is, so a partial cost only grows, and is a
bound. Nodes are expanded a batch at a time, best first, so NumPy does the work.

*Plain* maps give the low bits their own bank bits, and so have the form `x ^ f(high bits of x)`.
They cost one shift, mask and XOR for each distance over which they move a bit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lanewise.banks._conflicts import Conflicts, Differences, Floats, Labels, apply
from lanewise.banks._models import Ints

Mask = NDArray[np.bool_]

TOLERANCE = 1e-11  # relative: sums of float weights that differ by less are equal
_BATCH = 192
_STEP_WORK = 12_000  # what a round of NumPy calls costs, in array elements


@dataclass
class Budget:
    """Work left, in array elements. Counting work, not time, keeps answers reproducible."""

    left: float

    def spend(self, elements: int) -> None:
        self.left -= elements + _STEP_WORK


@dataclass(frozen=True)
class _Nodes:
    """A batch of partial labellings. Each array has one row for each."""

    labels: Labels
    bound: Floats  # no way to label the remaining bits costs less
    used: Ints  # how many bank bits the labels use
    shifts: Ints  # a bit for each distance over which a plain map moves a bit

    def __len__(self) -> int:
        return len(self.bound)

    def __getitem__(self, rows: Mask | slice) -> _Nodes:
        return _Nodes(self.labels[rows], self.bound[rows], self.used[rows], self.shifts[rows])


class LabelSearch:
    """A search for labels that beat `cost`, or equal it with fewer than `terms` shifts.

    Maps of a single shift are taken to have been tried. `labels` is the best found, or None.
    """

    def __init__(self, conflicts: Conflicts, cost: float, terms: int) -> None:
        self.conflicts = conflicts
        self.cost = cost
        self.terms = terms
        self.labels: list[int] | None = None
        self._choices = np.arange(0, 1 << conflicts.wide_bits, 1 << conflicts.fixed_bits)
        self._settled: dict[int, list[Differences]] = {}
        self._varying = 0  # the bits in which two lanes of some phase differ
        for group in conflicts.differences:
            self._varying |= int(np.bitwise_or.reduce(group.values, initial=0))

    @property
    def at_floor(self) -> bool:
        return self.cost <= self.conflicts.floor * (1 + TOLERANCE)

    def run_plain(self, budget: Budget, polish: float, reach: int) -> None:
        """Search the plain maps that change only the low `reach` bits.

        Once the cost is at its floor, at most `polish` more work goes into saving shifts.
        """
        self._polish, self._reach = polish, reach
        self._run(budget, plain=True)

    def run_all(self, budget: Budget) -> bool:
        """Search all maps, for cost alone. True if none is left untried."""
        return self._run(budget, plain=False)

    def _run(self, budget: Budget, plain: bool) -> bool:
        self._budget, self._plain = budget, plain
        fixed = self.conflicts.fixed_bits
        labels = np.zeros((1, self.conflicts.bits), np.uint8)
        labels[0, :fixed] = 1 << np.arange(fixed)
        root = _Nodes(labels, np.array([self.conflicts.ideal]), np.array([fixed]), np.array([0]))
        return self._descend(root, fixed)

    def _descend(self, nodes: _Nodes, bit: int) -> bool:
        """Label `bit` and all above it. The answer is whether every way was tried."""
        complete = bit == self.conflicts.bits
        # Where a bound is not the cost, every leaf has to be priced, so few are taken at once.
        few = complete and not self.conflicts.bound_is_exact
        size = max(4, 4 * _STEP_WORK // self.conflicts.lanes) if few else _BATCH
        while nodes:
            if self._done():
                return False
            batch, nodes = nodes[:size], nodes[size:]
            best = self.cost, self.terms
            if complete:
                self._keep_best(batch)
            elif not self._descend(self._children(batch, bit), bit + 1):
                return False
            if (self.cost, self.terms) != best:
                nodes = nodes[self._promising(nodes.bound, nodes.shifts)]
        return True

    def _done(self) -> bool:
        # Maps of one shift have been tried, so none has fewer than two.
        may_save_shifts = self._plain and self.terms > 2
        return self._budget.left <= 0 or (self.at_floor and not may_save_shifts)

    def _promising(self, bound: Floats, shifts: Ints) -> Mask:
        bound = np.maximum(bound, self.conflicts.floor)
        better = bound < self.cost * (1 - TOLERANCE)
        if not self._plain:
            return better
        as_good = bound <= self.cost * (1 + TOLERANCE)
        return np.asarray(better | (as_good & (np.bitwise_count(shifts) < self.terms)))

    def _keep_best(self, leaves: _Nodes) -> None:
        costs = leaves.bound
        if not self.conflicts.bound_is_exact:
            costs = self.conflicts.costs(leaves.labels)
            self._budget.spend(len(costs) * self.conflicts.lanes)
        cheapest = np.flatnonzero(costs <= costs.min() * (1 + TOLERANCE))
        best = cheapest[np.bitwise_count(leaves.shifts[cheapest]).argmin()]
        if self._promising(costs[best], leaves.shifts[best]):
            self.cost, self.terms = float(costs[best]), int(leaves.shifts[best]).bit_count()
            self.labels = leaves.labels[best].tolist()
            if self._plain and self.at_floor:
                self._budget.left = min(self._budget.left, self._polish)

    def _children(self, nodes: _Nodes, bit: int) -> _Nodes:
        """The promising ways to label `bit`, best first."""
        problem, choices = self.conflicts, self._choices
        bound = nodes.bound[:, None] + self._added_cost(nodes.labels, bit)
        next_bank_bit = 1 << nodes.used[:, None]
        fresh = (choices == next_bank_bit) & (choices < 1 << problem.narrow_bits)
        # Moving `bit` to the bank bit `to` takes a shift by `bit - to`, which may be negative.
        moved = choices & ~(1 << bit)
        shifts = nodes.shifts[:, None] | sum(
            (moved >> to & 1) << (bit - to + problem.wide_bits) for to in range(problem.wide_bits)
        )
        allowed = self._plain_choices(bit) if self._plain else fresh | self._reused(nodes, bit)
        parent, choice = np.nonzero(allowed & self._promising(bound, shifts))
        order = np.lexsort((np.bitwise_count(shifts[parent, choice]), bound[parent, choice]))
        self._budget.spend(2 * bound.size + 8 * len(order))
        picked = parent, choice = parent[order], choice[order]
        labels = nodes.labels[parent]
        labels[:, bit] = choices[choice]
        return _Nodes(labels, bound[picked], nodes.used[parent] + fresh[picked], shifts[picked])

    def _added_cost(self, labels: Labels, bit: int) -> Floats:
        """For each node and each label for `bit`, the weight of the differences that cancel."""
        if bit not in self._settled:
            self._settled[bit] = [
                Differences(group.values[rows], group.weights[rows], group.bank_bits)
                for group in self.conflicts.differences
                if len(rows := np.flatnonzero(group.values >> bit == 1))
            ]
        count = len(labels)
        added = np.zeros((count, len(self._choices)))
        for group in self._settled[bit]:
            # A difference cancels if its top bit's label equals that of its lower bits.
            banks = 1 << group.bank_bits
            lower = apply(labels[:, :bit], group.values).T & (banks - 1)
            bins = (lower + np.arange(0, count * banks, banks)).ravel()
            load = np.bincount(bins, np.repeat(group.weights, count), count * banks)
            added += load.reshape(count, banks)[:, self._choices % banks]
            self._budget.spend(lower.size)
        return added

    def _plain_choices(self, bit: int) -> Mask:
        """The labels that a plain map may give `bit`."""
        own = 1 << bit if bit < self.conflicts.wide_bits else 0
        if bit < self.conflicts.narrow_bits or not self._varying >> bit & 1:
            return np.asarray(self._choices == own)
        keeps_own = self._choices & own == own
        within_reach = (self._choices ^ own) < 1 << self._reach
        return np.asarray(keeps_own & within_reach)

    def _reused(self, nodes: _Nodes, bit: int) -> Mask:
        """The labels for `bit` that take no new bank bit."""
        problem, used = self.conflicts, nodes.used[:, None]
        reused = self._choices % (1 << problem.narrow_bits) < 1 << used
        if not self._varying >> bit & 1:
            reused &= self._choices == 0
        # Leaving a bank bit unused to the end never helps.
        return np.asarray(reused & (problem.bits - bit > problem.narrow_bits - used))
