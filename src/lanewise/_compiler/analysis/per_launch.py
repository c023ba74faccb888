"""Finding the f64 arithmetic that is the same for every thread of a launch."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise._compiler.ir import Const, Function, Op, Region, Value, ops
from lanewise._dtypes import f64


def _is_portable(op: Op) -> bool:
    """Whether the host can run `op` quickly. The library's loops are short; a user's may not be."""
    if op.regions:
        short = op.kind is ops.IF or (op.span is not None and op.span.in_library)
        return short and all(_is_portable(x) for region in op.regions for x in region.ops)
    return op.kind.evaluate is not None and not op.kind.optional and op.kind is not ops.LOOKUP


def _inputs(op: Op) -> Iterable[Value]:
    """The values that `op` and the operations nested in it take from outside."""
    if not op.regions:
        return op.operands
    inside = list(Region(ops=[op]).walk())
    regions = [region for x in inside for region in x.regions]
    defined = {*(v for x in inside for v in x.results), *(v for r in regions for v in r.params)}
    used = [*(v for x in inside for v in x.operands), *(v for r in regions for v in r.yields)]
    return [value for value in used if value not in defined]


def per_launch_ops(function: Function) -> list[Op]:
    """The outermost operations that depend on nothing but the arguments, in order."""
    known: set[Value] = set(function.params)
    found: list[Op] = []

    def visit(region: Region) -> None:
        for op in region.ops:
            if _is_portable(op) and all(x in known or isinstance(x, Const) for x in _inputs(op)):
                known.update(op.results)
                found.append(op)
            else:
                for nested in op.regions:
                    visit(nested)

    visit(function.body)
    return found


def uses_f64(op: Op) -> bool:
    """Whether `op`, or any operation nested in it, takes or gives an f64."""
    inside = Region(ops=[op]).walk()
    return any(value.dtype is f64 for x in inside for value in (*x.operands, *x.results))
