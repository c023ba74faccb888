"""Evaluating expressions: Python's own evaluation where all is known, IR for the rest."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from lanewise._errors import CompileError, Span
from lanewise._frontend import arithmetic, arrays, host, static
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.captures import MISSING
from lanewise._frontend.context import current
from lanewise._frontend.flow import Names, choose
from lanewise._frontend.functions import Func
from lanewise._frontend.values import (
    RUN_TIME,
    Unusable,
    describe,
    is_number,
    is_static,
    static_value,
    to_python,
)
from lanewise._ir import Array, Const, Value, ops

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


class Text(tuple[Any, ...]):
    """An f-string with run-time numbers in it, which only `print` accepts."""


def _runs_later(a: Any, b: Any = None) -> bool:
    return isinstance(a, RUN_TIME) or isinstance(b, RUN_TIME)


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
            if value is not MISSING and type(value) is not Unusable:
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

    def condition(self, node: ast.expr, names: Names) -> Value:
        """The truth of an expression. Its `and` and `or` need no common type for their operands."""
        if isinstance(node, ast.BoolOp):
            tests = [partial(self.condition, value, names) for value in node.values]
            return rules.truth(self._short_circuit(tests, isinstance(node.op, ast.And)))
        return rules.truth(self.visit(node, names))

    def _short_circuit(self, operands: Sequence[Callable[[], Any]], conjunction: bool) -> Any:
        first = operands[0]()
        if len(operands) == 1:
            return first
        arms = partial(self._short_circuit, operands[1:], conjunction), lambda: first
        return choose(rules.truth(first), *arms[:: 1 if conjunction else -1])

    # Names

    def visit_Name(self, node: ast.Name, names: Names) -> Any:
        """One that is not a usable variable."""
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
        owner = to_python(owner) if isinstance(owner, Const) else owner
        return host.read_attribute(self.func, owner, name)

    # Operators

    def binary(self, op: ast.operator, a: Any, b: Any) -> Any:
        function = _OPERATORS.get(type(op))
        if function is None:
            raise CompileError("`@` is not supported in a kernel", "write the loop")
        if isinstance(a, tuple) or isinstance(b, tuple):
            a, b = (x if isinstance(x, tuple) else static_value(x, "this operand") for x in (a, b))
        if not _runs_later(a, b):
            return static.binary(function, a, b)
        return arithmetic.binary(function, a, b, lambda op, *args: self.call(op, args, {}))

    def visit_BinOp(self, node: ast.BinOp, names: Names) -> Any:
        return self.binary(node.op, self.visit(node.left, names), self.visit(node.right, names))

    def visit_UnaryOp(self, node: ast.UnaryOp, names: Names) -> Any:
        if isinstance(node.op, ast.Not):
            return to_python(self.builder.value(ops.NOT, self.condition(node.operand, names)))
        function, operand = _OPERATORS[type(node.op)], self.visit(node.operand, names)
        if _runs_later(operand):
            return arithmetic.unary(function, operand)
        return static.evaluate(function, operand)

    def visit_BoolOp(self, node: ast.BoolOp, names: Names) -> Any:
        operands = [partial(self.visit, value, names) for value in node.values]
        return self._short_circuit(operands, isinstance(node.op, ast.And))

    def visit_IfExp(self, node: ast.IfExp, names: Names) -> Any:
        then, otherwise = (
            partial(self.visit, node.body, names),
            partial(self.visit, node.orelse, names),
        )
        return choose(self.condition(node.test, names), then, otherwise)

    def visit_Compare(self, node: ast.Compare, names: Names) -> Any:
        operands = [self.visit(node.left, names)]
        if len(node.ops) == 1:
            return self._compare(node.ops[0], operands[0], self.visit(node.comparators[0], names))

        def link(op: ast.cmpop, right: ast.expr) -> Any:
            operands.append(self.visit(right, names))
            return self._compare(op, *operands[-2:])

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(links, conjunction=True)

    def _compare(self, op: ast.cmpop, a: Any, b: Any) -> Any:
        if isinstance(op, (ast.Is, ast.IsNot)):
            if is_number(a) and is_number(b) and _runs_later(a, b):
                raise CompileError("`is` cannot compare run-time numbers", "write `==`")
            return (a is b) == isinstance(op, ast.Is)
        if isinstance(op, (ast.In, ast.NotIn)):
            found = self._contains(b, a)
            negated = isinstance(op, ast.NotIn)
            return to_python(self.builder.value(ops.NOT, found) if negated else found)
        function = _OPERATORS[type(op)]
        if is_number(a) and is_number(b) and _runs_later(a, b):
            return to_python(arithmetic.compare(function, a, b))
        if is_static(a) and is_static(b):
            return static.evaluate(function, to_python(a), to_python(b))
        raise CompileError(
            f"{describe(a)} cannot be compared with {describe(b)}", "compare number by number"
        )

    def _contains(self, container: Any, item: Any) -> Value:
        if is_static(container) and is_static(item):
            operands = to_python(container), to_python(item)
            return rules.truth(static.evaluate(operator.contains, *operands))
        found = rules.truth(False)
        for member in static.unroll(container):
            equal = rules.truth(self._compare(ast.Eq(), item, member))
            found = self.builder.value(ops.OR, found, equal)
        return found

    # Tuples, subscripts and calls

    def _spread(self, nodes: Sequence[ast.expr], names: Names) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from static.unroll(self.visit(node.value, names))
            else:
                yield self.visit(node, names)

    def visit_Tuple(self, node: ast.Tuple | ast.List, names: Names) -> tuple[Any, ...]:
        return tuple(self._spread(node.elts, names))

    def visit_GeneratorExp(
        self, node: ast.GeneratorExp | ast.ListComp, names: Names
    ) -> tuple[Any, ...]:
        inner = dict(names)

        def generate(clauses: Sequence[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.visit(node.elt, inner)
                return
            items = static.unroll(self.visit(clauses[0].iter, inner))
            with self.growth.unrolling(len(items)) as begin_iteration:
                for item in items:
                    begin_iteration()
                    self.growth.count_statement()
                    self.bind(clauses[0].target, item, inner)
                    tests = (self.condition(test, inner) for test in clauses[0].ifs)
                    if all(static_value(test, "a comprehension's condition") for test in tests):
                        yield from generate(clauses[1:])

        return tuple(generate(node.generators))

    visit_List = visit_Tuple
    visit_ListComp = visit_GeneratorExp

    def visit_Slice(self, node: ast.Slice, names: Names) -> slice:
        parts = (node.lower, node.upper, node.step)
        return slice(*(to_python(self.visit(part, names)) if part else None for part in parts))

    def visit_Subscript(self, node: ast.Subscript, names: Names) -> Any:
        container, index = self.visit(node.value, names), self.visit(node.slice, names)
        if isinstance(container, Array):
            return arrays.load(container, index)
        return static.subscript(container, index)

    def visit_JoinedStr(self, node: ast.JoinedStr, names: Names) -> str | Text:
        pieces = [self.visit(value, names) for value in node.values]
        return "".join(pieces) if all(isinstance(p, str) for p in pieces) else Text(pieces)

    def visit_FormattedValue(self, node: ast.FormattedValue, names: Names) -> Any:
        value = self.visit(node.value, names)
        if not is_static(value):
            if node.format_spec:
                raise CompileError("a run-time value takes no format", "remove the `:...`")
            return value
        convert: Callable[[Any], Any] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(
            node.conversion, lambda x: x
        )
        spec = self.visit(node.format_spec, names) if node.format_spec else ""
        return static.evaluate(format, convert(to_python(value)), spec)

    def visit_Call(self, node: ast.Call, names: Names) -> Any:
        callee = self.visit(node.func, names)
        args = list(self._spread(node.args, names))
        kwargs = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise CompileError("`**` is not supported in a call", "name each argument")
            kwargs[keyword.arg] = self.visit(keyword.value, names)
        return self.call(callee, args, kwargs)
