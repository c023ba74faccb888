"""How a value depends on the thread that computes it, and arithmetic on that knowledge.

A `Form` says that a value is `base + offsets[thread]`, modulo its type's range. The offsets are a
table that the compiler holds. The base is unknown, but uniform at some level and a multiple of
some power of two. In a block of 64, `grid.thread_id()` is

    base: block-uniform, a multiple of 64      offsets: 0, 1, ..., 63

No carry passes between the two, so dividing by 32 divides each, and the new offsets (0 or 1) are
constant in each subgroup: the quotient is subgroup-uniform. The same form says that the value is
consecutive across lanes, and that four times it is aligned for a vector load.

Every table here has a row for each subgroup and a column for each lane, or else is a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.ir import Attributes, Kind, Level, Table, ops
from lanewise._core.lazy import lazy
from lanewise._dtypes import DType

EXACT = 64  # the alignment of a base that is zero
_CASTS = (ops.CAST, ops.BITCAST)


def table_level(table: Table) -> Level:
    """Among which threads a table holds the same number."""
    if not table.ndim:
        return Level.BLOCK
    if table[0, 0] != table[0, 1]:
        return Level.VARYING
    # Each lane that differs from the one before it must be the first of a group.
    changes = np.flatnonzero((table[:, 1:] != table[:, :-1]).any(axis=0)) + 1
    if len(changes):
        return Level.of_group(1 << _trailing_zeros(changes))
    return Level.SUBGROUP if (table[:, 0] != table[0, 0]).any() else Level.BLOCK


def _trailing_zeros(table: Table) -> int:
    bits = int(np.bitwise_or.reduce(table, axis=None) if table.ndim else table)
    return (bits & -bits).bit_length() - 1 if bits else EXACT


class Form:
    """A value as `base + offsets[thread]`, where the base is a multiple of `2**alignment`."""

    def __init__(self, base_level: Level, alignment: int, offsets: Table) -> None:
        if base_level is Level.VARYING and not alignment:
            offsets = offsets.dtype.type(0)  # they say nothing, and a table costs time
        self.exact = alignment >= 8 * offsets.dtype.itemsize  # the base can only be zero
        self.base_level = Level.BLOCK if self.exact else base_level
        self.alignment = EXACT if self.exact else alignment
        self.offsets = offsets
        table = offsets.dtype, offsets.shape, offsets.tobytes()
        self._key = self.base_level, self.alignment, table
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    @lazy
    def level(self) -> Level:
        """Among which threads the whole value is the same."""
        if self.base_level is Level.VARYING:
            return Level.VARYING
        return max(self.base_level, table_level(self.offsets))

    @lazy
    def trailing_zeros(self) -> int:
        """How many low bits of the whole value are known to be zero."""
        return self.alignment and min(self.alignment, _trailing_zeros(self.offsets))

    @lazy
    def constant(self) -> int | None:
        """The value, if it is known and the same on every thread."""
        if self.exact and self.level is Level.BLOCK:
            return int(self.offsets.flat[0])
        return None

    @lazy
    def steps(self) -> Table | None:
        """Each lane's distance from lane 0, if that is known and the same in every subgroup."""
        if self.base_level > Level.SUBGROUP or self.offsets.dtype.kind == "b":
            return None
        if not self.offsets.ndim:
            return np.zeros(1, np.int64)
        steps = (self.offsets - self.offsets[:, :1]).view(f"i{self.offsets.itemsize}")
        return steps[0].astype(np.int64) if (steps == steps[0]).all() else None

    @lazy
    def reach(self) -> int:
        """The largest magnitude of an offset, read as signed."""
        with_sign = self.offsets.view(f"i{self.offsets.dtype.itemsize}")
        return max(int(with_sign.max()), -int(with_sign.min()))

    def split(self, bits: int) -> tuple[Level, Table]:
        """The level of the value without its low `bits` bits, and the table of those bits.

        `bits` is at most the alignment. With offsets 0 to 63, `split(5)` gives the subgroup's
        level for subgroups of 32, and the table 0 to 31 twice over.
        """
        if bits >= 8 * self.offsets.dtype.itemsize:
            return Level.BLOCK, self.offsets
        high = self.offsets >> bits
        return max(self.base_level, table_level(high)), self.offsets - (high << bits)

    def matches(self, other: Form) -> bool:
        """Whether the two say the same, even if one has a scalar where the other has a table."""
        if self == other:
            return True
        same_base = (self.base_level, self.alignment) == (other.base_level, other.alignment)
        return same_base and bool((self.offsets == other.offsets).all())


