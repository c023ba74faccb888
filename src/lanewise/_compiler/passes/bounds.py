"""Adding the checks that no proof has made needless, and guarding accesses with their results.

Here `%i` is a thread's id. The branch proves the load from `x`, a premise that the host tests
proves the store, and nothing is known of `%1`:

    before                              after
    %0: bool = lt %i, %x.shape0         %0: bool = lt %i, %x.shape0
    if %0                               if %0
      %1: i64 = load %i @x                %1: i64 = load %i @x
      %2: f32 = load %1 @table            %2: bool = check_index %1, %table.shape0 name='table'
      store %i, %2 @y                     %3: f32 = load %1, %2 @table guarded=True
                                          store %i, %3 @y

The CPU stops at a failed check, and so needs no guards. A loop whose checks one test can settle
is copied, and the copy without them runs if that test passes.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from functools import partial

from lanewise._compiler.ir import TRUE, Attributes, Function, Op, Region, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._compiler.proofs.loop_tests import LoopTest, emit_test, find_loop_tests
from lanewise._compiler.proofs.obligations import Obligation, Obligations
from lanewise._compiler.proofs.prover import Premise


def insert_checks(
    obligations: Obligations, broken: Collection[Premise]
) -> tuple[Function, list[Obligation]]:
    """The function for launches that meet all but the `broken` premises, and what they settle."""
    function = obligations.function
    listed = dict.fromkeys(x for group in obligations.by_op.values() for x in group)
    settled = [x for x in listed if x.proof and not any(premise in broken for premise in x.proof)]
    left = listed.keys() - settled
    if left or any(op.kind in ops.CHECKS for op in function.body.walk()):
        function = _Inserter(obligations, left).run()
    return function, settled


def check_attributes(obligation: Obligation) -> Attributes:
    if obligation.size is not None:
        return {"name": obligation.name, "axis": obligation.axis, "count": obligation.count}
    if obligation.op.kind is ops.LOOP:
        return {"message": "the step of a range must not be zero", "fault": "assert"}
    return obligation.op.attrs


class _Inserter(Rewriter):
    def __init__(self, obligations: Obligations, left: set[Obligation]) -> None:
        super().__init__(obligations.function)
        self.obligations, self.left = obligations, left
        self.loop_tests = find_loop_tests(obligations, left)
        self.skipped: Collection[Obligation] = ()  # in a loop's fast copy
        self.backed_up: Collection[Obligation] = ()  # in its other copy
        # These checks have been made where the builder is. The dictionary serves as a stack.
        self.outcomes: dict[Hashable, Value] = {}

    def inline(self, region: Region) -> list[Value]:
        known_outside = len(self.outcomes)
        yields = super().inline(region)
        while len(self.outcomes) > known_outside:
            self.outcomes.popitem()
        return yields

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        builder = self.builder
        passed: Value = TRUE
        for obligation in self.obligations.by_op.get(op, ()):
            if obligation in self.left and obligation not in self.skipped:
                passed = builder.value(ops.AND, passed, self.check(obligation))
        if op.kind in ops.CHECKS:
            return [passed] * len(op.results)
        if op in self.loop_tests:
            return self.copy_twice(op, operands, self.loop_tests[op])
        if not op.accesses or (passed == TRUE and op.guard is None):
            return super().rewrite(op, operands)
        attrs = op.attrs.copy()
        if attrs.pop("guarded", False):
            passed = builder.value(ops.AND, passed, operands.pop())
        if passed != TRUE:
            operands.append(passed)
            attrs["guarded"] = True
            if self.backed_up:
                attrs["backup"] = True
        return builder.emit(op.kind, operands, attrs)

    def check(self, obligation: Obligation) -> Value:
        """Emit a check unless an earlier one has made it, and return whether it passed."""
        attrs = check_attributes(obligation).copy()
        if obligation in self.backed_up:
            attrs["backup"] = True
        (value,) = self.new([obligation.value])
        if obligation.op.attrs.get("quiet"):
            return self.quietly(obligation, value)
        if obligation.size is None:
            if value.dtype.is_integer:
                value = self.builder.term(value).differs(0).value
            if value not in self.outcomes:
                self.builder.emit(ops.ASSERT, [value], attrs)
            return self.outcomes.setdefault(value, TRUE)
        key = obligation.margins()
        if key not in self.outcomes:
            operands = [value, *self.new([obligation.size])]
            (passed,) = self.builder.emit(ops.CHECK_INDEX, operands, attrs)
            self.outcomes[key] = passed if self.function.target.is_gpu else TRUE
        return self.outcomes[key]

    def quietly(self, obligation: Obligation, value: Value) -> Value:
        """Whether a check would pass, for code whose faults do not count."""
        if obligation.size is None:
            return TRUE
        index, size = map(self.builder.term, (value, *self.new([obligation.size])))
        return ((index >= 0) & (index <= size - obligation.count)).value

    def copy_twice(self, loop: Op, operands: list[Value], test: LoopTest) -> Sequence[Value]:
        def copy(is_fast: bool) -> Sequence[Value]:
            self.skipped, self.backed_up = (test.settles, ()) if is_fast else ((), test.settles)
            results = self.copy_loop(loop, operands[: len(loop.bounds)])
            self.skipped = self.backed_up = ()
            return results

        passes = emit_test(test.proof, self.obligations.symbols, self.builder, self.new)
        return self.branch(passes, partial(copy, True), partial(copy, False))
