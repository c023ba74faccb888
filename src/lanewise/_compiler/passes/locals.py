"""Turning local arrays that only constants index into plain values, which live in registers.

An element that a branch or a loop stores to becomes one more result of that branch or loop.

    before                    after
    declare @pair             %0: f32 = if %c
    store 0, %x @pair           yield %y
    if %c                     else
      store 0, %y @pair         yield %x
    %0: f32 = load 0 @pair

This runs before the convergence check, so that each element has its own uniformity. It keeps
every branch as it was written, for that check's messages, and so does not use the simplifier.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._compiler.ir import Array, Builder, Const, Function, Op, Region, Value, ops
from lanewise._compiler.passes.rewriter import Rewriter

Element = tuple[Array, tuple[Value, ...]]  # an array and constant indices


def promote_locals(function: Function) -> Function:
    arrays = set(function.arrays("local"))
    for op in function.body.walk():
        if op.kind.arrays and op.kind is not ops.DECLARE and not _moves_known_element(op):
            arrays.difference_update(op.arrays)
    return _Promoter(function, arrays).run() if arrays else function


def _moves_known_element(op: Op) -> bool:
    """Whether `op` loads or stores one element of a local, by constant indices within bounds."""
    if op.kind not in (ops.LOAD, ops.STORE):
        return False
    access = op.access
    if access.array.space != "local" or access.count > 1:
        return False
    axes = zip(access.indices, access.array.static_shape, strict=True)
    return all(isinstance(index, Const) and 0 <= index.number < size for index, size in axes)


class _Promoter(Rewriter):
    def __init__(self, function: Function, arrays: set[Array]) -> None:
        super().__init__(function, Builder())
        self.arrays = arrays
        # Each element's present value, by array and indices. One that is not set yet reads as zero.
        self.held: dict[Array, dict[tuple[Value, ...], Value]] = {array: {} for array in arrays}

    def read(self, elements: Sequence[Element]) -> list[Value]:
        return [self.held[array].get(index) or Const(array.dtype, 0) for array, index in elements]

    def write(self, elements: Sequence[Element], values: Sequence[Value]) -> None:
        for (array, index), value in zip(elements, values, strict=True):
            self.held[array][index] = value

    def stored_in(self, construct: Op) -> list[Element]:
        accesses = [access for region in construct.regions for access in region.accesses()]
        stores = [x for x in accesses if x.rule.writes and x.array in self.arrays]
        return list(dict.fromkeys((store.array, tuple(store.indices)) for store in stores))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.regions:
            return self.construct(op, operands)
        array = op.attrs.get("array")
        if array is None or array not in self.arrays:
            return self.builder.emit(op.kind, operands, op.attrs)
        if op.kind is ops.DECLARE:
            self.held[array] = {}
            return ()
        element = [(array, tuple(op.access.indices))]
        (old,), stores = self.read(element), op.kind is ops.STORE
        value, otherwise = (operands[array.ndim], old) if stores else (old, Const(array.dtype, 0))
        if op.guard:
            value = self.builder.value(ops.SELECT, operands[-1], value, otherwise)
        if stores:
            self.write(element, [value])
        return () if stores else [value]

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
            implicit = bool(op.attrs["implicit"])
            results = self.builder.add_if(operands[0], regions[0], regions[1], implicit)
        else:
            bounds = len(op.bounds)
            results = self.builder.add_loop(
                operands[:bounds], operands[bounds:] + initial, regions[0]
            )
        self.write(elements, results[len(op.results) :])
        return results[: len(op.results)]
