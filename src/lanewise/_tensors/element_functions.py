"""The functions that give a matrix its elements: a `fill`, that of `map`, or the load of a view.

Several threads may hold one element, and each calls the function, so all must get the same result.
The arguments differ between threads, which would hide any other cause of a difference. So there is
one more call, which never runs, on arguments that are taken to be uniform:

    if false:
        %row = assume_uniform %0
        %x = load %row @bias
        together %x
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise._compiler.frontend import current
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import KernelValue, Number
from lanewise._compiler.ir import FALSE, Const, Level, Op, Region, ops
from lanewise._dtypes import i32
from lanewise._language.toolkit import emit, known_uniform, require, together
from lanewise._tensors import overwrites

_WHO = "a function that gives a matrix its elements"


def call(function: KernelValue, *args: KernelValue) -> KernelValue:
    """Call a user's function for one element."""
    context = current()
    before = context.builder.writes
    with context.frame.sealing(f"by {_WHO}"):
        result = context.frame.call(function, *args)
    require(
        context.builder.writes == before,
        f"{_WHO} must have no effects, since it may be called more than once for each",
        "loop over `.items()` to write to memory",
    )
    return result


def any_index(shape: Sequence[int]) -> list[Number]:
    """An index into `shape` of which nothing is known, but that threads agree on it."""
    zero = Const(i32, 0)
    return [
        python.bounded(known_uniform(zero, Level.BLOCK), 0, n - 1) if n > 1 else 0 for n in shape
    ]


def any_like(number: KernelValue) -> KernelValue:
    """The same for a number of this one's type."""
    known = rules.require_number(number)
    is_literal = isinstance(known, int | float) and not isinstance(known, bool)
    return known_uniform(python.of(known) if is_literal else known, Level.BLOCK)


def examine(any_element: Callable[[], KernelValue], level: Level) -> None:
    """Refuse a function on which the threads of `level` may disagree, and note what it reads."""
    builder = current().builder
    with builder.inside(Region()) as region:
        result = any_element()
        require(
            all(op.convergence is None for op in region.walk()),
            f"{_WHO} cannot use a collective or a matrix, since the compiler chooses which "
            "threads call it",
            "compute that beforehand, or reduce the matrix, as in `m.sum(axis=1, keepdims=True)`",
        )
        what = "what a matrix's elements depend on, other than their row and column,"
        _trust_assembly(region, what, level)
        together(result, what=what, level=level)
    builder.add_if(FALSE, region, Region())
    overwrites.note_reads(access.array for access in region.accesses())


def _trust_assembly(region: Region, what: str, level: Level) -> None:
    """Take the results of inline PTX to depend on its operands alone."""
    rewritten: list[Op] = []
    for op in region.ops:
        for nested in op.regions:
            _trust_assembly(nested, what, level)
        if op.kind is not ops.PTX:
            rewritten.append(op)
            continue
        with current().builder.inside(Region()) as instead:
            together(*op.operands, what=what, level=level)
            for result in op.results:
                emit(ops.ASSUME_UNIFORM, Const(result.dtype, 0), level=Level.BLOCK, trusted=True)
                result.op = instead.ops[-1]
                result.op.results = [result]
        rewritten += instead.ops
    region.ops[:] = rewritten
