"""Writing each instruction outside as many loops as its operands allow.

LLVM has a pass for this, but llvmlite offers it only within whole pipelines, which take half as
long again to compile a kernel. Here it costs a look at the registers that an instruction names.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._backends.llvm.writer import LlvmWriter, Reg

_REGISTER = re.compile(r"%\w+")
# These touch no memory and cannot trap, so it is harmless to run one that was not needed.
_MOVABLE = re.compile(
    r"(f?add|f?sub|f?mul|fdiv|fneg|and|or|xor|shl|[al]shr|[if]cmp|select|getelementptr"
    r"|trunc|[sz]ext|fptrunc|fpext|[su]itofp|bitcast|insertelement|shufflevector) "
    r"|call [^@]*@llvm\.(?!masked)"
)


class HoistingWriter(LlvmWriter):
    """A writer that knows which loops it is in."""

    def __init__(self) -> None:
        super().__init__()
        # For each open loop, outermost first, these are the instructions to run just before it.
        self._hoisted: list[dict[str, Reg]] = []
        self._depths: dict[str, int] = {}  # how many loops are around each register's definition

    @contextmanager
    def loop(self, name: str) -> Iterator[str]:
        """Open a loop and give its label. Only what is written inside may jump to that."""
        entry = len(self._lines)
        head = self.enter(self.fresh(name))
        self._hoisted.append({})
        yield head
        hoisted = [f"{x.name} = {instruction}" for instruction, x in self._hoisted.pop().items()]
        self._lines[entry] = "\n".join([*hoisted, self._lines[entry]])

    @contextmanager
    def another_function(self, header: str) -> Iterator[None]:
        outer = self._hoisted, self._depths
        self._hoisted, self._depths = [], {}
        with super().another_function(header):
            yield
        self._hoisted, self._depths = outer

    def compute(self, instruction: str, element: str, lanes: int = 0) -> Reg:
        depth = open_loops = len(self._hoisted)
        if _MOVABLE.match(instruction):
            operands = _REGISTER.findall(instruction)
            depth = max([self._depths.get(name, 0) for name in operands], default=0)
        if depth >= open_loops:
            result, depth = super().compute(instruction, element, lanes), open_loops
        else:
            new = Reg(self.fresh("%v"), element, lanes)
            result = self._hoisted[depth].setdefault(instruction, new)
        self._depths[result.name] = depth
        return result
