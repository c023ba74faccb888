"""Adding a path with no bounds tests, for the subgroups that are nowhere near an edge.

Unrolled code is full of `if index < size:` around one access each. A GPU cannot issue a load until
it has passed the branches before it, so each waits out the latency of the last. When one vote shows
that every test passes on every lane, a copy without them runs instead, and its loads overlap.

    before                    after
    %0: f32 = if %i_inside    %0: bool = and %i_inside, %j_inside
      %1: f32 = load %i @x    %1: bool = vote_all %0
      ...                     %2: f32, %3: f32 = if %1
    %2: f32 = if %j_inside      %4: f32 = load %i @x
      %3: f32 = load %j @x      %5: f32 = load %j @x
      ...                       landmark
                                yield %4, %5
                              else
                                ... as before
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import groupby

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import TRUE, ArrayAccess, Effect, Function, Level, Op, Region, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter

_MAX_COPIED = 4096  # operations


def bypass_guards(function: Function) -> Function:
    whole_subgroups = function.threads % function.target.subgroup_size == 0
    if "landmark" not in function.target.operations or not whole_subgroups:
        return function
    if sum(map(_is_guard, function.body.walk())) < 2:
        return function
    return _Bypasser(function).run()


def _is_bounds_test(condition: Value) -> bool:
    """Whether `condition` is a `<` or a `<=`, or an `and` that includes one."""
    if both := condition.made_by(ops.AND):
        return any(map(_is_bounds_test, both.operands))
    return condition.made_by(ops.LT, ops.LE) is not None


def _guarded(op: Op) -> list[ArrayAccess]:
    """The plain accesses to global memory that stand directly under an `if`."""
    accesses = (access for inner in op.regions[0].ops for access in inner.accesses)
    return [x for x in accesses if x.array.space == "global" and not x.rule.atomic]


def _is_guard(op: Op) -> bool:
    return op.kind is ops.IF and bool(_guarded(op)) and _is_bounds_test(op.operands[0])


def _guards_a_read(guard: Op) -> bool:
    return any(access.rule.reads for access in _guarded(guard))


def _can_be_copied(op: Op) -> bool:
    """Whether `op` holds no collective and no loop."""
    inner = Region(ops=[op]).walk()
    return all(x.kind.convergence is None and x.kind is not ops.LOOP for x in inner)


def _segments(region: Region) -> Iterator[tuple[bool, list[Op]]]:
    """The region's operations in segments, each with whether it may be copied.

    One segment reaches to the last guarded load, and another covers the guarded stores after it. So
    the arithmetic between them is not copied, and the assembler cannot spread the loads among it.
    """
    for copyable, group in groupby(region.ops, _can_be_copied):
        operations = list(group)
        guards = [k for k, op in enumerate(operations) if copyable and _is_guard(op)]
        last_load = max((k for k in guards if _guards_a_read(operations[k])), default=-1)
        up_to_last_load = [k for k in guards if k <= last_load]
        after_last_load = [k for k in guards if k > last_load]
        done = 0
        for positions in filter(None, (up_to_last_load, after_last_load)):
            yield False, operations[done : positions[0]]
            done = positions[-1] + 1
            yield True, operations[positions[0] : done]
        yield False, operations[done:]


class _Bypasser(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.lanes = Lanes(function)
        self.converged = {function.body}  # the regions in which a vote is allowed

    def inline(self, region: Region) -> list[Value]:
        if region not in self.converged:
            return super().inline(region)
        for copyable, operations in _segments(region):
            if not (copyable and self.bypass(operations)):
                for op in operations:
                    if op.regions and self.lanes.branch_level(op) <= Level.SUBGROUP:
                        self.converged.update(op.regions)
                super().inline(Region(ops=operations))
        return self.new(region.yields)

    def bypass(self, operations: list[Op]) -> bool:
        """Emit `operations` with and without their guards, if two of those are known up front."""
        late: set[Value] = set()  # these depend on a load or a branch among `operations`
        for op in operations:
            if op.regions or op.kind.effect is not Effect.NONE or not late.isdisjoint(op.operands):
                late.update(op.results)
        conditions = [op.operands[0] for op in operations if _is_guard(op)]
        tests = [x for x in dict.fromkeys(conditions) if x not in late and not self.lanes[x].exact]
        if len(tests) < 2 or sum(1 for _ in Region(ops=operations).walk()) > _MAX_COPIED:
            return False

        # The tests and what they need go first, so that the vote can be taken.
        needed, early = set(tests), set()
        for op in reversed(operations):
            if not needed.isdisjoint(op.results):
                needed.update(op.operands)
                early.add(op)
        super().inline(Region(ops=[op for op in operations if op in early]))
        rest = Region(ops=[op for op in operations if op not in early])
        rest.yields = [result for op in rest.ops for result in op.results]
        actual = self.new(tests)

        def copy(outcomes: Sequence[Value]) -> Sequence[Value]:
            self.replacements.update(zip(tests, outcomes, strict=True))
            return self.inline(rest)

        def unguarded() -> Sequence[Value]:
            results = copy([TRUE] * len(tests))
            self.builder.effect(ops.LANDMARK)  # or the last load is moved out, to wait for the rest
            return results

        passed = reduce(partial(self.builder.value, ops.AND), actual)
        everywhere = self.builder.value(ops.VOTE_ALL, passed)
        results = self.branch(everywhere, unguarded, partial(copy, actual))
        self.replacements.update(zip(rest.yields, results, strict=True))
        return True
