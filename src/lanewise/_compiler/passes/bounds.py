"""Checking every index, on targets where a stray access would corrupt the host process.

A check is left out if an earlier one has made it, or if the branch around it implies it. Here `%i`
is a thread's id, so it cannot be negative:

    before                              after
    %0: bool = lt %i, %x.shape0         %0: bool = lt %i, %x.shape0
    if %0                               if %0
      %1: f32 = load %i @x                %1: f32 = load %i @x
      %2: f32 = load %i @y                check_index %i, %y.shape0 name='y' axis=0
      store %i, %1 @y                     %2: f32 = load %i @y
                                          store %i, %1 @y

`fold` later removes the checks that ranges alone decide.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise._compiler.analysis import Ranges
from lanewise._compiler.ir import ArrayAccess, Function, Op, Region, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter

Bound = tuple[Value, Value]  # an index and a size

_MAX_TERMS = 32  # of one condition that are looked at, since early exits make ever longer ones


def check_bounds(function: Function) -> Function:
    if "check_index" not in function.target.operations:
        return function
    return _BoundsChecker(function).run()


def _comparisons(condition: Value) -> Iterator[Op]:
    """The `lt` operations that must hold for `condition` to."""
    pending = [condition]
    for _ in range(_MAX_TERMS):
        if not pending:
            return
        term = pending.pop()
        if both := term.made_by(ops.AND):
            pending += both.operands
        elif less := term.made_by(ops.LT):
            yield less
        elif branch := term.made_by(ops.IF):
            # Python's `a and b` is a branch on `a`, whose second arm gives `a` again.
            position = branch.results.index(term)
            then, otherwise = (arm.yields[position] for arm in branch.regions)
            if otherwise is branch.operands[0]:
                pending += [otherwise, then]


class _BoundsChecker(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.ranges = Ranges(function)
        # These hold where the builder is. The dictionary is ordered, and serves as a stack.
        self.in_bounds: dict[Bound, None] = {}
        self.guards: dict[Region, Value] = {}  # the condition of each first arm

    def inline(self, region: Region) -> list[Value]:
        known_outside = len(self.in_bounds)
        for less in _comparisons(self.guards[region]) if region in self.guards else ():
            if less.operands[0].dtype.is_integer and self.ranges[less.operands[0]].low >= 0:
                index, size = self.new(less.operands)
                self.in_bounds[index, size] = None
        yields = super().inline(region)
        while len(self.in_bounds) > known_outside:
            self.in_bounds.popitem()
        return yields

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind is ops.IF:
            self.guards[op.regions[0]] = op.operands[0]
        for access in op.accesses:
            if access.rule.out_of_bounds == "fault":
                self.check(access, operands[access.index_operands])
        return super().rewrite(op, operands)

    def check(self, access: ArrayAccess, indices: Sequence[Value]) -> None:
        array = access.array
        tests = list(enumerate(indices))
        if access.count > 1:
            last = self.builder.term(indices[-1]) + (access.count - 1)
            tests.append((array.ndim - 1, last.value))
        for axis, index in tests:
            size = array.shape[axis]
            if (index, size) not in self.in_bounds:
                self.in_bounds[index, size] = None
                self.builder.effect(ops.CHECK_INDEX, index, size, name=array.name, axis=axis)
