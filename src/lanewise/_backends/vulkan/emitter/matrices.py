"""Cooperative matrices, which go from shared memory to shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import _dtypes as dtypes
from lanewise._backends.vulkan.emitter.memory import MemoryWriter, Scope
from lanewise._backends.vulkan.emitter.writer import Id
from lanewise._compiler.ir import ArrayAccess, Const, Op
from lanewise._dtypes import u32

_USES = {"A": 0, "B": 1, "accumulator": 2}
_ROW_MAJOR, _COLUMN_MAJOR = range(2)


class MatrixWriter(MemoryWriter):
    """Adds the product of one fragment."""

    def matrix_type(self, access: ArrayAccess, rows: int, columns: int, use: str) -> Id:
        if access.array.dtype is dtypes.f16:
            self.enable("Float16")
            element = self.declare("f16", "OpTypeFloat 16")
        else:
            element = self.type(access.array.dtype)
        sizes = " ".join(map(self.number, (Scope.SUBGROUP.value, rows, columns, _USES[use])))
        definition = f"OpTypeCooperativeMatrixKHR {element} {sizes}"
        return self.declare(f"{element}_{rows}x{columns}_{use}", definition)

    def fragment(self, access: ArrayAccess, position: int | Id) -> Id:
        return self._element(access, dtypes.unsigned(access.array.dtype.bits), 1, position)

    def arrangement(self, strides: Sequence[int]) -> tuple[Id, Id, str]:
        """The operands of a load or a store that follow the matrix, given its two strides."""
        layout = _ROW_MAJOR if strides[1] == 1 else _COLUMN_MAJOR
        return self.number(layout), self.number(max(strides)), "NonPrivatePointer"

    def emit_cooperative_product(self, op: Op, *offsets: Id) -> None:
        self.enable("CooperativeMatrixKHR", "SPV_KHR_cooperative_matrix")
        (a, b, result), form = op.accesses, op.attrs["form"]
        a_strides, b_strides, result_strides = op.attrs["strides"]
        m, n, k = form.rows, result_strides[0], form.depth.extent
        type, zero = self.matrix_type(result, m, n, "accumulator"), Const(result.array.dtype, 0)
        zeros = self.declare(f"{type}_zeros", f"OpConstantComposite {type} {self.constant(zero)}")
        signs = {"A": form.a == "i8", "B": form.b == "i8"}
        signs |= dict.fromkeys(("C", "Result"), result.array.dtype.is_integer)
        flags = "|".join(f"Matrix{x}SignedComponentsKHR" for x in signs if signs[x])
        sides = (
            (a, self.matrix_type(a, m, k, "A"), a_strides, a_strides[1]),
            (b, self.matrix_type(b, k, n, "B"), b_strides, b_strides[0]),
        )
        with self.loop([u32, type], [self.number(0), zeros]) as state:
            start, total = state
            operands = [
                self.compute(
                    "CooperativeMatrixLoadKHR",
                    side_type,
                    self.fragment(access, self.compute("IMul", u32, start, self.number(step))),
                    *self.arrangement(strides),
                )
                for access, side_type, strides, step in sides
            ]
            operands += [total, flags] if flags else [total]
            total = self.compute("CooperativeMatrixMulAddKHR", type, *operands)
            start = self.plus(start, k, u32)
            goes_on = self.compute("ULessThan", dtypes.bool, start, self.number(op.attrs["depth"]))
            state[:] = goes_on, start, total
        pointer = self.fragment(result, 0)
        self.do("CooperativeMatrixStoreKHR", pointer, total, *self.arrangement(result_strides))
