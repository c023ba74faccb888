"""A new operation takes its record, and one row for each back end. These tests add some so."""

import re

import numpy as np
import pytest
from vulkan_support import validate

import lanewise as lw
from lanewise import block, grid, subgroup
from lanewise._backends.cpu.emitter.block import CpuEmitter
from lanewise._backends.llvm.gpu import GpuEmitter
from lanewise._backends.llvm.writer import LlvmWriter
from lanewise._backends.vulkan.emitter import routines
from lanewise._backends.vulkan.emitter.kernel import SpirvEmitter
from lanewise._checker.operations import Operations
from lanewise._compiler.frontend import arrays, current, intrinsic
from lanewise._compiler.ir import AccessRule, Effect, Kind, ops
from lanewise._jit.checking import _WRITTEN_IN_PTX
from lanewise._language.toolkit import primitive

# An operation with two accesses, which copies `count` elements from one array to another.
COPY = ops.memory_operation(
    "test_copy", AccessRule(array="source", reads=True), AccessRule(array="array", writes=True)
)
# A pure operation, which clears the bits of its first operand that its second has set.
CLEAR = Kind("test_clear", lambda types, attrs: types[:1], evaluate=lambda a, b: a & ~b)


def emit_copy(self, op, *operands):
    source, target = op.accesses
    self.write_elements(target, self.read_elements(source))


def run_copy(self, op, operands, mask):
    source, target = op.accesses
    elements = self.memory.read_elements(source, operands, mask)
    self.memory.write_elements(target, operands, mask, elements)


def compute_clear(self, dtype, result, a, b):
    return self.binary("and", a, self.binary("xor", b, -1))


@pytest.fixture(autouse=True)
def rows(monkeypatch):
    for emitter in (CpuEmitter, GpuEmitter, SpirvEmitter):
        monkeypatch.setattr(emitter, "emit_test_copy", emit_copy, raising=False)
    monkeypatch.setattr(Operations, "run_test_copy", run_copy, raising=False)
    monkeypatch.setattr(LlvmWriter, "compute_test_clear", compute_clear, raising=False)
    monkeypatch.setitem(routines._ROUTINES, CLEAR, lambda a, b: a & (b ^ -1))


@intrinsic
def copy(source, i, target, j, count=1):
    indices = *arrays.indices(source, i), *arrays.indices(target, j)
    current().builder.effect(COPY, *indices, source=source, array=target, count=count)


@lw.kernel
def shift(a, out, by):
    i = grid.thread_id()
    copy(a, i + by, out, i)


@lw.kernel
def transpose(a, out):
    """Goes through every space of memory, and indexes the local only by a constant."""
    row, column = block.thread_id(1), block.thread_id(0)
    tile, held = lw.shared((16, 16), a.dtype), lw.local(1, a.dtype)
    copy(a, (row, column), tile, (row, column))
    block.sync()
    copy(tile, (column, row), held, 0)
    out[row, column] = held[0]


@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
def test_a_copy_runs_through_every_space(any_pipeline_device, dtype):
    a = np.random.default_rng(0).integers(0, 3, (16, 16)).astype(dtype)
    out = np.zeros_like(a)
    transpose.on(any_pipeline_device)[1, (16, 16)](a, out)
    np.testing.assert_array_equal(out, a.T)


def test_the_checker_runs_and_prices_both_accesses():
    a, out = np.arange(256, dtype=np.float32).reshape(16, 16), np.zeros((16, 16), np.float32)
    report = transpose.check("sm_90")[1, (16, 16)](a, out)
    np.testing.assert_array_equal(out, a.T)
    assert report.ok
    assert [(x.array, x.op) for x in report.global_accesses] == [("a", "load"), ("out", "store")]
    # Without a swizzle, the load of a column would conflict.
    costs = [(x.op, x.wavefronts) for x in report.shared_accesses]
    assert costs == [("store", 8), ("load", 8)]


def test_a_copy_of_several_elements(device):
    @lw.kernel
    def kernel(a, out):
        i = grid.thread_id()
        copy(a, 8 * i, out, 8 * (31 - i), 8)

    a = np.arange(256, dtype=np.float16)
    out = lw.zeros(256, lw.f16, device)
    kernel.on(device)[1, 32](lw.to_device(a, device), out)
    np.testing.assert_array_equal(out.numpy().reshape(32, 8), a.reshape(32, 8)[::-1])
    with pytest.raises(lw.LaunchError, match=r"(?s)255.*`a`|`a`.*255"):
        kernel.on("cpu")[1, 32](a[:255], np.zeros_like(a))


@pytest.mark.parametrize(("sizes", "array"), [((32, 40), "a"), ((40, 31), "out")])
def test_a_stray_index_is_found_in_either_access(sizes, array):
    a, out = (np.zeros(size, np.int32) for size in sizes)
    with pytest.raises(lw.LaunchError, match=f"`{array}`"):
        shift.on("cpu")[1, 32](a, out, 1)
    (finding,) = shift.check()[1, 32](a, out, 1).findings
    assert finding.kind == "out_of_bounds"
    assert ("reads `a[32]`" if array == "a" else "writes `out[31]`") in finding.message


def test_a_race_between_the_two_accesses_is_found():
    a = np.zeros(40, np.int32)
    assert shift.check()[1, 32](a, a, 0).ok
    (finding,) = shift.check()[1, 32](a, a, 1).findings
    assert finding.kind == "race"
    assert re.search("reads `a`.* writes the same memory as `out", finding.message)


