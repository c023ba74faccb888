"""What the library's matrices and tiles are built on: private barriers, agreement and choices."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import block, subgroup
from lanewise._compiler.ir import Level
from lanewise._language.toolkit import note_choice, private_sync, together


def test_a_private_barrier_does_not_order_the_users_accesses():
    @lw.kernel
    def reverse(out):
        tile = lw.shared(64, lw.i32)
        tile[block.thread_id()] = block.thread_id()
        private_sync()
        out[block.thread_id()] = tile[63 - block.thread_id()]

    out = np.zeros(64, np.int32)
    assert [x.kind for x in reverse.check()[1, 64](out).findings] == ["race"]


def test_together_needs_uniform_flow_and_operands():
    @lw.kernel
    def agree(out, which: lw.Const):
        if which == "flow":
            if block.thread_id() < 32:
                together()
        elif which == "operand":
            together((1, subgroup.id()), what="the corner")
        else:
            together(block.id(), out[block.id() :], what="the corner")
            if subgroup.id() == 1:
                together(subgroup.id(), level=Level.SUBGROUP)
        out[0] = 1

    out = np.zeros(4, np.int32)
    with pytest.raises(lw.CompileError, match="every thread of a block must reach"):
        agree.compile("sm_90", 64)(out, "flow")
    with pytest.raises(lw.CompileError, match="the corner must be the same across the block"):
        agree.compile("sm_90", 64)(out, "operand")
    assert "bar" not in agree.compile("sm_90", 64)(out, "neither").asm


def test_choices_are_listed_once_for_each_line():
    @lw.kernel
    def choose(out):
        total = 0
        for _ in lw.static(range(3)):
            note_choice("copy", "plain loads", ("it is not aligned",))
            total += out[1]
        out[0] = total

    compiled = choose.compile("cpu", 32)(np.zeros(2, np.float32))
    (copy,) = compiled.copies
    assert str(copy) == f"line {copy.line}: plain loads (it is not aligned)"
    assert compiled.products == []
