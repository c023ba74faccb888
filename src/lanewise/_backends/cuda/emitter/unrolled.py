"""Where to cut LLVM's searches short, in code that has been unrolled hundreds of times.

Those searches would take quadratic time. A cut adds no instruction, and most kernels get none.
"""

from __future__ import annotations

from lanewise._compiler.ir import Function, Op, Value, ops

_MANY_BRANCHES = 200  # one after another
_BRANCHES_PER_SEARCH = 32
_LONGEST_SUM = 64  # additions


def search_stops(function: Function) -> set[Op]:
    """The branches to follow with empty inline PTX, which LLVM must assume to touch memory.

    From each load it searches back through the branches for an equal one, as far as such a stop.
    """
    nested = [region for op in function.body.walk() for region in op.regions]
    stops: set[Op] = set()
    for region in (function.body, *nested):
        branches = [op for op in region.ops if op.kind is ops.IF]
        if len(branches) > _MANY_BRANCHES:
            stops.update(branches[_BRANCHES_PER_SEARCH - 1 :: _BRANCHES_PER_SEARCH])
    return stops


def ends_of_long_sums(function: Function) -> set[Op]:
    """The additions of integers to follow with a `freeze`, which hides the terms so far.

    For each addition, LLVM's strength reduction sorts all the terms that it can see.
    """
    lengths: dict[Value, int] = {}
    ends: set[Op] = set()
    for op in function.body.walk():
        if op.kind is ops.ADD and op.results[0].dtype.is_integer:
            length = 1 + max(lengths.get(operand, 0) for operand in op.operands)
            if length < _LONGEST_SUM:
                lengths[op.results[0]] = length
            else:
                ends.add(op)
    return ends
