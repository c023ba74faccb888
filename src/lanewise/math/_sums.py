"""The functions of Python's `math` that take tuples."""

from __future__ import annotations

import operator
from math import inf

from lanewise._compiler.frontend import (
    func,
    intrinsic,
)
from lanewise._compiler.frontend.values import KernelValue
from lanewise._language.hints import (
    Scalar,
    Scalars,
)
from lanewise._language.toolkit import (
    accumulate,
    require,
    select,
)
from lanewise.math import _pairs as pairs
from lanewise.math._floats import where
from lanewise.math._promotion import narrowed, promoted, widened
from lanewise.math._roots import hypot


@func
def _zipped(p: Scalars, q: Scalars) -> tuple[tuple[Scalar, Scalar], ...]:
    require(len(p) == len(q), "the two tuples differ in length", "pass tuples of one length")
    return tuple(zip(p, q, strict=True))


@intrinsic
def prod(iterable: KernelValue, start: KernelValue = 1) -> KernelValue:
    return accumulate(operator.mul, iterable, start)


@func
def sumprod(p: Scalars, q: Scalars) -> float:
    return sum(a * b for a, b in _zipped(p, q))


@func
def dist(p: Scalars, q: Scalars) -> Scalar:
    count = len(_zipped(p, q))
    wide = widened(*p, *q)  # a difference of integers could wrap
    return narrowed(hypot(*(a - b for a, b in _zipped(wide[:count], wide[count:]))), *p, *q)


@func
def _expansion(terms: Scalars) -> Scalars:
    """Shewchuk's expansion: floats with the same exact sum, largest first, no bits overlapping."""
    parts: Scalars = ()
    for carry in terms:
        errors: Scalars = ()
        for part in reversed(parts):
            carry, error = pairs.exact_sum(carry, part)
            errors = (error, *errors)
        parts = (carry, *errors)
    return parts


@func
def _fsum(*terms: Scalar) -> Scalar:
    total, *parts = _expansion(terms)
    # Add until a sum is inexact. The next part after that can only break a tie.
    error = beyond = total.dtype(0)
    for part in parts:
        beyond = where((error != 0) & (beyond == 0), part, beyond)
        total, error = select(error == 0, pairs.ordered_sum(total, part), (total, error))
    other = total + 2 * error
    past_tie = (other - total == 2 * error) & (beyond != 0) & ((beyond < 0) == (error < 0))
    return where(abs(total) < inf, where(past_tie, other, total) + 0.0, sum(terms))


@func
def fsum(iterable: Scalars) -> Scalar:
    return promoted(_fsum, *iterable)
