"""`static`, `assume_uniform` and `bitcast`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import (
    elementwise,
    intrinsic,
    iteration,
)
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.bits import reinterpreted
from lanewise._compiler.frontend.counters import unroll
from lanewise._compiler.frontend.flattening import leaves, map_leaves
from lanewise._compiler.frontend.iteration import Lockstep
from lanewise._compiler.frontend.known import (
    is_static,
    static_value,
)
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import (
    KernelValue,
    PythonNumber,
    Range,
    is_number,
)
from lanewise._compiler.ir import Level, Value, ops
from lanewise._core.errors import CompileError
from lanewise._language.toolkit import (
    V,
    emit,
    in_form_of,
    moved,
    require,
)


@intrinsic
def static(value: Any) -> Any:
    """Evaluate `value` at compile time.

    `for x in static(iterable)` unrolls, `if static(condition)` compiles only the arm taken, and
    `assert static(condition)` is checked by the compiler.
    """
    if iteration.is_live(value):
        if isinstance(value, tuple | Small):  # a loop over one is always unrolled
            return value
        return replace(Lockstep.over(value), bare=True, unrolled=True)
    if isinstance(value, range | Range | tuple):
        return unroll(value)
    known = static_value(value, "the argument of `lw.static`")
    # A counter keeps its type, as it would have in the plain loop.
    is_count = isinstance(value, PythonNumber) and not isinstance(known, bool)
    return value if is_count else known


@intrinsic
def assume_uniform(x: V) -> V:
    """Promise that `x` is the same for all threads of each collective that depends on it."""

    def assume(value: Value) -> Value:
        return emit(ops.ASSUME_UNIFORM, value, level=Level.BLOCK, trusted=False)

    given = elementwise.detached(x)  # the promise is about a view's elements, and not its place
    return in_form_of(
        x, map_leaves(lambda leaf: leaf if is_static(leaf) else moved(assume, leaf), given)
    )


@intrinsic
def bitcast(x: KernelValue, dtype: object) -> Any:
    """Reinterpret the bits of `x` as `dtype`.

    A tuple is packed and a wider value is unpacked, little-endian. The result is a tuple if the
    bits make more than one `dtype`.
    """
    dtype = dtypes.require(dtype, CompileError)
    values = [rules.as_reported(leaf) for leaf in leaves(elementwise.detached(x))]
    is_python = is_number(x) and not isinstance(x, Value) and not rules.is_bool(x)
    if is_python and dtype.bits == 64 and values[0].dtype.bits < 64:  # it has all 64 bits to give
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
    words = reinterpreted(values, dtype)
    return words if len(words) > 1 else words[0]
