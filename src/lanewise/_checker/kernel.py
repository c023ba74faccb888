"""What is worked out once for a kernel, before any launch is checked."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from lanewise._checker.listing import Listing
from lanewise._compiler import passes
from lanewise._compiler.ir import Function, Level, Op, ops
from lanewise._core.errors import CompileError, Span


class PreparedKernel:
    """A kernel, ready to run under the checker.

    Faults are looked for in `checked`, which is the front end's IR. Costs are added up in `priced`,
    which is the same listing unless the compiler changes the width of an access.
    """

    def __init__(self, function: Function) -> None:
        lowered = passes.lower(passes.prove(replace(function, unchecked=True)))
        self.function, self.layouts = function, lowered.layouts
        self.checked = self.priced = Listing(function)
        _weaken_claims(function, self.checked.ops)
        # The compiler splits vectors and merges neighbours. Only its own code knows the widths.
        both = function.body.accesses() + lowered.laid_out.body.accesses()
        if function.target.is_gpu and any(access.count > 1 for access in both):
            self.priced = Listing(lowered.laid_out)
        self.batch_blocks = min(self.checked.batch_blocks(), self.priced.batch_blocks())


def _weaken_claims(function: Function, all_ops: list[Op]) -> None:
    """Hold each `lw.assume_uniform` to no more than the kernel relies on.

    It claims that a value is the same across the block. If the kernel still compiles with a claim
    about the subgroup alone, only that claim is checked.
    """
    claims: dict[Span | None, list[Op]] = defaultdict(list)
    for op in all_ops:
        if op.kind is ops.ASSUME_UNIFORM and not (op.span and op.span.in_library):
            claims[op.span].append(op)
    has_barriers = any(op.kind.convergence is Level.BLOCK for op in all_ops)

    def weaken(group: list[Op]) -> bool:
        before = [op.attrs for op in group]
        for op in group:
            op.attrs = {**op.attrs, "level": Level.SUBGROUP}
        try:
            if has_barriers:
                passes.validate(function)
        except CompileError:
            for op, attrs in zip(group, before, strict=True):
                op.attrs = attrs
            return False
        return True

    for group in claims.values():
        # One call makes several claims if it is unrolled or given a tuple.
        if not weaken(group) and len(group) > 1:
            for op in group:
                weaken([op])
