"""MFMA and WMMA. Only a target's own instructions reach here, since any other would abort LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.llvm.writer import LlvmWriter, Reg, integer, mangled, vector_type
from lanewise._core.matrix_units import MatrixInstruction

_ELEMENTS = {"f16": "half", "bf16": "i16"}


def _operand(writer: LlvmWriter, words: Sequence[Reg], dtype: str, is_mfma: bool) -> Reg:
    """Words in the type that LLVM's intrinsic takes them in."""
    if dtype in _ELEMENTS:
        element, lanes = _ELEMENTS[dtype], 2 * len(words)
    elif is_mfma:
        element, lanes = "float" if dtype == "f32" else f"i{32 * len(words)}", 0
    else:
        element, lanes = "i32", len(words)
    return writer.compute(
        f"bitcast {writer.gather(words)} to {vector_type(element, lanes)}", element, lanes
    )


def multiply(writer: LlvmWriter, form: MatrixInstruction, args: Sequence[Reg]) -> list[Reg]:
    """Write an `mma`. The hardware's first operand is our second: see `matrix_cores`."""
    is_mfma, count = form.name.startswith("mfma"), form.registers
    second = _operand(writer, args[:count], form.a, is_mfma)
    first = _operand(writer, args[count : 2 * count], form.b, is_mfma)
    total, name = writer.gather(args[2 * count :]), f"llvm.amdgcn.{form.name}"
    operands = [first, second, total]
    if is_mfma:
        operands += [integer(0)] * 3  # no lane's operands are broadcast to others
    else:
        name += "".join(f".{mangled(x.element, x.lanes)}" for x in (total, first))
        if total.element == "i32":
            signs = [integer(int(dtype == "i8"), "i1") for dtype in (form.b, form.a)]
            operands = [signs[0], first, signs[1], second, total, integer(0, "i1")]  # it wraps
    result = writer.call(name, operands, total.element, total.lanes)
    return [writer.extract(result, k) for k in range(total.lanes)]
