"""Replacing each access's indices with one offset into flat storage.

Afterwards a back end needs to know nothing of shapes, strides or layouts, and the arithmetic for
them is simplified and shared like any other. A guard becomes a branch, unless the target has
guarded loads. Here `tile` has the layout `row * 32 + (col ^ row)`:

    before                        after
    %0: f32 = load %y, %x @src    %0: i64 = mul %y, %src.stride0
    store %row, %col, %0 @tile    %1: i64 = add %0, %x
                                  %2: i32 = cast %1 dtype=i32
                                  %3: f32 = load %2 @src
                                  ...
                                  %6: i32 = xor %4, %5
                                  store %6, %3 @tile
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import (
    TRUE,
    Array,
    ArrayAccess,
    Builder,
    Const,
    Function,
    Op,
    Term,
    Value,
    ops,
)
from lanewise._compiler.passes.peephole import split_index
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._dtypes import i32, i64, u8
from lanewise.banks import Solution
from lanewise.layout import Layout, Swizzle, SwizzledLayout
from lanewise.layout._layout import leaves


def element_strides(array: Array) -> Sequence[Value]:
    """A global array's own strides; row-major ones for any other."""
    if array.space == "global":
        return array.strides
    return [Const(i64, math.prod(array.static_shape[axis + 1 :])) for axis in range(array.ndim)]


def element_offset(builder: Builder, array: Array, indices: Sequence[Term]) -> Term:
    """How many elements lie before the one indexed, by `element_strides`."""
    terms = zip(indices, element_strides(array), strict=True)
    return sum((index * stride for index, stride in terms), builder.term(Const(i64, 0)))


def flatten(function: Function, layouts: Mapping[Array, Solution]) -> Function:
    return _Flattener(function, layouts).run()


def _linear_period(solution: Solution) -> int:
    """A power of two of elements below which a swizzled layout is linear under XOR, or else 0.

    The offset of `a ^ b` then has, in those low bits, the XOR of the offsets of `a` and `b`.
    """
    layout, size = solution.layout, math.prod(solution.shape)
    if not isinstance(layout, SwizzledLayout):
        return 0
    is_row_major = layout.layout == Layout.row_major(solution.shape)
    if is_row_major and math.prod(solution.shape[1:]).bit_count() == 1:
        return 1 << size.bit_length()
    if not isinstance(swizzle := layout.swizzle, Swizzle) or solution.size != size:
        return 0
    period = 1 << swizzle.bits + swizzle.base + abs(swizzle.shift)
    low = [leaf for leaf in leaves(layout.layout) if leaf.stride % period]
    are_fields = all(
        leaf.stride.bit_count() == 1
        and (leaf.extent.bit_count() == 1 or leaf.extent * leaf.stride % period == 0)
        for leaf in low
    )
    splits = (leaf for mode in layout.layout for leaf in [*leaves(mode)][:-1])
    return period if are_fields and all(x.extent.bit_count() == 1 for x in splits) else 0


class _Flattener(Rewriter):
    def __init__(self, function: Function, layouts: Mapping[Array, Solution]) -> None:
        super().__init__(function)
        self.layouts = layouts
        self.periods = {array: _linear_period(layout) for array, layout in layouts.items()}
        self.storage: dict[Array, Array] = {}

    def storage_of(self, array: Array) -> Array:
        """The array of one axis that stands for `array` from now on. Bools become bytes."""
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
        """The offset of an access in an XOR layout, with its indices' constants swizzled apart.

        A constant that is added with no carry is also an XOR, and such a layout is linear. So
        unrolled accesses share one swizzle, and differ by an XOR and a displacement. If the shared
        offset has only bits 0 to 7, and the constants' offset is 0x104, it is `(shared ^ 4) + 256`.
        """
        variables, constants = [], []
        variable_bits = 0  # the bits that may be set in the variables' offset
        for axis, (index, size) in enumerate(zip(access.indices, layout.shape, strict=True)):
            variable, constant = split_index(index)
            bits = 0 if variable is None else self.lanes.possible_bits(variable)
            may_carry = bits & constant != 0
            if may_carry or not 0 <= constant < size:
                variable, constant, bits = index, 0, self.lanes.possible_bits(index)
            variables += self.new([variable or Const(i32, 0)])
            constants.append(constant)
            for position in range((size - 1).bit_length()):
                coordinate = [0] * len(layout.shape)
                coordinate[axis] = bits & (1 << position)
                variable_bits |= layout.offset(tuple(coordinate))
        variable_bits &= self.periods[access.array] - 1  # the higher ones just add
        variable_offset = self.laid_out(layout, map(self.builder.term, variables))
        constant_offset: int = layout.offset(tuple(constants))
        flipped, displacement = constant_offset & variable_bits, constant_offset & ~variable_bits
        return (variable_offset ^ flipped) + displacement

    def offset(self, access: ArrayAccess, indices: Sequence[Term]) -> Term:
        array = access.array
        if self.periods.get(array):
            return self.swizzled(self.layouts[array], access)
        if array in self.layouts:
            return self.laid_out(self.layouts[array], indices)
        # An offset that is in range fits in 32 bits, whatever its terms overflow to on the way.
        return element_offset(self.builder, array, indices).cast(i32 if array.small else i64)

    def takes_guard(self, op: Op) -> bool:
        """Whether the back end can guard `op` with no branch."""
        is_in_memory = op.kind is ops.LOAD and op.access.array.space != "local"
        return is_in_memory and "guarded_load" in self.function.target.operations

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind in (ops.ADDRESS, ops.LEAVE, ops.TENSOR_MAP):
            storage = self.storage_of(op.attrs["array"])
            return self.builder.emit(op.kind, operands, {**op.attrs, "array": storage})
        if not op.accesses:
            return super().rewrite(op, operands)
        builder, attrs = self.builder, op.attrs.copy()
        flat: list[Value] = []
        for access in op.accesses:
            # An offset cannot tell which elements are out of bounds.
            assert access.rule.out_of_bounds == "fault", f"`{op.kind.name}` must be lowered first"
            storage = attrs[access.rule.array] = self.storage_of(access.array)
            indices = [*map(builder.term, operands[access.index_operands])]
            flat.append(self.offset(access, indices).value)
            flat += [builder.cast(value, storage.dtype) for value in operands[access.data_operands]]
        guard = operands[-1] if attrs.pop("guarded", False) else TRUE
        if guard != TRUE and self.takes_guard(op):
            moved = builder.emit(op.kind, [*flat, guard], {**attrs, "guarded": True})
        else:
            types = op.kind.infer([x.dtype for x in flat], attrs) if guard != TRUE else ()
            zeros = [Const(dtype, 0) for dtype in types]
            moved = self.branch(guard, partial(builder.emit, op.kind, flat, attrs), lambda: zeros)
        results = zip(moved, op.results, strict=True)
        return [builder.cast(new, old.dtype) for new, old in results]
