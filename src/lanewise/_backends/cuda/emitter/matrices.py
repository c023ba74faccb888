"""`ldmatrix` and `mma.sync`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.llvm.gpu import GpuEmitter
from lanewise._backends.llvm.writer import LlvmWriter, Reg
from lanewise._compiler.ir import Op

_CONSTRAINTS = {"i32": "r", "float": "f", "double": "d"}


def _structure(element: str, count: int) -> str:
    return f"{{{', '.join([element] * count)}}}"


def _members(writer: LlvmWriter, structure: Reg, element: str, count: int) -> list[Reg]:
    return [writer.compute(f"extractvalue {structure}, {k}", element) for k in range(count)]


def load_matrices(emitter: GpuEmitter, op: Op) -> list[Reg]:
    count, address = op.attrs["matrices"], emitter.address(op.access)
    name = (
        f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * op.attrs['transposed']}.b16.p3"
    )
    if count == 1:
        return [emitter.call(name, [address], "i32")]
    return _members(emitter, emitter.call(name, [address], _structure("i32", count)), "i32", count)


def multiply(writer: LlvmWriter, op: Op, args: Sequence[Reg]) -> list[Reg]:
    """Write an `mma`, as text: LLVM would abort on an intrinsic that its PTX version lacks."""
    form, element, count = op.attrs["form"], args[-1].element, len(op.results)
    numbers = iter(range(count + len(args)))
    sizes = count, len(args) - count - form.registers, form.registers, count
    vectors = ("{" + ", ".join(f"${next(numbers)}" for _ in range(size)) + "}" for size in sizes)
    constraints = [f"={_CONSTRAINTS[element]}"] * count + [_CONSTRAINTS[x.element] for x in args]
    callee = f'asm sideeffect "{form.name} {", ".join(vectors)};", "{",".join(constraints)}"'
    returns = _structure(element, count)
    call = f"call {returns} {callee}({', '.join(map(str, args))}) convergent nounwind"
    return _members(writer, writer.compute(call, returns), element, count)
