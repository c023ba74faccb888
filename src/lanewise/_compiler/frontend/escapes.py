"""Python integers whose true value may turn out to be no 64-bit integer.

With a run-time `n`, `2 ** n` is an integer unless `n` is negative, and `factorial(n)` fits unless
`n` is above 20. Such a number carries an `Escape`: whether that has happened, and if so the true
value as an f64. So `x * 2 ** n` is right for any `n`. A use as an integer, such as `a[2 ** n]`,
asserts that it has not happened. `python_numbers.convert` emits both uses.
"""

from __future__ import annotations

from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.values import Escape, PythonNumber
from lanewise._compiler.ir import FALSE, Kind, Value, ops
from lanewise._dtypes import i64


def escaping(x: PythonNumber, happened: Value, real: Value, reason: str) -> PythonNumber:
    """The integer `x`, whose true value is `real` where `happened` holds."""
    if happened is FALSE:
        return without_escape(x)
    kind = x.type._replace(escapes=True)
    return PythonNumber(kind, python.stored(x), escape=Escape(happened, real, reason))


def without_escape(x: PythonNumber) -> PythonNumber:
    """The integer that `x` is where its escape has not happened."""
    return PythonNumber(x.type._replace(escapes=False), x.exact) if x.type.escapes else x


def rounded(x: PythonNumber, rounding: Kind) -> PythonNumber:
    """The integer `x`, with its true value rounded. Only a huge one still escapes."""
    if not x.escape:
        return x
    builder = current().builder
    happened = builder.term(x.escape.happened)
    whole = builder.term(builder.value(rounding, x.escape.real))
    exact = happened.select(whole.cast(i64), python.convert(without_escape(x), i64))
    is_huge = happened & (builder.term(builder.value(ops.ABS, x.escape.real)) >= 1 << 63)
    result = PythonNumber(python.any_integer(i64, x.type.reported), exact.value)
    return escaping(result, is_huge.value, whole.value, "an integer does not fit in 64 bits")
