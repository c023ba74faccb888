"""Inline PTX, for the instructions that LLVM has no exact form of."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.cuda import snippets
from lanewise._backends.llvm.gpu import GLOBAL, SHARED, GpuEmitter
from lanewise._backends.llvm.writer import Reg, element_type
from lanewise._compiler.ir import Op

_CONSTRAINTS = {
    "i1": "b",
    "i16": "h",
    "i32": "r",
    "i64": "l",
    "float": "f",
    "double": "d",
    GLOBAL: "l",
    SHARED: "l",
}


class InlinePtxEmitter(GpuEmitter):
    def assembly(
        self, text: str, args: Sequence[Reg], element: str = "void", pure: bool = False
    ) -> Reg:
        """Write inline PTX. In `text`, `$0` is the result if there is one, and `args` follow.

        LLVM may move, merge or drop it only if it is `pure`.
        """
        constraints = [f"={_CONSTRAINTS[element]}"] if element != "void" else []
        constraints += [_CONSTRAINTS[arg.element] for arg in args]
        if pure:
            keyword, promises = "asm", " memory(none) nounwind willreturn"
        else:
            keyword, promises = "asm sideeffect", ""
            constraints.append("~{memory}")
        callee = f'{keyword} "{text}", "{",".join(constraints)}"'
        instruction = f"call {element} {callee}({', '.join(map(str, args))}){promises}"
        if element != "void":
            return self.compute(instruction, element)
        self.do(instruction)
        return Reg("", element)

    def emit_ptx(self, op: Op, *args: Reg) -> Sequence[Reg]:
        """Write the user's instructions. PTX keeps an 8-bit number in a 16-bit register."""
        inputs = [
            self.convert("sext" if x.dtype.kind == "signed" else "zext", arg, "i16")
            if arg.element == "i8"
            else arg
            for x, arg in zip(op.operands, args, strict=True)
        ]
        wanted = [element_type(x.dtype) for x in op.results]
        outputs = ["i16" if element == "i8" else element for element in wanted]
        # A result may be set before the last argument is read, so they must not share a register.
        constraints = [f"=&{_CONSTRAINTS[element]}" for element in outputs]
        constraints += [_CONSTRAINTS[x.element] for x in inputs]
        text = snippets.marked(op.attrs["text"]).replace("\n", r"\0A")
        returns = f"{{{', '.join(outputs)}}}" if len(outputs) > 1 else outputs[0]
        callee = f'asm "{text}", "{",".join(constraints)}"'
        call = f"call {returns} {callee}({', '.join(map(str, inputs))})"
        results = [self.compute(f"{call} memory(none) nounwind willreturn", returns)]
        if len(outputs) > 1:
            results = [
                self.compute(f"extractvalue {results[0]}, {k}", x) for k, x in enumerate(outputs)
            ]
        return [self.convert("trunc", *pair) for pair in zip(results, wanted, strict=True)]

    def emit_instruction(self, op: Op, *args: Reg) -> Sequence[Reg]:
        """Write the library's instructions. Each tied operand has the number of its result."""
        outputs, tied = [element_type(x.dtype) for x in op.results], op.attrs.get("count", 0)
        free = ("n" if op.attrs.get("immediate") else _CONSTRAINTS[x.element] for x in args[tied:])
        constraints = [*(f"=&{_CONSTRAINTS[x]}" for x in outputs), *map(str, range(tied)), *free]
        text = op.attrs["text"].replace("\n", r"\0A")
        callee = f'asm sideeffect "{text}", "{",".join([*constraints, "~{memory}"])}"'
        returns = f"{{{', '.join(outputs)}}}" if len(outputs) > 1 else "".join(outputs) or "void"
        call = f"call {returns} {callee}({', '.join(map(str, args))}) convergent nounwind"
        if not outputs:
            self.do(call)
            return ()
        whole = self.compute(call, returns)
        if len(outputs) == 1:
            return (whole,)
        return [self.compute(f"extractvalue {whole}, {k}", x) for k, x in enumerate(outputs)]

    emit_collective_instruction = emit_leave = emit_instruction

    def emit_address(self, op: Op) -> Reg:
        pointer = self.pointers[op.attrs["array"]]
        return self.convert("ptrtoint", pointer, element_type(op.results[0].dtype))
