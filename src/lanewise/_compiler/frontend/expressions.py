"""Evaluating expressions: Python's own evaluation where all is known, IR for the rest."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from lanewise._compiler.frontend import arithmetic, arrays, counters, generators, host, static
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.captures import MISSING
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import (
    RESULT,
    Exit,
    Flow,
    Names,
    branch,
    choose,
    leave,
    sequence,
)
from lanewise._compiler.frontend.functions import Func
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.rehearsals import counted_branch
from lanewise._compiler.frontend.values import (
    RUN_TIME,
    Loaded,
    PythonNumber,
    Unusable,
    describe,
    is_number,
    is_static,
    static_value,
    to_python,
)
from lanewise._compiler.ir import FALSE, Array, Value, ops
from lanewise._core.errors import CompileError, Span

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# These use up a generator before anything else runs.
_CONSUMERS = (tuple, list, sum, min, max, sorted, math.fsum, math.prod)

Operand = Callable[[Names], Any]  # evaluates an expression with these variables


class Text(tuple[Any, ...]):
    """An f-string with run-time numbers in it, which only `print` accepts."""


def _runs_later(a: Any, b: Any = None) -> bool:
    return isinstance(a, RUN_TIME) or isinstance(b, RUN_TIME)


def is_counted(x: Any) -> bool:
    """Whether `x` is known only because a loop is unrolled."""
    return type(x) is PythonNumber and is_static(x)


def _truth(x: Any) -> Any:
    """`bool(x)`: a bool of the IR, unless an unrolled loop's counter decides it."""
    return python.evaluated_from((x,), bool(to_python(x))) if is_counted(x) else rules.truth(x)


def _negation(truth: Any) -> Any:
    if isinstance(truth, Value):
        return to_python(current().builder.value(ops.NOT, truth))
    return python.evaluated_from((truth,), not to_python(truth))


