"""Where narrow values lie side by side in a register, so that one instruction could take several.

They do so after a wide load, and where they are cut out of a wider integer:

    %0: f16, %1: f16 = load %i @x count=2    %0 is at bit 0 of that load, and %1 at bit 16
    %2: u32 = shr %word, 8
    %3: i8 = cast %2 dtype=i8                %3 is at bit 8 of %word
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from lanewise._compiler.ir import Const, Value, ops


class Place(NamedTuple):
    source: Hashable  # an integer value, or whatever else made the values together
    shift: int  # in bits

    @property
    def word(self) -> Hashable:
        """The same for all places in one 32-bit word."""
        return self.source, self.shift // 32


def cut_from(value: Value) -> tuple[Value, int] | None:
    """The wider integer whose bits `value` holds, and the lowest of those bits."""
    bits, shift = value.dtype.bits, 0
    while op := value.made_by(ops.BITCAST, ops.CAST, ops.SHR):
        source = op.operands[0]
        if op.kind is ops.SHR:
            count = op.operands[1]
            if not isinstance(count, Const) or shift + count.number + bits > value.dtype.bits:
                break
            shift += count.number
        elif op.kind is ops.CAST:
            are_integers = source.dtype.is_integer and value.dtype.is_integer
            if not are_integers or shift + bits > source.dtype.bits:
                break
        elif value.dtype.bits > bits and not source.dtype.is_integer:
            break
        value = source
    return (value, shift) if value.dtype.bits > bits and shift % bits == 0 else None


class Places:
    """The places of values, found as they are asked for."""

    def __init__(self) -> None:
        self._places: dict[Value, Place | None] = {}
        self._values: dict[Place, Value] = {}

    def of(self, value: Value) -> Place | None:
        if value not in self._places:
            self._find(value)
        return self._places.get(value)

    def put(self, value: Value, place: Place | None) -> None:
        self._places[value] = place
        if place is not None:
            self._values[place] = value

    def mate(self, value: Value) -> Value | None:
        """The other value of an aligned pair, if it has been asked for."""
        place = self.of(value)
        return place and self._values.get(Place(place.source, place.shift ^ value.dtype.bits))

    def are_a_pair(self, low: Value, high: Value) -> bool:
        first, bits = self.of(low), low.dtype.bits
        if first is None or first.shift & bits:
            return False
        return self.of(high) == (first.source, first.shift + bits)

    def _find(self, value: Value) -> None:
        if (op := value.made_by(ops.LOAD)) and len(op.results) > 1:
            for position, result in enumerate(op.results):
                self.put(result, Place(op, position * result.dtype.bits))
        elif op := value.made_by(ops.IF):  # what shares a word in the first arm leaves as one
            for result, yielded in zip(op.results, op.regions[0].yields, strict=True):
                inner = self.of(yielded) if result.dtype.bits < 32 else None
                self.put(result, inner and Place((op, inner.source), inner.shift))
        elif (op := value.made_by(ops.BITCAST)) and not cut_from(value):
            self.put(value, self.of(op.operands[0]))
        elif cut := cut_from(value):
            whole, shift = cut
            outer = self.of(whole) if whole.dtype.bits < 32 else None
            self.put(value, Place(outer.source, outer.shift + shift) if outer else Place(*cut))
