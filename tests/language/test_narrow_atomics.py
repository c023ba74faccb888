"""Atomics on 16-bit floats, and additions of several values at once."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import atomic, block, grid
from lanewise._backends.cpu.driver.device import CpuDevice
from lanewise._backends.cuda.targets import TARGETS
from lanewise._compiler import passes
from lanewise._compiler.ir import Const, ops
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._core import back_ends

HALVES = [np.float16, ml_dtypes.bfloat16]
SIGNALLING_NAN = 0x7F81  # in both types; any arithmetic would change it


@lw.kernel
def scatter(rows, values, table, count: lw.Const[int]):
    row = rows[block.id()]
    for column in range(block.thread_id() * count, table.shape[1], block.size() * count):
        if count == 1:
            atomic.add(table, (row, column), values[block.id(), column])
        else:
            atomic.add(table, (row, column), lw.load(values, (block.id(), column), count=count))


def check_scatter(launcher, dtype, count, width, margin):
    """The table lies in a larger array, none of whose other bits may change."""
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, 3, 40), rng.integers(-2, 3, (40, width)).astype(dtype)
    whole = np.zeros((3, width + 2 * margin), dtype)
    whole.view(np.uint16)[:] = SIGNALLING_NAN
    inside = np.s_[:, margin : margin + width]
    whole[inside] = 1
    want = whole.copy()
    np.add.at(want[inside], rows, values)
    launcher[40, 4](rows, values, whole[inside], count)
    assert whole.tobytes() == want.tobytes()


SHAPES = [(1, 7, 1), (1, 8, 0), (2, 6, 1), (8, 48, 0), (8, 48, 3), (7, 21, 8)]


@pytest.mark.parametrize("dtype", [*HALVES, np.float32])
@pytest.mark.parametrize(("count", "width", "margin"), SHAPES)
def test_additions_reach_their_elements_and_no_others(device, dtype, count, width, margin):
    check_scatter(scatter.on(device), dtype, count, width, margin)


class _OneByOne(Rewriter):
    """Stands in for a GPU's wide additions, which need their alignment."""

    def rewrite(self, op, operands):
        if op.kind is not ops.ATOMIC or op.access.count == 1:
            return super().rewrite(op, operands)
        array, count, term = op.access.array, op.access.count, self.builder.term
        self.counts.add(count)
        address = term(array.address) + term(operands[0]).cast(lw.u64) * array.dtype.itemsize
        is_aligned = (address % (count * array.dtype.itemsize)).equals(0)
        spoilt = [is_aligned.select(term(x), Const(x.dtype, 99)).value for x in operands[1:]]
        attrs = {**op.attrs, "count": 1}
        return [
            self.builder.emit(op.kind, [(term(operands[0]) + k).value, x], attrs)[0]
            for k, x in enumerate(spoilt)
        ]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
def test_the_pass_for_gpus_keeps_to_alignment_and_edges(monkeypatch, dtype):
    wide = tuple(x for x in back_ends.find("sm_90").atomic_adds if x[1] > 1)
    device = CpuDevice(replace(back_ends.CPU, name="wide", atomic_adds=wide))
    monkeypatch.setattr(_OneByOne, "counts", set(), raising=False)
    monkeypatch.setattr(
        passes, "_AFTER_LAYOUT", (lambda f: _OneByOne(f).run(), *passes._AFTER_LAYOUT)
    )
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0")
    for shape in SHAPES:
        check_scatter(scatter.on(device), dtype, *shape)
    assert _OneByOne.counts >= ({2, 4, 8} if dtype is not np.float32 else {4})


def test_the_checker_adds_and_finds_a_stray_element():
    check_scatter(scatter.check(), HALVES[1], 8, 16, 1)
    arrays = np.zeros(1, int), np.zeros((1, 6), np.float16), np.zeros((1, 6), np.float16)
    assert [x.kind for x in scatter.check()[1, 4](*arrays, 4).findings] == ["out_of_bounds"]
    with pytest.raises(lw.LaunchError, match="`table`"):
        scatter.on("cpu")[1, 4](*arrays, 4)


@lw.kernel
def updates(a, olds, in_shared: lw.Const[bool]):
    i, cells = block.thread_id(), lw.shared(7, a.dtype) if in_shared else a
    if in_shared and i < 7:
        cells[i] = a[i]
    block.sync()
    olds[0, i] = atomic.add(cells, 0, 1)
    atomic.min(cells, 1, nan_or(i, -i))
    atomic.max(cells, 2, nan_or(i, i))
    olds[1, i] = atomic.exchange(cells, 3, i + 1, "acq_rel")
    olds[2, i] = atomic.compare_exchange(cells, 4, 0, i + 1)
    atomic.store(cells, 5, 3, "release")
    olds[3, i] = atomic.add(cells, 6, 2, "seq_cst")
    block.sync()
    if i < 7:
        a[i] = atomic.load(cells, i, "acquire")