def exact(table: Table) -> Form:
    """A value that is known on every thread."""
    return Form(Level.BLOCK, EXACT, table[()])


@lru_cache(1024)
def opaque(dtype: DType, level: Level, alignment: int = 0) -> Form:
    """A value of which only the level, and perhaps some low zero bits, are known."""
    if not dtype.is_integer:
        return Form(level, 0, dtypes.bool(False))
    return Form(level, alignment, dtype.numpy.type(0))


@lru_cache(256)
@np.errstate(all="ignore")
def either(dtype: DType, a: Form, b: Form, chooser: Level) -> Form:
    """A value that is `a` or `b`, by a choice that is uniform at level `chooser`."""
    if not dtype.is_integer:
        return a if a.exact and a.matches(b) else opaque(dtype, max(a.level, b.level, chooser))
    gap = b.offsets - a.offsets
    level = max(a.base_level, b.base_level, table_level(gap), chooser)
    return Form(level, min(a.alignment, b.alignment, _trailing_zeros(gap)), a.offsets)


def select(dtype: DType, condition: Form, a: Form, b: Form) -> Form:
    if condition.exact and a.exact and b.exact:
        return exact(np.where(condition.offsets, a.offsets, b.offsets))
    return either(dtype, a, b, condition.level)


def trips_level(start: Form, stop: Form, step: Form, directions: Collection[int]) -> Level:
    """Among which threads `range(start, stop, step)` is equally long.

    `directions` has 1 if the step may be positive, and -1 if it may be negative. Below the step's
    lowest bit, all that matters is which end is the greater: `range(t, 128 * n, 128)` has `n` items
    for every `t` under 128.
    """
    if start.exact and stop.exact and (stride := step.constant):
        distance = stop.offsets.astype(object) - start.offsets.astype(object)
        return table_level(np.asarray(np.maximum(-(-distance // stride), 0), object))
    bits = min(start.alignment, stop.alignment, step.trailing_zeros)
    (start_level, first), (stop_level, last) = start.split(bits), stop.split(bits)
    extra_trips = (last > first if direction > 0 else last < first for direction in directions)
    return max(start_level, stop_level, step.level, *map(table_level, extra_trips))


def _sum(kind: Kind) -> Callable[..., Form]:
    def rule(dtype: DType, *terms: Form) -> Form:
        offsets = ops.evaluate(kind, [term.offsets for term in terms], {})
        level = max(term.base_level for term in terms)
        return Form(level, min(term.alignment for term in terms), offsets)

    return rule


def _product(dtype: DType, a: Form, b: Form) -> Form:
    for x, factor in ((a, b), (b, a)):
        if factor.constant is not None:
            return Form(
                x.base_level, x.alignment + factor.trailing_zeros, x.offsets * factor.offsets
            )
    return opaque(dtype, max(a.level, b.level), a.trailing_zeros + b.trailing_zeros)


def _shift_left(dtype: DType, a: Form, amount: Form) -> Form:
    if amount.constant is None:
        return opaque(dtype, max(a.level, amount.level), a.trailing_zeros)
    return _product(dtype, a, exact(dtype(1 << amount.constant % dtype.bits)))


def _quotient(dtype: DType, a: Form, b: Form) -> Form | None:
    divisor = b.constant
    if divisor is None or divisor <= 0:
        return None
    level, low = a.split(a.alignment)
    if divisor.bit_count() == 1 and b.trailing_zeros <= a.alignment:
        return Form(level, a.alignment - b.trailing_zeros, low >> b.trailing_zeros)
    return opaque(dtype, a.split(min(a.alignment, b.trailing_zeros))[0])


def _shift_right(dtype: DType, a: Form, amount: Form) -> Form | None:
    if amount.constant is None:
        return None
    return _quotient(dtype, a, exact(dtype(1 << amount.constant % dtype.bits)))


def _remainder(dtype: DType, a: Form, b: Form) -> Form | None:
    divisor = b.constant
    if divisor is None or divisor <= 0:
        return None
    bits = min(a.alignment, b.trailing_zeros)
    level, low = a.split(bits)
    return exact(low) if divisor == 1 << bits else Form(level, bits, low)


def _bitwise(kind: Kind) -> Callable[..., Form]:
    def rule(dtype: DType, a: Form, b: Form) -> Form:
        bits = min(a.alignment, b.alignment)
        (a_level, a_low), (b_level, b_low) = a.split(bits), b.split(bits)
        if kind is ops.AND:
            # High bits that are zero in either operand are zero in the result.
            bits = max(
                min(x.alignment, _trailing_zeros(x.offsets - low))
                for x, low in ((a, a_low), (b, b_low))
            )
        return Form(max(a_level, b_level), bits, ops.evaluate(kind, [a_low, b_low], {}))

    return rule


def _less(dtype: DType, a: Form, b: Form) -> Form:
    """Against a multiple of `2**k`, the low `k` bits of the other side do not matter."""
    if a.constant is not None and a.constant < np.iinfo(a.offsets.dtype).max:
        return _less_or_equal(dtype, exact(a.offsets + 1), b)
    return opaque(dtype, max(a.split(min(a.alignment, b.trailing_zeros))[0], b.level))


def _less_or_equal(dtype: DType, a: Form, b: Form) -> Form:
    if b.constant is not None and b.constant < np.iinfo(b.offsets.dtype).max:
        b, a = a, exact(b.offsets + 1)
    return opaque(dtype, max(b.split(min(b.alignment, a.trailing_zeros))[0], a.level))


def _extreme(dtype: DType, a: Form, b: Form) -> Form:
    return opaque(dtype, max(a.level, b.level), min(a.trailing_zeros, b.trailing_zeros))


def resize(dtype: DType, a: Form, source: DType, wraps: bool) -> Form:
    """A cast between integers. `wraps` is false if `a` stays well inside its type's range."""
    if dtype.bits <= source.bits:
        return Form(a.base_level, a.alignment, a.offsets.astype(dtype.numpy))
    if not wraps:
        with_sign = a.offsets.view(f"i{source.itemsize}")
        return Form(a.base_level, a.alignment, with_sign.astype(dtype.numpy))
    level, low = a.split(a.alignment)
    return Form(level, a.alignment, low.astype(dtype.numpy))


# These apply to integer operands that are not all exact. None means that only the level is known.
_RULES: dict[Kind, Callable[..., Form | None]] = {
    **{kind: _sum(kind) for kind in (ops.ADD, ops.SUB, ops.NEG, ops.NOT)},
    **{kind: _bitwise(kind) for kind in (ops.AND, ops.OR, ops.XOR)},
    ops.MUL: _product,
    ops.SHL: _shift_left,
    ops.SHR: _shift_right,
    ops.FLOORDIV: _quotient,
    ops.MOD: _remainder,
    ops.LT: _less,
    ops.LE: _less_or_equal,
    ops.MIN: _extreme,
    ops.MAX: _extreme,
}


@lru_cache(512)  # unrolled code, and each pass over it, asks the same again and again
@np.errstate(all="ignore")
def apply(kind: Kind, source: DType, dtype: DType, wraps: bool, *operands: Form) -> Form:
    """The form of an operation's result, a `dtype` that is no float.

    `source` is the first operand's type. `wraps` is for casts, as in `resize`.
    """
    form = None
    unspecified = kind in (ops.FLOORDIV, ops.MOD) and not operands[1].offsets.all()
    if kind is ops.SELECT:
        form = select(dtype, *operands)
    elif all(x.exact for x in operands) and not unspecified:
        attrs: Attributes = {"dtype": dtype} if kind in _CASTS else {}
        form = exact(ops.evaluate(kind, [x.offsets for x in operands], attrs))
    elif kind in _CASTS and source.is_integer and dtype.is_integer:
        form = resize(dtype, operands[0], source, wraps)
    elif kind in _RULES and source.is_integer:
        form = _RULES[kind](dtype, *operands)
    return form or opaque(dtype, max(x.level for x in operands))
