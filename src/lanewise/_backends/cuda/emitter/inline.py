"""Inline PTX, for the instructions that LLVM has no exact form of."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise._backends.llvm.gpu import GLOBAL, SHARED, GpuEmitter
from lanewise._backends.llvm.writer import Reg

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