class Expressions:
    """Evaluates the expressions of one inlined call."""

    UNSUPPORTED: ClassVar[dict[type[ast.AST], tuple[str, str]]] = {
        ast.Lambda: ("`lambda`", "define a `@lw.func` outside the kernel"),
        ast.FunctionDef: ("a nested `def`", "define a `@lw.func` outside the kernel"),
        ast.NamedExpr: ("`:=`", "assign in a statement of its own"),
        ast.Dict: ("a dict", "use a tuple, or build the dict outside the kernel"),
        ast.Set: ("a set", "use a tuple"),
        ast.Raise: ("`raise`", "use `assert`, or write a status to an array"),
        ast.Import: ("`import`", "import outside the kernel"),
        ast.ImportFrom: ("`import`", "import outside the kernel"),
        ast.Global: ("`global`", "write results to an array"),
        ast.Nonlocal: ("`nonlocal`", "write results to an array"),
    }

    def __init__(self, func: Func[..., Any], caller: Span | None) -> None:
        self.func = func
        self.caller = caller
        self.builder, self.growth = current().builder, current().growth

    def call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def bind(self, target: ast.expr, value: Any, names: Names) -> None:
        raise NotImplementedError

    def visit(self, node: ast.expr | ast.stmt, names: Names) -> Any:
        # Most nodes are these two, which can neither fail nor emit, and so need no span.
        if type(node) is ast.Name:
            value = names.get(node.id, MISSING)
            if value is not MISSING and type(value) not in (Unusable, Generated):
                return value
        elif type(node) is ast.Constant:
            return node.value
        outer = self.builder.span
        self.builder.span = span = self.func.source.span(node, self.caller)
        try:
            return getattr(self, "visit_" + type(node).__name__, self._refuse)(node, names)
        except CompileError as error:
            error._locate(span)
            raise
        finally:
            self.builder.span = outer

    def _refuse(self, node: ast.AST, names: Names) -> None:
        what, fix = self.UNSUPPORTED.get(
            type(node), (f"`{type(node).__name__.lower()}`", "use `if`, loops and plain calls")
        )
        raise CompileError(f"{what} is not supported in a kernel", fix)

    def condition(self, node: ast.expr, names: Names) -> Any:
        """The truth of an expression. Its `and` and `or` need no common type for their operands."""
        if isinstance(node, ast.BoolOp):
            tests = [partial(self.condition, value) for value in node.values]
            return _truth(self._short_circuit(tests, isinstance(node.op, ast.And), names, True))
        return _truth(self.visit(node, names))

    def _short_circuit(
        self, operands: Sequence[Operand], conjunction: bool, names: Names, bools: bool
    ) -> Any:
        """`and` or `or`. Among `bools`, an operand that is skipped has no say in the type."""
        first = operands[0](names)
        if len(operands) == 1:
            return first

        def rest(names: Names) -> Any:
            return self._short_circuit(operands[1:], conjunction, names, bools)

        truth = _truth(first)
        then, otherwise = (rest, lambda _: first) if conjunction else (lambda _: first, rest)
        if bools and is_counted(truth):
            chosen = (then if to_python(truth) else otherwise)(names)
            return python.counted(to_python(chosen)) if is_static(chosen) else chosen
        return self._choose(truth, then, otherwise, names, site=None)

    def _choose(
        self, truth: Any, then: Operand, otherwise: Operand, names: Names, site: Hashable | None
    ) -> Any:
        if not is_counted(truth):
            return choose(rules.truth(truth), partial(then, names), partial(otherwise, names))

        def arm(operand: Operand, names: Names) -> Flow:
            return leave(Exit.NEXT, {RESULT: operand(names)})

        arms = partial(arm, then), partial(arm, otherwise)
        flow, _ = counted_branch(truth, arms, names, (RESULT,), site)
        return flow[Exit.NEXT].names[RESULT]

    # Names

    def visit_Name(self, node: ast.Name, names: Names) -> Any:
        """A name that is not an ordinary variable: a global, a generator, or one that is unset."""
        if type(names.get(node.id)) is Generated:
            return generators.take(node.id, names)
        if node.id in names:
            raise names[node.id].error(f"`{node.id}`")
        return host.read_name(self.func, node.id)

    def visit_Attribute(self, node: ast.Attribute, names: Names) -> Any:
        owner, name = self.visit(node.value, names), node.attr
        if isinstance(owner, Array):
            return arrays.attribute(owner, name)
        if is_number(owner) and name == "dtype":
            return rules.type_of(owner)
        if not is_static(owner):
            raise CompileError(
                f"{describe(owner)} has no attribute `{name}`",
                "a run-time number has only `dtype`; cast with `lw.f32(x)` and the like",
            )
        owner = owner if isinstance(owner, tuple) else to_python(owner)
        return host.read_attribute(self.func, owner, name)

    # Operators

    def binary(self, op: ast.operator, a: Any, b: Any) -> Any:
        function = _OPERATORS.get(type(op))
        if function is None:
            raise CompileError("`@` is not supported in a kernel", "write the loop")
        if type(a) is Loaded or type(b) is Loaded:
            raise CompileError(
                "the result of `lw.load` takes no arithmetic as a whole",
                "write `tuple(x + y for x, y in zip(a, b))` to add two, or `(*a, *b)` to join them",
            )
        if isinstance(a, tuple) or isinstance(b, tuple):
            a, b = (x if isinstance(x, tuple) else static_value(x, "this operand") for x in (a, b))
        if not _runs_later(a, b):
            return static.binary(function, a, b)
        if not (is_number(a) and is_number(b)) and is_static((a, b)):
            return static.binary(function, to_python(a), to_python(b))
        return arithmetic.binary(function, a, b, lambda op, *args: self.call(op, args, {}))

    def visit_BinOp(self, node: ast.BinOp, names: Names) -> Any:
        return self.binary(node.op, self.visit(node.left, names), self.visit(node.right, names))

    def visit_UnaryOp(self, node: ast.UnaryOp, names: Names) -> Any:
        if isinstance(node.op, ast.Not):
            return _negation(self.condition(node.operand, names))
        function, operand = _OPERATORS[type(node.op)], self.visit(node.operand, names)
        if _runs_later(operand):
            return arithmetic.unary(function, operand)
        return static.evaluate(function, operand)

    def visit_BoolOp(self, node: ast.BoolOp, names: Names) -> Any:
        operands = [partial(self.visit, value) for value in node.values]
        return self._short_circuit(operands, isinstance(node.op, ast.And), names, bools=False)

    def visit_IfExp(self, node: ast.IfExp, names: Names) -> Any:
        then, otherwise = partial(self.visit, node.body), partial(self.visit, node.orelse)
        return self._choose(self.condition(node.test, names), then, otherwise, names, self.func)

    def visit_Compare(self, node: ast.Compare, names: Names) -> Any:
        operands = [self.visit(node.left, names)]
        if len(node.ops) == 1:
            return self._compare(node.ops[0], operands[0], self.visit(node.comparators[0], names))

        def link(op: ast.cmpop, right: ast.expr, names: Names) -> Any:
            operands.append(self.visit(right, names))
            return self._compare(op, *operands[-2:])

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(links, True, names, bools=True)

    def _compare(self, op: ast.cmpop, a: Any, b: Any) -> Any:
        if isinstance(op, (ast.Is, ast.IsNot)):
            a, b = (to_python(x) if is_counted(x) else x for x in (a, b))
            if is_number(a) and is_number(b) and _runs_later(a, b):
                raise CompileError("`is` cannot compare run-time numbers", "write `==`")
            return static.identical(a, b) == isinstance(op, ast.Is)
        if isinstance(op, (ast.In, ast.NotIn)):
            found = self._contains(b, a)
            return _negation(found) if isinstance(op, ast.NotIn) else found
        function = _OPERATORS[type(op)]
        if is_number(a) and is_number(b) and _runs_later(a, b):
            return arithmetic.compare(function, a, b)
        if is_static(a) and is_static(b):
            return static.evaluate(function, to_python(a), to_python(b))
        raise CompileError(
            f"{describe(a)} cannot be compared with {describe(b)}", "compare number by number"
        )

    def _contains(self, container: Any, item: Any) -> Any:
        if is_static(container) and is_static(item):
            known = static.evaluate(operator.contains, to_python(container), to_python(item))
            return python.evaluated_from((item,), known)
        found: Value = FALSE
        for member in static.unroll(container):
            equal = rules.truth(self._compare(ast.Eq(), item, member))
            found = self.builder.value(ops.OR, found, equal)
        return to_python(found)

    # Tuples, subscripts and calls

    def _spread(self, nodes: Sequence[ast.expr], names: Names) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from counters.unroll(self.consumed(node.value, names))
            else:
                yield self.visit(node, names)

    def visit_Tuple(self, node: ast.Tuple | ast.List, names: Names) -> tuple[Any, ...]:
        return static.bounded(tuple(self._spread(node.elts, names)))

    def _comprehend(self, node: ast.GeneratorExp | ast.ListComp, names: Names) -> tuple[Any, ...]:
        # The first iterable belongs to the enclosing scope, and may use up a generator there.
        first = self.visit(node.generators[0].iter, names)
        inner = dict(names)

        def generate(clauses: Sequence[ast.comprehension], iterable: Any) -> Iterator[Any]:
            items = counters.unroll(iterable)
            with self.growth.unrolling(len(items)) as begin_iteration:
                for item in items:
                    begin_iteration()
                    if not self._admits(clauses[0], item, inner):
                        continue
                    if clauses[1:]:
                        yield from generate(clauses[1:], self.visit(clauses[1].iter, inner))
                    else:
                        yield self.visit(node.elt, inner)

        return static.bounded(tuple(generate(node.generators, first)))

    def _admits(self, clause: ast.comprehension, item: Any, names: Names) -> bool:
        """Bind a comprehension's variable to `item`, and test its conditions."""
        self.growth.count_statement()
        self.bind(clause.target, item, names)
        tests = (self.condition(test, names) for test in clause.ifs)
        return all(static_value(test, "a comprehension's condition") for test in tests)

    def visit_GeneratorExp(self, node: ast.GeneratorExp, names: Names) -> tuple[Any, ...]:
        items = partial(self._comprehend, node, names)
        return items() if self.func.source.in_library else generators.generate(node, names, items)

    def consumed(self, node: ast.expr, names: Names) -> Any:
        """An iterable that is used up at once, so that a generator is as good as a tuple."""
        if isinstance(node, ast.GeneratorExp):
            return self._comprehend(node, names)
        return self.visit(node, names)

    def _search(self, node: ast.GeneratorExp, wanted: bool, names: Names) -> Any:
        """Whether an item's truth is `wanted`. Those after it are not evaluated."""

        def scan(clauses: Sequence[ast.comprehension], names: Names) -> Flow:
            if not clauses:
                truth = rules.truth(self.condition(node.elt, names))
                found, passed = partial(leave, Exit.BREAK, {}), partial(leave, Exit.NEXT, {})
                return branch(truth, found, passed) if wanted else branch(truth, passed, found)
            items = counters.unroll(self.visit(clauses[0].iter, names))
            with self.growth.unrolling(len(items)) as begin_iteration:

                def step(item: Any, _: Names) -> Flow:
                    begin_iteration()
                    inner = dict(names)
                    admitted = self._admits(clauses[0], item, inner)
                    return scan(clauses[1:], inner) if admitted else leave(Exit.NEXT, {})

                return sequence((partial(step, item) for item in items), {})

        stopped = scan(node.generators, names).get(Exit.BREAK)
        return to_python(stopped.taken) if stopped else False

    visit_List = visit_Tuple
    visit_ListComp = _comprehend

    def visit_Slice(self, node: ast.Slice, names: Names) -> slice:
        parts = (node.lower, node.upper, node.step)
        return slice(*(to_python(self.visit(part, names)) if part else None for part in parts))

    def visit_Subscript(self, node: ast.Subscript, names: Names) -> Any:
        container, index = self.visit(node.value, names), self.visit(node.slice, names)
        if isinstance(container, Array):
            return arrays.load(container, index)
        item = static.subscript(container, to_python(index))
        return Loaded(item) if type(container) is Loaded and isinstance(index, slice) else item

    def visit_JoinedStr(self, node: ast.JoinedStr, names: Names) -> str | Text:
        pieces = [self.visit(value, names) for value in node.values]
        return "".join(pieces) if all(isinstance(p, str) for p in pieces) else Text(pieces)

    def visit_FormattedValue(self, node: ast.FormattedValue, names: Names) -> Any:
        value = self.visit(node.value, names)
        if not is_static(value):
            if node.format_spec:
                raise CompileError("a run-time value takes no format", "remove the `:...`")
            return value
        value = to_python(value)
        if convert := {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(node.conversion):
            value = static.evaluate(convert, value)
        spec = self.visit(node.format_spec, names) if node.format_spec else ""
        return static.evaluate(format, value, spec)

    def visit_Call(self, node: ast.Call, names: Names) -> Any:
        callee = self.visit(node.func, names)
        first = node.args[0] if node.args else None
        if not isinstance(first, ast.GeneratorExp):
            args = list(self._spread(node.args, names))
        elif (callee is any or callee is all) and len(node.args) == 1 and not node.keywords:
            found = self._search(first, callee is any, names)
            return found if callee is any else _negation(found)
        else:
            evaluate = self.consumed if any(callee is f for f in _CONSUMERS) else self.visit
            args = [evaluate(first, names), *self._spread(node.args[1:], names)]
        kwargs = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise CompileError("`**` is not supported in a call", "name each argument")
            kwargs[keyword.arg] = self.visit(keyword.value, names)
        return self.call(callee, args, kwargs)
