"""Walking expressions: the order of evaluation, and the parts that are skipped.

What each operator and call then means is in `operators` and `calls`.
"""

from __future__ import annotations

import ast
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NoReturn

from lanewise._compiler.frontend import (
    calls,
    comprehensions,
    counters,
    generators,
    host,
    literals,
    operators,
    static,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.captures import MISSING
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flow import RESULT, Exit, Flow, choose, leave
from lanewise._compiler.frontend.functions import Func
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.known import is_counted, is_static, to_python
from lanewise._compiler.frontend.rehearsals import counted_branch
from lanewise._compiler.frontend.values import (
    FormattedText,
    KernelValue,
    Names,
    Operator,
    Unusable,
    Values,
)
from lanewise._compiler.ir import Value
from lanewise._core.errors import CompileError, Span

# How an error names each of these, and what to write instead.
_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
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
# These use up a generator before anything else runs.
_CONSUMERS = (tuple, list, sum, min, max, sorted, math.fsum, math.prod)
_CONVERSIONS = {ord("r"): repr, ord("s"): str, ord("a"): ascii}  # as in f"{x!r}"
_NOT_PLAIN = frozenset({Unusable, Generated, type(MISSING)})  # reading such a variable takes more

Operand = Callable[[Names], KernelValue]  # evaluates an expression with these variables


def refuse(frame: object, node: ast.AST, names: Names) -> NoReturn:
    """Stands in for the method that would visit a node which the language lacks."""
    usual = f"`{type(node).__name__.lower()}`", "use `if`, loops and plain calls"
    what, fix = _UNSUPPORTED.get(type(node), usual)
    raise CompileError(f"{what} is not supported in a kernel", fix)


class Expressions:
    """Evaluates the expressions of one inlined call. A `visit_` method takes one kind of node."""

    def __init__(self, func: Func, caller: Span | None) -> None:
        context = current()
        self.func, self.caller = func, caller
        self.builder, self.growth, self.globals = context.builder, context.growth, context.globals

    @abstractmethod
    def inline(self, func: Func, arguments: Names) -> KernelValue:
        """Lower the body of `func` here, and give its result."""

    def evaluate(self, node: ast.expr, names: Names) -> KernelValue:
        # Most nodes are of these three kinds, which can neither fail nor emit, and so need no span.
        if type(node) is ast.Name:
            value = names.get(node.id, MISSING)
            if type(value) not in _NOT_PLAIN:
                return value
        elif type(node) is ast.Constant:
            constant: KernelValue = node.value
            return constant
        if node in self.globals:
            return self.globals[node]
        builder = self.builder
        outer = builder.span
        builder.span = span = self.func.source.span(node, self.caller)
        try:
            return _VISITORS.get(type(node), refuse)(self, node, names)
        except CompileError as error:
            error._locate(span)
            raise
        finally:
            builder.span = outer

    # Names

    def visit_Name(self, node: ast.Name, names: Names) -> KernelValue:
        """A name that is not an ordinary variable: a global, a generator, or one that is unset."""
        value = names.get(node.id)
        if type(value) is Generated:
            return generators.take(value, node.id, names)
        if isinstance(value, Unusable):
            raise value.error(f"`{node.id}`")
        value = self.globals[node] = host.read_name(self.func, node.id)
        return value

    def visit_Attribute(self, node: ast.Attribute, names: Names) -> KernelValue:
        value = operators.attribute(self.func, self.evaluate(node.value, names), node.attr)
        if node.value in self.globals:
            self.globals[node] = value
        return value

    # Operators

    def binary(self, op: ast.operator, a: KernelValue, b: KernelValue) -> KernelValue:
        return operators.binary(op, a, b, self._apply_from_library)

    def _apply_from_library(self, op: Operator, a: Value, b: Value) -> Value:
        return rules.concrete(calls.call(op, (a, b), {}, self.inline))

    def visit_BinOp(self, node: ast.BinOp, names: Names) -> KernelValue:
        a, b = self.evaluate(node.left, names), self.evaluate(node.right, names)
        return self.binary(node.op, a, b)

    def visit_UnaryOp(self, node: ast.UnaryOp, names: Names) -> KernelValue:
        if isinstance(node.op, ast.Not):
            return operators.negation(self.condition(node.operand, names))
        return operators.unary(node.op, self.evaluate(node.operand, names))

    def visit_Compare(self, node: ast.Compare, names: Names) -> KernelValue:
        operands = [self.evaluate(node.left, names)]
        if len(node.ops) == 1:
            right = self.evaluate(node.comparators[0], names)
            return operators.compare(node.ops[0], operands[0], right)

        def link(op: ast.cmpop, right: ast.expr, names: Names) -> KernelValue:
            operands.append(self.evaluate(right, names))
            return operators.compare(op, *operands[-2:])

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return _short_circuit(links, names, is_and=True, are_bools=True)

    def visit_Subscript(self, node: ast.Subscript, names: Names) -> KernelValue:
        container, index = self.evaluate(node.value, names), self.evaluate(node.slice, names)
        return operators.subscript(container, index)

    def visit_Slice(self, node: ast.Slice, names: Names) -> KernelValue:
        bounds = node.lower, node.upper, node.step
        return slice(*(to_python(self.evaluate(x, names)) if x else None for x in bounds))

    # Conditions

    def condition(self, node: ast.expr, names: Names) -> KernelValue:
        """The truth of an expression. Its `and` and `or` need no common type for their operands."""
        if not isinstance(node, ast.BoolOp):
            return operators.truth(self.evaluate(node, names))
        tests = [partial(self.condition, value) for value in node.values]
        is_and = isinstance(node.op, ast.And)
        return operators.truth(_short_circuit(tests, names, is_and, are_bools=True))

    def visit_BoolOp(self, node: ast.BoolOp, names: Names) -> KernelValue:
        operands = [partial(self.evaluate, value) for value in node.values]
        return _short_circuit(operands, names, isinstance(node.op, ast.And), are_bools=False)

    def visit_IfExp(self, node: ast.IfExp, names: Names) -> KernelValue:
        then, otherwise = partial(self.evaluate, node.body), partial(self.evaluate, node.orelse)
        return _choose(self.condition(node.test, names), then, otherwise, names, site=self.func)

    # Tuples and comprehensions

    def _spread(self, nodes: Sequence[ast.expr], names: Names) -> Values:
        """The values of a tuple's items or a call's arguments, with each `*x` spread out."""
        values: list[KernelValue] = []
        for node in nodes:
            if type(node) is ast.Starred:
                values += counters.unroll(self.consumed(node.value, names))
            else:
                values.append(self.evaluate(node, names))
        return tuple(values)

    def visit_Tuple(self, node: ast.Tuple | ast.List, names: Names) -> KernelValue:
        return static.bounded(self._spread(node.elts, names))

    visit_List = visit_Tuple

    def visit_ListComp(self, node: ast.ListComp, names: Names) -> KernelValue:
        return comprehensions.items(self, node, names)

    def visit_GeneratorExp(self, node: ast.GeneratorExp, names: Names) -> KernelValue:
        items = partial(comprehensions.items, self, node, names)
        return items() if self.func.source.in_library else generators.generate(node, names, items)

    def consumed(self, node: ast.expr, names: Names) -> KernelValue:
        """An iterable that is used up at once, so that a generator is as good as a tuple."""
        if isinstance(node, ast.GeneratorExp):
            return comprehensions.items(self, node, names)
        return self.evaluate(node, names)

    # Text

    def visit_JoinedStr(self, node: ast.JoinedStr, names: Names) -> KernelValue:
        pieces = tuple(self.evaluate(value, names) for value in node.values)
        strings = [piece for piece in pieces if isinstance(piece, str)]
        return "".join(strings) if len(strings) == len(pieces) else FormattedText(pieces)

    def visit_FormattedValue(self, node: ast.FormattedValue, names: Names) -> KernelValue:
        value = self.evaluate(node.value, names)
        if not is_static(value):
            if node.format_spec:
                raise CompileError("a run-time value takes no format", "remove the `:...`")
            return value
        value = to_python(value)
        if convert := _CONVERSIONS.get(node.conversion):
            value = static.evaluate(convert, value)
        spec = self.evaluate(node.format_spec, names) if node.format_spec else ""
        return static.evaluate(format, value, spec)

    # Calls

    def visit_Call(self, node: ast.Call, names: Names) -> KernelValue:
        callee = self.evaluate(node.func, names)
        first = node.args[0] if node.args else None
        if type(first) is not ast.GeneratorExp:
            args = self._spread(node.args, names)
        elif (callee is any or callee is all) and len(node.args) == 1 and not node.keywords:
            found = comprehensions.search(self, first, callee is any, names)
            return found if callee is any else operators.negation(found)
        else:
            evaluate = self.consumed if any(callee is f for f in _CONSUMERS) else self.evaluate
            args = evaluate(first, names), *self._spread(node.args[1:], names)
        kwargs = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise CompileError("`**` is not supported in a call", "name each argument")
            kwargs[keyword.arg] = self.evaluate(keyword.value, names)
        return calls.call(callee, args, kwargs, self.inline)


_VISITORS: dict[type, Callable[..., KernelValue]] = {
    getattr(ast, name.removeprefix("visit_")): method
    for name, method in vars(Expressions).items()
    if name.startswith("visit_")
}


def _short_circuit(
    operands: Sequence[Operand], names: Names, is_and: bool, are_bools: bool
) -> KernelValue:
    """`and` or `or`. If the operands `are_bools`, one that is skipped has no say in the type."""
    first = operands[0](names)
    if len(operands) == 1:
        return first

    def go_on(names: Names) -> KernelValue:
        return _short_circuit(operands[1:], names, is_and, are_bools)

    def stop(names: Names) -> KernelValue:
        return first

    truth = operators.truth(first)
    then, otherwise = (go_on, stop) if is_and else (stop, go_on)
    if are_bools and is_counted(truth):
        chosen = then(names) if to_python(truth) else otherwise(names)
        return literals.counted(to_python(chosen)) if is_static(chosen) else chosen
    return _choose(truth, then, otherwise, names, site=None)


def _choose(
    truth: KernelValue, then: Operand, otherwise: Operand, names: Names, site: Hashable | None
) -> KernelValue:
    """`then if truth else otherwise`. `site` is as for `counted_branch`."""
    if not is_counted(truth):
        return choose(rules.truth(truth), partial(then, names), partial(otherwise, names))

    def arm(operand: Operand, names: Names) -> Flow:
        return leave(Exit.NEXT, {RESULT: operand(names)})

    arms = partial(arm, then), partial(arm, otherwise)
    flow, _ = counted_branch(bool(to_python(truth)), *arms, names, (RESULT,), site)
    return flow[Exit.NEXT].names[RESULT]
