"""Replacing each access's indices with one offset into flat storage."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewise import _dtypes as dtypes
from lanewise._dtypes import i32, i64, u8
from lanewise._ir import Array, Builder, Const, Function, Op, Term, Value, ops
from lanewise._passes.rewriter import Rewriter
from lanewise.banks import Solution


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


class _Flattener(Rewriter):
    def __init__(self, function: Function, layouts: Mapping[Array, Solution]) -> None:
        super().__init__(function)
        self.layouts = layouts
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

    def offset(self, array: Array, indices: Sequence[Term]) -> Value:
        if array in self.layouts:
            offset = self.layouts[array].offset(tuple(index.cast(i32) for index in indices))
            return offset.value if isinstance(offset, Term) else Const(i32, offset)
        # An offset that is in range fits in 32 bits, whatever its terms overflow to on the way.
        return element_offset(self.builder, array, indices).cast(i32 if array.small else i64).value

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind not in ops.ACCESSES:
            return super().rewrite(op, operands)
        builder, array, storage = self.builder, op.array, self.storage_of(op.array)
        offset = self.offset(array, [*map(builder.term, operands[: array.ndim])])
        data = [builder.cast(value, storage.dtype) for value in operands[array.ndim :]]
        results = builder.emit(op.kind, [offset, *data], {**op.attrs, "array": storage})
        return [builder.cast(result, array.dtype) for result in results]
