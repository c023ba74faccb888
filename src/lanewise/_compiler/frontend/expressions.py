"""Walking expressions: the order of evaluation, and the parts that are skipped.

What each operator and call then means is in `operators` and `calls`.
"""

from __future__ import annotations

import ast
import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NoReturn

import numpy as np

from lanewise._compiler.frontend import (
    calls,
    closures,
    comprehensions,
    counters,
    generators,
    host,
    literals,
    operators,
    static,
    syntax,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.annotations import Annotation
from lanewise._compiler.frontend.captures import MISSING, adopt
from lanewise._compiler.frontend.cells import List
from lanewise._compiler.frontend.closures import Closure
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.distributed import Distributed
from lanewise._compiler.frontend.flow import RESULT, Exit, Flow, choose, leave
from lanewise._compiler.frontend.functions import Func
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.iteration import Lockstep
from lanewise._compiler.frontend.known import is_counted, is_static, to_python
from lanewise._compiler.frontend.mutation import Log
from lanewise._compiler.frontend.operators import OPERATORS
from lanewise._compiler.frontend.rehearsals import counted_branch
from lanewise._compiler.frontend.shaped import Shaped
from lanewise._compiler.frontend.subscripts import FromEnd
from lanewise._compiler.frontend.values import (
    Composite,
    FormattedText,
    KernelValue,
    Names,
    Unusable,
    Values,
)
from lanewise._compiler.ir import Array, Const
from lanewise._core.errors import CompileError, Span
from lanewise._dtypes import DType

# How an error names each of these, and what to write instead.
_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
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

_IS_ITERATED = "_lanewise_is_iterated"  # marks a call whose result a loop takes at once
_MAY_BE_SKIPPED = "in a conditional expression, or after `and` or `or`"

Operand = Callable[[Names], KernelValue]  # evaluates an expression with these variables


def refuse(frame: object, node: ast.AST, names: Names) -> NoReturn:
    """Stands in for the method that would visit a node which the language lacks."""
    usual = f"`{type(node).__name__.lower()}`", "use `if`, loops and plain calls"
    what, fix = _UNSUPPORTED.get(type(node), usual)
    raise CompileError(f"{what} is not supported in a kernel", fix)


class Expressions(Log):
    """Evaluates the expressions of one inlined call. A `visit_` method takes one kind of node."""

    has_closures = False
    called: Closure | None = None  # if this is the call of one
    subscripted: ast.expr | None = None

    def __init__(self, func: Func, caller: Span | None) -> None:
        context = current()
        self.func, self.caller = func, caller
        self.builder, self.growth, self.globals = context.builder, context.growth, context.globals

    @abstractmethod
    def inline(self, func: Func, arguments: Names, closure: Closure | None = None) -> KernelValue:
        """Lower the body of `func`, or of a closure inside it, and give its result."""

    def call(
        self, callee: KernelValue, /, *args: KernelValue, **kwargs: KernelValue
    ) -> KernelValue:
        return calls.call(callee, args, kwargs, self)

    operate = staticmethod(operators.operate)
    unified = staticmethod(operators.unified)

    def evaluate(self, node: ast.expr, names: Names) -> KernelValue:
        # Most nodes are of these three kinds, which can neither fail nor emit, and so need no span.
        if type(node) is ast.Name:
            value = names.get(node.id, MISSING)
            if type(value) not in _NOT_PLAIN:
                return value
        elif type(node) is ast.Constant:
            constant: KernelValue = node.value  # type: ignore[assignment]
            return adopt(constant) if type(constant) is complex else constant
        if node in self.globals:
            return self.globals[node]
        builder = self.builder
        outer = builder.span
        builder.span = span = self.func.source.span(node, self.caller)
        try:
            value = _VISITORS.get(type(node), refuse)(self, node, names)
            if self.pending:
                self.update(names)
            return value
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
        if node.value in self.globals and is_static(value):
            self.globals[node] = value
        return value

    # Operators

    def visit_BinOp(self, node: ast.BinOp, names: Names) -> KernelValue:
        a, b = self.evaluate(node.left, names), self.evaluate(node.right, names)
        return operators.binary(OPERATORS[type(node.op)], self.fresh(a) if self.pending else a, b)

    def visit_UnaryOp(self, node: ast.UnaryOp, names: Names) -> KernelValue:
        if isinstance(node.op, ast.Not):
            return operators.negation(self.condition(node.operand, names))
        return operators.unary(OPERATORS[type(node.op)], self.evaluate(node.operand, names))

    def visit_Compare(self, node: ast.Compare, names: Names) -> KernelValue:
        operands = [self.evaluate(node.left, names)]

        def link(op: ast.cmpop, right: ast.expr, names: Names) -> KernelValue:
            operands.append(self.evaluate(right, names))
            return operators.comparison(op, self.fresh(operands[-2]), operands[-1])

        if len(node.ops) == 1:
            return link(node.ops[0], node.comparators[0], names)
        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._short_circuit(links, names, is_and=True, are_bools=True)

    def visit_Subscript(self, node: ast.Subscript, names: Names) -> KernelValue:
        container = self.evaluate(node.value, names)
        index = self.index(node.slice, container, names)
        self.subscripted = node.value
        return operators.subscript(self.fresh(container), index)

    def index(self, node: ast.expr, container: KernelValue, names: Names) -> KernelValue:
        """A subscript. In that of an array, the negative literals are marked."""
        if type(node) is ast.Name or not isinstance(container, (Array, Composite)):
            return self.evaluate(node, names)

        def entry(node: ast.expr | None) -> KernelValue:
            if (number := syntax.negative_literal(node)) is not None:
                return FromEnd(number)
            if type(node) is ast.Slice:
                return self._slice(node, entry)
            if type(node) is ast.List and any(map(syntax.negative_literal, node.elts)):
                return List.of(map(entry, node.elts))
            return self.evaluate(node, names) if node else None

        if type(node) is not ast.Tuple or any(type(x) is ast.Starred for x in node.elts):
            return entry(node)
        return tuple(map(self.fresh, [*map(entry, node.elts)]))

    def _slice(self, node: ast.Slice, bound: Callable[[ast.expr | None], KernelValue]) -> slice:
        start = bound(node.lower)
        if syntax.has_fixed_length(node) and type(start) is not FromEnd:
            # With the start evaluated once, `ids[i]:ids[i] + 8` plainly has 8 elements.
            assert isinstance(node.upper, ast.BinOp)
            stop = operators.binary(operator.add, start, bound(node.upper.right))
        else:
            stop = bound(node.upper)
        return slice(*map(to_python, (start, stop, bound(node.step))))

    def visit_Slice(self, node: ast.Slice, names: Names) -> KernelValue:
        return self._slice(node, lambda x: self.evaluate(x, names) if x else None)

    # Conditions

    def condition(self, node: ast.expr, names: Names) -> KernelValue:
        """The truth of an expression. Its `and` and `or` need no common type for their operands."""
        if not isinstance(node, ast.BoolOp):
            return operators.truth(self.evaluate(node, names))
        tests = [partial(self.condition, value) for value in node.values]
        is_and = isinstance(node.op, ast.And)
        return operators.truth(self._short_circuit(tests, names, is_and, are_bools=True))

    def visit_BoolOp(self, node: ast.BoolOp, names: Names) -> KernelValue:
        operands = [partial(self.evaluate, value) for value in node.values]
        return self._short_circuit(operands, names, isinstance(node.op, ast.And), are_bools=False)

    def visit_IfExp(self, node: ast.IfExp, names: Names) -> KernelValue:
        then, otherwise = partial(self.evaluate, node.body), partial(self.evaluate, node.orelse)
        return self._choose(
            self.condition(node.test, names), then, otherwise, names, site=self.func
        )

    def _short_circuit(
        self, operands: Sequence[Operand], names: Names, is_and: bool, are_bools: bool
    ) -> KernelValue:
        """`and` or `or`. If the operands `are_bools`, a skipped one has no say in the type."""
        first = operands[0](names)
        if len(operands) == 1:
            return first

        def go_on(names: Names) -> KernelValue:
            return self._short_circuit(operands[1:], names, is_and, are_bools)

        def stop(names: Names) -> KernelValue:
            return first

        truth = operators.truth(first)
        then, otherwise = (go_on, stop) if is_and else (stop, go_on)
        if are_bools and is_counted(truth):
            chosen = then(names) if to_python(truth) else otherwise(names)
            return literals.counted(to_python(chosen)) if is_static(chosen) else chosen
        return self._choose(truth, then, otherwise, names, site=None)

    def _choose(
        self,
        truth: KernelValue,
        then: Operand,
        otherwise: Operand,
        names: Names,
        site: Hashable | None,
    ) -> KernelValue:
        """`then if truth else otherwise`. `site` is as for `counted_branch`."""
        if not is_counted(truth):
            condition = rules.truth(truth)
            with nullcontext() if isinstance(condition, Const) else self.sealing(_MAY_BE_SKIPPED):
                return choose(condition, partial(then, names), partial(otherwise, names))

        def arm(operand: Operand, names: Names) -> Flow:
            return leave(Exit.NEXT, {RESULT: operand(names)})

        arms = partial(arm, then), partial(arm, otherwise)
        with self.sealing(_MAY_BE_SKIPPED):
            flow, _ = counted_branch(bool(to_python(truth)), *arms, names, (RESULT,), site)
        return flow[Exit.NEXT].names[RESULT]

    # Tuples and comprehensions

    def _spread(self, nodes: Sequence[ast.expr], names: Names) -> Values:
        """The values of a tuple's items or a call's arguments, with each `*x` spread out."""
        values: list[KernelValue] = []
        for node in nodes:
            if type(node) is ast.Starred:
                values += counters.unroll(self.consumed(node.value, names))
            else:
                values.append(self.evaluate(node, names))
        return tuple(map(self.fresh, values) if self.pending else values)

    def visit_Tuple(self, node: ast.Tuple, names: Names) -> KernelValue:
        return static.bounded(self._spread(node.elts, names))

    def visit_List(self, node: ast.List, names: Names) -> KernelValue:
        return List.of(static.bounded(self._spread(node.elts, names)))

    def visit_ListComp(self, node: ast.ListComp, names: Names) -> KernelValue:
        return List.of(comprehensions.items(self, node, names))

    def visit_GeneratorExp(self, node: ast.GeneratorExp, names: Names) -> KernelValue:
        items = partial(comprehensions.items, self, node, names)
        return items() if self.func.source.in_library else generators.generate(node, names, items)

    def consumed(self, node: ast.expr, names: Names) -> KernelValue:
        """An iterable that is used up at once, so that a generator is as good as a tuple."""
        if isinstance(node, ast.GeneratorExp):
            return comprehensions.items(self, node, names)
        return self.evaluate(node, names)

    def iterable(self, node: ast.expr, names: Names) -> KernelValue:
        """What a loop goes through. `zip` and its like then take each item only in its turn."""
        calls = [node]
        for call in calls:
            if isinstance(call, ast.Call):
                vars(call)[_IS_ITERATED] = True
                calls += call.args
        return self.evaluate(node, names)

    # Nested functions

    def visit_Lambda(self, node: ast.Lambda, names: Names) -> KernelValue:
        return self.closure(syntax.as_definition(node), names)

    def closure(self, node: ast.FunctionDef, names: Names) -> Closure:
        if node.args.kwarg:
            raise CompileError("`**` is not supported in a kernel", "name each parameter")
        parameters = syntax.signature_of(node).parameters.items()
        defaults = {
            name: self.evaluate(x.default, names)
            for name, x in parameters
            if x.default is not x.empty
        }
        hints = {x.arg: x.annotation for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        hints["return"] = getattr(node, "returns", None)
        annotations = {name: self.annotation(hint, names) for name, hint in hints.items() if hint}
        scope: object = self
        free = {*syntax.free_names(node)}
        for comprehension, _ in self.enclosing:
            if hidden := syntax.own_names(comprehension) & {*syntax.free_names(node)}:
                scope, free = comprehension, free - hidden
        homes = self.called.homes() if self.called else {}
        inherited = {name: home for name, home in homes.items() if name in free}
        self.has_closures = True
        return Closure(node, self.func, self, scope, defaults, annotations, inherited)

    def annotation(self, node: ast.expr, names: Names) -> Annotation:
        """The dtype that an annotation inside a function names, if it names one."""
        found = self.evaluate(node, names) if isinstance(node, ast.Name | ast.Attribute) else None
        return found if isinstance(found, DType) else None

    def closed(self, x: KernelValue, names: Names, final: bool = False) -> KernelValue:
        """`x`, with this frame's closures holding the variables that they read, as they are now."""
        inner = [*(outer for _, outer in self.enclosing), names]
        scopes = dict(zip([self, *(node for node, _ in self.enclosing)], inner, strict=True))
        return closures.closed(x, self, scopes, final)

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
        if self.pending:
            callee, args = self.fresh(callee), tuple(map(self.fresh, args))
            kwargs = {name: self.fresh(x) for name, x in kwargs.items()}
        if self.has_closures:
            callee, args = self.closed(callee, names), tuple(self.closed(x, names) for x in args)
            kwargs = {name: self.closed(x, names) for name, x in kwargs.items()}
        if type(callee) is DType and self._is_asarray(node, args):
            callee, args = np.asarray, (*args, callee)
        self.subscripted = None
        result = calls.call(callee, args, kwargs, self)
        if type(result) is Lockstep and _IS_ITERATED not in vars(node):
            return result.kept()
        return closures.opened(result, self) if self.has_closures else result

    def _is_asarray(self, node: ast.Call, args: Values) -> bool:
        """Whether a cast is NumPy's, which gives back an array that has the dtype already."""
        kinds = Array, Shaped, Distributed
        is_of_array = len(args) == 1 and isinstance(args[0], kinds) and not node.keywords
        is_global = node.func in self.globals
        return is_of_array and is_global and host.is_numpys_type(self.func, node.func)


_VISITORS: dict[type, Callable[..., KernelValue]] = {
    getattr(ast, name.removeprefix("visit_")): method
    for name, method in vars(Expressions).items()
    if name.startswith("visit_")
}
