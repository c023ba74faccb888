"""Getting a product's operands into registers, in the order in which tensor cores take them.

Both operands are read as some *lines* that run along the summed axis: the rows of `a`, and the
columns of `b`. A lane needs a few of its lines' elements for each instruction. Which ones does not
matter, as long as it is the same for both operands, so one `Share` of that axis serves for both.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from lanewise._compiler.frontend import bits, current, extents, picking
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import Number
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import TRUE, Const, Value, ops
from lanewise._core.matrix_units import MatrixInstruction
from lanewise._core.targets import VECTOR_BYTES
from lanewise._dtypes import DType, f64, i32, u32
from lanewise._language.toolkit import emit
from lanewise._tensors.matrix import Matrix
from lanewise._tensors.spread import Share, clamped, digit, lane, place_on

_LDMATRIX_LINES = 8  # of 16 bytes each, in one of its matrices


def has_aligned_rows(view: View) -> bool:
    """Whether each run of neighbours in a tile that has a dense axis starts on 16 bytes."""
    root, vector = view.origin.root, VECTOR_BYTES // view.dtype.itemsize
    other = view.axes[0] if view.is_dense(view.axes[1]) else view.axes[1]
    return (
        root.dtype.itemsize == view.dtype.itemsize
        and not view.origin.overruns
        and root.static_shape[-1] % vector == 0
        and extents.is_multiple(view.origin.starts[-1], vector)
        and (other.along != root.ndim - 1 or extents.is_multiple(other.step, vector))
    )


class Operand:
    """One side of a product. A subclass says where its elements come from."""

    def __init__(self, form: MatrixInstruction, dtype: DType, depth: Share) -> None:
        """The instruction takes elements of this `dtype`, which may be wider than the operand's."""
        self.form, self.dtype, self.depth = form, dtype, depth
        self.per_register = max(4 // dtype.itemsize, 1)

    def element(self, line: int, slot: int) -> Value:
        """Of the thread's lines and of its positions along them, the one with these numbers."""
        raise NotImplementedError

    def registers(self, line: int, step: int) -> list[Value]:
        """What the instruction of this `step` takes of one of the thread's lines."""
        count = self.form.registers
        return [self.register(line, step * count + k) for k in range(count)]

    def register(self, line: int, number: int) -> Value:
        slots = range(number * self.per_register, (number + 1) * self.per_register)
        elements = [self._or_zero(line, slot) for slot in slots]
        return bits.as_words(elements, f64 if self.dtype is f64 else u32)[0]

    def _or_zero(self, line: int, slot: int) -> Value:
        """Both operands need zeros beyond the summed axis, since the other might have a NaN."""
        zero = Const(self.dtype, 0)
        if slot >= len(self._inside):
            return zero
        element = rules.cast(self.element(line, slot), self.dtype)
        inside = self._inside[slot]
        return element if inside == TRUE else emit(ops.SELECT, inside, element, zero)

    @cached_property
    def _inside(self) -> list[Value]:
        return self.depth.inside()


class InRegisters(Operand):
    """A matrix on the left. Its own columns are the summed axis, so nothing moves."""

    def __init__(self, matrix: Matrix, form: MatrixInstruction, dtype: DType, depth: Share) -> None:
        super().__init__(form, dtype, depth)
        self.own, self.columns = matrix.own, matrix.spread.columns.lanes

    def element(self, line: int, slot: int) -> Value:
        if self.depth.lanes == self.columns:
            return rules.concrete(self.own.values[line * self.own.shape[1] + slot])
        # RDNA 3 gives a lane every other column, and then wants them all in each lane.
        own = rules.concrete(self.own.values[line * self.own.shape[1] + slot // 2])
        other = emit(ops.SHUFFLE_XOR, own, Const(i32, 1 << self.columns.shift))
        return rules.concrete(
            picking.either(extents.equal(place_on(self.columns), slot % 2), own, other)
        )


class InMemory(Operand):
    """A tile, whose first axis has the lines. Each lane loads its own elements."""

    def __init__(
        self,
        view: View,
        share: Share,
        starts: Sequence[int],
        form: MatrixInstruction,
        dtype: DType,
        depth: Share,
    ) -> None:
        """The subgroup's lines come in groups with these `starts`. A lane has one in each."""
        super().__init__(form, dtype, depth)
        self.view, self.share, self.starts = view, share, starts

    @cached_property
    def _indices(self) -> tuple[list[Number], list[Number]]:
        unit = current().target.matrix_unit
        assert unit is not None
        first = extents.plus(self.share.start(), place_on(unit.rows))
        lines = [clamped(extents.plus(first, start), self.share.size) for start in self.starts]
        return lines, self.depth.indices()

    def element(self, line: int, slot: int) -> Value:
        lines, positions = self._indices
        return rules.concrete(self.view.load((lines[line], positions[slot])))

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours in memory are on different lines."""
        return not self.view.is_dense(self.view.axes[1])

    def ldmatrix_refusal(self) -> str | None:
        view, root, itemsize = self.view, self.view.origin.root, self.dtype.itemsize
        vector = VECTOR_BYTES // itemsize
        if view.dtype is not self.dtype or self.depth.lanes.run * itemsize != 4:
            return "its elements would not reach the lanes that need them"
        if self.is_transposed and not (itemsize == 2 and view.is_dense(view.axes[0])):
            return "it is not contiguous along the summed axis"
        if self.is_transposed and self.share.padded != self.share.size:
            return f"its rows would have to be {self.share.padded} long"
        if not has_aligned_rows(view):
            return f"its rows are not known to start on multiples of {VECTOR_BYTES} bytes"
        if root.layout not in ("auto", "row_major"):
            from lanewise._compiler.passes.vectors import widest_vector  # it loads the solver

            if widest_vector(root) < vector:
                return f"its layout does not keep {VECTOR_BYTES} bytes together"
        return None


class ByLdmatrix(Operand):
    """A tile that NVIDIA's `ldmatrix` loads: two groups of lines by two registers at a time."""

    def __init__(self, tile: InMemory, is_left: bool) -> None:
        super().__init__(tile.form, tile.dtype, tile.depth)
        self.tile, self.is_left = tile, is_left
        self.vector = VECTOR_BYTES // self.dtype.itemsize
        self.whole_registers = self.depth.size // self.vector  # a last, partial one needs zeros
        self.loaded: dict[tuple[int, int], Value] = {}

    def register(self, line: int, number: int) -> Value:
        if number >= self.whole_registers:
            return self.tile.register(line, number)
        if (line, number) not in self.loaded:
            lines = range(line - line % 2, len(self.tile.starts))[:2]
            self._load(lines, range(number - number % 2, self.whole_registers)[:2])
        return self.loaded[line, number]

    def _load(self, lines: range, numbers: range) -> None:
        """Each eight lanes point at one matrix. Results come in the order that `mma` takes."""
        tile, eight = self.tile, _LDMATRIX_LINES
        if self.is_left:
            order = [(line, number) for number in numbers for line in lines]
            line_unit, number_unit = eight, eight * len(lines)
        else:
            order = [(line, number) for line in lines for number in numbers]
            line_unit, number_unit = eight * len(numbers), eight
        line = extents.times(digit(lane(), line_unit, len(lines)), eight)
        position = extents.times(digit(lane(), number_unit, len(numbers)), self.vector)
        if tile.is_transposed:
            position = extents.plus(position, digit(lane(), 1, eight))
        else:
            line = extents.plus(line, digit(lane(), 1, eight))
        line = extents.total([tile.share.start(), line, tile.starts[lines[0]]])
        position = extents.plus(position, numbers[0] * self.vector)
        origin = tile.view.select((clamped(line, tile.share.size), position)).origin
        words = origin.emit(
            ops.LOAD_MATRICES,
            origin.indices(),
            count=self.vector,
            matrices=len(order),
            transposed=tile.is_transposed,
        )
        self.loaded.update(zip(order, words, strict=True))
