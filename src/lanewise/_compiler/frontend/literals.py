"""When a literal stops being one, and becomes a Python number whose value is known.

A literal beside a fixed type takes that type, but a Python number may widen it. Two kinds of known
number must behave as the second kind, or unrolling a loop would change its result:

    total = 0
    for j in lw.static(range(4)):
        total += a[j]         `total` is starting a sum, which must not wrap at 8 bits
        b[j] = a[j] * (j > 1)     `j > 1` is counted: the plain loop would compute it
"""

from __future__ import annotations

from dataclasses import replace

from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.flattening import leaf_types, leaves, map_leaves
from lanewise._compiler.frontend.known import is_counted, to_python
from lanewise._compiler.frontend.values import KernelValue, Open, PythonNumber

_STARTS = frozenset({int, float})
_PLAIN = _STARTS | {bool}  # an enum's member stays as it is


def _starting(leaf: KernelValue) -> KernelValue:
    if not (type(leaf) is int or type(leaf) is float):
        return leaf
    number = python.of(leaf)
    return PythonNumber(number.type._replace(open=Open.UPDATE), number.exact)


def starting(x: KernelValue) -> KernelValue:
    """`x` as a statement that updates it sees it, with each literal marked as a sum's start."""
    return x if _STARTS.isdisjoint(leaf_types(x)) else map_leaves(_starting, x)


def is_bare(x: KernelValue) -> bool:
    """Whether `x` is no Python number, or only a literal that `starting` has marked."""
    if type(x) is not PythonNumber:
        return True
    return x.type.open is Open.UPDATE and x.type.per_launch and is_counted(x)


def _settled(leaf: KernelValue) -> KernelValue:
    if type(leaf) is not PythonNumber or leaf.type.open is not Open.UPDATE:
        return leaf
    if is_bare(leaf):
        return to_python(leaf)
    closed = leaf.type._replace(open=Open.NO)
    return (
        replace(leaf, type=closed) if leaf.escape else python.make(closed, leaf.exact, leaf.single)
    )


def settled(x: KernelValue) -> KernelValue:
    """`x` after the statement that updates it, without the marks that `starting` gave."""
    return map_leaves(_settled, x) if PythonNumber in leaf_types(x) else x


def _counted(literal: int | float) -> PythonNumber:
    number = python.of(literal)
    kind = number.type._replace(per_launch=False)
    if isinstance(literal, bool):
        kind = kind._replace(low=0, high=1, literals=())
    return PythonNumber(kind, number.exact)


def counted(x: KernelValue) -> KernelValue:
    """`x`, where it depends on an unrolled loop's counter and so cannot be a literal."""
    return _counted(x) if isinstance(x, (int, float)) and type(x) in _PLAIN else x


def evaluated_from(operands: KernelValue, result: KernelValue) -> KernelValue:
    """What Python computed from known `operands`, as if the kernel had computed it."""
    if not isinstance(result, (int, float)) or type(result) not in _PLAIN:
        return result
    if PythonNumber not in leaf_types(operands) or all(map(is_bare, leaves(operands))):
        return result
    number = _counted(result)
    if isinstance(result, bool):
        return number
    return python.make(python.unbounded(number.type), number.exact)
