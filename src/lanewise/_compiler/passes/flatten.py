"""Replacing each access's indices with one offset into flat storage."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Array, ArrayAccess, Builder, Const, Function, Op, Term, Value
from lanewise._compiler.passes.peephole import split_index
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import i32, i64, u8
from lanewise.banks import Solution
from lanewise.layout import Layout, SwizzledLayout


def element_strides(array: Array) -> Sequence[Value]:
    """A global array's own strides; row-major ones for any other."""
    if array.space == "global":
        return array.strides
    return [Const(i64, math.prod(array.static_shape[axis + 1 :])) for axis in range(array.ndim)]


def element_offset(builder: Builder, array: Array, indices: Sequence[Term]) -> Term:
    terms = zip(indices, element_strides(array), strict=True)
    return sum((index * stride for index, stride in terms), builder.term(Const(i64, 0)))


def flatten(function: Function, layouts: Mapping[Array, Solution]) -> Function:
    return _Flattener(function, layouts).run()


def _is_linear(solution: Solution) -> bool:
    """Whether the offset of `a ^ b` is the XOR of the offsets of `a` and `b`, by a swizzle."""
    return (
        isinstance(solution.layout, SwizzledLayout)
        and solution.layout.layout == Layout.row_major(solution.shape)
        and math.prod(solution.shape).bit_count() == 1
    )


class _Flattener(Rewriter):
    def __init__(self, function: Function, layouts: Mapping[Array, Solution]) -> None:
        super().__init__(function)
        self.layouts = layouts
        self.linear = {array for array, layout in layouts.items() if _is_linear(layout)}
        self.storage: dict[Array, Array] = {}

    def storage_of(self, array: Array) -> Array:
        if array not in self.storage:
            layout = self.layouts.get(array)
            size = layout.size if layout else math.prod(array.static_shape)
            self.storage[array] = replace(
                array,
                dtype=u8 if array.dtype is dtypes.bool else array.dtype,
                shape=(Const(i64, 0 if array.space == "global" else size),),
                strides=(),
            )
        return self.storage[array]

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.function)

    def laid_out(self, layout: Solution, indices: Iterable[Term]) -> Term:
        offset = layout.offset(tuple(index.cast(i32) for index in indices))
        return offset if isinstance(offset, Term) else self.builder.term(Const(i32, offset))

    def swizzled(self, layout: Solution, access: ArrayAccess) -> Term:
        """An XOR layout is linear, so a constant that is added with no carry is swizzled apart.

        Unrolled accesses then share one swizzle, and differ by an XOR and a displacement.
        """
        variables, constants, reach = [], [], 0
        for axis, (index, size) in enumerate(zip(access.indices, layout.shape, strict=True)):
            variable, constant = split_index(index)
            bits = 0 if variable is None else self.lanes.possible_bits(variable)
            if bits & constant or not 0 <= constant < size:
                variable, constant, bits = index, 0, self.lanes.possible_bits(index)
            variables += self.new([variable or Const(i32, 0)])
            constants.append(constant)
            for bit in range(size.bit_length() - 1):
                unit = [(bits & 1 << bit) * (other == axis) for other in range(len(layout.shape))]
                reach |= layout.offset(tuple(unit))
        shared = self.laid_out(layout, map(self.builder.term, variables))
        own: int = layout.offset(tuple(constants))
        return (shared ^ own & reach) + (own & ~reach)

    def offset(self, access: ArrayAccess, indices: Sequence[Term]) -> Value:
        array = access.array
        if layout := self.layouts.get(array):
            linear = array in self.linear
            return (
                self.swizzled(layout, access) if linear else self.laid_out(layout, indices)
            ).value
        # An offset that is in range fits in 32 bits, whatever its terms overflow to on the way.
        return element_offset(self.builder, array, indices).cast(i32 if array.small else i64).value

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not op.accesses:
            return super().rewrite(op, operands)
        builder, attrs = self.builder, op.attrs.copy()
        flat: list[Value] = []
        for access in op.accesses:
            # An offset cannot tell which elements are out of bounds.
            assert access.rule.out_of_bounds == "fault", f"`{op.kind.name}` must be lowered first"
            storage = attrs[access.rule.array] = self.storage_of(access.array)
            flat.append(self.offset(access, [*map(builder.term, operands[access.index_operands])]))
            flat += [builder.cast(value, storage.dtype) for value in operands[access.data_operands]]
        flat += operands[op.accesses[-1].data_operands.stop :]
        results = zip(builder.emit(op.kind, flat, attrs), op.results, strict=True)
        return [builder.cast(new, old.dtype) for new, old in results]
