"""Lowering statements, and inlining calls."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from lanewise._compiler.frontend import (
    advice,
    arrays,
    counters,
    generators,
    host,
    layouts,
    static,
    syntax,
)
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.annotations import Annotation, ArraySpec, ConstSpec
from lanewise._compiler.frontend.context import Context, current
from lanewise._compiler.frontend.expressions import Expressions, is_counted
from lanewise._compiler.frontend.flow import (
    RESULT,
    Exit,
    Flow,
    Names,
    branch,
    leave,
    redirect,
    sequence,
)
from lanewise._compiler.frontend.functions import Func, Inlined, Intrinsic
from lanewise._compiler.frontend.generators import Generated
from lanewise._compiler.frontend.growth import too_deep
from lanewise._compiler.frontend.loops import certainly_runs, lower_loop
from lanewise._compiler.frontend.rehearsals import as_if_met, counted_branch
from lanewise._compiler.frontend.unrolling import unrolled_loop
from lanewise._compiler.frontend.values import (
    PythonNumber,
    Range,
    Unusable,
    describe,
    has_record,
    is_static,
    leaves,
    map_leaves,
    static_value,
    to_python,
)
from lanewise._compiler.ir import Array, Region, Value, ops
from lanewise._core.errors import CompileError, Span
from lanewise._dtypes import DType, f32

_BOUNDED = (abs, divmod, float, int, pow, range, round)
_BY_OWN_FORMAT = (math.nextafter, math.ulp)


def _at_least_single(x: Any) -> Any:
    """Python's `math` never rounds a result to 16 bits, where it could overflow."""
    return rules.cast(x, f32) if isinstance(x, Value) and x.dtype._is_narrow_float else x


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
    elif isinstance(value, Range) and not is_static(value):
        raise CompileError("a run-time range cannot be stored", "write it in the `for` statement")


