"""Where to cut LLVM's searches short, in code that has been unrolled hundreds of times.

Those searches would take quadratic time. A cut adds one move at most, and few kernels get any.
"""

from __future__ import annotations

from collections import defaultdict

from lanewise._compiler.ir import Function, Op, Region, Value, ops

_MANY_BRANCHES = 200  # one after another
_BRANCHES_PER_SEARCH = 32
_MANY_LOADS = 400  # of one shared array, with no branch or loop around any
_LOADS_PER_BASE = 32
_LONGEST_SUM = 64  # additions


def _regions(function: Function) -> list[Region]:
    return [function.body, *(region for op in function.body.walk() for region in op.regions)]


def search_stops(function: Function) -> set[Op]:
    """The branches to follow with empty inline PTX, which LLVM must assume to touch memory.

    From each load it searches back through the branches for an equal one, as far as such a stop.
    """
    stops: set[Op] = set()
    for region in _regions(function):
        branches = [op for op in region.ops if op.kind is ops.IF]
        if len(branches) > _MANY_BRANCHES:
            stops.update(branches[_BRANCHES_PER_SEARCH - 1 :: _BRANCHES_PER_SEARCH])
    return stops


def fresh_bases(function: Function) -> set[Op]:
    """The accesses before which a shared array's address is copied by inline PTX, which hides it.

    LLVM compares each address with all the earlier ones that start from the same base.
    """
    fresh: set[Op] = set()
    for region in _regions(function):
        by_array = defaultdict(list)
        for op in region.ops:
            if op.kind is ops.LOAD and op.access.array.space == "shared":
                by_array[op.access.array].append(op)
        for loads in by_array.values():
            if len(loads) > _MANY_LOADS:
                fresh.update(loads[_LOADS_PER_BASE::_LOADS_PER_BASE])
    return fresh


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
