"""Lowering statements, and inlining calls."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from lanewise._dtypes import DType
from lanewise._errors import CompileError, Span
from lanewise._frontend import advice, arrays, host, static
from lanewise._frontend import typing_rules as rules
from lanewise._frontend.annotations import Annotation, ArraySpec, ConstSpec
from lanewise._frontend.context import Context, current
from lanewise._frontend.expressions import Expressions
from lanewise._frontend.flow import (
    RESULT,
    Exit,
    Flow,
    Names,
    branch,
    leave,
    redirect,
    sequence,
)
from lanewise._frontend.functions import Func, Inlined, Intrinsic
from lanewise._frontend.growth import too_deep
from lanewise._frontend.loops import lower_loop
from lanewise._frontend.source import assigned_names
from lanewise._frontend.values import (
    Range,
    Unusable,
    describe,
    is_literal,
    is_static,
    leaves,
    map_leaves,
    static_value,
    to_python,
)
from lanewise._ir import Array, Region, Term, Value, ops


def lower_kernel(context: Context, kernel: Func[..., Any], arguments: Names) -> Region:
    """The body of `kernel`, given a front-end value for each parameter."""
    try:
        context.run(lambda: _Frame(kernel, None, ()).run(arguments))
    except RecursionError:
        raise too_deep(kernel.source.span(kernel.source.tree, None)) from None
    except CompileError as error:
        raise error.with_traceback(None) from error.__cause__  # dozens of our frames
    return context.builder.region


def _annotated(name: str, value: Any, annotation: Annotation) -> Any:
    if annotation is None:
        return value
    if isinstance(annotation, DType):
        return rules.assign(value, annotation)
    if isinstance(annotation, ConstSpec):
        static_value(value, f"`{name}`")
    if isinstance(annotation, ArraySpec):
        array = arrays.require_array(value)
        mismatch = annotation.mismatch(array.dtype, array.ndim)
        if mismatch:
            raise CompileError(
                f"`{name}` {mismatch}", "pass such an array, or change the annotation"
            )
    return value


def _name_arrays(value: Any, name: str) -> None:
    if isinstance(value, Array):
        value.name = value.name or name
    elif isinstance(value, tuple):
        for position, item in enumerate(value):
            if type(item) is not Value:
                _name_arrays(item, f"{name}[{position}]")
    elif isinstance(value, Range):
        raise CompileError("a run-time range cannot be stored", "write it in the `for` statement")


class _Frame(Expressions):
    """Lowers one inlined call."""

    def __init__(
        self, func: Func[..., Any], caller: Span | None, calls: tuple[object, ...]
    ) -> None:
        super().__init__(func, caller)
        self.calls = calls  # the functions inlined on the way here, this one included

    def run(self, arguments: Names) -> Any:
        flow = self.block(self.func.source.tree.body, arguments)
        if Exit.NEXT in flow:
            flow[Exit.NEXT] = flow[Exit.NEXT]._replace(names={RESULT: None})
        returned = redirect(flow, Exit.NEXT, Exit.RETURN).get(Exit.RETURN)
        result = returned.names[RESULT] if returned else None
        if isinstance(result, Unusable):
            raise result.error(f"the result of `{self.func.name}`")
        return result

    def block(self, body: Sequence[ast.stmt], names: Names) -> Flow:
        """Lower `body`. `names` is left as it was."""
        return sequence((partial(self._statement, node) for node in body), dict(names))

    def _statement(self, node: ast.stmt, names: Names) -> Flow:
        self.growth.count_statement()
        flow: Flow | None = self.visit(node, names)
        return leave(Exit.NEXT, names) if flow is None else flow

    # Calls

    def call(self, callee: Any, args: Sequence[Any], kwargs: Names) -> Any:
        if isinstance(callee, Inlined):
            return self._inline(callee._func, callee._bind(args, kwargs))
        if isinstance(callee, Intrinsic):
            callee._bind(args, kwargs)
            return callee.__wrapped__(*args, **kwargs)
        if isinstance(callee, DType):
            if len(args) != 1 or kwargs:
                raise CompileError("a cast takes one number", f"write `lw.{callee}(x)`")
            return rules.cast(args[0], callee)
        if not callable(callee):
            raise CompileError(f"{describe(callee)} cannot be called", "call a `@lw.func`")
        operands = (*args, *kwargs.values())
        known = static.is_pure(callee) and is_static(operands)
        plain = known and not any(isinstance(operand, Value) for operand in leaves(operands))
        substitute = None if plain else current().substitute(callee)
        if known and substitute is None:
            keywords = {key: to_python(value) for key, value in kwargs.items()}
            return static.evaluate(callee, *to_python(tuple(args)), **keywords)
        if substitute is not None:
            return self.call(substitute, args, kwargs)
        if static.is_layout(callee):
            return self._call_layout(callee, tuple(args))
        if static.is_pure(callee):
            name = getattr(callee, "__name__", describe(callee))
            raise CompileError(
                f"`{name}` works only on compile-time values in a kernel",
                "pass constants, or write it as a `@lw.func`",
            )
        raise advice.foreign_function(callee)

    def _inline(self, func: Func[..., Any], given: Mapping[str, Any]) -> Any:
        names = {}
        for name, parameter in func.signature.parameters.items():
            if name in given:
                value = given[name]
            elif parameter.kind is parameter.VAR_POSITIONAL:
                value = ()
            else:
                value = host.read_default(func, name)
            names[name] = _annotated(name, value, func.annotations.get(name))
        self.growth.count_call(func, self.calls)
        result = _Frame(func, self.builder.span, (*self.calls, func)).run(names)
        return _annotated("the result", result, func.annotations.get("return"))

    def _call_layout(self, layout: Any, args: tuple[Any, ...]) -> Any:
        numbers = [x if is_literal(x) else rules.integer(x, "a coordinate") for x in leaves(args)]
        dtype = rules.at_least_32_bits(rules.joint_type(*numbers))
        terms = map_leaves(lambda x: self.builder.term(rules.as_type(x, dtype)), args)
        offset = static.evaluate(layout, *terms)
        return offset.value if isinstance(offset, Term) else offset

    # Assignment

    def bind(self, target: ast.expr, value: Any, names: Names) -> None:
        if isinstance(target, ast.Name):
            _name_arrays(value, target.id)
            names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, static.unroll(value), names)
        else:
            arrays.store(*self._element(target, names), value)

    def _element(self, target: ast.expr, names: Names) -> tuple[Array, Any]:
        container = self.visit(target.value, names) if isinstance(target, ast.Subscript) else None
        if isinstance(target, ast.Subscript) and not isinstance(container, tuple):
            arrays.require_array(container)
        if not isinstance(target, ast.Subscript) or not isinstance(container, Array):
            raise CompileError(
                "only variables and array elements can be assigned to",
                "tuples and lists do not change in a kernel; use `lw.local` for values that do",
            )
        return container, self.visit(target.slice, names)

    def _unpack(self, targets: list[ast.expr], items: tuple[Any, ...], names: Names) -> None:
        for position, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                end = position + len(items) - len(targets) + 1
                items = (*items[:position], items[position:end], *items[end:])
        if len(items) != len(targets):
            raise CompileError(
                f"{len(items)} values cannot be unpacked into {len(targets)} targets",
                "give one target per value",
            )
        for target, item in zip(targets, items, strict=True):
            self.bind(target.value if isinstance(target, ast.Starred) else target, item, names)

    def visit_Assign(self, node: ast.Assign, names: Names) -> None:
        value = self.visit(node.value, names)
        for target in node.targets:
            self.bind(target, value, names)

    def visit_AnnAssign(self, node: ast.AnnAssign, names: Names) -> None:
        if node.value is not None:
            value = self.visit(node.value, names)
            named = isinstance(node.annotation, ast.Name | ast.Attribute)
            dtype = self.visit(node.annotation, names) if named else None
            if isinstance(dtype, DType):
                value = rules.assign(value, dtype)
            self.bind(node.target, value, names)

    def visit_AugAssign(self, node: ast.AugAssign, names: Names) -> None:
        if isinstance(node.target, ast.Name):
            old = self.visit(node.target, names)
            names[node.target.id] = self.binary(node.op, old, self.visit(node.value, names))
        else:
            array, index = self._element(node.target, names)
            old = arrays.load(array, index)
            arrays.store(array, index, self.binary(node.op, old, self.visit(node.value, names)))

    # Simple statements

    def visit_Expr(self, node: ast.Expr, names: Names) -> None:
        self.visit(node.value, names)

    def visit_Pass(self, node: ast.Pass, names: Names) -> None:
        pass

    def visit_Assert(self, node: ast.Assert, names: Names) -> None:
        holds = self.condition(node.test, names)
        if to_python(holds) is True:
            return
        message = self.visit(node.msg, names) if node.msg else None
        text = message if isinstance(message, str) else ast.unparse(node.test)
        if to_python(holds) is False and self._is_static_call(node.test, names):
            raise CompileError(f"a compile-time assertion fails: {text}")
        self.builder.effect(ops.ASSERT, holds, message=text)

    def _is_static_call(self, node: ast.expr, names: Names) -> bool:
        callee = self.visit(node.func, names) if isinstance(node, ast.Call) else None
        return isinstance(callee, Intrinsic) and callee.__name__ == "static"

    def visit_Return(self, node: ast.Return, names: Names) -> Flow:
        value = self.visit(node.value, names) if node.value else None
        if value is not None and not self.calls:
            raise CompileError("a kernel cannot return a value", "write it to an array argument")
        return leave(Exit.RETURN, {RESULT: value})

    def visit_Break(self, node: ast.Break, names: Names) -> Flow:
        return leave(Exit.BREAK, names)

    def visit_Continue(self, node: ast.Continue, names: Names) -> Flow:
        return leave(Exit.CONTINUE, names)

    # Control flow

    def visit_If(self, node: ast.If, names: Names) -> Flow:
        then, otherwise = (partial(self.block, body, names) for body in (node.body, node.orelse))
        return branch(self.condition(node.test, names), then, otherwise)

    def visit_While(self, node: ast.While, names: Names) -> Flow:
        self._refuse_else(node)

        def iteration(names: Names, counter: Value | None) -> Flow:
            return branch(
                self.condition(node.test, names),
                partial(self.block, node.body, names),
                partial(leave, Exit.BREAK, names),
            )

        return lower_loop(names, assigned_names(node), (), iteration)

    def visit_For(self, node: ast.For, names: Names) -> Flow:
        self._refuse_else(node)
        iterable = self.visit(node.iter, names)

        def iteration(names: Names, item: Any) -> Flow:
            names = dict(names)
            self.bind(node.target, item, names)
            return redirect(self.block(node.body, names), Exit.CONTINUE, Exit.NEXT)

        if isinstance(iterable, range | Range):
            bounds = iterable.start, iterable.stop, iterable.step
            dtype = rules.at_least_32_bits(rules.joint_type(*bounds))
            typed = [rules.as_type(bound, dtype) for bound in bounds]
            return lower_loop(names, assigned_names(node), typed, iteration)
        items = static.unroll(iterable)
        with self.growth.unrolling(len(items)) as begin_iteration:

            def step(item: Any, names: Names) -> Flow:
                begin_iteration()
                return iteration(names, item)

            flow = sequence((partial(step, item) for item in items), names)
        return redirect(flow, Exit.BREAK, Exit.NEXT)

    def _refuse_else(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise CompileError("a loop's `else` is not supported", "set a flag before `break`")
