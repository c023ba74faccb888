"""Comprehensions and generator expressions, which are unrolled."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol

from lanewise._compiler.frontend import assignments, counters, static
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import Exit, Flow, branch, leave, sequence
from lanewise._compiler.frontend.known import static_value, to_python
from lanewise._compiler.frontend.values import KernelValue, Names, Values


class Evaluator(Protocol):
    """What evaluates the expressions inside a comprehension."""

    def evaluate(self, node: ast.expr, names: Names) -> KernelValue: ...
    def condition(self, node: ast.expr, names: Names) -> KernelValue: ...


def _admits(frame: Evaluator, clause: ast.comprehension, item: KernelValue, names: Names) -> bool:
    """Bind a comprehension's variable to `item`, and test its conditions."""
    current().growth.count_statement()
    assignments.bind(clause.target, item, names, frame.evaluate)
    for test in clause.ifs:
        if not static_value(frame.condition(test, names), "a comprehension's condition"):
            return False
    return True


def items(frame: Evaluator, node: ast.GeneratorExp | ast.ListComp, names: Names) -> Values:
    """All the items of a comprehension."""
    # The first iterable belongs to the enclosing scope, and may use up a generator there.
    first = frame.evaluate(node.generators[0].iter, names)
    inner = dict(names)

    def generate(clauses: Sequence[ast.comprehension], over: KernelValue) -> Iterator[KernelValue]:
        clause, later, candidates = clauses[0], clauses[1:], counters.unroll(over)
        with current().growth.unrolling(len(candidates)) as begin_iteration:
            for item in candidates:
                begin_iteration()
                if not _admits(frame, clause, item, inner):
                    continue
                if later:
                    yield from generate(later, frame.evaluate(later[0].iter, inner))
                else:
                    yield frame.evaluate(node.elt, inner)

    return static.bounded(tuple(generate(node.generators, first)))


def search(frame: Evaluator, node: ast.GeneratorExp, wanted: bool, names: Names) -> KernelValue:
    """Whether an item's truth is `wanted`. Those after it are not evaluated."""
    found, passed = partial(leave, Exit.BREAK, {}), partial(leave, Exit.NEXT, {})
    if_true, if_false = (found, passed) if wanted else (passed, found)

    def scan(clauses: Sequence[ast.comprehension], names: Names) -> Flow:
        if not clauses:
            return branch(rules.truth(frame.condition(node.elt, names)), if_true, if_false, {})
        candidates = counters.unroll(frame.evaluate(clauses[0].iter, names))
        with current().growth.unrolling(len(candidates)) as begin_iteration:

            def step(item: KernelValue, _: Names) -> Flow:
                begin_iteration()
                inner = dict(names)
                is_admitted = _admits(frame, clauses[0], item, inner)
                return scan(clauses[1:], inner) if is_admitted else passed()

            return sequence(passed(), (partial(step, item) for item in candidates))

    stopped = scan(node.generators, names).get(Exit.BREAK)
    return to_python(stopped.taken) if stopped else False