@lw.func
def nan_or(i, number):
    return lw.f32(float("nan")) if i == 5 else lw.f32(number)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("in_shared", [False, True])
def test_every_update_with_contention(device, dtype, in_shared):
    for launcher in (updates.on(device), updates.check()):
        a, olds = np.zeros(7, dtype), np.zeros((4, 64), np.float32)
        launcher[1, 64](a, olds, in_shared)
        a = a.astype(np.float32)
        assert a[[0, 1, 2, 5, 6]].tolist() == [64, -63, 63, 3, 128]
        assert sorted(olds[0]) == sorted(olds[3] / 2) == [*range(64)]
        assert sorted([*olds[1], a[3]]) == [*range(65)]
        assert sorted(olds[2]) == [0] + [a[4]] * 63


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_subnormal_addends_are_kept(device, dtype):
    if device._target.back_end == "vulkan" and dtype is np.float32:
        pytest.skip("it may flush them")
    tiny = np.finfo(dtype).smallest_subnormal
    values, table = np.tile(dtype([tiny, 0, 1, tiny]), (8, 2)), np.full((1, 8), tiny, dtype)
    want = table + 8 * values[:1]
    scatter.on(device)[8, 4](np.zeros(8, int), values, table, 8)
    assert table.tobytes() == want.tobytes()


def test_several_values_give_their_old_ones(device):
    @lw.kernel
    def kernel(a, out):
        lw.store(out, 0, atomic.add(a, lw.u8(254) + grid.thread_id(), (1, 2, 3)))

    a, out = np.arange(260, dtype=np.int32), np.zeros(3, np.int32)
    kernel.on(device)[1, 1](a, out)
    assert (out.tolist(), a[253:258].tolist()) == ([254, 255, 256], [253, 255, 257, 259, 257])


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_cuda_uses_the_widest_form(ptxas, target):
    for dtype, old, new in [
        (np.float16, "add.noftz.f16x2", "add.noftz.v4.f16x2"),
        (ml_dtypes.bfloat16, "cas.b32", "add.noftz.v4.bf16x2"),
        (np.float32, "add.f32", "add.v4.f32"),
    ]:
        arrays = np.zeros(16, int), np.zeros((16, 64), dtype), np.zeros((16, 64), dtype)
        compiled = scatter.compile(target.name, 32)(*arrays, 8)
        ptxas(compiled)
        assert (new if target.capability >= 90 else old) in compiled.asm
        assert not re.search(r"atom\S+16 ", compiled.asm)
        ptxas(scatter.compile(target.name, 32)(*arrays[:2], arrays[2][:, 1:], 2))
    ptxas(updates.compile(target.name, 64)(np.zeros(7, HALVES[1]), np.zeros((4, 64)), False))
    ptxas(updates.compile(target.name, 64)(np.zeros(7, HALVES[0]), np.zeros((4, 64)), True))


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_amd_uses_its_packed_additions(target):
    for name, dtype in zip(("f16", "bf16"), HALVES, strict=True):
        arrays = np.zeros(16, int), np.zeros((16, 64), dtype), np.zeros((16, 64), dtype)
        has_it = target != "gfx1100" and (target, name) != ("gfx90a", "bf16")
        assert (f"atomic_pk_add_{name}" in scatter.compile(target, 64)(*arrays, 2).asm) == has_it


def test_a_load_between_two_additions_keeps_them_apart():
    body = "atomic.add(a, 0, 1)\nb[0] = a[0]\natomic.add(a, 1, 1)"
    arrays = np.zeros(16, np.float32), np.zeros(16, np.float32)
    assert ".v2." not in make_kernel("a, b", body).compile("sm_90", 1)(*arrays).asm
    merged = make_kernel("a, b", body.replace("b[0] = a[0]", "pass"))
    assert ".v2." in merged.compile("sm_90", 1)(*arrays).asm


@pytest.mark.parametrize("count", [1, 8])
def test_a_stray_row_is_a_fault_and_touches_nothing(device, count):
    whole, values = np.zeros((5, 16), HALVES[1]), np.ones((2, 16), HALVES[1])
    with pytest.raises(lw.LaunchError, match="`table`"):
        scatter.on(device)[2, 4](np.array([1, 3]), values, whole[:3], count)
        lw.synchronize(device)
    assert not whole[3:].any()
