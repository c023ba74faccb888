"""Turning local arrays that only constants index into plain values.

This runs before the convergence check, so that each element has its own uniformity. It keeps
every branch as it was written, for that check's messages.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.ir import Array, Builder, Const, Function, Op, Region, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter

Element = tuple[Array, tuple[Value, ...]]


def promote_locals(function: Function) -> Function:
    arrays = set(function.arrays("local"))
    for op in function.body.walk():
        if op.kind in ops.ACCESSES and op.array in arrays:
            for index, size in zip(op.indices, op.array.static_shape, strict=True):
                if not (isinstance(index, Const) and index.number < size):
                    arrays.discard(op.array)
    return _Promoter(function, arrays).run() if arrays else function


class _Promoter(Rewriter):
    def __init__(self, function: Function, arrays: set[Array]) -> None:
        super().__init__(function, Builder())
        self.arrays = arrays
        self.held: dict[Array, dict[tuple[Value, ...], Value]] = {array: {} for array in arrays}

    def read(self, elements: Sequence[Element]) -> list[Value]:
        return [self.held[array].get(index) or Const(array.dtype, 0) for array, index in elements]

    def write(self, elements: Sequence[Element], values: Sequence[Value]) -> None:
        for (array, index), value in zip(elements, values, strict=True):
            self.held[array][index] = value

    def stored_in(self, construct: Op) -> list[Element]:
        inner = [op for region in construct.regions for op in region.walk()]
        stores = [op for op in inner if op.kind is ops.STORE and op.array in self.arrays]
        return list(dict.fromkeys((op.array, tuple(op.indices)) for op in stores))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.regions:
            return self.construct(op, operands)
        if op.attrs.get("array") not in self.arrays:
            return self.builder.emit(op.kind, operands, op.attrs)
        if op.kind is ops.DECLARE:
            self.held[op.array] = {}
        elif op.kind is ops.STORE:
            self.held[op.array][tuple(op.indices)] = operands[-1]
        else:
            return self.read([(op.array, tuple(op.indices))])
        return ()

    def construct(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """Copy an `if` or a loop, with one more result for each element that it may store to."""
        elements = self.stored_in(op)
        initial = self.read(elements)
        regions = []
        for old in op.regions:
            region = Region([Value(param.dtype) for param in old.params])
            self.replacements.update(zip(old.params, region.params, strict=True))
            self.write(elements, initial)
            if op.kind is ops.LOOP:
                carried = [Value(value.dtype) for value in initial]
                region.params += carried
                self.write(elements, carried)
            with self.builder.inside(region):
                region.yields = self.inline(old) + self.read(elements)
            regions.append(region)
        if op.kind is ops.IF:
            results = self.builder.add_if(operands[0], regions[0], regions[1], op.attrs["implicit"])
        else:
            bounds = len(op.bounds)
            results = self.builder.add_loop(
                operands[:bounds], operands[bounds:] + initial, regions[0]
            )
        self.write(elements, results[len(op.results) :])
        return results[: len(op.results)]
