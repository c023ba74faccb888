"""TMA's descriptors, from the front end to the driver, whose mock keeps the rules of cuda.h."""

import ctypes
import itertools
import math
import re

import numpy as np
import pytest
from backends.cuda.mock import Elsewhere, TensorMap

import lanewise as lw
from lanewise import block
from lanewise._compiler.frontend import intrinsic, tensor_maps
from lanewise._compiler.ir import Const, ops
from lanewise._jit.pipeline import Compilation
from lanewise._language.toolkit import emit, is_native

BASE, STREAM = 1 << 40, 1 << 30
OUT = Elsewhere(BASE - 4096, (32,), (1,), lw.u64)


@intrinsic
def describe(array, swizzle=128, writes=False):
    """A map whose box has rows of 32 bytes, and 2, 3, ... along its other dimensions. Or zero."""
    if not is_native("tma") or tensor_maps.refusal(array):
        return Const(lw.u64, 0)
    box = dict(zip(tensor_maps.map_axes(array), (32 // array.dtype.itemsize, 2, 3, 4, 5)))  # noqa: B905
    return tensor_maps.tensor_map(array, [box[axis] for axis in sorted(box)], swizzle, writes)


@intrinsic
def instructions(text, *operands):
    """As `lw.ptx`, which would refuse these for their effects. They give an i32."""
    return emit(ops.PTX, *operands, text=text, dtypes=(lw.i32,), version="")


@pytest.fixture
def reader():
    @lw.kernel
    def reader(out, a):
        out[block.thread_id()] = describe(a)

    return reader


@pytest.fixture
def writer():
    @lw.kernel
    def writer(out, a):
        out[block.thread_id()] = describe(a, writes=True)

    return writer


def maps_for(kernel, mock, array):
    kernel[1, 32](OUT, array)
    return mock.launches[-1].maps


def test_a_map_is_a_parameter_that_is_never_copied(ptxas):
    @lw.kernel
    def fetch(a, b, n):
        for i in range(n):
            chosen = describe(a) if b[i, 0] > 0 else describe(b) + describe(a) - describe(a)
            a[i, 0] = instructions("prefetch.tensormap [$1]; mov.b32 $0, 0;", chosen)

    x = np.zeros((8, 8), np.int32)
    compiled = fetch.compile("sm_90", 32)(x, x.copy(), 3)
    assert re.findall(r"\.param \.align 64 \.b8 fetch_param_(\d+)\[128\]", compiled.asm) == [*"01"]
    assert compiled.asm.count("cvta.param") == 2 and "local" not in compiled.asm
    assert " 0 bytes stack frame" in ptxas(compiled)


@pytest.mark.usefixtures("eager")
def test_both_launchers_describe_each_element_where_it_is(mock_cuda, reader):
    rng = np.random.default_rng(0)
    for rank in range(1, 6):
        order = rng.permutation(rank)
        for _ in range(8):
            shape, strides, step = rng.integers(2, 5, rank), np.zeros(rank, int), 1
            for axis in order:
                strides[axis] = step
                step = -(-step * int(shape[axis] + rng.integers(3)) // 8) * 8
            address = BASE + 16 * int(rng.integers(100))
            array = Elsewhere(address, (*shape.tolist(),), (*strides.tolist(),), lw.f16)
            (found,) = maps_for(reader, mock_cuda, array)
            axes = [order[0], *(axis for axis in reversed(range(rank)) if axis != order[0])]
            box, in_bytes = (16, 2, 3, 4, 5)[:rank], (*2 * strides[axes[1:]],)
            assert found == TensorMap("FLOAT16", address, (*shape[axes],), in_bytes, box, "128B")
    assert mock_cuda.native_launches >= 25


TYPES = {
    "UINT8": "bool i8 u8",
    "UINT16": "i16 u16",
    "UINT32": "u32",
    "INT32": "i32",
    "UINT64": "i64 u64",
    "FLOAT16": "f16",
    "BFLOAT16": "bf16",
    "FLOAT32": "f32",
    "FLOAT64": "f64",
}


def test_every_dtype_has_a_map(mock_cuda, reader):
    expected = {name: kind for kind, names in TYPES.items() for name in names.split()}
    for dtype in lw._dtypes.ALL:
        if not dtype._is_complex:
            (found,) = maps_for(reader, mock_cuda, Elsewhere(BASE, (3, 5), (16, 1), dtype))
            assert found.type == expected.get(dtype.name, "UINT8")
            assert found.strides == (16 * dtype.itemsize,) and found.box[0] == 32 // dtype.itemsize


# Each has an offset in bytes, a shape, strides in f32, and whether a map can describe it.
LAYOUTS = [
    (0, (8, 8), (8, 1), True),
    (4, (8, 8), (8, 1), False),
    (0, (8, 8), (9, 1), False),
    (0, (8, 8), (0, 1), False),
    (0, (8, 8), (-8, 1), False),
    (0, (2, 8), (1 << 38, 1), False),
    (0, (2, 8), ((1 << 38) - 4, 1), True),
    (0, (8, 8), (16, 4), False),
    (0, (8, 8), (1, 1), False),
    (0, (8, 7), (4, 1), True),
    (0, (1, 7), (7, 1), True),
    (0, (1, 7), (-3, 1), True),
    (0, (8, 1), (4, 77), True),
    (0, (1 << 31,), (1,), True),
    (0, ((1 << 31) + 1,), (1,), False),
    (0, (2,) * 6, (128, 64, 32, 16, 8, 1), False),
    (0, (), (), False),
]


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("direction", [1, -1])
def test_code_serves_only_the_layouts_that_it_asked_about(mock_cuda, reader, direction):
    for offset, shape, strides, is_mapped in LAYOUTS[::direction] * 3:
        maps = maps_for(reader, mock_cuda, Elsewhere(BASE + offset, shape, strides, lw.f32))
        assert len(maps) == is_mapped, (offset, shape, strides)
    assert mock_cuda.native_launches >= len(LAYOUTS)


def test_code_that_does_not_ask_serves_any_stride(mock_cuda):
    @lw.kernel
    def corner(out, a):
        out[block.thread_id()] = a[block.thread_id(), block.thread_id()]

    for stride in (32, 0, -32):
        corner[1, 32](OUT, Elsewhere(BASE + 65536, (32, 32), (stride, 1), lw.u64))
    assert len(mock_cuda.modules) == 1


def test_an_empty_array_is_described_as_one_spare_zero(mock_cuda, reader, writer):
    for shape in [(0, 8), (8, 0), (0, 0)]:
        empty = Elsewhere(0, shape, (8, 1), lw.f32)
        (read,), (written,) = (maps_for(x, mock_cuda, empty) for x in (reader, writer))
        assert read.sizes == written.sizes == (1, 1) and read.address != written.address
        assert read.address in mock_cuda.memory and ctypes.string_at(read.address, 16) == bytes(16)


def test_a_host_array_is_described_where_its_copy_is(mock_cuda, reader):
    whole = np.arange(96, dtype=np.float32).reshape(12, 8)
    for host in (whole, whole[1:, :5], whole.T):
        (found,) = maps_for(reader.on("cuda"), mock_cuda, host)
        assert found.address != host.ctypes.data
        rows = host.T if host.strides[0] == 4 else host
        for row, column in itertools.product(*map(range, found.sizes[::-1])):
            place = found.address + row * found.strides[0] + 4 * column
            assert ctypes.c_float.from_address(place).value == rows[row, column]


def test_a_map_that_writes_counts_as_a_store(mock_cuda, reader, writer):
    frozen = Elsewhere(BASE, (8, 8), (8, 1), lw.f32, writable=False)
    assert maps_for(reader, mock_cuda, frozen)
    with pytest.raises(lw.LaunchError, match="writes argument `a`"):
        writer[1, 32](OUT, frozen)

    @lw.kernel
    def both(out, a, writes: lw.Const):
        out[block.thread_id()] = describe(a, writes=writes) + a[block.thread_id()]

    arrays = np.zeros(32, np.uint64), np.zeros(32, np.uint64)
    for writes in (False, True):
        assert ("ld.global.nc" in both.compile("sm_90", 32)(*arrays, writes).asm) != writes


@pytest.mark.usefixtures("eager")
def test_maps_go_with_derived_slots_and_those_for_faults(mock_cuda):
    @lw.kernel
    def mixed(out, a, ids, x):
        total = describe(a, 32) + describe(a, 64) + describe(a, 32) + describe(ids, 0)
        out[ids[0]] = total + lw.u64(1 / math.sqrt(x))

    a, ids = Elsewhere(BASE, (8, 8), (8, 1), lw.f32), Elsewhere(2 * BASE - 64, (4,), (1,), lw.i32)
    for root in range(1, 6):
        mixed[1, 32](OUT, a, ids, 0.25**root)
        launch = mock_cuda.launches[-1]
        assert [x.swizzle for x in launch.maps] == ["32B", "64B", "NONE"]
        assert launch.slots[0] == BASE - 4096 and launch.slots[-4] == 2**root
    assert mock_cuda.native_launches
    mock_cuda.fault(launch, index=99, size=32)
    with pytest.raises(lw.LaunchError, match="index 99"):
        lw.synchronize("cuda")


def test_cached_code_keeps_its_maps(mock_cuda, reader, monkeypatch):
    array = Elsewhere(BASE, (8, 8), (8, 1), lw.f32)
    first = maps_for(reader, mock_cuda, array)
    monkeypatch.delattr(Compilation, "build")
    assert first and maps_for(lw.kernel(reader.__wrapped__), mock_cuda, array) == first


def test_a_graph_captures_the_first_launch(mock_cuda, reader):
    mock_cuda.capturing.add(STREAM)
    reader[1, 32, STREAM](OUT, Elsewhere(BASE, (8, 8), (8, 1), lw.f32))
    (launch,) = mock_cuda.launches
    assert launch.stream == STREAM and launch.maps[0].address == BASE
    assert not mock_cuda.spoiled_capture
    mock_cuda.destroy_graph()


def test_trials_describe_their_stand_ins(mock_cuda, writer):
    out, a = lw.empty(32, lw.u64, "cuda"), lw.empty((8, 8), lw.f32, "cuda")
    lw.autotune([{"block": 32}, {"block": 16}], grid=1)(writer)(out, a)
    *trials, last = (launch.maps[0].address for launch in mock_cuda.launches if launch.maps)
    assert trials and last == a._lanewise_view.address and last not in trials


@pytest.mark.usefixtures("eager")
def test_nothing_runs_if_the_driver_refuses_a_map(mock_cuda, reader):
    array = Elsewhere(BASE, (8, 6), (8, 1), lw.f32)
    for _ in range(4):
        reader[1, 32](OUT, array)
    mock_cuda.failures["cuTensorMapEncodeTiled"] = "INVALID_VALUE"
    with pytest.raises(lw.DeviceError, match=r"sizes \[6, 8\], with strides of \[32\] bytes"):
        reader[1, 32](OUT, array)
    assert len(mock_cuda.launches) == 4


def test_the_checker_is_given_no_maps(reader):
    out = np.ones(32, np.uint64)
    reader.check("sm_90")[1, 32](out, np.zeros((8, 8), np.float32))
    assert not out.any()


def test_only_wgmma_ties_code_to_hopper(ptxas):
    @lw.kernel
    def wgmma_or_not(out, text: lw.Const):
        out[0] = instructions(text + "mov.b32 $0, 0;")

    for text, target in (("", "sm_90"), ("wgmma.fence.sync.aligned;", "sm_90a")):
        compiled = wgmma_or_not.compile("sm_90", 128)(np.zeros(1, np.int32), text)
        assert f".target {target}\n" in compiled.asm and compiled.target == "sm_90"
        assert f"Used {compiled.registers} registers" in ptxas(compiled)


@pytest.mark.usefixtures("eager")
def test_a_gpu_copies_a_box_through_a_map(cuda):
    if "tma" not in cuda._target.operations:
        pytest.skip("this GPU has no TMA")
    whole = np.arange(240, dtype=np.int32).reshape(12, 20)
    for host in (whole, whole[:1], whole[:0]):
        there, out = lw.to_device(host, cuda), lw.empty(16, lw.i32, cuda)
        for array, row, column in itertools.product((host, there), (0, 3, 11), (0, 4, 16)):
            copy_box.on(cuda)[1, 16](out, array, row, column)
            expected = np.pad(host, (0, 32))[row : row + 2, column : column + 8]
            np.testing.assert_array_equal(np.asarray(out).reshape(2, 8), expected)


def test_that_copy_assembles(ptxas):
    x = np.zeros((8, 8), np.int32)
    assert " 0 bytes stack frame" in ptxas(copy_box.compile("sm_90", 16)(x[0].copy(), x, 0, 0))


_COPY_BOX = """
.shared .align 128 .b8 box[64]; .shared .align 8 .b64 landed; .reg .pred p; .reg .b32 place;
setp.eq.s32 p, $4, 0;
@p mbarrier.init.shared::cta.b64 [landed], 1;
fence.proxy.async; bar.sync 0;
@p mbarrier.arrive.expect_tx.shared::cta.b64 _, [landed], 64;
@p cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [box], [$1, {$3, $2}], [landed];
again: mbarrier.try_wait.parity.shared::cta.b64 p, [landed], 0; @!p bra again;
mov.u32 place, box; mad.lo.s32 place, $4, 4, place; ld.shared.b32 $0, [place];
"""  # noqa: E501


@lw.kernel
def copy_box(out, a, row, column):
    i = block.thread_id()
    out[i] = instructions(_COPY_BOX, describe(a, 0), lw.i32(row), lw.i32(column), lw.i32(i))
