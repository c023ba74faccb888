"""Holding each `lw.assume_uniform` to no more than the kernel relies on.

The front end writes it as a claim about the whole block. But the user has promised only that the
value is the same among the threads of the collectives that depend on it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from lanewise._compiler.ir import Function, Level, Op, ops
from lanewise._core.errors import CompileError, Span


def users_claims(function: Function) -> list[Op]:
    claims = (op for op in function.body.walk() if op.kind is ops.ASSUME_UNIFORM)
    return [op for op in claims if not (op.span and op.span.in_library)]


def weaken_claims(function: Function, validate: Callable[[Function], object]) -> None:
    """Change each claim, in place, to the weakest level with which `validate` raises no error."""
    by_span: dict[Span | None, list[Op]] = defaultdict(list)
    for op in users_claims(function):
        by_span[op.span].append(op)
    in_use = {op.convergence for op in function.body.walk() if op.convergence is not None}
    candidates = sorted(in_use - {Level.BLOCK, Level.VARYING} | {Level.SUBGROUP}, reverse=True)

    def weaken(claims: list[Op], level: Level) -> bool:
        before = [op.attrs for op in claims]
        for op in claims:
            op.attrs = {**op.attrs, "level": level}
        try:
            if min(in_use, default=level) < level:
                validate(function)
        except CompileError:
            for op, attrs in zip(claims, before, strict=True):
                op.attrs = attrs
            return False
        return True

    for claims in by_span.values():
        for level in candidates:
            stronger = [op for op in claims if op.attrs["level"] < level]
            # One call makes several claims if it is unrolled or given a tuple.
            if stronger and not weaken(stronger, level) and len(stronger) > 1:
                for op in stronger:
                    weaken([op], level)
