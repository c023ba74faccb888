"""Expanding what a back end need not supply, so that each back end stays small.

Afterwards narrow floats are only moved or converted, but for the target's `half_arithmetic`.
Integer division is unsigned, a shift's operands have one type, and shuffles and votes are those
that the target names. Products are also fused into sums here, so that back ends fuse the same ones.

    before                  after
    %0: f16 = add %a, %b    %0: f32 = cast %a dtype=f32
                            %1: f32 = cast %b dtype=f32
                            %2: f32 = add %0, %1
                            %3: f16 = cast %2 dtype=f16
    %1: f32 = mul %x, %y
    %2: f32 = add %1, %z    %4: f32 = muladd %x, %y, %z
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Ranges
from lanewise._compiler.analysis.liveness import count_uses, sources
from lanewise._compiler.ir import Attributes, Const, Function, Kind, Op, Region, Term, Value, ops
from lanewise._compiler.passes.conversions import cast
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import DType, f32, i32, u8, u16, u32, u64

_MOVES = (ops.SELECT, ops.BITCAST)
_HALF_ARITHMETIC = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS)
_KEEPING_NAN = {ops.MIN: ops.MIN_NAN, ops.MAX: ops.MAX_NAN}
_EXTREMES = (*_KEEPING_NAN, *_KEEPING_NAN.values())


def legalise(function: Function) -> Function:
    return _Legaliser(function).run()


def _is_total(value: Value) -> bool:
    """Whether `value` is a sum or a difference, perhaps by way of branches and loops."""
    pending, seen = [value], {value}
    while pending:
        if (op := (value := pending.pop()).op) is None:
            continue
        if op.kind in (ops.ADD, ops.SUB):
            return True
        if op.regions:
            pending += {*sources(value)} - seen
            seen.update(pending)
    return False


def _is_nan(value: Value) -> bool:
    return isinstance(value, Const) and value.number != value.number


def _extreme_keeping_nan(select: Op) -> Op | None:
    """The `max` or `min` in `nan if a != a or b != b else max(a, b)`, which is NumPy's maximum."""
    condition, then, otherwise = select.operands
    extreme = otherwise.made_by(*_KEEPING_NAN)
    if extreme is None or not _is_nan(then) or then.dtype.bits > 32:
        return None
    either = condition.made_by(ops.OR)
    tests = [x.made_by(ops.NE) for x in (either.operands if either else [condition])]
    tested = {test.operands[0] if test and len({*test.operands}) == 1 else None for test in tests}
    doubtful = {x for x in extreme.operands if not isinstance(x, Const) or _is_nan(x)}
    return extreme if tested == doubtful else None


