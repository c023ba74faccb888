"""Comprehensions and generator expressions, which are unrolled."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from lanewise._compiler.frontend import assignments, static
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.assignments import Evaluator
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import Exit, Flow, branch, leave, sequence
from lanewise._compiler.frontend.iteration import Taker
from lanewise._compiler.frontend.known import static_value, to_python
from lanewise._compiler.frontend.values import KernelValue, Names, Values


def _admits(frame: Evaluator, clause: ast.comprehension, item: KernelValue, names: Names) -> bool:
    """Bind a comprehension's variable to `item`, and test its conditions."""
    current().growth.count_statement()
    assignments.bind(clause.target, item, names, frame)
    for test in clause.ifs:
        if not static_value(frame.condition(test, names), "a comprehension's condition"):
            return False
    return True


def items(frame: Evaluator, node: ast.GeneratorExp | ast.ListComp, names: Names) -> Values:
    """All the items of a comprehension."""
    # The first iterable belongs to the enclosing scope, and may use up a generator there.
    first = frame.iterable(node.generators[0].iter, names)

    def generate(clauses: Sequence[ast.comprehension], over: KernelValue) -> Iterator[KernelValue]:
        clause, later, candidates = clauses[0], clauses[1:], Taker(over)
        with current().growth.unrolling(len(candidates.items)) as begin_iteration:
            for position in range(len(candidates.items)):
                begin_iteration()
                if not _admits(frame, clause, candidates[position], inner):
                    continue
                if later:
                    yield from generate(later, frame.iterable(later[0].iter, inner))
                else:
                    yield frame.evaluate(node.elt, inner)

    with frame.inside(node, names) as inner:
        made = tuple(generate(node.generators, first))
    return static.bounded(tuple(map(frame.fresh, made)))


def search(frame: Evaluator, node: ast.GeneratorExp, wanted: bool, names: Names) -> KernelValue:
    """Whether an item's truth is `wanted`. Those after it are not evaluated."""
    found, passed = partial(leave, Exit.BREAK, {}), partial(leave, Exit.NEXT, {})
    if_true, if_false = (found, passed) if wanted else (passed, found)

    def scan(clauses: Sequence[ast.comprehension], names: Names) -> Flow:
        if not clauses:
            return branch(rules.truth(frame.condition(node.elt, names)), if_true, if_false, {})
        candidates = Taker(frame.iterable(clauses[0].iter, names))
        with current().growth.unrolling(len(candidates.items)) as begin_iteration:

            def step(position: int, _: Names) -> Flow:
                begin_iteration()
                is_admitted = _admits(frame, clauses[0], candidates[position], names)
                return scan(clauses[1:], names) if is_admitted else passed()

            return sequence(passed(), (partial(step, k) for k in range(len(candidates.items))))

    with frame.sealing("inside `any` or `all`"), frame.inside(node, names) as inner:
        stopped = scan(node.generators, inner).get(Exit.BREAK)
    return to_python(stopped.taken) if stopped else False
