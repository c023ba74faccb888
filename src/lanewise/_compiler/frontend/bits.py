"""Reading the bits of some numbers as numbers of another type."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.values import Complex, Values
from lanewise._compiler.ir import Term, Value
from lanewise._dtypes import DType


def reinterpreted(values: Sequence[Value], dtype: DType) -> Values:
    """The numbers of type `dtype` that have the bits of `values`, little-endian."""
    words = as_words(values, dtype._part)
    return tuple(map(Complex, words[::2], words[1::2])) if dtype._is_complex else tuple(words)


def as_words(values: Sequence[Value], dtype: DType) -> Sequence[Value]:
    """`reinterpreted`, for a `dtype` that the IR has."""
    if all(value.dtype is dtype for value in values):
        return values
    return [word.bitcast(dtype).value for word in _repacked(values, dtypes.unsigned(dtype.bits))]


def _repacked(values: Sequence[Value], word: DType) -> Iterator[Term]:
    """The bits of `values` laid end to end, lowest first, and cut into words of this type."""
    builder = current().builder
    pieces: list[Term] = []  # of the present word, each shifted into place
    position = 0  # of the value's lowest bit in the present word; negative if in an earlier one
    for value in values:
        raw = builder.term(value).bitcast(dtypes.unsigned(value.dtype.bits))
        while position + value.dtype.bits > 0:
            piece = (raw >> -position if position < 0 else raw).cast(word)
            pieces.append(piece << position if position > 0 else piece)
            if position + value.dtype.bits < word.bits:
                break
            yield reduce(operator.or_, pieces)
            pieces, position = [], position - word.bits
        position += value.dtype.bits