class _Legaliser(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.target = function.target
        self.ranges = Ranges(function)
        self.uses = count_uses(function)

    def apply(self, kind: Kind, *operands: Term) -> Term:
        return self.builder.term(self.builder.value(kind, *(term.value for term in operands)))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        expanded = self.expand(op, [*map(self.builder.term, operands)]) if operands else None
        return super().rewrite(op, operands) if expanded is None else (expanded.value,)

    def expand(self, op: Op, operands: list[Term]) -> Term | None:
        """What replaces `op`, or None if every back end can take it as it is."""
        kind, dtype = op.kind, op.operands[0].dtype
        if kind is ops.CAST:
            return self.cast(operands[0], op.results[0].dtype)
        if kind is ops.ATOMIC and op.access.array.dtype.bits == 16:
            is_native = (op.access.array.dtype.name, op.access.count) in self.target.atomic_adds
            return None if is_native and op.attrs["op"] == "add" else self.retried(op, *operands)
        if kind in ops.SHUFFLES:
            return self.shuffle(kind, op.attrs, *operands)
        if kind in (ops.VOTE_ALL, ops.VOTE_ANY) and kind.name not in self.target.operations:
            if kind is ops.VOTE_ANY:
                return self.apply(ops.BALLOT, *operands).differs(0)
            return self.apply(ops.BALLOT, self.apply(ops.NOT, *operands)).equals(0)
        has_extremes = "max_nan" in self.target.operations
        if kind is ops.SELECT and has_extremes and (extreme := _extreme_keeping_nan(op)):
            sides = map(self.builder.term, self.new(extreme.operands))
            return self.apply(_KEEPING_NAN[extreme.kind], *sides)
        has_half_form = kind in _HALF_ARITHMETIC or (kind in _EXTREMES and has_extremes)
        is_native = has_half_form and dtype.name in self.target.half_arithmetic
        if dtype._is_narrow_float and kind.evaluate and kind not in _MOVES and not is_native:
            result = self.apply(kind, *(self.cast(operand, f32) for operand in operands))
            return self.cast(result, op.results[0].dtype)
        if kind in (ops.FLOORDIV, ops.MOD) and dtype.kind == "signed":
            return self.signed_division(op, *operands)
        if kind in (ops.SHL, ops.SHR):
            return self.apply(kind, operands[0], operands[1].cast(dtype) & (dtype.bits - 1))
        if kind in (ops.ADD, ops.SUB) and dtype.is_float:
            return self.fuse(op, operands)
        return None

    def retried(self, op: Op, offset: Term, x: Term) -> Term:
        """An addition or exchange of a 16-bit float, by a swap that is tried until it holds."""
        builder, array, order = self.builder, op.access.array, op.attrs["order"]
        first = builder.value(ops.ATOMIC_LOAD, offset.value, array=array, order="relaxed")
        guess = builder.term(Value(array.dtype))
        with builder.inside(Region([guess.value])) as body:
            if op.attrs["op"] == "add":
                x = self.cast(self.cast(guess, f32) + self.cast(x, f32), array.dtype)
            operands = offset.value, guess.value, x.value
            seen = builder.value(ops.COMPARE_EXCHANGE, *operands, array=array, order=order)
            body.yields = [builder.term(seen).bitcast(u16).differs(guess.bitcast(u16)).value, seen]
        return builder.term(builder.add_loop((), [first], body)[0])

    def fuse(self, op: Op, operands: list[Term]) -> Term | None:
        """Fuse a product into its only use.

        A product with other uses stays rounded. If `x * y` fed both a shuffle and a fused sum, the
        partners in a butterfly would get different totals, and a reduction would not be uniform.

        So does a product that may be about to cancel. In a softmax's `x * scale - largest`, the
        largest is such a product, already rounded, and only another rounded one leaves zero.
        """
        for side, operand in enumerate(op.operands):
            product = operands[side].value.made_by(ops.MUL)
            if product is not None and operand.made_by(ops.MUL) and self.uses[operand] == 1:
                a, b = map(self.builder.term, product.operands)
                addend = operands[1 - side]
                if op.kind is ops.SUB:
                    other = op.operands[1 - side]
                    taken_from_a_total = side == 1 and _is_total(other)
                    if not (isinstance(other, Const) or taken_from_a_total):
                        continue
                    a, addend = (-a, addend) if side else (a, -addend)
                return self.apply(ops.MULADD, a, b, addend)
        return None

    def signed_division(self, op: Op, a: Term, b: Term) -> Term:
        """Python's `//` or `%`, which round down, from unsigned division."""
        dtype = a.value.dtype
        magnitude = dtypes.unsigned(dtype.bits)
        dividend, divisor = (self.ranges[operand] for operand in op.operands)
        if min(dividend.low, divisor.low) >= 0:
            return self.apply(op.kind, a.cast(magnitude), b.cast(magnitude)).cast(dtype)
        if divisor.low >= 0:
            # For a negative `a`, `a // b` is `~(~a // b)`: -7 // 2 is ~(6 // 2), which is -4.
            sign = a >> (dtype.bits - 1)
            quotient = ((a ^ sign).cast(magnitude) // b.cast(magnitude)).cast(dtype) ^ sign
        else:
            top, bottom = (self.apply(ops.ABS, x).cast(magnitude) for x in (a, b))
            toward_zero = top // bottom
            away = toward_zero + (toward_zero * bottom).differs(top).cast(magnitude)
            quotient = ((a ^ b) < 0).select(-away, toward_zero).cast(dtype)
        return quotient if op.kind is ops.FLOORDIV else a - quotient * b

    def cast(self, x: Term, dtype: DType) -> Term:
        return cast(x, dtype, self.target)

    def shuffle(self, kind: Kind, attrs: Attributes, x: Term, source: Term) -> Term:
        """A shuffle of any kind and dtype, from the kinds and the widths that the target has."""
        size, dtype = self.function.target.subgroup_size, x.value.dtype
        if (
            kind in (ops.SHUFFLE_XOR, ops.SHUFFLE_UP, ops.SHUFFLE_DOWN)
            and kind.name not in self.target.operations
        ):
            lane = self.apply(ops.LANE_ID)
            if kind is ops.SHUFFLE_XOR:
                source = lane ^ source
            else:
                partner = lane - source if kind is ops.SHUFFLE_UP else lane + source
                source = (partner.cast(u32) < size).select(partner, lane)
            kind = ops.SHUFFLE
        if dtype is dtypes.bool:
            return self.shuffle(kind, attrs, x.cast(u8), source).differs(0)

        def move(part: Term) -> Term:
            return self.builder.term(self.builder.value(kind, part.value, source.value, **attrs))

        if self.target.shuffles_any_width:
            return move(x)
        raw = x.bitcast(dtypes.unsigned(dtype.bits))
        moved = move(raw.cast(i32)).cast(u32).cast(raw.value.dtype)
        if dtype.bits == 64:
            moved |= move((raw >> 32).cast(i32)).cast(u64) << 32
        return moved.bitcast(dtype)
