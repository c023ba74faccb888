"""`static`, `assume_uniform` and `bitcast`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import current, intrinsic
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.counters import unroll
from lanewise._compiler.frontend.values import (
    PythonNumber,
    Range,
    is_static,
    leaves,
    map_leaves,
    static_value,
)
from lanewise._compiler.ir import Level, Term, Value, ops
from lanewise._core.errors import CompileError
from lanewise._language.toolkit import Scalar, moved, primitive, require


@intrinsic
def static(value: Any) -> Any:
    """Evaluate `value` at compile time.

    `for x in static(iterable)` unrolls, `if static(condition)` compiles only the arm taken, and
    `assert static(condition)` is checked by the compiler.
    """
    if isinstance(value, range | Range | tuple):
        return unroll(value)
    known = static_value(value, "the argument of `lw.static`")
    return value if isinstance(value, PythonNumber) and not isinstance(known, bool) else known


@intrinsic
def assume_uniform(x: Scalar) -> Scalar:
    """Promise that `x` is the same for all threads that a collective under it involves."""

    def assume(value: Value) -> Scalar:
        return primitive(ops.ASSUME_UNIFORM, value, level=Level.BLOCK, trusted=False)

    return map_leaves(lambda leaf: leaf if is_static(leaf) else moved(assume, leaf), x)


@intrinsic
def bitcast(x: Scalar, dtype: Any) -> Scalar:
    """Reinterpret the bits of `x` as `dtype`.

    A tuple is packed and a wider value is unpacked, little-endian. The result is a tuple if the
    bits make more than one `dtype`.
    """
    dtype = dtypes.require(dtype, CompileError)
    builder = current().builder
    values = [rules.as_reported(leaf) for leaf in leaves(x)]
    if not isinstance(x, tuple | Value) and dtype.bits == 64 > values[0].dtype.bits > 1:
        values = [rules.cast(x, dtypes.f64 if rules.is_float(x) else dtypes.i64)]
    require(
        dtypes.bool not in (dtype, *(value.dtype for value in values)),
        "a bool has no bit pattern",
        "cast with `lw.u8(x)` or `lw.bool(x)`",
    )
    bits = sum(value.dtype.bits for value in values)
    if not bits or bits % dtype.bits:
        raise CompileError(
            f"{bits} bits do not make a whole number of {dtype}", "cast to the right width first"
        )
    word = dtypes.unsigned(dtype.bits)

    def overlaps(start: int) -> Iterator[Term]:
        """The part of each input that falls in the word at bit `start`, shifted into place."""
        position = -start
        for value in values:
            if -value.dtype.bits < position < dtype.bits:
                raw = builder.term(value).bitcast(dtypes.unsigned(value.dtype.bits))
                part = (raw >> -position if position < 0 else raw).cast(word)
                yield part << position if position > 0 else part
            position += value.dtype.bits

    words = []
    for start in range(0, bits, dtype.bits):
        packed, *rest = overlaps(start)
        for part in rest:
            packed |= part
        words.append(packed.bitcast(dtype).value)
    return tuple(words) if len(words) > 1 else words[0]
