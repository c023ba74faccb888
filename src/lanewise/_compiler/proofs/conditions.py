"""What holds at a place in a function, because of the branches and loops around it.

if i >= n:
    return
for k in range(i, m):      here  n - i - 1  and  m - k - 1  are at least zero
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lanewise._compiler.ir import Const, Op, Region, Undef, Value, ops
from lanewise._compiler.proofs.polynomials import Polynomial, Symbol
from lanewise._compiler.proofs.symbols import Symbols
from lanewise._core.lazy import lazy

# Early exits make ever longer conditions, and ever more of them. The nearest are kept.
_MAX_TERMS = 48
_MAX_MARGINS = 32
COMPARISONS = (ops.LT, ops.LE, ops.EQ, ops.NE)


def without_not(condition: Value, truth: bool) -> tuple[Value, bool]:
    while negation := condition.made_by(ops.NOT):
        condition, truth = negation.operands[0], not truth
    return condition, truth


def alternatives(result: Value) -> tuple[Value, Value, Value] | None:
    """The condition and the two values, if `result` comes from an `if` or a `select`."""
    if select := result.made_by(ops.SELECT):
        condition, then, otherwise = select.operands
        return condition, then, otherwise
    if branch := result.made_by(ops.IF):
        then, otherwise = (arm.yields[branch.results.index(result)] for arm in branch.regions)
        return branch.operands[0], then, otherwise
    return None


def order_margin(symbols: Symbols, comparison: Op, truth: bool) -> Polynomial:
    """What is at least zero exactly where an `lt` or an `le` gives `truth`."""
    a, b = (symbols[x] for x in comparison.operands)
    margin = b - a - int(comparison.kind is ops.LT)
    return margin if truth else -margin - 1


def index_margins(index: Polynomial, count: int, size: Polynomial) -> tuple[Polynomial, Polynomial]:
    """What is at least zero exactly where `count` elements from `index` are in bounds."""
    return index, size - index - count


def _cannot_be(value: Value, truth: bool, condition: Value, taken: bool) -> bool:
    """Whether an arm that is chosen where `condition` is `taken` never yields `truth`."""
    if isinstance(value, Const):
        return isinstance(value, Undef) or value.number != truth
    (value, truth), (condition, taken) = without_not(value, truth), without_not(condition, taken)
    return value is condition and truth != taken


def implied(symbols: Symbols, condition: Value, truth: bool) -> Iterator[Polynomial]:
    """Polynomials that are at least zero wherever `condition` is `truth`."""
    pending, seen = [(condition, truth)], set[Value]()
    while pending and len(seen) < _MAX_TERMS:
        condition, truth = without_not(*pending.pop())
        op = condition.op
        if op is None or condition in seen:
            continue
        seen.add(condition)
        if op.kind is (ops.AND if truth else ops.OR):
            pending += [(operand, truth) for operand in op.operands]
        elif op.kind in COMPARISONS and op.operands[0].dtype.is_integer:
            yield from _compared(symbols, op, truth)
        elif op.kind is ops.CHECK_INDEX and truth:
            index, size = (symbols[x] for x in op.operands)
            yield from index_margins(index, op.attrs.get("count", 1), size)
        elif found := alternatives(condition):
            # This is how `and`, `or` and the flags of early exits look.
            chooser, then, otherwise = found
            if _cannot_be(otherwise, truth, chooser, False):
                pending += [(chooser, True), (then, truth)]
            elif _cannot_be(then, truth, chooser, True):
                pending += [(chooser, False), (otherwise, truth)]


def _compared(symbols: Symbols, comparison: Op, truth: bool) -> list[Polynomial]:
    if comparison.kind in (ops.LT, ops.LE):
        return [order_margin(symbols, comparison, truth)]
    gap = symbols[comparison.operands[0]] - symbols[comparison.operands[1]]
    if truth == (comparison.kind is ops.EQ):
        return [gap, -gap]
    low, high = gap.interval(symbols.intervals)
    return [gap - 1] if low >= 0 else [-gap - 1] if high <= 0 else []


class Scope:
    """A place in a function. Its `margins` are polynomials that are at least zero there."""

    def __init__(
        self,
        symbols: Symbols,
        outer: Scope | None = None,
        learn: Callable[[], Sequence[Polynomial]] = tuple,
        region: Region | None = None,
    ) -> None:
        self.symbols, self.outer, self._learn = symbols, outer, learn
        self.region = region  # the one that starts here, if any

    @lazy
    def margins(self) -> Sequence[Polynomial]:
        """They are listed innermost first, and are worked out only if a proof asks."""
        inherited = self.outer.margins if self.outer else ()
        return [*dict.fromkeys([*self._learn(), *inherited])][:_MAX_MARGINS]

    def where(self, condition: Value, truth: bool = True, region: Region | None = None) -> Scope:
        return Scope(self.symbols, self, lambda: [*implied(self.symbols, condition, truth)], region)

    def inside(self, op: Op) -> list[Scope]:
        """The scope of each region of an `if` or a loop that stands here."""
        if op.kind is ops.IF:
            then, otherwise = op.regions
            return [self.where(op.operands[0], arm is then, arm) for arm in (then, otherwise)]
        return [Scope(self.symbols, self, lambda: self._before_the_end(op), op.regions[0])]

    def _before_the_end(self, loop: Op) -> list[Polynomial]:
        if not loop.bounds:
            return []
        symbols, steps = self.symbols, self.symbols.ranges[loop.bounds[2]]
        left = symbols[loop.bounds[1]] - symbols[loop.regions[0].params[0]]
        return [left - 1] if steps.low >= 0 else [-left - 1] if steps.high <= 0 else []

    @lazy
    def visible(self) -> frozenset[Region]:
        """The regions that are open here."""
        outer = self.outer.visible if self.outer else frozenset()
        return outer | {self.region} if self.region else outer


class Places:
    """The scope of every region of a function."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, body = symbols, symbols.function.body
        self.scopes = {body: Scope(symbols, region=body)}
        self.around: dict[Op, Scope] = {}  # where each `if` and each loop stands
        pending = [body]
        while pending:
            region = pending.pop()
            for op in region.ops:
                if op.regions:
                    self.around[op] = self.scopes[region]
                    self.scopes.update(zip(op.regions, self.around[op].inside(op), strict=True))
                    pending += op.regions

    @lazy
    def _homes(self) -> dict[Value, Region]:
        homes = {x: region for region in self.scopes for op in region.ops for x in op.results}
        return homes | {x: region for region in self.scopes for x in region.params}

    def is_available(self, value: Value, loop: Op) -> bool:
        """Whether `value`, which is used in `loop`, can be had before it. Ids always can."""
        op = value.op
        is_id = op is not None and op.kind in ops.IDS
        return op is None or is_id or self._homes[value] in self.around[loop].visible

    def is_fixed_in(self, symbol: Symbol, loop: Op) -> bool:
        """Whether a symbol is the same on every iteration of `loop`."""
        return self._symbols.is_made_of(symbol, lambda value: self.is_available(value, loop))