class _Frame(Expressions):
    """Lowers one inlined call."""

    def __init__(
        self, func: Func[..., Any], caller: Span | None, calls: tuple[object, ...]
    ) -> None:
        super().__init__(func, caller)
        self.calls = calls  # the functions inlined on the way here, this one included
        self.unreached: list[Any] = []  # what it would return, but for an unrolled loop's counter

    def run(self, arguments: Names) -> Any:
        flow = self.block(self.func.source.tree.body, arguments)
        if Exit.NEXT in flow:
            flow[Exit.NEXT] = flow[Exit.NEXT]._replace(names={RESULT: None})
        returned = redirect(flow, Exit.NEXT, Exit.RETURN).get(Exit.RETURN)
        result = returned.names[RESULT] if returned else None
        if isinstance(result, Unusable):
            raise result.error(f"the result of `{self.func.name}`")
        for other in self.unreached:
            result = as_if_met(result, other)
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
            return rules.explicit_cast(args[0], callee)
        if not callable(callee):
            raise CompileError(f"{describe(callee)} cannot be called", "call a `@lw.func`")
        operands = (*args, *kwargs.values())
        known = static.is_pure(callee) and is_static(operands)
        kinds = set(map(type, leaves(operands)))
        # The built-ins that stand in for Python's keep track of a counter's bounds.
        counts = PythonNumber in kinds and any(callee is f for f in _BOUNDED) and not kwargs
        plain = known and not counts and not any(issubclass(kind, Value) for kind in kinds)
        substitute = None if plain else current().substitute(callee)
        if substitute is not None:
            if callee.__module__ == "math" and callee not in _BY_OWN_FORMAT:
                args = map_leaves(_at_least_single, tuple(args))
            return self.call(substitute, args, kwargs)
        if static.is_layout(callee) and not (known and PythonNumber not in kinds):
            return layouts.call(callee, tuple(args))
        if known:
            keywords = {key: to_python(value) for key, value in kwargs.items()}
            result = static.evaluate(callee, *to_python(tuple(args)), **keywords)
            return python.evaluated_from(operands, result)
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
            if func.source.in_library and type(value) is Generated:
                value = tuple(value)  # which the library may read more than once
            names[name] = _annotated(name, value, func.annotations.get(name))
        self.growth.count_call(func, self.calls)
        result = _Frame(func, self.builder.span, (*self.calls, func)).run(names)
        return _annotated("the result", result, func.annotations.get("return"))

    # Assignment

    def bind(self, target: ast.expr, value: Any, names: Names) -> None:
        if isinstance(target, ast.Name):
            _name_arrays(value, target.id)
            names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, counters.unroll(value), names)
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

    def _updated(
        self, node: ast.Assign | ast.AugAssign, names: Names, evaluate: Callable[[], Any]
    ) -> Any:
        """The value of an assignment. A literal that it updates may be the start of a sum."""
        updated = () if self.func.source.in_library else syntax.updated_names(node)
        starts = {
            name: map_leaves(python.starting, names[name])
            for name in updated
            if name in names and not has_record(names[name])
        }
        starts = {name: value for name, value in starts.items() if value is not names[name]}
        if not starts:
            return evaluate()
        literals = {name: names[name] for name in starts}
        names.update(starts)
        value = evaluate()
        names.update(literals)
        return map_leaves(python.settled, value)

    def visit_Assign(self, node: ast.Assign, names: Names) -> None:
        unpacks = isinstance(node.targets[0], ast.Tuple | ast.List)
        evaluate = self.consumed if unpacks else self.visit
        value = self._updated(node, names, partial(evaluate, node.value, names))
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

            def evaluate() -> Any:
                return self.binary(
                    node.op, self.visit(node.target, names), self.visit(node.value, names)
                )

            names[node.target.id] = self._updated(node, names, evaluate)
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
        holds = rules.truth(self.condition(node.test, names))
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
        truth = self.condition(node.test, names)
        arms = [partial(self.block, body) for body in (node.body, node.orelse)]
        if not is_counted(truth):
            then, otherwise = (partial(arm, names) for arm in arms)
            return branch(rules.truth(truth), then, otherwise)
        returns = bool(self.calls) and syntax.contains(node, ast.Return)
        assigned = (*syntax.assigned_names(node), *(RESULT,) * returns)
        flow, alternative = counted_branch(truth, arms, names, assigned, self.func)
        if Exit.RETURN in alternative:
            self.unreached.append(alternative[Exit.RETURN].names[RESULT])
        return flow

    def visit_While(self, node: ast.While, names: Names) -> Flow:
        self._refuse_else(node)

        def iteration(names: Names, counter: Value | None) -> Flow:
            return branch(
                rules.truth(self.condition(node.test, names)),
                partial(self.block, node.body, names),
                partial(leave, Exit.BREAK, names),
            )

        return lower_loop(names, syntax.assigned_names(node), (), iteration)

    def visit_For(self, node: ast.For, names: Names) -> Flow:
        self._refuse_else(node)
        iterable = self.visit(node.iter, names)
        assigned, renewed = syntax.assigned_names(node), syntax.renewed_names(node)

        def iteration(names: Names, item: Any) -> Flow:
            names = dict(names)
            if type(iterable) is Generated:
                generators.require_current(iterable, names)
            self.bind(node.target, item, names)
            return redirect(self.block(node.body, names), Exit.CONTINUE, Exit.NEXT)

        if not isinstance(iterable, range | Range):
            carried = [name for name in assigned if name not in renewed]
            return unrolled_loop(names, carried, static.unroll(iterable), iteration)
        kind, bounds = counters.counter_type(iterable), counters.loop_bounds(iterable)
        if certainly_runs(bounds):
            names = {name: value for name, value in names.items() if name not in renewed}

        def counted_iteration(names: Names, value: Value | None) -> Flow:
            assert value is not None
            return iteration(names, counters.counter(kind, value))

        return lower_loop(names, assigned, bounds, counted_iteration)

    def _refuse_else(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise CompileError("a loop's `else` is not supported", "set a flag before `break`")
