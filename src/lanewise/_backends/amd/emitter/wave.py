"""Moving 32-bit words between the lanes of a wave. Every lane is active.

From the cheapest instruction to the most general:

- DPP moves words within a row of 16 lanes, as a modifier of the instruction that uses them.
- `permlanex16` reads the neighbouring row, and `permlane64` the other half of the wave (RDNA).
- `ds_swizzle` has a fixed pattern within 32 lanes. It goes through the LDS crossbar.
- `ds_bpermute` reads any lane, through that crossbar too; on RDNA 3, any lane of its own half.

Asking LLVM for an instruction that the target lacks ends the process, so each choice here depends
on the architecture.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from lanewise._backends.amd.targets import AmdTarget
from lanewise._backends.llvm.writer import LlvmWriter, Reg, integer
from lanewise._compiler.ir import Kind, ops
from lanewise._core.targets import Target

_ROW = 16
_ALL_ROWS = _ALL_BANKS = 0xF
_ODD_ROWS = 0b1010
_POISON = Reg("poison", "i32")
_NO, _YES = integer(0, "i1"), integer(1, "i1")

# Values of DPP_CTRL. The first four take a count or mask in their low bits.
_ROW_SHL, _ROW_SHR, _ROW_ROR = 0x100, 0x110, 0x120
_ROW_XMASK = 0x160  # RDNA only
_WAVE_SHL1, _WAVE_SHR1 = 0x130, 0x138  # CDNA only
_ROW_MIRROR, _ROW_HALF_MIRROR = 0x140, 0x141
# The controls that amount to `lane ^ mask`, by the mask's bits 2 and 3: the mask, and the control.
_XOR_ACROSS_QUADS = {4: (7, _ROW_HALF_MIRROR), 8: (8, _ROW_ROR | 8), 12: (15, _ROW_MIRROR)}


def _quad_xor(mask: int) -> int:
    """The DPP control for `lane ^ mask` within four lanes. It has two bits for each lane."""
    return sum((lane ^ mask) << 2 * lane for lane in range(4))


class Wave:
    """Writes shuffles and reductions, each with the cheapest instruction that the target has."""

    def __init__(self, writer: LlvmWriter, target: Target, lane_id: Callable[[], Reg]) -> None:
        self.writer = writer
        self.lanes = target.subgroup_size
        assert isinstance(target, AmdTarget)
        self.rdna = target.is_rdna
        self.lane_id = lane_id

    def shuffle(self, kind: Kind, x: Reg, operand: Reg | int) -> Reg:
        """Write a shuffle. `operand` is its lane, mask or offset, as an int if that is known."""
        if not isinstance(operand, int):
            if kind is ops.BROADCAST:
                return self.read_lane(x, self.writer.binary("and", operand, self.lanes - 1))
            return self.permute(x, self.source(kind, operand))
        operand %= self.lanes
        if kind in (ops.SHUFFLE, ops.BROADCAST):
            return self.read_lane(x, integer(operand))
        if operand == 0:
            return x
        if kind is ops.SHUFFLE_XOR:
            return self.xor(x, operand)
        return self.shift(kind, x, operand)

    def reduce(self, x: Reg, combine: Callable[[Reg, Reg], Reg]) -> Reg:
        """Fold each row with DPP, and then the rows in scalar registers. `combine` commutes."""
        for mask in (1, 2, 7, 15):  # the butterfly whose every stage is one DPP control
            x = combine(self.xor(x, mask), x)
        return reduce(combine, [self.read_lane(x, integer(n)) for n in range(0, self.lanes, _ROW)])

    # Constant patterns

    def xor(self, x: Reg, mask: int) -> Reg:
        """Each lane reads lane `lane ^ mask`."""
        if mask == 0:
            return x
        if mask < 4:
            return self.dpp(x, _quad_xor(mask))
        if self.rdna:
            if mask < _ROW:
                return self.dpp(x, _ROW_XMASK | mask)
            if mask < 32:
                return self.other_row(x, lambda lane: lane ^ mask)
            return self.xor(self.other_half(x), mask - 32)
        if mask < _ROW:
            done, control = _XOR_ACROSS_QUADS[mask & 12]
            return self.xor(self.dpp(x, control), mask ^ done)
        if mask < 32:  # the pattern's fields are an XOR, an OR and an AND mask, of 5 bits each
            return self.call("ds.swizzle", x, integer(mask << 10 | 0b11111))
        return self.permute(x, self.source(ops.SHUFFLE_XOR, integer(mask)))

    def shift(self, kind: Kind, x: Reg, offset: int) -> Reg:
        """Each lane reads the one `offset` below or above it, or keeps its own at the edge."""
        up = kind is ops.SHUFFLE_UP
        if offset == 1 and not self.rdna:
            return self.dpp(x, _WAVE_SHR1 if up else _WAVE_SHL1, otherwise=x)
        if self.lanes > 2 * _ROW or offset > _ROW:
            return self.permute(x, self.source(kind, integer(offset)))
        # Two rows. A lane whose source is outside its row reads the other row, or is at the edge.
        crossed = self.other_row(x, lambda lane: lane - offset if up else lane + offset)
        rows = _ODD_ROWS if up else _ALL_ROWS ^ _ODD_ROWS
        outside = self.dpp(crossed, _quad_xor(0), otherwise=x, rows=rows)
        if offset == _ROW:
            return outside
        return self.dpp(x, (_ROW_SHR if up else _ROW_SHL) | offset, otherwise=outside)

    # Any pattern

    def source(self, kind: Kind, operand: Reg) -> Reg:
        """The lane that each lane reads, modulo the wave's size."""
        if kind is ops.SHUFFLE:
            return operand
        write, lane = self.writer, self.lane_id()
        if kind is ops.SHUFFLE_XOR:
            return write.binary("xor", lane, operand)
        partner = write.binary("sub" if kind is ops.SHUFFLE_UP else "add", lane, operand)
        return write.select(write.binary("icmp ult", partner, self.lanes), partner, lane)

    def permute(self, x: Reg, source: Reg) -> Reg:
        """Each lane reads the lane that its own `source` names."""
        write = self.writer
        if not (self.rdna and self.lanes == 64):
            return self.bpermute(x, write.binary("and", source, self.lanes - 1))
        # Read the same place in this half and in the other, and pick. The address stays in this
        # half, so it does not matter that RDNA 4 could reach further and RDNA 3 cannot.
        crossing = write.binary("and", write.binary("xor", source, self.lane_id()), 32)
        place = write.binary("and", write.binary("xor", source, crossing), 63)
        near, far = self.bpermute(x, place), self.bpermute(self.other_half(x), place)
        return write.select(write.binary("icmp eq", crossing, 0), near, far)

    # The instructions

    def call(self, name: str, *args: Reg) -> Reg:
        return self.writer.call(f"llvm.amdgcn.{name}", args, "i32")

    def dpp(self, x: Reg, control: int, otherwise: Reg = _POISON, rows: int = _ALL_ROWS) -> Reg:
        """A lane that has no source, or is not in one of `rows`, gets `otherwise`."""
        # With no such lane `bound_ctrl` changes nothing, but lets LLVM fold the move into its use.
        bound_control = _YES if otherwise is _POISON else _NO
        fields = integer(control), integer(rows), integer(_ALL_BANKS), bound_control
        return self.call("update.dpp.i32", otherwise, x, *fields)

    def other_row(self, x: Reg, position: Callable[[int], int]) -> Reg:
        """Lane `n` of a row reads lane `position(n) % 16` of the other row in its 32 lanes."""
        nibbles = sum(position(lane) % _ROW << 4 * lane for lane in range(_ROW))
        low, high = integer(nibbles & 0xFFFFFFFF), integer(nibbles >> 32)
        return self.call("permlanex16.i32", _POISON, x, low, high, _NO, _NO)

    def other_half(self, x: Reg) -> Reg:
        return self.call("permlane64.i32", x)

    def read_lane(self, x: Reg, lane: Reg) -> Reg:
        return self.call("readlane.i32", x, lane)

    def bpermute(self, x: Reg, lane: Reg) -> Reg:
        return self.call("ds.bpermute", self.writer.binary("shl", lane, 2), x)
