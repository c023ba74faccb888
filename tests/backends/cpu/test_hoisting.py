"""The CPU's emitter moves instructions out of loops, but never past what they depend on."""

import re

from lanewise._backends.cpu.emitter.hoisting import HoistingWriter
from lanewise._backends.llvm.writer import Reg


def test_each_instruction_leaves_the_loops_that_it_can():
    writer, pointer, argument = HoistingWriter(), Reg("%pointer", "ptr"), Reg("%argument", "i32")
    with writer.loop("outer"):
        row = writer.load(pointer, "i32")
        with writer.loop("inner"):
            column = writer.load(pointer, "i32")
            for _ in range(2):
                fixed = writer.binary("mul", argument, 3)
            writer.binary("xor", writer.binary("add", fixed, row), column)
            writer.binary("udiv", argument, fixed)  # it would trap if `fixed` were zero
    words = re.findall(r"= (\w+)|^([a-z]+)\d+:", writer.define("void @f()"), re.MULTILINE)
    order = [instruction or label for instruction, label in words]
    assert order == ["mul", "outer", "load", "add", "inner", "load", "xor", "udiv"]
