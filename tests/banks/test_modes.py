"""The modes of TMA and `wgmma`, against models of those two that follow NVIDIA's manuals."""

import itertools
import os
import shutil
import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise.banks import Access, solve, wavefronts
from lanewise.layout import Swizzle

LANES = range(32)
DTYPES = {1: "u8", 2: "bf16", 4: "f32", 8: "f64"}


def every_mode(shape, itemsize, used_by):
    dtype = DTYPES[itemsize]
    names = dict(solve(shape, dtype, [], used_by=used_by).mode_costs)
    return [solve(shape, dtype, [], used_by=used_by, layout=name) for name in names]


def swizzled(address, span):
    """Within each `span` bytes, chunks of 16 are exchanged by the number of the 128-byte line."""
    return address ^ (address // 128 % (span // 16) * 16) if span else address


@pytest.mark.parametrize("itemsize", DTYPES)
@pytest.mark.parametrize("rows", [(), (3,), (8,), (24,), (2, 16), (2, 3, 8), (520,)])
def test_the_boxes_of_tma_put_each_element_at_its_offset(itemsize, rows):
    for row_bytes in (16, 48, 96, 128, 384):
        shape = (*rows, row_bytes // itemsize)
        for solution in every_mode(shape, itemsize, "tma"):
            mode = solution.mode
            (height, width), name = mode.box, mode.tensor_map_swizzle.split("_")[-1]
            span = 0 if name == "NONE" else int(name[:-1])
            assert max(mode.box) <= 256 and width * itemsize % 16 == 0
            assert span in (0, width * itemsize)
            expected = solution.layout.offsets().reshape(-1, *(1, *shape)[-2:]) * itemsize
            box, start = np.arange(height * width).reshape(height, width) * itemsize, 0
            for slab in expected:
                corners = range(0, slab.shape[1], width), range(0, slab.shape[0], height)
                for column, row in itertools.product(*corners):
                    assert start % 128 == 0
                    part = slab[row : row + height, column : column + width]
                    np.testing.assert_array_equal(swizzled(start + box, span), part)
                    start += box.size * itemsize
            assert start == solution.bytes == mode.copies * box.size * itemsize


def read_by_wgmma(bits, start, transposed, mn, k, itemsize):
    """The address of an operand's element, by the PTX manual's table of canonical layouts."""
    span = (0, 128, 64, 32)[bits >> 62]
    leading, stride = ((bits >> at & 0x3FFF) * 16 for at in (16, 32))
    width = span or 16
    if transposed:
        outer, inner = divmod(mn * itemsize, width)
        across, down = (leading, stride) if span else (stride, leading)
        offset = inner + outer * across + k % 8 * width + k // 8 * down
    else:
        chunk, inner = divmod(k * itemsize, 16)
        offset = mn % 8 * width + mn // 8 * stride + inner + chunk * (16 if span else leading)
    return swizzled(start + offset, span)


@pytest.mark.parametrize(
    ("itemsize", "engine"), [(1, "wgmma"), (2, "wgmma"), (4, "wgmma"), (2, "wgmma.trans")]
)
def test_wgmma_finds_each_element_through_its_descriptor(itemsize, engine):
    seen, step = set(), 32 // itemsize
    for rows, row_bytes in itertools.product((16, 48, 128), (32, 96, 128, 512)):
        for solution in every_mode((rows, row_bytes // itemsize), itemsize, engine):
            (descriptor,), transposed = solution.mode.descriptors, engine == "wgmma.trans"
            plain = solution.layout.layout if solution.swizzle else solution.layout
            places, starts = (x.offsets() * itemsize for x in (solution.layout, plain))
            if transposed:
                places, starts = places.T, starts.T
            mn, k = np.indices((len(places), step))
            for first in range(0, places.shape[1], step):
                read = read_by_wgmma(descriptor.bits, starts[0, first], transposed, mn, k, itemsize)
                np.testing.assert_array_equal(read, places[:, first : first + step])
            seen.add(solution.mode.name)
    assert seen == {"128B", "64B", "32B", "interleaved"}


def test_the_cheapest_mode_is_chosen():
    rng, winners = np.random.default_rng(0), set()
    for _ in range(40):
        height, step = 1 << int(rng.integers(6)), int(rng.integers(1, 3))
        coords = [(lane % height, lane // height * step) for lane in LANES]
        costs = {
            x.mode.name: wavefronts([4 * x.offset(at) for at in coords])
            for x in every_mode((32, 64), 4, "tma")
        }
        best = solve((32, 64), "f32", [Access(coords)], used_by=["tma"])
        assert dict(best.mode_costs) == costs and best.optimal
        assert best.wavefronts == costs[best.mode.name] == min(costs.values())
        winners.add(best.mode.name)
    assert len(winners) > 2


def test_a_mode_may_cost_more_than_a_free_swizzle():
    column = [Access([(lane, 0) for lane in LANES])]
    assert solve((32, 32), "f32", column).wavefronts == 1
    assert solve((32, 32), "f32", column, used_by="tma").wavefronts == 4


def test_among_equals_the_mode_takes_the_fewest_copies():
    assert solve((64, 128), "f16", [], used_by="tma").mode.name == "unswizzled"
    assert solve((64, 128), "f16", [], used_by=("tma", "wgmma")).mode.name == "128B"


def test_a_given_layout_is_recognised():
    matrix = [Access([(lane, 0) for lane in LANES], op="ldmatrix.x4")]
    usual = solve((64, 64), "f16", matrix, used_by="wgmma", layout=Swizzle(3, 3, 3))
    plain = solve((64, 64), "f16", matrix, used_by="tma", layout="row_major")
    assert (usual.mode.name, usual.optimal) == ("128B", True)
    assert (plain.mode.name, plain.optimal) == ("unswizzled", False)
    assert solve((64, 64), "f16", matrix, "sm_80", layout="128B").layout == usual.layout


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((64, 60), "f16", {"used_by": "wgmma"}, "32 bytes in a row, and the tile has 120; 128"),
        ((60, 64), "f16", {"used_by": "wgmma"}, "8 rows, and the tile has 60; 64"),
        ((8, 64), "f16", {"used_by": "wgmma.trans"}, "16 rows"),
        ((64, 64), "f32", {"used_by": "wgmma.trans"}, "only elements of 2 bytes"),
        ((64, 64), "f64", {"used_by": "wgmma"}, "1, 2 or 4 bytes"),
        ((64, 3), "f32", {"used_by": "tma"}, "16 bytes in a row"),
        ((1000,), "f32", {"used_by": "tma"}, "several TMA copies"),
        ((1 << 14, 64), "f16", {"used_by": "wgmma"}, "too tall"),
        ((64, 64), "f16", {"used_by": "tma", "target": "sm_80"}, "sm_80 has no tma"),
        ((64, 64), "f16", {"used_by": "wgmma", "target": "sm_100"}, "sm_100 has no wgmma"),
        ((64, 64), "f16", {"used_by": "tma", "target": "gfx942"}, "gfx942 has no tma"),
        ((64, 64), "f16", {"used_by": ["mma"]}, "not 'mma'"),
        ((64, 64), "f16", {"used_by": 3}, "not 3"),
        ((64, 32), "f16", {"used_by": "wgmma", "layout": "128B"}, "one of 64B, 32B, interleaved"),
        ((64, 128), "f16", {"used_by": "tma", "layout": Swizzle(3, 3, 4)}, "cannot follow"),
    ],
)
def test_what_the_hardware_cannot_do_is_refused(shape, dtype, options, message):
    with pytest.raises(lw.LayoutError, match=message):
        solve(shape, dtype, [], **options)


@pytest.mark.skipif(
    not (shutil.which("nvcc") and os.environ.get("CUTLASS_INCLUDE")),
    reason="needs nvcc, and CUTLASS_INCLUDE set to CUTLASS's include folder",
)
def test_the_atoms_of_cute_give_the_same_offsets(tmp_path):
    lines = ["#include <cute/tensor.hpp>", "using namespace cute;", "using T = half_t;"]
    lines.append("int main() {")
    expected = []
    for solution in every_mode((2, 16, 128), 2, ["wgmma", "wgmma.trans"]):
        for transposed in (False, True):
            atoms = solution.mode.cute(transposed)
            lines.append(f"{{ auto l = as_position_independent_swizzle_layout({atoms});")
            lines.append('for (int i = 0; i < size(l); i++) printf("%d ", int(l(i))); }')
            offsets = solution.layout.offsets()  # CuTe counts along its first axis first
            expected += (offsets if transposed else offsets.swapaxes(1, 2)).ravel().tolist()
    (tmp_path / "main.cu").write_text("\n".join([*lines, "}"]))
    command = ["nvcc", "-std=c++17", "-I", os.environ["CUTLASS_INCLUDE"], "main.cu"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert [*map(int, subprocess.check_output(tmp_path / "a.out").split())] == expected
