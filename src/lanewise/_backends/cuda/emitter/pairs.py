"""Finding the operations on narrow floats that one instruction can do two at a time.

    before                                   after
    %0: f16, %1: f16 = load %i @x count=2    %0: f16, %1: f16 = load %i @x count=2
    %2: f16 = mul %0, %s                     %2: f16, %4: f16 = pair %0, %s, %1, %s op=mul
    %3: f32 = cast %2 dtype=f32              %3: f32 = cast %2 dtype=f32
    %4: f16 = mul %1, %s

Such an operation waits for a partner, and so does the arithmetic that depends on it, until
something else needs the result. Two are partners if their operands lie side by side, or if their
results are to be stored so. Any two would give the right answer: the choice only saves moves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from lanewise._compiler.analysis.places import Place, Places
from lanewise._compiler.ir import Const, Effect, Function, Kind, Op, Region, Value, ops
from lanewise._dtypes import u32

EXTREMES = {ops.MIN: "min", ops.MAX: "max", ops.MIN_NAN: "min.NaN", ops.MAX_NAN: "max.NaN"}
ARITHMETIC = {
    kind.name: kind for kind in (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.MULADD, *EXTREMES)
}
# Takes the operands of the lower operation and then of the higher, whose name is `op`.
PAIR = Kind("pair", lambda types, attrs: [attrs.get("dtype", types[0])] * 2)
# A loop carries a pair of 16-bit values as one word, which these make and take apart.
JOIN = Kind("join", lambda types, attrs: [u32])
SPLIT = Kind("split", lambda types, attrs: [attrs["dtype"]] * 2)

_DEEPEST = 24  # operations, in a search from two partners back through their operands
_MOST_CANDIDATES = 16


def can_pair(op: Op) -> bool:
    """Whether `op` has a form for two. LLVM itself pairs the casts to 16-bit floats."""
    if op.kind is ops.CAST:
        return op.operands[0].dtype._is_fp8 or op.results[0].dtype._is_fp8
    return op.kind.name in ARITHMETIC and op.results[0].dtype._is_narrow_float


def pair_up(function: Function) -> Function:
    """The function with its pairs merged. It shares its values with the one that is given."""
    if not any(map(can_pair, function.body.walk())):
        return function
    return replace(function, body=_Region(Places(), _stored_pairs(function)).run(function.body))


def _stored_pairs(function: Function) -> dict[Value, tuple[Value, Value]]:
    """For each value in a wide store, the lower and the higher of the pair that it is in."""
    pairs: dict[Value, tuple[Value, Value]] = {}
    for access in function.body.accesses():
        if access.count > 1:
            for pair in zip(access.data[::2], access.data[1::2], strict=False):
                for value in pair:
                    pairs.setdefault(value, pair)
    return pairs


def _form(op: Op) -> Hashable:
    return op.kind, op.operands[0].dtype, op.results[0].dtype


def _make(kind: Kind, operands: Sequence[Value], results: Sequence[Value], like: Op) -> Op:
    op = Op(kind, operands, {"op": like.kind.name, "dtype": results[0].dtype}, like.span)
    op.results = results
    return op


class _Region:
    """Puts the operations of one region in their new order."""

    def __init__(self, places: Places, stored: dict[Value, tuple[Value, Value]]) -> None:
        self.places, self.stored = places, stored
        self.done: list[Op] = []
        self.waiting: dict[Op, None] = {}
        self.users: dict[Hashable, list[Op]] = defaultdict(list)  # by form, position and operand
        self.single: dict[Hashable, Op] = {}  # the last cast of each form that has no other hint

    def run(self, region: Region) -> Region:
        for op in region.ops:
            if op.regions:
                self.finish([*self.waiting])
                self.done += self.nested(op)
            elif can_pair(op):
                self.waiting[op] = None
                self.seek_partner(op)
            elif op.kind.effect is Effect.NONE and any(self.makers(op.operands)):
                self.waiting[op] = None
            else:
                self.finish(self.makers(op.operands))
                self.done.append(op)
        self.finish([*self.waiting])
        return Region(region.params, self.done, region.yields)

    def makers(self, values: Iterable[Value]) -> Iterator[Op]:
        """The waiting operations that make any of these values."""
        return (value.op for value in values if value.op and value.op in self.waiting)

    def finish(self, wanted: Iterable[Op]) -> None:
        """Let these operations go alone, after all that they depend on."""
        stack = [*wanted][::-1]
        while stack:
            op = stack[-1]
            if op in self.waiting and (needed := [*self.makers(op.operands)]):
                stack += needed[::-1]
            elif stack.pop() in self.waiting:
                del self.waiting[op]
                self.done.append(op)

    def seek_partner(self, op: Op) -> None:
        form, candidates = _form(op), []
        for position, operand in enumerate(op.operands):
            self.users[form, position, operand].append(op)
            if operand.dtype.bits < 32 and (mate := self.places.mate(operand)):
                is_low = self.places.are_a_pair(operand, mate)
                for other in self.users[form, position, mate][-_MOST_CANDIDATES:]:
                    if other in self.waiting:
                        candidates.append((op, other) if is_low else (other, op))
        if pair := self.stored.get(op.results[0]):
            if makers := self.alike(*pair):
                candidates.append(makers)
        elif op.operands[0].dtype.bits == 32:  # its operands need not lie side by side
            if (earlier := self.single.pop(form, None)) and earlier in self.waiting:
                candidates.append((earlier, op))
            else:
                self.single[form] = op
        # One move and one instruction cost what two instructions do.
        if candidates and self.moves(best := min(candidates, key=self.moves)) <= 1:
            self.merge(*best, _DEEPEST)

    def alike(self, low: Value, high: Value) -> tuple[Op, Op] | None:
        """The operations that make two values, if they are still free to be partners."""
        makers = [op for op in self.makers((low, high)) if can_pair(op)]
        if len(makers) == 2 and low is not high and _form(makers[0]) == _form(makers[1]):
            return makers[0], makers[1]
        return None

    def moves(self, partners: tuple[Op, Op]) -> int:
        """How many of their operands would first have to be put side by side."""

        def is_free(low: Value, high: Value) -> bool:
            if low is high or low.dtype.bits == 32 or self.places.are_a_pair(low, high):
                return True
            are_cast = low.made_by(ops.CAST) and high.made_by(ops.CAST)
            are_carried = low.made_by(ops.LOOP) and low.op is high.op
            are_known = isinstance(low, Const) and isinstance(high, Const)
            return bool(are_cast or are_carried or are_known or self.alike(low, high))

        return sum(not is_free(*x) for x in zip(*(op.operands for op in partners), strict=True))

    def merge(self, low: Op, high: Op, depth: int) -> None:
        """Make a pair of two operations, unless one depends on the other."""
        for operands in zip(low.operands, high.operands, strict=True):
            if depth and (makers := self.alike(*operands)) and self.moves(makers) <= 1:
                self.merge(*makers, depth - 1)
        self.finish(self.makers((*low.operands, *high.operands)))
        if low in self.waiting and high in self.waiting:
            del self.waiting[low], self.waiting[high]
            results = (*low.results, *high.results)
            self.done.append(_make(PAIR, (*low.operands, *high.operands), results, low))
            for position, result in enumerate(results):
                self.places.put(result, Place(low, position * result.dtype.bits))

    def nested(self, op: Op) -> list[Op]:
        """A copy of a branch or a loop, with any operations that must come before and after it."""
        regions = [_Region(self.places, self.stored).run(region) for region in op.regions]
        copy = Op(op.kind, op.operands, op.attrs, op.span, regions)
        copy.results = op.results
        return self.carry_words(copy) if op.kind is ops.LOOP else [copy]

    def carry_words(self, loop: Op) -> list[Op]:
        """Have a loop carry as one word each two values that an iteration leaves side by side."""
        (body,), following = loop.regions, loop.regions[0].yields[1:]
        slots = {x: i for i, x in enumerate(following) if x.dtype.bits == 16 and self.places.of(x)}
        mates = ((low, self.places.mate(low)) for low in slots)
        pairs = [
            (slots[low], slots[high])
            for low, high in mates
            if high in slots and high and self.places.are_a_pair(low, high)
            if low.dtype is high.dtype
        ]
        kept = sorted({*range(len(following))} - {slot for pair in pairs for slot in pair})

        def as_words(values: Sequence[Value], kind: Kind) -> tuple[list[Value], list[Op]]:
            words, steps = [Value(u32) for _ in pairs], []
            for word, (low, high) in zip(words, pairs, strict=True):
                sides = [values[low], values[high]], [word]
                steps.append(_make(kind, *(sides if kind is JOIN else sides[::-1]), loop))
            return [*(values[slot] for slot in kept), *words], steps

        for low, high in pairs:
            self.places.put(loop.results[low], Place((loop, low), 0))
            self.places.put(loop.results[high], Place((loop, low), 16))
        loop.operands, before = as_words(loop.operands, JOIN)
        loop.results, after = as_words(loop.results, SPLIT)
        body.params, first = as_words(body.params, SPLIT)
        yields, last = as_words(following, JOIN)
        body.ops, body.yields = [*first, *body.ops, *last], [body.yields[0], *yields]
        return [*before, loop, *after]
