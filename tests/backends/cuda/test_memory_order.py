"""What a kernel's parameters promise the GPU's compiler, and how many there may be."""

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import atomic


@pytest.mark.parametrize(
    ("between", "is_ordered"),
    [
        ("atomic.load(flag, 0, 'acquire')", True),
        ("atomic.store(flag, 0, 1, 'release')", True),
        ("atomic.add(flag, 0, 1, 'acq_rel')", True),
        ("atomic.load(flag, 0); atomic.fence('acquire')", True),
        ("atomic.add(flag, 0, 1)", False),
    ],
)
def test_loads_are_coherent_and_repeated_around_an_ordered_access(between, is_ordered):
    kernel = make_kernel("flag, data, out", f"old = data[0]\n{between}\nout[0] = data[0] - 2 * old")
    ptx = kernel.compile("sm_90", 1)(*np.zeros((3, 4), np.int32)).asm
    assert (ptx.count("ld.global."), "ld.global.nc" in ptx) == (1 + is_ordered, not is_ordered)


@lw.kernel
def take_turns(turn, message, heard, side: lw.Const, patience):
    for step in lw.static(range(side, 6, 2)):
        polls = 0
        while atomic.load(turn, 0, "acquire") < step and polls < patience:
            polls += 1
        if side:
            heard[step // 2] = message[0]
        else:
            message[0] = 100 + step
        atomic.store(turn, 0, step + 1, "release")


def test_two_kernels_pass_messages_while_they_run(cuda, torch):
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    for patience in (1, 3_000_001):  # loading code may wait for the GPU, so that comes first
        turn, message, heard = torch.zeros(3, 64, dtype=torch.int32, device="cuda")
        for side in (1, 0):
            take_turns[1, 1, streams[side]](turn, message, heard, side, patience)
        torch.cuda.synchronize()
    assert heard[:3].tolist() == [100, 102, 104]


def wide_kernel(arrays):
    """Each array of four axes takes nine slots: its address, sizes and strides."""
    names = [f"a{n}" for n in range(arrays)]
    kernel = make_kernel(", ".join(names), f"a0[0, 0, 0, 0] = {names[-1]}[1, 1, 1, 1]")
    return kernel, [np.full((2,) * 5, n)[..., 0] for n in range(arrays)]


def test_many_arguments_assemble(ptxas):
    kernel, arrays = wide_kernel(72)
    compiled = kernel.compile("sm_90", 1)(*arrays)
    assert compiled.asm.count(".param .") > 640 and "0 bytes spill" in ptxas(compiled)


def test_many_arguments_arrive(cuda):
    kernel, arrays = wide_kernel(72)
    kernel.on(cuda)[1, 1](*arrays)
    assert arrays[0][0, 0, 0, 0] == 71


@pytest.mark.parametrize(("target", "count"), [("sm_90", 456), ("gfx942", 57)])
def test_too_many_arguments_are_refused(target, count):
    kernel, arrays = wide_kernel(count)
    with pytest.raises(lw.CompileError, match=f"take {9 * count} slots, and {target}"):
        kernel.compile(target, 1)(*arrays)
