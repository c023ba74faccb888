"""Philox 4x32-10, from Salmon, Moraes, Dror and Shaw's "Parallel random numbers" (SC 2011)."""

from __future__ import annotations

from typing import TypeAlias

from lanewise._compiler.frontend import current, func, intrinsic_giving
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.known import describe, is_static, to_python
from lanewise._compiler.frontend.values import KernelValue, is_number
from lanewise._compiler.ir import Const, Value
from lanewise._language import bitcast, static
from lanewise._language.hints import Scalars, u32, u64
from lanewise._language.toolkit import require

Counter: TypeAlias = int | tuple[int, int]

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85  # the fractions of the golden ratio and of the root of three


def _as_u64(x: KernelValue, what: str) -> Value:
    """An integer's value modulo 2^64, so that its type makes no difference."""
    number = rules.require_integer(x, what)
    if is_static(number) and isinstance(known := to_python(number), int):
        require(-(1 << 63) <= known < 1 << 64, f"{what} does not fit in 64 bits", "reduce it")
        return Const(u64, known % (1 << 64))
    return current().builder.cast(rules.concrete(number), u64)


@intrinsic_giving(Scalars)
def _inputs(seed: KernelValue, counter: KernelValue) -> tuple[Value, ...]:
    """The key, and the two halves of the counter."""
    halves = (counter, 0) if is_number(counter) else counter
    require(
        isinstance(halves, tuple) and len(halves) == 2,
        f"a counter is an integer or a pair of them, not {describe(counter)}",
        "for several numbers from one counter, pass `shape=`",
    )
    assert isinstance(halves, tuple)
    return _as_u64(seed, "a seed"), *(_as_u64(half, "a counter") for half in halves)


@func
def _philox(key: Scalars, counter: Scalars) -> Scalars:
    (k0, k1), (a, b, c, d) = key, counter
    for _ in static(range(_ROUNDS)):
        left, right = u64(a) * _MULTIPLIERS[0], u64(c) * _MULTIPLIERS[1]
        a, b, c, d = u32(right >> 32) ^ b ^ k0, u32(right), u32(left >> 32) ^ d ^ k1, u32(left)
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return a, b, c, d


@func
def words(seed: int, counter: Counter, count: int) -> Scalars:
    """At least `count` random u32. Each further four add one to the counter's top word."""
    key, low, high = (bitcast(x, u32) for x in _inputs(seed, counter))
    blocks = (_philox(key, (*low, high[0], high[1] + u32(k))) for k in range(-(-count // 4)))
    return tuple(word for block in blocks for word in block)
