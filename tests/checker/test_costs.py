"""Wavefronts and sectors, against counts by hand, from hardware, and from the layout solver."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import make_kernel
from tile_kernels import cases, example_arguments

import lanewise as lw
from lanewise import banks
from lanewise._tools.cli.kernels import transpose
from lanewise.testing import assert_clean


def aligned(count, dtype):
    raw = np.zeros(count * np.dtype(dtype).itemsize + 32, np.uint8)
    return raw[-raw.ctypes.data % 32 :].view(dtype)[:count]


@pytest.mark.parametrize(
    ("layout", "ways"), [("auto", 1), ("row_major", 32), (lw.Swizzle(4, 0, 5), 2)]
)
def test_transpose(layout, ways):
    a, out = aligned(96 * 64, "f4").reshape(96, 64), aligned(96 * 64, "f4").reshape(64, 96)
    report = transpose.check()[(2, 3), (32, 8)](a, out, layout)
    rows = a.size // 32
    assert report.ok
    assert [(x.array, x.op, x.requests, x.wavefronts, x.ideal) for x in report.shared_accesses] == [
        ("tile", "store", rows, rows, rows),
        ("tile", "load", rows, ways * rows, rows),
    ]
    assert report.shared_accesses[1].worst.wavefronts == ways
    assert [(x.array, x.op, x.sectors, x.ideal) for x in report.global_accesses] == [
        ("src", "load", 4 * rows, 4 * rows),
        ("dst", "store", 4 * rows, 4 * rows),
    ]


@lw.kernel
def gather(indices, out, count: lw.Const[int], storing: lw.Const[bool]):
    """Each thread moves `count` elements at a multiple of `count`, unless its index is -1."""
    tile, i = lw.shared(32768 // out.dtype.itemsize, out.dtype, "row_major"), lw.grid.thread_id()
    if indices[i] >= 0:
        if storing:
            lw.store(tile, indices[i] * count, (out[i],) * count)
        else:
            out[i] = sum(lw.load(tile, indices[i] * count, count))


def priced(indices, width, op, target="sm_90", threads=32):
    dtype, count = (f"u{width}", 1) if width < 4 else ("u4", width // 4)
    out = np.zeros(len(indices), dtype)
    report = gather.check(target)[len(out) // threads, threads](indices, out, count, op == "store")
    (access,) = report.shared_accesses
    return access


def test_wavefronts_equal_those_recorded_on_an_h100():
    text = (Path(__file__).parents[1] / "data" / "h100_wavefronts.jsonl").read_text()
    records = [x for x in map(json.loads, text.splitlines()) if x["op"] in ("load", "store")]
    assert records
    for op, width in sorted({(x["op"], x["width"]) for x in records}):
        same = [x for x in records if (x["op"], x["width"]) == (op, width)]
        indices = np.array([-1 if a is None else a // width for x in same for a in x["addresses"]])
        assert priced(indices, width, op).wavefronts == sum(x["wavefronts"] for x in same)


@pytest.mark.parametrize("target", ["sm_90", "gfx942", "gfx1100"])
@pytest.mark.parametrize(("width", "op"), [(1, "load"), (4, "store"), (8, "load"), (16, "load")])
def test_data_dependent_indices_in_a_partial_subgroup(target, width, op):
    indices = np.random.default_rng(width).integers(-1, 90, (5, 80))
    lanes = banks.subgroup_size(target)
    requests = [
        banks.explain(
            [None if x < 0 else x * width for x in row[at : at + lanes]], width, op, target
        )
        for row in indices
        for at in range(0, 80, lanes)
    ]
    access = priced(indices.ravel(), width, op, target, threads=80)
    assert access.requests == len(requests)
    assert access.wavefronts == sum(request.wavefronts for request in requests)
    assert access.ideal == sum(request.ideal for request in requests)


@pytest.mark.parametrize(
    ("index", "sectors", "used"),
    [
        ("t", 4, 4),
        ("t + 1", 5, 4),
        ("2 * t", 8, 4),
        ("8 * t", 32, 4),
        ("0", 1, 1),
        ("t // 2", 2, 2),
    ],
)
def test_sectors(index, sectors, used):
    kernel = make_kernel("a, out", f"t = block.thread_id()\nout[grid.thread_id()] = a[{index}]")
    access = kernel.check()[3, 32](aligned(256, "f4"), aligned(96, "f4")).global_accesses[0]
    assert (access.array, access.sectors, access.ideal) == ("a", 3 * sectors, 3 * used)


def test_a_strided_argument_is_priced_where_it_lies():
    kernel = make_kernel("a", "a[block.thread_id()] = 1")
    (access,) = kernel.check()[1, 32](aligned(128, "f4")[::-4]).global_accesses
    assert (access.sectors, access.ideal) == (16, 4)


@pytest.mark.parametrize(
    ("shift", "requests", "sectors"),
    [
        (0, 1, 16),  # one 16-byte load
        (2, 2, 16 + 17),  # two of 8 bytes
        (1, 4, 16 + 16 + 16 + 17),  # four of 4 bytes
    ],
)
def test_a_vector_is_priced_at_the_width_that_its_alignment_allows(shift, requests, sectors):
    kernel = make_kernel(
        "a, out, shift",
        "t = block.thread_id()\nout[t] += sum(lw.load(a, 4 * t + shift, 4))",
    )
    a, out = aligned(160, "f4"), aligned(32, "f4")
    (access,) = (x for x in kernel.check()[1, 32](a, out, shift).global_accesses if x.array == "a")
    assert (access.requests, access.sectors) == (requests, sectors)


def test_neighbours_are_priced_as_the_compiler_merges_them(capsys):
    kernel = make_kernel(
        "a, alias",
        """
        tile, t = lw.shared(128, lw.f32, "row_major"), block.thread_id()
        for k in range(4):
            tile[4 * t + k] = a[t] + k
        block.sync()
        a[t] += tile[t]
        alias[t] *= 2
        if t == 0:
            print("once")
        """,
    )
    a = np.zeros(32, np.float32)
    store, _ = kernel.check()[1, 32](a, a[:]).shared_accesses
    assert (store.requests, store.wavefronts, store.ideal, store.worst.width) == (1, 4, 4, 16)
    # Pricing runs the kernel a second time, which must leave no trace.
    np.testing.assert_array_equal(a, np.arange(32) % 4 * 2)
    assert capsys.readouterr().out == "once\n"


@pytest.mark.parametrize("layout", ["row_major", "auto"])
@pytest.mark.parametrize("case", cases(384), ids=lambda case: case.name)
def test_totals_equal_the_compilers_prediction(case, layout):
    arguments = *example_arguments(case, np.random.default_rng(0)), layout
    report = case.kernel.check()[2, case.block](*arguments)
    predicted = case.kernel.compile("sm_90", case.block)(*arguments).layouts.values()
    assert_clean(report)
    assert sum(x.wavefronts for x in report.shared_accesses) == 2 * sum(
        x.wavefronts for x in predicted
    )


def test_atomics_and_library_scratch_are_listed_at_the_users_line():
    kernel = make_kernel("a", "atomic.add(a, 0, block.reduce(block.thread_id()))")
    report = kernel.check()[1, 64](np.zeros(1, np.int32))
    assert_clean(report)
    assert {x.array for x in report.shared_accesses} == {"reduce's scratch"}
    assert [x.op for x in report.global_accesses] == ["atomic"]
    assert len({(x.file, x.line) for x in report.shared_accesses + report.global_accesses}) == 1


def test_subgroups_narrower_than_the_bank_model():
    a = np.ones((32, 32), np.float32)
    report = transpose.check("vulkan", subgroup_size=8)[1, (32, 8)](a, a.copy(), "row_major")
    assert [(x.wavefronts, x.ideal) for x in report.shared_accesses] == [(128, 128), (1024, 128)]


def test_the_cpu_has_no_costs():
    a = np.ones((32, 32), np.float32)
    report = transpose.check("cpu")[1, (32, 8)](a, np.empty_like(a))
    assert (report.ok, report.shared_accesses, report.global_accesses) == (True, [], [])
