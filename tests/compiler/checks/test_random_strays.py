"""Random kernels with arrays that fit exactly, and with one stray access planted in them."""

import itertools
import math
import os
import re

import numpy as np
import pytest
from backends.amd.toolbox import label
from backends.amd.wave_model import ModelledDevice, pass_llvm_ir
from random_programs.strays import BLOCKS, PLANTS, THREADS, Program
from support import make_kernel, sanitized

import lanewise as lw
from lanewise._jit.arguments import Arguments
from lanewise._jit.premises import Premises, bit_of
from lanewise._runtime import frameworks

PROGRAMS = int(os.environ.get("LANEWISE_TEST_PROGRAMS", 0))
MARGIN, UNTOUCHED = 64, 0x5A5A5A5A


@lw.kernel
def copy(source, target):
    for k in range(lw.block.thread_id(), len(target), lw.block.size()):
        target[k] = source[k]


class _Window:
    """An array in the middle of a larger one on the same device."""

    _lanewise_view = None

    def __init__(self, whole, start, shape):
        view = frameworks.of(whole).view(whole)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        address = view.address + 4 * start
        self._lanewise_view = view._replace(address=address, shape=shape, strides=strides)


def launch(device, kernel, program):
    """Return the error if there is one, and the arrays. The bytes around them must not change."""
    shapes = [(BLOCKS * THREADS,), *(x.shape for x in program.sites if x.space == "global")]
    sizes = [math.prod(shape) for shape in shapes]
    starts = np.cumsum([0, *sizes[:-1]]) + MARGIN * np.arange(1, len(sizes) + 1)
    before = np.full(starts[-1] + sizes[-1] + MARGIN, UNTOUCHED, np.int32)
    for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        before[start : start + size] = number > 0
    whole, table, error = lw.to_device(before, device), lw.to_device(program.table, device), None
    out, *arrays = (_Window(whole, int(x), shape) for x, shape in zip(starts, shapes, strict=True))
    try:
        kernel.on(device)[BLOCKS, THREADS](out, table, program.n, program.m, *arrays)
        lw.synchronize()
    except lw.LaunchError as raised:
        error = str(raised)
    copied = lw.empty(len(before), lw.i32, device)
    copy[1, THREADS](whole, copied)  # the device still works
    after = copied.numpy()
    assert ((after == UNTOUCHED) == (before == UNTOUCHED)).all()
    return error, [after[x : x + size] for x, size in zip(starts, sizes, strict=True)]


def host_arguments(program):
    arrays = [np.ones(x.shape, np.int32) for x in program.sites if x.space == "global"]
    return np.zeros(BLOCKS * THREADS, np.int32), program.table, program.n, program.m, *arrays


def planted(seed, kind):
    for attempt in itertools.count():
        program = Program(f"{seed} {kind} {attempt}")
        if site := program.plant(kind):
            return program, site


@pytest.mark.parametrize("seed", range(PROGRAMS or 12))
def test_a_kernel_whose_arrays_fit_raises_nothing(device, seed):
    program = Program(seed)
    expected = program.run()
    assert not expected.strays
    error, (out, *arrays) = launch(device, make_kernel(program.parameters, program.body()), program)
    assert error is None and out.tolist() == expected.out
    names = [site.name for site in program.sites if site.space == "global"]
    for name, actual in zip(names, arrays, strict=True):
        np.testing.assert_array_equal(actual, expected.arrays[name].numpy().ravel())


@pytest.mark.parametrize("kind", PLANTS)
@pytest.mark.parametrize("seed", range(PROGRAMS // len(PLANTS) or 4))
def test_a_planted_stray_is_named_and_touches_nothing(device, seed, kind):
    program, site = planted(seed, kind)
    kernel = make_kernel(program.parameters, program.body())
    report = kernel.check()[BLOCKS, THREADS](*host_arguments(program))
    (line,) = {x.lines[0] for x in report.findings if x.kind == "out_of_bounds"}

    error, _ = launch(device, kernel, program)

    assert error and f", line {line}, in kernel" in error and site.text() in error
    pattern = r"index (-?\d+) is out of bounds for axis (\d) of `(\w+)`, which has size (\d+)"
    index, axis, name, size = re.match(pattern, error).groups()
    assert (name, int(axis), int(index), int(size)) in program.run().strays


@pytest.mark.parametrize("seed", range(PROGRAMS or 60))
def test_no_proof_holds_for_an_array_one_element_too_short(seed):
    """This asks the compiler without running anything, and so can try every axis of every array."""
    program = Program(f"proof {seed}")
    low = program.plant("negative")
    kernel = make_kernel(program.parameters, program.body())
    taken, arguments = program.run().taken, list(host_arguments(program))

    def checked_axes():
        compilation = kernel.compile("sm_90", THREADS)(*arguments)._compilation
        slots = Arguments(kernel._signature, arguments).slots
        broken = Premises(compilation.premises).broken((BLOCKS, 1, 1), slots)
        obligations = compilation.obligations
        failed = {x for n, x in enumerate(obligations.premises) if bit_of(n) & broken}
        listed = itertools.chain(*obligations.by_op.values())
        return {(x.name, x.axis) for x in listed if x.proof is None or failed.intersection(x.proof)}

    assert low is None or any(name == low.name for name, _ in checked_axes())
    sites = [site for site in program.sites if site.space == "global"]
    for position, site in enumerate(sites, 4):
        for axis in range(len(site.shape)) if taken[site.name] and not site.guarded else ():
            whole = arguments[position]
            arguments[position] = np.delete(whole, 0, axis)
            assert site is low or (site.name, axis) in checked_axes()
            arguments[position] = whole


@pytest.mark.parametrize("kind", PLANTS)
@pytest.mark.parametrize("target", [("gfx942", 64), ("gfx1100", 32)], ids=label)
def test_a_planted_stray_is_named_on_the_model_of_amd(target, kind, monkeypatch):
    pass_llvm_ir(monkeypatch)
    test_a_planted_stray_is_named_and_touches_nothing(ModelledDevice(*target), target[1], kind)


def launch_on_tensors(unchecked):
    """Run faulty kernels on PyTorch's tensors, and PyTorch after each."""
    import torch

    for kind, seed in itertools.product(PLANTS, range(PROGRAMS // len(PLANTS) or 4)):
        program, _ = planted(seed, kind)
        kernel = make_kernel(program.parameters, program.body(), unchecked=unchecked)
        arguments = host_arguments(program)
        tensors = [x if isinstance(x, int) else torch.from_numpy(x).cuda() for x in arguments]
        with pytest.raises(lw.LaunchError, match="out of bounds"):
            kernel[BLOCKS, THREADS](*tensors)
            lw.synchronize()
        assert torch.arange(100, device="cuda").sum().item() == 4950


@pytest.mark.parametrize("unchecked", [False, True])
def test_nvidias_sanitizer_finds_an_invalid_access_only_without_checks(cuda, torch, unchecked):
    source = f"import test_random_strays as tests; tests.launch_on_tensors({unchecked})"
    done = sanitized(source, __file__)
    if unchecked:
        assert re.search(r"Invalid __\w+__ (read|write|atomic)", done.stdout), done.stdout
    else:
        assert done.returncode == 0, done.stderr
        assert "SUMMARY: 0 errors" in done.stdout, done.stdout
