"""Turning sums of products of bytes into `dot4`, which takes four of each from two words.

The bytes must already lie side by side, since gathering them would cost more than it saves.

    before                                       after
    %0: i8, ..., %3: i8 = load %i @a count=4     the same loads
    %4: i8, ..., %7: i8 = load %i @b count=4     %8: i32 = dot4 %total, %0, ..., %3, %4, ..., %7
    %8: i32 = cast %0 dtype=i32
    %9: i32 = cast %4 dtype=i32
    %10: i32 = mul %8, %9
    %11: i32 = add %total, %10
    ...
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from operator import add

from lanewise._compiler.analysis.liveness import count_uses
from lanewise._compiler.analysis.places import Places
from lanewise._compiler.ir import Const, Function, Op, Value, ops
from lanewise._compiler.passes.dead_code import remove_dead_code
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import DType, i32

_SHIFTS = (0, 8, 16, 24)
_LARGEST_PRODUCT = 255 * 255
_MOST_IN_32_BITS = i32.max // (4 * _LARGEST_PRODUCT)  # results of `dot4`, whose sum cannot wrap

Factors = tuple[Value, Value]


def find_dot_products(function: Function) -> Function:
    if "dot4" not in function.target.operations:
        return function
    products = (op.results[0] for op in function.body.walk() if op.kind is ops.MUL)
    if not any(map(_factors, products)):
        return function
    return remove_dead_code(_Dots(function).run())


def _keeps_value(source: DType, dtype: DType) -> bool:
    return source.is_integer and dtype.min <= source.min and source.max <= dtype.max


def _byte(value: Value) -> Value | None:
    """The 8-bit integer that `value` is widened from."""
    while value.dtype.bits > 8 and (op := value.made_by(ops.CAST)):
        if not (value.dtype.is_integer and _keeps_value(op.operands[0].dtype, value.dtype)):
            return None
        value = op.operands[0]
    return value if value.dtype.bits == 8 and value.dtype.is_integer else None


def _factors(term: Value) -> Factors | None:
    """The two bytes whose exact product `term` is."""
    if (op := term.made_by(ops.CAST)) and term.dtype.bits == 64 and term.dtype.is_integer:
        term = op.operands[0]
    product = term.made_by(ops.MUL)
    if product is None or not term.dtype.is_integer or term.dtype.bits < 32:
        return None
    a, b = map(_byte, product.operands)
    return (a, b) if a and b else None


class _Dots(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.places, uses = Places(), count_uses(function)
        regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
        # These sums serve only a longer one beside them, which stands for them.
        self.partial: set[Value] = set()
        for region in regions:
            sums = {op: None for op in region.ops if op.kind is ops.ADD}
            self.partial.update(
                x for op in sums for x in op.operands if x.op in sums and uses[x] == 1
            )

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        is_whole_sum = op.kind is ops.ADD and op.results[0] not in self.partial
        if is_whole_sum and (dtype := op.results[0].dtype).is_integer and dtype.bits >= 32:
            fours, others = self.group(self.terms(op))
            if 0 < len(fours) <= _MOST_IN_32_BITS:
                return (self.total(fours, self.new(others), dtype),)
        return super().rewrite(op, operands)

    def terms(self, op: Op) -> list[Value]:
        terms, pending = [], [*op.operands]
        while pending:
            if (value := pending.pop()) in self.partial and value.op:
                pending += value.op.operands
            else:
                terms.append(value)
        return terms[::-1]

    def group(self, terms: list[Value]) -> tuple[list[list[Factors]], list[Value]]:
        """The products that fill two words, in fours, and the terms that are left."""
        words: dict[Hashable, dict[int, tuple[Value, Factors]]] = defaultdict(dict)
        others = []
        for term in terms:
            factors = _factors(term)
            first, second = map(self.places.of, factors) if factors else (None, None)
            if factors and first and second and first.shift % 32 == second.shift % 32:
                found = words[first.word, second.word, factors[0].dtype, factors[1].dtype]
                if first.shift % 32 not in found:
                    found[first.shift % 32] = term, factors
                    continue
            others.append(term)
        others += [term for found in words.values() if len(found) < 4 for term, _ in found.values()]
        return [
            [found[k][1] for k in _SHIFTS] for found in words.values() if len(found) == 4
        ], others

    def total(self, fours: list[list[Factors]], others: list[Value], dtype: DType) -> Value:
        builder = self.builder
        # A sum of 32 bits wraps as `dot4` does, so its other terms can be where that starts.
        total = builder.cast(others.pop(0), i32) if others and dtype.bits == 32 else Const(i32, 0)
        for four in fours:
            left, right = zip(*four, strict=True)
            total = builder.value(ops.DOT4, total, *self.new(left), *self.new(right))
        return reduce(add, map(builder.term, others), builder.term(total).cast(dtype)).value
