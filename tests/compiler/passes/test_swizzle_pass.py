"""The patterns that the compiler derives, against lane addresses written out by hand."""

import random

import numpy as np
import pytest
from support import make_kernel
from tile_kernels import cases, example_arguments

import lanewise as lw
from lanewise import banks

HELPERS = """
@lw.func
def column(tile, k):
    return tile[subgroup.invocation_id(), k]
"""
LANES = range(32)


def layouts(body, shape=(32, 32), threads=32, dtype="f32", layout="'auto'"):
    kernel = make_kernel(
        "a, ints, n",
        f"t, lane = block.thread_id(), subgroup.invocation_id()\n"
        f"tile = lw.shared({shape}, lw.{dtype}, {layout})\n{body}",
        HELPERS,
    )
    return kernel.compile("sm_90", threads)(np.zeros(1024, "f4"), np.zeros(1024, "i4"), 5).layouts


def cost(solution, accesses):
    """Wavefronts of scalar accesses, each a list of one coordinate, or None, per lane."""
    size = solution.dtype.itemsize
    return sum(
        banks.wavefronts([None if c is None else size * solution.offset(c) for c in lanes], size)
        for lanes in accesses
    )


@pytest.mark.parametrize(
    ("body", "accesses"),
    [
        pytest.param(
            "k = 1\nwhile k < 32:\n    a[t] += tile[lane, k]\n    k *= 2",
            [[(i, k) for i in LANES] for k in (1, 2, 4, 8, 16)],
            id="a run-time counter",
        ),
        pytest.param(
            "for k in range(100):\n    a[t] += tile[(lane + k) % 32, k % 3]",
            [[((i + k) % 32, k % 3) for i in LANES] for k in range(100)],
            id="an offset that carries",
        ),
        pytest.param(
            "for k in range(t, 120, 32):\n    tile[k % 16, k // 16] = 1",
            [
                [(k % 16, k // 16) if k < 120 else None for k in range(s, s + 32)]
                for s in range(0, 120, 32)
            ],
            id="a flat index",
        ),
        pytest.param(
            "if lane % 4 == 1:\n    return\nif lane < 20:\n    tile[lane, 0] = 1",
            [[(i, 0) if i % 4 != 1 and i < 20 else None for i in LANES]],
            id="a partial mask",
        ),
        pytest.param(
            "a[t] = column(tile, 3) + tile[lane, lane] + tile[7, lane]",
            [[(i, 3) for i in LANES], [(i, i) for i in LANES], [(7, i) for i in LANES]],
            id="a helper and the diagonal",
        ),
        pytest.param(
            "for k in range(32):\n    if k > lane:\n        break\n    tile[lane, k] = 1",
            [[(i, k) if k <= i else None for i in LANES] for k in range(32)],
            id="a divergent break",
        ),
    ],
)
def test_patterns_from_real_index_code(body, accesses):
    chosen, plain = layouts(body)["tile"], layouts(body, layout="'row_major'")["tile"]
    assert chosen.row_major == plain.wavefronts == cost(plain, accesses) > len(accesses)
    assert chosen.wavefronts == cost(chosen, accesses) == len(accesses)
    assert (chosen.bytes, chosen.unknown) == (4096, 0)


def test_values_that_only_the_launch_knows_are_sampled():
    body = "for k in range(n):\n    a[t] += tile[(lane + n) % 32, (k + block.id()) % 32]"
    tile = layouts(body)["tile"]
    assert tile.wavefronts == tile.ideal == tile.row_major / 32 and not tile.unknown


@pytest.mark.parametrize("index", ["ints[t]", "lane * n % 32", "subgroup.inclusive_scan(ints[t])"])
def test_data_dependent_accesses_are_reported_as_unknown(index):
    tile = layouts(f"tile[lane, 0] = 1\na[t] = tile[0, {index}]")["tile"]
    assert (tile.unknown, tile.wavefronts, tile.row_major) == (1, 1, 32)


def test_several_tiles_each_get_their_own_layout():
    found = layouts(
        "other, total = lw.shared((32, 32), lw.f32), block.reduce(t)\n"
        "for k in lw.static(range(2)):\n    again = lw.shared(32, lw.f32)\n    again[t] = total\n"
        "tile[lane, 0] = other[0, lane]"
    )
    assert sorted(found) == ["again", "again#2", "other", "tile"]
    assert found["tile"].swizzle is not None and found["other"].swizzle is None


def test_neighbours_are_merged_unless_that_costs_wavefronts():
    row = "a[t] = sum(tile[lane, k] for k in range(4))"
    assert layouts(row)["tile"].vector == 4
    columns = "\nfor k in range(n):\n    a[t] += tile[lane, k % 32]"
    tile = layouts(row + columns)["tile"]
    assert tile.vector == 1 and tile.wavefronts == tile.ideal


def random_accesses(rng, rows, columns):
    def index(size):
        terms = ["t", "lane", "t // 8", "t % 4", "(t ^ t >> 2)", "t * 3", "t * 4", "k", "k", "0"]
        text = f"({rng.choice(terms)} + {rng.choice(terms)}) % {size}"
        return rng.choice([text, f"{text} // 4 * 4 + k", "k", f"{text} // 2 * 2 + k % 2"])

    return [f"{index(rows)}, {index(columns)}" for _ in range(3)]


@pytest.mark.parametrize("seed", range(16))
def test_auto_is_never_worse_than_row_major_and_changes_no_result(any_pipeline_device, seed):
    rng = random.Random(seed)
    rows, columns = rng.choice([(32, 32), (16, 64), (8, 8), (24, 20), (64, 4)])
    dtype = rng.choice([np.uint8, np.int16, np.int32, np.int64])
    indices = random_accesses(rng, rows, columns)
    reads = "".join(
        f"for k in range(4):\n    out[{number}, k, t] = tile[{index}]\n"
        for number, index in enumerate(indices)
    )
    kernel = make_kernel(
        "a, out",
        "t, lane = block.thread_id(), block.thread_id() % 32\n"
        f"tile = lw.shared(({rows}, {columns}), a.dtype)\n"
        f"for start in range(4 * t, tile.size, 256):\n"
        f"    for k in range(4):\n"
        f"        tile[start // {columns}, start % {columns} + k] = a[start + k]\n"
        f"block.sync()\n{reads}",
    )
    a = np.random.default_rng(seed).integers(0, 256, (rows, columns)).astype(dtype)
    out = np.zeros((3, 4, 64), dtype)
    tile = kernel.compile("sm_90", 64)(a.ravel(), out).layouts["tile"]
    assert tile.ideal <= tile.wavefronts <= tile.row_major
    k, t = np.indices((4, 64))
    wanted = [a[eval(index, {"t": t, "lane": t % 32, "k": k})] for index in indices]
    kernel.on(any_pipeline_device)[1, 64](a.ravel(), out)
    np.testing.assert_array_equal(out, wanted)


@pytest.mark.parametrize("case", cases(384), ids=lambda case: case.name)
def test_the_benchmark_kernels_are_right_and_improved(any_pipeline_device, case):
    arguments = example_arguments(case, np.random.default_rng(0))
    solutions = case.kernel.compile("sm_90", case.block)(*arguments, "auto").layouts.values()
    assert sum(s.wavefronts for s in solutions) < sum(s.row_major for s in solutions)
    for layout in ("auto", case.paddings[0]):
        arguments[-1].fill(99)
        case.kernel.on(any_pipeline_device)[case.grid, case.block](*arguments, layout)
        np.testing.assert_array_equal(arguments[-1], case.reference(*arguments[:-1]))


def test_a_halo_tile_of_three_axes(any_pipeline_device):
    @lw.kernel
    def blur(a, out):
        tile, t = lw.shared((6, 10, 10), a.dtype), lw.block.thread_id()
        for i in range(t, 600, 32):
            tile[i // 100, i // 10 % 10, i % 10] = a[i]
        lw.block.sync()
        for z in range(3):
            for y in range(3):
                for x in range(3):
                    out[t] += tile[z, y + t // 8, x + t % 8]

    a, out = np.arange(600, dtype="i4") ** 2, np.zeros(32, "i4")
    reads = [[(z, y + t // 8, x + t % 8) for t in LANES] for z, y, x in np.ndindex(3, 3, 3)]
    solution = blur.compile("sm_90", 32)(a, out).layouts["tile"]
    assert solution.wavefronts < solution.row_major and cost(solution, reads) == len(reads)
    blur.on(any_pipeline_device)[1, 32](a, out)
    expected = [sum(a.reshape(6, 10, 10)[read[t]] for read in reads) for t in LANES]
    assert out.tolist() == expected


def test_a_tile_that_has_no_room_for_padding_leaves_another_its_own():
    @lw.kernel
    def kernel(out):
        t = lw.block.thread_id()
        small, large = lw.shared((60, 10), lw.f32), lw.shared((150, 10, 10), lw.f32)
        for y in lw.static(range(3)):
            for x in lw.static(range(3)):
                out[t] += small[y + t // 8, x + t % 8] + large[1, y + t // 8, x + t % 8]

    chosen = kernel.compile("sm_75", 32)(np.zeros(32, "f4")).layouts
    assert (chosen["small"].wavefronts, chosen["large"].padding_bytes) == (9, 0)


def test_merging_keeps_the_order_of_accesses_that_may_overlap(any_pipeline_device):
    @lw.kernel
    def kernel(where, out):
        t = lw.block.thread_id()
        tile = lw.shared((32, 4), lw.i32)
        for k in range(4):
            tile[t, k] = 0
        tile[t, 0] = 1
        out[t, 0] = tile[t, 0] + tile[t, 2]
        tile[t, 2] = 5
        tile[t, where[t]] = 9
        tile[t, 3] = 7
        tile[t, 3] += tile[t, 1]
        for k in range(4):
            out[t, 1 + k] = tile[t, k]

    out = np.zeros((32, 5), np.int32)
    kernel.on(any_pipeline_device)[1, 32](np.arange(32) % 4, out)
    wanted = [[1, 9, 0, 5, 7], [1, 1, 9, 5, 16], [1, 1, 0, 9, 7], [1, 1, 0, 5, 7]]
    assert out.tolist() == wanted * 8