def test_only_the_target_counts_as_written():
    a, out = np.zeros(32, np.int32), np.zeros(32, np.int32)
    a.flags.writeable = False
    shift.on("cpu")[1, 32](a, out, 0)
    with pytest.raises(lw.LaunchError, match="read-only"):
        shift.on("cpu")[1, 32](out, a, 0)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_only_the_source_is_readonly(target):
    compiled = shift.compile(target, 64)(np.zeros(64, np.int32), np.zeros(64, np.int32), 0)
    pointers = re.findall(r"ptr addrspace\(1\) align \d+ ([a-z ]*)%arg", compiled._module.text)
    assert pointers == ["noalias readonly ", ""]
    assert [(x.array, x.op) for x in compiled.accesses] == [("a", "load"), ("out", "store")]
    assert compiled.binary


def test_only_the_source_is_not_writable_on_vulkan():
    compiled = shift.compile("vulkan", 64)(np.zeros(64, np.int32), np.zeros(64, np.int32), 0)
    validate(compiled)
    flags = re.findall(r"Op(Load|Store) .* (Aligned\S*) 4", compiled.asm)
    assert flags == [("Load", "Aligned"), ("Store", "Aligned|NonPrivatePointer")]


def test_a_copy_between_locals_carries_their_divergence():
    @lw.kernel
    def kernel(a):
        first, second = lw.local(1, a.dtype), lw.local(1, a.dtype)
        first[0] = a[block.thread_id()]
        copy(first, 0, second, 0)
        if second[0] > 0:
            block.sync()

    with pytest.raises(lw.CompileError, match="control flow that may diverge"):
        kernel.compile("sm_90", 64)(np.zeros(64, np.int32))


def test_stores_to_neighbours_are_not_merged_past_a_copy(any_pipeline_device):
    @lw.kernel
    def kernel(out):
        i, tile = block.thread_id(), lw.shared(64, lw.i32)
        tile[2 * i] = i
        copy(tile, 2 * i, out, i)
        tile[2 * i + 1] = 0

    out = np.zeros(32, np.int32)
    kernel.on(any_pipeline_device)[1, 32](out)
    np.testing.assert_array_equal(out, np.arange(32))


def test_a_record_that_leaves_out_an_array_is_an_error():
    forgetful = Kind("test_forgetful", lambda types, attrs: (), Effect.WRITE)

    @lw.kernel
    def kernel(a):
        primitive(forgetful, array=a)

    with pytest.raises(lw.CompileError, match="does not say what it does to an array"):
        kernel.compile("sm_90", 32)(np.zeros(1, np.int32))


def test_a_result_that_no_record_explains_may_vary():
    clock = Kind("test_clock", lambda types, attrs: (lw.i32,), Effect.READ)

    @lw.kernel
    def kernel():
        if primitive(clock) > 0:
            subgroup.sync()

    with pytest.raises(lw.CompileError, match="control flow that may diverge"):
        kernel.compile("sm_90", 32)()


@lw.kernel
def clear(a, out):
    i = lw.i32(block.thread_id())
    folded = primitive(CLEAR, lw.i32(0x700), lw.i32(0x100))
    out[i] = primitive(CLEAR, a[i], i) + primitive(CLEAR, i, lw.i32(5)) + folded


def test_a_pure_operation_needs_no_row_in_the_checker_or_the_analyses(device):
    a, i = np.arange(100, 132, dtype=np.int32), np.arange(32)
    for launcher in (clear.on(device), clear.check()):
        out = np.zeros_like(a)
        launcher[1, 32](a, out)
        np.testing.assert_array_equal(out, (a & ~i) + (i & ~5) + 0x600)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_one_row_serves_every_back_end_of_llvm(target):
    assert clear.compile(target, 64)(np.zeros(64, np.int32), np.zeros(64, np.int32)).binary


def test_an_operation_with_no_evaluation_takes_a_row_everywhere(device, monkeypatch):
    opaque = Kind("test_opaque", lambda types, attrs: types, Effect.READ)
    for owner, name, row in [
        (CpuEmitter, "emit", lambda self, op: [self.vector(op.operands[0])]),
        (GpuEmitter, "emit", lambda self, op, x: x),
        (SpirvEmitter, "emit", lambda self, op, x: x),
        (Operations, "run", lambda self, op, operands, mask: operands),
    ]:
        monkeypatch.setattr(owner, f"{name}_test_opaque", row, raising=False)

    @lw.kernel
    def kernel(out):
        i = lw.i32(block.thread_id())
        out[primitive(opaque, 31 - i)] = i

    for launcher in (kernel.on(device), kernel.check()):
        out = np.zeros(32, np.int32)
        launcher[1, 32](out)
        np.testing.assert_array_equal(out, np.arange(32)[::-1])
    assert kernel.compile("sm_90", 32)(out).binary


def test_the_checker_has_a_row_for_each_operation_of_the_front_end():
    kinds = [kind for kind in vars(ops).values() if isinstance(kind, Kind) and not kind.evaluate]
    # The checker traces a kernel for a target that has nothing written in PTX.
    kinds = [kind for kind in kinds if kind.needs not in _WRITTEN_IN_PTX]
    without = {kind.name for kind in kinds if not hasattr(Operations, f"run_{kind.name}")}
    # The interpreter runs the first two itself. Only late passes make the next two, and the
    # checker's targets lack the last.
    assert without == {"if", "loop", "results", "landmark", "cooperative_product"}
